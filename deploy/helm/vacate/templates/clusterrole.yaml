{{- if .Values.rbac.create -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "vacate.metadata" (list . (dict "clusterScoped" true)) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
  {{- if include "vacate.on" .Values.emitKubernetesEvents }}
  # emitKubernetesEvents
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- end }}
  {{- if include "vacate.keepsHistory" . }}
  # historyRetention
  - apiGroups: [vacate.dev]
    resources: [drainreports]
    verbs: [get, list, create, patch, delete]
  {{- end }}
  {{- if .Values.deleteTerminatedNodes }}
  # deleteTerminatedNodes
  - apiGroups: [""]
    resources: [nodes]
    verbs: [delete]
  {{- end }}
  {{- if or .Values.stopPodsBeforeDeadline .Values.enablePolicies }}
  # stopPodsBeforeDeadline or enablePolicies
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  {{- end }}
  {{- if .Values.waitForVolumes }}
  # waitForVolumes
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
  {{- end }}
  {{- if or .Values.waitForVolumes .Values.enableSurge }}
  # waitForVolumes or enableSurge
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  {{- end }}
  {{- if .Values.enableSurge }}
  # enableSurge
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [deployments, replicasets]
    verbs: [get]
  {{- end }}
  {{- if .Values.enablePolicies }}
  # enablePolicies
  - apiGroups: [vacate.dev]
    resources: [disruptionpolicies]
    verbs: [list, watch]
  - apiGroups: [vacate.dev]
    resources: [disruptionpolicies/status]
    verbs: [patch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  {{- end }}
  {{- if or .Values.allowScaleDown .Values.allowCapacity }}
  {{- if not .Values.enablePolicies }}
  {{- fail (printf "%s needs enablePolicies" (.Values.allowScaleDown | ternary "allowScaleDown" "allowCapacity")) }}
  {{- end }}
  # allowScaleDown or allowCapacity
  - apiGroups: [""]
    resources: [namespaces, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "vacate.metadata" (list . (dict "clusterScoped" true)) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "vacate.fullname" . | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "vacate.serviceAccountName" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
