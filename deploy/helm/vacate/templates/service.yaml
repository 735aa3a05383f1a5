{{- if and (include "vacate.on" .Values.enablePrometheusServer) (not (include "vacate.imds" .)) -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "vacate.metadata" (list . dict) | nindent 2 }}
spec:
  selector:
    {{- include "vacate.selectorLabels" . | nindent 4 }}
  # A pod that is not ready is the one whose metrics matter.
  publishNotReadyAddresses: true
  ports:
    - name: http-metrics
      port: {{ int .Values.prometheusServerPort }}
      targetPort: http-metrics
{{- end }}
