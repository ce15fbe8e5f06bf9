apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resourcepolicies.saihai.dev
spec:
  group: saihai.dev
  scope: Namespaced
  names: {kind: ResourcePolicy, listKind: ResourcePolicyList, plural: resourcepolicies, singular: resourcepolicy}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Valid, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].status'}
        - {name: Problem, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].message'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: An order of node pools for a set of pods.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              properties:
                selector:
                  description: The labels of the pods that it is for. Empty means the whole namespace.
                  type: object
                  additionalProperties: {type: string}
                strategy: {description: Only prefer., type: string}
                units:
                  description: The pools, in the order that they are filled. Scale-in runs backwards.
                  type: array
                  maxItems: 64
                  items:
                    type: object
                    properties:
                      resource:
                        description: ecs or elastic for real nodes, eci or acs for virtual ones. Absent means either.
                        type: string
                      nodeSelector: {type: object, additionalProperties: {type: string}}
                      max: {description: The most pods in the unit., type: integer, format: int32}
                      maxResources:
                        description: The most that the unit's pods may request in all.
                        type: object
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                          pattern: '^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$'
                      podLabels:
                        description: Written on the unit's pods. Only pods that have them count towards it.
                        type: object
                        additionalProperties: {type: string}
                      podAnnotations: {description: As podLabels., type: object, additionalProperties: {type: string}}
                preemptPolicy: {description: "AfterAllUnits, the default, or BeforeNextUnit.", type: string}
                ignorePreviousPod: {description: Leave pods older than the policy out of the counts., type: boolean}
                ignoreTerminatingPod: {description: Leave terminating pods out of the counts., type: boolean, default: true}
                matchLabelKeys:
                  description: The caps hold for each combination of these labels' values.
                  type: array
                  items: {type: string}
                whenTryNextUnits:
                  type: object
                  properties:
                    policy:
                      description: >-
                        LackResourceOrExceedMax, the default, ExceedMax, TimeoutOrExceedMax or
                        LackResourceAndNoTerminating.
                      type: string
                    timeout: {description: For TimeoutOrExceedMax; 15m if absent., type: string}
            status:
              type: object
              properties:
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
