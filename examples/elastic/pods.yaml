apiVersion: v1
kind: Pod
metadata: {name: busy, namespace: default}
spec:
  nodeName: reserved-east
  containers: [{name: main, image: app, resources: {requests: {cpu: 3}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: anywhere, namespace: default}
spec:
  containers: [{name: main, image: app, resources: {requests: {cpu: 500m}}}]
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: zonal}
provisioner: disk.example.com
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: default}
spec:
  storageClassName: zonal
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}
---
apiVersion: v1
kind: Pod
metadata:
  name: on-a-vswitch
  namespace: default
  annotations: {network.alibabacloud.com/vswitch-ids: vsw-east}
spec:
  containers: [{name: main, image: app, resources: {requests: {cpu: 500m}}}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: hpn
  namespace: default
  labels: {alibabacloud.com/compute-class: gpu-hpn}
spec:
  containers: [{name: main, image: app}]
