{{- with .Values.gpuHpnPolicy }}
{{- if and .enabled (not .enableCustomSchedulers) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $.Release.Name }}-gpu-hpn
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [nodes]}
  matchConditions:
    - name: is-gpu-hpn
      expression: >-
        request.kind.kind == 'Pod'
          ? object.metadata.?labels['alibabacloud.com/compute-class'].orValue('') == 'gpu-hpn'
          : object.metadata.?labels['alibabacloud.com/node-type'].orValue('') == 'reserved'
    # Controllers make pods from users' templates, so for pods only the nodes' own are exempt.
    - name: is-not-from-the-system
      expression: >-
        !('system:nodes' in request.userInfo.groups)
        && (request.kind.kind == 'Pod' ? request.namespace != 'kube-system' : !(
          'system:serviceaccounts:kube-system' in request.userInfo.groups
          || request.userInfo.username in ['system:kube-controller-manager', 'system:cloud-controller-manager']))
  variables:
    - name: stock
      expression: >-
        r'^(([a-z0-9.-]+\.)?(kubernetes\.io|alibabacloud\.com|aliyun\.com|nvidia\.com)|custom\.k8s\.io)/'
  validations:
    - expression: request.kind.kind != 'Pod' || object.spec.schedulerName == 'default-scheduler'
      message: a gpu-hpn pod may name another scheduler only with enableCustomSchedulers
    - expression: >-
        request.kind.kind != 'Node' || object.metadata.labels.all(key,
          key.matches(variables.stock) || (oldObject != null && key in oldObject.metadata.?labels.orValue({})))
      message: a reserved node's own labels must be under custom.k8s.io/, unless enableCustomSchedulers is on
    - expression: >-
        request.kind.kind != 'Node' || object.spec.?taints.orValue([]).all(taint,
          taint.key.matches(variables.stock) || (oldObject != null && taint in oldObject.spec.?taints.orValue([])))
      message: a reserved node's own taints must be under custom.k8s.io/, unless enableCustomSchedulers is on
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $.Release.Name }}-gpu-hpn
spec:
  policyName: {{ $.Release.Name }}-gpu-hpn
  validationActions: [{{ .action }}]
{{- end }}
{{- end }}
