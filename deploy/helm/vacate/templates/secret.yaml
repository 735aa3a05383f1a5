{{- with include "vacate.secrets" . | fromJson -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "vacate.metadata" (list $ (dict "name" (include "vacate.secretName" $))) | nindent 2 }}
data:
  {{- range $name, $value := . }}
  {{ $name }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
