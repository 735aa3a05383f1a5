{{- if .Values.grafanaDashboard.create -}}
{{- $name := printf "%s-dashboard" (include "vacate.fullname" .) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "vacate.metadata" (list . (merge (dict "name" $name) .Values.grafanaDashboard)) | nindent 2 }}
data:
  vacate.json: |
    {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
