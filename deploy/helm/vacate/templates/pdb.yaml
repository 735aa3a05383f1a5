{{- if and .Values.podDisruptionBudget (gt (int .Values.replicas) 1) (not (include "vacate.imds" .)) -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "vacate.metadata" (list . dict) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "vacate.selectorLabels" . | nindent 6 }}
  {{- toYaml .Values.podDisruptionBudget | nindent 2 }}
{{- end }}
