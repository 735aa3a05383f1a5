{{- range $name, $spec := .Values.policies | default dict }}
{{- /* A later values file takes a policy away with null. */}}
{{- if kindIs "map" $spec }}
{{- if not $.Values.enablePolicies }}
{{- fail (printf "policies needs enablePolicies, or nothing would act on the policy %s" $name) }}
{{- end }}
---
apiVersion: vacate.dev/v1alpha1
kind: DisruptionPolicy
metadata:
  {{- include "vacate.metadata" (list $ (dict "name" $name "clusterScoped" true)) | nindent 2 }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- end }}
