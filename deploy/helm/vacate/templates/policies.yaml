{{- range $name, $spec := .Values.policies | default dict }}
{{- /* A later values file takes a policy away with null. */}}
{{- if kindIs "map" $spec }}
{{- if include "vacate.imds" $ }}
{{- fail (printf "policies needs queue mode: remove the policy %s, or enableSqsTerminationDraining=false" $name) }}
{{- else if not $.Values.enablePolicies }}
{{- fail (printf "policies needs enablePolicies, or nothing would act on the policy %s" $name) }}
{{- end }}
{{- /* Helm 3 lets the API server drop an unknown field, and a policy without its `windows` acts at any time. */}}
{{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "disruptionpolicies.vacate.dev" }}
{{- range dig "spec" "versions" list $crd }}
{{- $known := .schema.openAPIV3Schema.properties.spec.properties }}
{{- range $field, $value := $spec }}
{{- if not (or (hasKey $known $field) (kindIs "invalid" $value)) }}
{{- fail (printf "the cluster's CRD lacks policies.%s.%s: correct it, or apply the chart's crds/" $name $field) }}
{{- end }}
{{- end }}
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
