{{- if .Values.rbac.create -}}
{{- /* In IMDS mode every node holds the token, so it lacks whatever that mode would not use. */ -}}
{{- $imds := include "vacate.imds" . -}}
{{- $drains := not (and $imds (include "vacate.on" .Values.cordonOnly)) -}}
{{- $volumes := and $drains .Values.waitForVolumes (or (not $imds) .Values.stopDaemonSetsLast) -}}
{{- $surge := and $drains .Values.enableSurge -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "vacate.metadata" (list . (dict "clusterScoped" true)) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  {{- if $drains }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [{{ if $imds }}get, {{ end }}list, watch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [watch]
  {{- end }}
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
  {{- if or (and $drains .Values.stopPodsBeforeDeadline) .Values.enablePolicies }}
  # stopPodsBeforeDeadline or enablePolicies
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  {{- end }}
  {{- if $volumes }}
  # waitForVolumes
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
  {{- end }}
  {{- if or $volumes $surge }}
  # waitForVolumes or enableSurge
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  {{- end }}
  {{- if $surge }}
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
