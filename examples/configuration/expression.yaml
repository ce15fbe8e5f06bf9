# Rules of your own, in CEL.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - plugins:
      multiPoint:
        enabled: [{name: Expression, weight: 5}]
    pluginConfig:
      - name: Expression
        args:
          filters:
            - name: gpu-pool-is-for-gpus
              expression: >-
                node.metadata.labels.pool != 'gpu' || pod.spec.requests['nvidia.com/gpu'].isGreaterThan(quantity('0'))
          scores:
            - name: zone-b-is-cheap
              expression: "node.metadata.labels['topology.kubernetes.io/zone'] == 'zone-b' ? 100 : 0"
