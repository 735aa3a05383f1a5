{{- if and .Values.rbac.create (not (include "vacate.imds" .)) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "vacate.metadata" (list . dict) | nindent 2 }}
rules:
  # The acting replica reports itself here. Server-side apply names what it creates, so `create` can be limited too.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ printf "%s-status" (include "vacate.fullname" .) | quote }}]
    verbs: [create, patch]
  # For commands in the pod, which look for that report.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  {{- if include "vacate.elects" . }}
  # The election
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "vacate.fullname" . | quote }}]
    verbs: [get, update]
  # RBAC cannot limit a plain `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "vacate.metadata" (list . dict) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "vacate.fullname" . | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "vacate.serviceAccountName" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
