{{- if .Values.prometheusRule.create -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "vacate.metadata" (list . (pick .Values.prometheusRule "namespace" "labels")) | nindent 2 }}
spec:
  {{- $rules := .Files.Get "monitoring/alerts.yaml" }}
  {{- with $base := .Values.prometheusRule.runbookUrl }}
  {{- /* In JSON every string is in quotes, so the base needs only its escapes. */}}
  {{- $key := `"runbook_url":` }}
  {{- $old := print $key `"docs/monitoring.md` }}
  {{- $new := print $key (toJson $base | trimSuffix `"`) }}
  {{- $rules = fromYaml $rules | toJson | replace $old $new | fromJson | toYaml }}
  {{- end }}
  {{- $rules | nindent 2 }}
{{- end }}
