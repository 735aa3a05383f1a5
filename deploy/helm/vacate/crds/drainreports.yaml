# Helm never upgrades a CRD, so any release may write under this one. It therefore leaves the report's fields open.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: drainreports.vacate.dev
spec:
  group: vacate.dev
  scope: Cluster
  names:
    kind: DrainReport
    plural: drainreports
    singular: drainreport
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: .report.node}
        - {name: Reason, type: string, jsonPath: .report.reason}
        - {name: Result, type: string, jsonPath: .report.result}
        - {name: Group, type: string, priority: 1, jsonPath: .report.group}
        - {name: Zone, type: string, priority: 1, jsonPath: .report.zone}
        - {name: Type, type: string, priority: 1, jsonPath: .report.instanceType}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: What happened in one drain. vacate writes and expires these, and `vacate history` shows them.
          properties:
            report:
              type: object
              description: The reason, the time in each stage, what was waited for, and what became of each pod.
              x-kubernetes-preserve-unknown-fields: true
