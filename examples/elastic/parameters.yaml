apiVersion: saihai.dev/v1alpha1
kind: Parameters
enableResourcePolicy: true
zoneRecommendation: {threshold: 70}
vSwitches: {vsw-east: east, vsw-west: west}
scorePluginWeights:
  - {plugin: NodeAffinity, weight: 5}
