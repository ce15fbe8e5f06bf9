# As another producer might write one, in the form of the older examples.
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: PlacementDecision
metadata:
  name: web-0
  labels: {multicluster.x-k8s.io/decision-key: web}
decisions:
  - clusterProfileRef: {apiVersion: multicluster.x-k8s.io/v1alpha1, kind: ClusterProfile, name: eu-1}
  - clusterProfileRef: {namespace: fleet, name: us-1}
