{{- if .Values.grafanaDashboard.create -}}
{{- $name := printf "%s-dashboard" (include "vacate.fullname" .) -}}
{{- $given := pick .Values.grafanaDashboard "namespace" "labels" "annotations" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "vacate.metadata" (list . (set $given "name" $name)) | nindent 2 }}
data:
  vacate.json: |
    {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
