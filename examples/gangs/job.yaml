# Four workers, each a whole node, all in one rack.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: train
  annotations: {saihai.dev/required-topology: example.com/rack}
spec:
  minMember: 4
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      annotations: {scheduling.k8s.io/group-name: train}
    spec:
      schedulerName: saihai
      restartPolicy: Never
      containers:
        - {name: main, image: train, resources: {requests: {cpu: 64}, limits: {nvidia.com/gpu: 8}}}
