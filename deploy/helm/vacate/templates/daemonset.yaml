{{- if include "vacate.imds" . -}}
{{- $values := include "vacate.imdsValues" . | fromJson -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "vacate.metadata" (list . dict) | nindent 2 }}
spec:
  {{- with $values.updateStrategy }}
  updateStrategy:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "vacate.selectorLabels" . | nindent 6 }}
  template:
    {{- include "vacate.pod" (dict "Values" $values "Chart" .Chart "Release" .Release) | nindent 4 }}
{{- end }}
