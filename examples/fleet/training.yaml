# Goes where GPUs are really free and cheap, and moves when another cluster is better by 20 points.
apiVersion: saihai.dev/v1alpha1
kind: Placement
metadata: {name: training, namespace: default}
spec:
  clusterSelector: {matchLabels: {gpu: a100}}
  numberOfClusters: 1
  preferences: [{property: {name: cost, prefer: Lowest}}]
  rebalance: {margin: 20, cooldownSeconds: 600}
  workload:
    replicas: 1
    template:
      metadata:
        labels: {app: training}
      spec:
        containers: [{name: train, image: train, resources: {limits: {nvidia.com/gpu: 4}}}]
