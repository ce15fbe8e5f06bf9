# Made from the plugins' registrations. Each role is granted when its switch is true under `rbac`.
roles:
- name: read-pod-groups
  rules:
  - apiGroups:
    - scheduling.x-k8s.io
    resources:
    - podgroups
    verbs:
    - list
  - apiGroups:
    - scheduling.x-k8s.io
    resources:
    - podgroups
    verbs:
    - watch
  - apiGroups:
    - scheduling.volcano.sh
    resources:
    - podgroups
    verbs:
    - list
  - apiGroups:
    - scheduling.volcano.sh
    resources:
    - podgroups
    verbs:
    - watch
  - apiGroups:
    - scheduling.volcano.sh
    resources:
    - queues
    verbs:
    - list
  - apiGroups:
    - scheduling.volcano.sh
    resources:
    - queues
    verbs:
    - watch
  - apiGroups:
    - topology.volcano.sh
    resources:
    - hypernodes
    verbs:
    - list
  - apiGroups:
    - topology.volcano.sh
    resources:
    - hypernodes
    verbs:
    - watch
  switch: gangs
  writes: false
- name: gangs
  rules:
  - apiGroups:
    - scheduling.volcano.sh
    resources:
    - podgroups
    verbs:
    - patch
  switch: gangs
  writes: true
- name: gpu-share
  rules:
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - patch
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - patch
  switch: gpuShare
  writes: true
- name: read-resource-policies
  rules:
  - apiGroups:
    - saihai.dev
    resources:
    - resourcepolicies
    verbs:
    - list
  - apiGroups:
    - saihai.dev
    resources:
    - resourcepolicies
    verbs:
    - watch
  switch: resourcePolicy
  writes: false
- name: resource-policy
  rules:
  - apiGroups:
    - saihai.dev
    resources:
    - resourcepolicies/status
    verbs:
    - patch
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - patch
  switch: resourcePolicy
  writes: true
