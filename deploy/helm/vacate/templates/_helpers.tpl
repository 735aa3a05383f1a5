{{/* Names and selectors follow NTH's chart, so that its release can be upgraded to this one. */}}

{{- define "vacate.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "vacate.fullname" -}}
{{- $name := include "vacate.name" . }}
{{- $derived := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $derived | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "vacate.serviceAccountName" -}}
{{- $account := .Values.serviceAccount }}
{{- $account.name | default (empty $account.create | ternary "default" (include "vacate.fullname" .)) }}
{{- end }}

{{- define "vacate.selectorLabels" -}}
app.kubernetes.io/name: {{ include "vacate.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- if include "vacate.imds" . }}
app.kubernetes.io/component: daemonset
kubernetes.io/os: linux
{{- else }}
app.kubernetes.io/component: deployment
{{- end }}
{{- end }}

{{/* Takes the root and a map of more labels. The selector's cannot be overridden. */}}
{{- define "vacate.labels" -}}
{{- $root := first . }}
{{- $labels := dict "app.kubernetes.io/version" $root.Chart.AppVersion }}
{{- range list $root.Values.customLabels (last .) (include "vacate.selectorLabels" $root | fromYaml) }}
{{- range $key, $value := . | default dict }}
{{- $_ := set $labels $key (toString $value) }}
{{- end }}
{{- end }}
{{- toYaml $labels }}
{{- end }}

{{/* Takes the root and a map that may have a namespace, labels and annotations. */}}
{{- define "vacate.metadata" -}}
{{- $root := first . }}
{{- $object := last . -}}
name: {{ $object.name | default (include "vacate.fullname" $root) | quote }}
{{- if not $object.clusterScoped }}
namespace: {{ $object.namespace | default $root.Release.Namespace | quote }}
{{- end }}
labels:
  {{- include "vacate.labels" (list $root $object.labels) | nindent 2 }}
{{- with $object.annotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What goes before the repository. One that starts with a host is complete, as it is to NTH's chart. */}}
{{- define "vacate.registry" -}}
{{- if and .Values.image.registry (not (regexMatch "^([^/]*[.:][^/]*|localhost)/" .Values.image.repository)) }}
{{- trimSuffix "/" .Values.image.registry }}/
{{- end }}
{{- end }}

{{- define "vacate.image" -}}
{{- $image := .Values.image }}
{{- include "vacate.registry" . }}{{ $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* Not empty if a switch is on. NTH's chart also takes switches in quotes, and "false" is true to a template. */}}
{{- define "vacate.on" -}}
{{ if has (toString . | lower) (list "true" "t" "1") }}true{{ end }}
{{- end }}

{{/* Not empty if there is an election. */}}
{{- define "vacate.elects" -}}
{{ if or .Values.leaderElection (gt (int .Values.replicas) 1) }}true{{ end }}
{{- end }}

{{/* Not empty if drains' reports are kept. An empty value leaves the binary's default, which keeps them. */}}
{{- define "vacate.keepsHistory" -}}
{{ if not (regexMatch "^[0.]+([a-z]+[0.]*)*$" (include "vacate.text" .Values.historyRetention)) }}true{{ end }}
{{- end }}

{{/* What the schema cannot say, or not helpfully. */}}
{{- define "vacate.validate" -}}
{{- $_ := include "vacate.ignored" . }}
{{- include "vacate.validateRenamed" . }}
{{- if not .Values.image.repository }}
{{- fail "image.repository is required: build the image, push it to your registry and name it here" }}
{{- end }}
{{- if hasSuffix "aws-ec2/aws-node-termination-handler" .Values.image.repository }}
{{- fail "image.repository names NTH's image: set it, and image.tag, to vacate's" }}
{{- end }}
{{- if include "vacate.imds" . }}
{{- include "vacate.validateImds" . }}
{{- else if not (or .Values.queueURL (has "QUEUE_URL" (include "vacate.extraEnvNames" . | fromJsonArray))) }}
{{- fail "queueURL is required. For IMDS mode, which needs no queue, set enableSqsTerminationDraining=false" }}
{{- end }}
{{- range list "prometheusRule" "grafanaDashboard" }}
{{- if and (get $.Values .).create (not (include "vacate.on" $.Values.enablePrometheusServer)) }}
{{- fail (printf "%s.create needs enablePrometheusServer" .) }}
{{- end }}
{{- end }}
{{- end }}
