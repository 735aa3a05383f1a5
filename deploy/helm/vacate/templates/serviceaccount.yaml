{{- if .Values.serviceAccount.create -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "vacate.metadata" (list . (pick .Values.serviceAccount "name" "annotations")) | nindent 2 }}
{{- end }}
