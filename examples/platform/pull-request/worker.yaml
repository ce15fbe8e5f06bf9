# Each worker asks for twice the CPU, which its pool does not have.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  namespace: jobs
spec:
  selector:
    matchLabels:
      app.kubernetes.io/instance: jobs
      app.kubernetes.io/name: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: jobs
        app.kubernetes.io/name: worker
    spec:
      nodeSelector:
        pool: batch
      tolerations:
        - key: dedicated
          value: batch
      containers:
        - name: worker
          image: example.com/worker:1.1
          resources:
            requests:
              cpu: "2"
              memory: 1Gi
