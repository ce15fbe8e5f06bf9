# The canary first, then the early ring, and the rest once someone approves.
apiVersion: saihai.dev/v1alpha1
kind: Placement
metadata: {name: rollout, namespace: default}
spec:
  rollout:
    revision: v2
    steps:
      - {name: canary, clusterSelector: {matchLabels: {ring: canary}}, soakSeconds: 600}
      - {name: early, clusterSelector: {matchLabels: {ring: early}}, requireApproval: true}
