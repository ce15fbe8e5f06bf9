# Fills nodes before it starts on empty ones.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - pluginConfig:
      - name: NodeResourcesFit
        args:
          scoringStrategy: {type: MostAllocated}
    plugins:
      score:
        enabled: [{name: NodeResourcesFit, weight: 10}]
