{{/*
Values that this chart does not have. NTH's chart ignores those that it does not have, so its users' files hold many.
They are ignored here too, unless they look like a misspelling.
*/}}

{{/* The names in values.schema.json, which a template cannot read, by the value that they are under. */}}
{{- define "vacate.knownNames" -}}
"": >-
  {{- include "vacate.settings" . | nindent 2 }}
  {{- include "vacate.queueSettings" . | nindent 2 }}
  affinity allowCapacity allowScaleDown awsAccessKeyID awsSecretAccessKey customLabels dnsConfig enabled
  enableSqsTerminationDraining extraObjects extraVolumeMounts extraVolumes hostNetwork policies
  extraEnv fullnameOverride global grafanaDashboard image leaderElection nameOverride nodeSelector podAnnotations
  podDisruptionBudget podLabels podSecurityContext priorityClassName probes prometheusRule rbac replicas resources
  securityContext serviceAccount serviceMonitor strategy terminationGracePeriodSeconds tolerations
  topologySpreadConstraints webhookHeaders webhookProxy webhookTemplateConfigMapKey webhookTemplateConfigMapName
  webhookURL webhookURLSecretName
{{- if include "vacate.imds" . }}
  {{ .Files.Get "imds-defaults.yaml" | fromYaml | keys | sortAlpha | join " " }}
podMonitor: create interval labels namespace sampleLimit
{{- end }}
grafanaDashboard: annotations create labels namespace
image: digest pullPolicy pullSecrets registry repository tag
prometheusRule: create labels namespace runbookUrl
rbac: create
serviceAccount: annotations create name
serviceMonitor: create interval labels namespace sampleLimit
{{- end }}

{{/* The paths of the values that have no effect, as JSON. It fails on a misspelling. */}}
{{- define "vacate.ignored" -}}
{{- $paths := list }}
{{- range $parent, $text := include "vacate.knownNames" . | fromYaml }}
{{- $known := splitList " " $text }}
{{- $prefix := empty $parent | ternary "" (print $parent ".") }}
{{- range $name, $_ := empty $parent | ternary $.Values (get $.Values $parent | default dict) }}
{{- if not (has $name $known) }}
{{- with include "vacate.meant" (list $name $known) }}
{{- fail (printf "%s%s is not a value of this chart. Write %s%s, or remove it" $prefix $name $prefix .) }}
{{- end }}
{{- $paths = append $paths (print $prefix $name) }}
{{- end }}
{{- end }}
{{- end }}
{{- if and .Values.image.registry (not (include "vacate.registry" .)) }}
{{- $paths = append $paths "image.registry" }}
{{- end }}
{{- if include "vacate.imds" . }}
{{- /* Queue mode's that are empty by default, and so are known to be the user's. */}}
{{- range list "queueURL" "awsRegion" "awsEndpoint" "awsAccessKeyID" "clusterName" "hostNetwork" "strategy" "podDisruptionBudget" "topologySpreadConstraints" }}
{{- if get $.Values . }}
{{- $paths = append $paths . }}
{{- end }}
{{- end }}
{{- end }}
{{- sortAlpha $paths | toJson }}
{{- end }}

{{/*
Takes a name and the known names, and gives the one that it misspells, if any. Case, punctuation and -y for -ies aside,
that has the same letters, or is two edits away at most; one if it is short. Three would take `annotations` for
`podAnnotations`.
*/}}
{{- define "vacate.meant" -}}
{{- $given := regexReplaceAll "[^a-z0-9]" (first . | lower) "" | replace "ies" "y" }}
{{- $letters := splitList "" $given | sortAlpha | join "" }}
{{- $meant := "" }}
{{- range last . }}
{{- $known := lower . | replace "ies" "y" }}
{{- $most := lt (len $known) 6 | ternary 1 2 }}
{{- if le (max (sub (len $given) (len $known)) (sub (len $known) (len $given))) $most }}
{{- if eq $letters (splitList "" $known | sortAlpha | join "") }}
{{- $meant = . }}
{{- else if not $meant }}
{{- /* Two edits leave a third of a name whole. Asking that first saves seconds. */}}
{{- $third := div (len $known) 3 | int }}
{{- $thirds := list (substr 0 $third $known) (substr $third (mul 2 $third | int) $known) (trunc (sub 0 $third | int) $known) }}
{{- if or (contains (index $thirds 0) $given) (contains (index $thirds 1) $given) (contains (index $thirds 2) $given) }}
{{- $meant = le (include "vacate.distance" (list $given $known) | int) $most | ternary . "" }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- $meant }}
{{- end }}

{{/* Levenshtein's distance between two names, a row at a time. */}}
{{- define "vacate.distance" -}}
{{- $others := splitList "" (last .) }}
{{- $row := until (len $others | add1 | int) }}
{{- range $i, $letter := splitList "" (first .) }}
{{- $next := list (add1 $i) }}
{{- range $j, $other := $others }}
{{- $replaced := add (index $row $j) (eq $letter $other | ternary 0 1) }}
{{- $next = append $next (min $replaced (add1 (index $row (add1 $j))) (add1 (last $next))) }}
{{- end }}
{{- $row = $next }}
{{- end }}
{{- last $row }}
{{- end }}
