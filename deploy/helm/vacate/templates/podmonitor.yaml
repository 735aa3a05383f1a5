{{- if and (include "vacate.imds" .) (include "vacate.on" .Values.enablePrometheusServer) -}}
{{- $monitor := (include "vacate.imdsValues" . | fromJson).podMonitor | default dict -}}
{{- if $monitor.create -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "vacate.metadata" (list . (pick $monitor "namespace" "labels")) | nindent 2 }}
spec:
  namespaceSelector:
    matchNames: [{{ .Release.Namespace | quote }}]
  selector:
    matchLabels:
      {{- include "vacate.selectorLabels" . | nindent 6 }}
  {{- with $monitor.sampleLimit }}
  sampleLimit: {{ int . }}
  {{- end }}
  podMetricsEndpoints:
    - port: http-metrics
      path: /metrics
      {{- with $monitor.interval }}
      interval: {{ . | quote }}
      {{- end }}
      # So that an alert can name the node that is unprotected.
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- end }}
