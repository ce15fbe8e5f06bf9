apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sizingpolicies.saihai.dev
spec:
  group: saihai.dev
  names:
    kind: SizingPolicy
    listKind: SizingPolicyList
    plural: sizingpolicies
    singular: sizingpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      priority: 0
      type: string
    - jsonPath: .status.selected
      name: Selected
      priority: 0
      type: integer
    - jsonPath: .status.recommended
      name: Recommended
      priority: 0
      type: integer
    - jsonPath: .status.changing
      name: Changing
      priority: 0
      type: integer
    - jsonPath: .status.resized
      name: Resized
      priority: 0
      type: integer
    - jsonPath: .status.heldBack
      name: Held
      priority: 0
      type: integer
    - jsonPath: .status.savingPerMonth
      name: Saving
      priority: 1
      type: integer
    - jsonPath: .status.forecast
      name: Forecast
      priority: 1
      type: integer
    - jsonPath: .status.message
      name: Message
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Has saihai's advisor size the Deployments, StatefulSets and DaemonSets of a
          namespace.
        properties:
          spec:
            default: {}
            description: Which workloads to size, and what may be done to them.
            properties:
              cooldownSeconds:
                default: 86400
                description: >-
                  How long a workload is left alone after a change or a new release, before it is
                  shrunk.
                format: int32
                maximum: 2592000
                minimum: 0
                type: integer
              force:
                description: Changes the template even of a workload that Argo CD, Flux or an operator owns.
                type: boolean
              maintenanceWindows:
                description: >-
                  When changes may begin. Absent means at any time. Growth after an OOM kill, and
                  rollbacks, do not wait.
                items:
                  properties:
                    days:
                      description: The days on which it starts. Absent means every day.
                      items:
                        enum:
                        - Mon
                        - Tue
                        - Wed
                        - Thu
                        - Fri
                        - Sat
                        - Sun
                        type: string
                      maxItems: 7
                      minItems: 1
                      type: array
                    end:
                      description: If it is not after the start, it is on the next day.
                      pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                    start:
                      description: As in "22:00".
                      pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                    timeZone:
                      default: UTC
                      description: As in Europe/Berlin.
                      maxLength: 64
                      minLength: 1
                      type: string
                  required:
                  - start
                  - end
                  type: object
                maxItems: 32
                minItems: 0
                type: array
              maxAllowed:
                additionalProperties:
                  pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                  x-kubernetes-int-or-string: true
                description: >-
                  No container's request or limit is raised above this. Without it, a limit grows
                  to at most four times what it first was.
                type: object
              maxStepPercent:
                default: 25
                description: The most that one step takes off.
                format: int8
                maximum: 90
                minimum: 1
                type: integer
              minAllowed:
                additionalProperties:
                  pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                  x-kubernetes-int-or-string: true
                description: No container's cpu or memory is lowered below this.
                type: object
              minChangePercent:
                default: 15
                description: A request that is nearer than this to its recommendation is left alone.
                format: int8
                maximum: 90
                minimum: 5
                type: integer
              mode:
                default: Recommend
                description: >-
                  Recommend changes nothing. InPlace resizes running pods and leaves the template
                  alone. Template changes the template, which replaces the pods.
                enum:
                - Recommend
                - InPlace
                - Template
                type: string
              monthlyBudget:
                description: >-
                  In dollars. There is an alert while the selected workloads are forecast to cost
                  more in the next 30 days.
                format: int32
                maximum: 1000000000
                minimum: 1
                type: integer
              quietPeriodSeconds:
                default: 3600
                description: >-
                  How long one pod must do well at a smaller size before the rest follow, and how
                  long they are then watched.
                format: int32
                maximum: 2592000
                minimum: 1
                type: integer
              resizeTimeoutSeconds:
                default: 300
                description: How long a kubelet may defer a resize before the change is rolled back.
                format: int32
                maximum: 2592000
                minimum: 1
                type: integer
              resources:
                default:
                - cpu
                - memory
                description: The resources that may change.
                items:
                  enum:
                  - cpu
                  - memory
                  type: string
                maxItems: 2
                minItems: 1
                type: array
              selector:
                description: >-
                  Selects workloads by their labels and those of their pod templates. Absent
                  means all in the namespace. Where several policies select a workload, the oldest
                  counts.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          maxLength: 317
                          minLength: 1
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 64
                    minItems: 0
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
                x-kubernetes-map-type: atomic
            type: object
            x-kubernetes-validations:
            - message: force is only for the mode Template
              rule: "!has(self.force) || !self.force || self.mode == 'Template'"
          status:
            properties:
              changing:
                description: How many are in the middle of a change.
                format: int32
                minimum: 0
                type: integer
              conditions:
                description: Ready, and with a budget WithinBudget.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              forecast:
                description: With a budget, the dollars that the next 30 days are expected to cost.
                format: int64
                type: integer
              heldBack:
                description: How many are held back or on hold.
                format: int32
                minimum: 0
                type: integer
              message:
                description: What most needs attention.
                type: string
              observedGeneration:
                format: int64
                type: integer
              recommended:
                description: How many of them should have another size.
                format: int32
                minimum: 0
                type: integer
              resized:
                description: How many have a size that the advisor gave them.
                format: int32
                minimum: 0
                type: integer
              savingPerMonth:
                description: The worth in dollars of the requests that the recommendations would free.
                format: int64
                type: integer
              selected:
                description: How many workloads the selector picks.
                format: int32
                minimum: 0
                type: integer
              workloads:
                description: At most 100, those that need attention first.
                items:
                  properties:
                    current:
                      additionalProperties:
                        properties:
                          limits:
                            additionalProperties:
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                              x-kubernetes-int-or-string: true
                            type: object
                          requests:
                            additionalProperties:
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                              x-kubernetes-int-or-string: true
                            type: object
                        type: object
                      description: By container.
                      type: object
                    kind:
                      type: string
                    lastAction:
                      description: What the advisor last did.
                      type: string
                    lastActionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    name:
                      type: string
                    recommended:
                      additionalProperties:
                        properties:
                          limits:
                            additionalProperties:
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                              x-kubernetes-int-or-string: true
                            type: object
                          requests:
                            additionalProperties:
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                              x-kubernetes-int-or-string: true
                            type: object
                        type: object
                      description: Within the policy's bounds. Absent if it is near enough to the current size.
                      type: object
                    state:
                      description: >-
                        OnHold lasts until `saihai advisor resume`. HeldBack ends with its cause.
                        Settled needs no change.
                      enum:
                      - OnHold
                      - Changing
                      - HeldBack
                      - Recommended
                      - Settled
                      type: string
                  required:
                  - kind
                  - name
                  - state
                  - message
                  - current
                  type: object
                type: array
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
