{{- include "vacate.validate" . -}}
{{- if not (include "vacate.imds" .) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "vacate.metadata" (list . dict) | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    {{- if .Values.strategy }}
    {{- toYaml .Values.strategy | nindent 4 }}
    {{- else if include "vacate.on" .Values.hostNetwork }}
    # The old pod holds its node's ports, and there may be no other node for the new one.
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
    {{- else }}
    # Two pods acting for a moment is safe. None acting, because the new one is broken, is not.
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    {{- end }}
  selector:
    matchLabels:
      {{- include "vacate.selectorLabels" . | nindent 6 }}
  template:
    {{- include "vacate.pod" . | nindent 4 }}
{{- end }}
