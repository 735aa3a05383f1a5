{{- if and .Values.serviceMonitor.create (include "vacate.on" .Values.enablePrometheusServer) (not (include "vacate.imds" .)) -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "vacate.metadata" (list . (pick .Values.serviceMonitor "namespace" "labels")) | nindent 2 }}
spec:
  namespaceSelector:
    matchNames: [{{ .Release.Namespace | quote }}]
  selector:
    matchLabels:
      {{- include "vacate.selectorLabels" . | nindent 6 }}
  {{- with .Values.serviceMonitor.sampleLimit }}
  sampleLimit: {{ int . }}
  {{- end }}
  endpoints:
    - port: http-metrics
      path: /metrics
      {{- with .Values.serviceMonitor.interval }}
      interval: {{ . | quote }}
      {{- end }}
{{- end }}
