{{/* The values that go to the binary as they are. Each one's variable is its name in upper snake case. */}}
{{- define "vacate.settings" -}}
dryRun cordonOnly workers nodeTerminationGracePeriod podTerminationGracePeriod gracePeriod ignoreDaemonSets deleteLocalData
taintNode taintEffect excludeFromLoadBalancers
stopPodsBeforeDeadline waitForVolumes volumeTimeout stopDaemonSetsLast
honorDoNotDisrupt doNotDisruptTimeout enableSurge surgeTimeout
maintenanceLeadTime rebalanceRestoreAfter
webhookTemplate
logLevel jsonLogging logFormatVersion emitKubernetesEvents kubernetesEventsExtraAnnotations
historyRetention enablePrometheusServer prometheusServerPort
kubeApiQps kubeApiBurst
{{- end }}

{{/* Those of one mode only. */}}
{{- define "vacate.queueSettings" -}}
queueURL awsRegion awsEndpoint sqsMsgVisibilityTimeoutSec spotPollInterval maintenancePollInterval
checkTagBeforeDraining checkASGTagBeforeDraining managedTag managedAsgTag clusterName deleteSqsMsgIfNodeNotFound
enableOutOfServiceTaint deleteTerminatedNodes waitForLoadBalancers loadBalancerTimeout
completeLifecycleActionDelaySeconds heartbeatInterval heartbeatUntil lifecycleHookNames sweepInterval
startupTaints warmPoolHookDelay
enablePolicies maxParallelRolls maxExtraNodes groupPollInterval
{{- end }}

{{- define "vacate.imdsSettings" -}}
enableSqsTerminationDraining enableSpotInterruptionDraining enableScheduledEventDraining enableASGLifecycleDraining
enableRebalanceMonitoring enableRebalanceDraining instanceMetadataURL metadataTries enableProbesServer
{{- end }}

{{/* The variables that are kept in the chart's Secret, as JSON. */}}
{{- define "vacate.secrets" -}}
{{- $all := dict "WEBHOOK_HEADERS" .Values.webhookHeaders "WEBHOOK_PROXY" .Values.webhookProxy }}
{{- if not .Values.webhookURLSecretName }}
{{- $_ := set $all "WEBHOOK_URL" .Values.webhookURL }}
{{- end }}
{{- if and .Values.awsAccessKeyID .Values.awsSecretAccessKey (not (include "vacate.imds" .)) }}
{{- $_ := set $all "AWS_ACCESS_KEY_ID" .Values.awsAccessKeyID }}
{{- $_ := set $all "AWS_SECRET_ACCESS_KEY" .Values.awsSecretAccessKey }}
{{- end }}
{{- $replaced := include "vacate.extraEnvNames" . | fromJsonArray }}
{{- $secrets := dict }}
{{- range $name, $value := $all }}
{{- if and $value (not (has $name $replaced)) }}
{{- $_ := set $secrets $name $value }}
{{- end }}
{{- end }}
{{- toJson $secrets }}
{{- end }}

{{/* Not the full name alone, which users are apt to have given to the Secret with their webhook's URL. */}}
{{- define "vacate.secretName" -}}
{{ include "vacate.fullname" . }}-env
{{- end }}

{{- define "vacate.extraEnvNames" -}}
{{- $names := list }}
{{- range .Values.extraEnv | default list }}
{{- $names = append $names .name }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* The webhook's template file, if it comes from a ConfigMap. */}}
{{- define "vacate.templateFile" -}}
{{- if and .Values.webhookTemplateConfigMapName .Values.webhookTemplateConfigMapKey -}}
/config/{{ .Values.webhookTemplateConfigMapKey }}
{{- end }}
{{- end }}

{{/* A value as the text of a variable. */}}
{{- define "vacate.text" -}}
{{- if kindIs "string" . }}
{{- /* The kubelet expands $(NAME), and turns $$ into $. */}}
{{- replace "$" "$$" . }}
{{- else if kindIs "slice" . }}
{{- include "vacate.text" (join "," .) }}
{{- else if not (or (kindIs "invalid" .) (kindIs "map" .)) }}
{{- /* Unlike toString, this writes a million without an exponent. */}}
{{- toJson . }}
{{- end }}
{{- end }}

{{- define "vacate.env" -}}
{{- $queue := not (include "vacate.imds" .) }}
{{- $plain := dict
  "ENABLE_PROBES_SERVER" true
  "LEADER_ELECTION_LEASE" ($queue | ternary (include "vacate.fullname" .) "")
  "PROBES_SERVER_PORT" .Values.probes.httpGet.port
  "PROBES_SERVER_ENDPOINT" .Values.probes.httpGet.path
  "WEBHOOK_TEMPLATE_FILE" (include "vacate.templateFile" .)
}}
{{- $ofMode := include ($queue | ternary "vacate.queueSettings" "vacate.imdsSettings") . }}
{{- range regexSplit `\s+` (cat (include "vacate.settings" .) $ofMode) -1 }}
{{- $_ := set $plain (snakecase . | upper) (get $.Values .) }}
{{- end }}
{{- if include "vacate.elects" . }}
{{- $_ := set $plain "LEADER_ELECTION" true }}
{{- end }}

{{- $variables := dict }}
{{- range $name, $value := $plain }}
{{- with include "vacate.text" $value }}
{{- $_ := set $variables $name (dict "value" .) }}
{{- end }}
{{- end }}
{{- range $name, $path := dict "NODE_NAME" "spec.nodeName" "POD_NAME" "metadata.name" "NAMESPACE" "metadata.namespace" }}
{{- $_ := set $variables $name (dict "valueFrom" (dict "fieldRef" (dict "fieldPath" $path))) }}
{{- end }}
{{- range $name, $_ := include "vacate.secrets" . | fromJson }}
{{- $reference := dict "name" (include "vacate.secretName" $) "key" $name }}
{{- $_ := set $variables $name (dict "valueFrom" (dict "secretKeyRef" $reference)) }}
{{- end }}
{{- with .Values.webhookURLSecretName }}
{{- $_ := set $variables "WEBHOOK_URL" (dict "valueFrom" (dict "secretKeyRef" (dict "name" . "key" "webhookurl"))) }}
{{- end }}

{{- /* Server-side apply refuses a name that is listed twice. */}}
{{- $replaced := include "vacate.extraEnvNames" . | fromJsonArray }}
{{- $env := list }}
{{- range $name, $source := $variables }}
{{- if not (has $name $replaced) }}
{{- $env = append $env (set $source "name" $name) }}
{{- end }}
{{- end }}
{{- concat $env (.Values.extraEnv | default list) | toYaml }}
{{- end }}
