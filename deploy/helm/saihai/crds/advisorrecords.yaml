apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: advisorrecords.saihai.dev
spec:
  group: saihai.dev
  names:
    kind: AdvisorRecord
    listKind: AdvisorRecordList
    plural: advisorrecords
    singular: advisorrecord
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .format
      name: Format
      priority: 0
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What saihai's advisor remembers. Only the advisor writes these.
        properties:
          data:
            description: JSON, compressed with gzip.
            format: byte
            type: string
          format:
            description: The version of the data's layout.
            maximum: 1000000
            minimum: 1
            type: integer
          part:
            description: Tells the records of one topic and day apart.
            type: string
        required:
        - format
        - data
        type: object
    served: true
    storage: true
