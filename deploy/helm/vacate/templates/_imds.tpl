{{/* Not empty in IMDS mode. Unlike to NTH's chart, a switch that is unset or empty means queue mode. */}}
{{- define "vacate.imds" -}}
{{ if has (toString .Values.enableSqsTerminationDraining | lower) (list "false" "f" "0") }}true{{ end }}
{{- end }}

{{/* All values as JSON, with this mode's defaults, and with the DaemonSet's settings under the pod template's names. */}}
{{- define "vacate.imdsValues" -}}
{{- $values := mergeOverwrite (.Files.Get "imds-defaults.yaml" | fromYaml) (deepCopy .Values) }}
{{- range $name, $suffix := dict "nodeSelector" "NodeSelector" "affinity" "Affinity" "tolerations" "Tolerations" }}
{{- $_ := set $values $name (coalesce (get $values (print "linux" $suffix)) (get $values $name) (get $values (print "daemonset" $suffix))) }}
{{- end }}
{{- /* Or vacate's own taint would keep away the pod that is to lift it. */}}
{{- $tolerations := $values.tolerations | default list }}
{{- if not (has (dict "operator" "Exists") $tolerations) }}
{{- range list "spot-itn" "rebalance-recommendation" "scheduled-maintenance" "asg-lifecycle-termination" }}
{{- $tolerations = append $tolerations (dict "key" (print "aws-node-termination-handler/" .) "operator" "Exists") }}
{{- end }}
{{- end }}
{{- $_ := set $values "tolerations" $tolerations }}
{{- $_ := set $values "nodeSelector" (merge (dict "kubernetes.io/os" "linux") ($values.nodeSelector | default dict)) }}
{{- range $name, $linux := dict "podLabels" $values.linuxPodLabels "podAnnotations" $values.linuxPodAnnotations }}
{{- $_ := set $values $name (mergeOverwrite (get $values $name | default dict) ($linux | default dict)) }}
{{- end }}
{{- $_ := set $values "hostNetwork" $values.useHostNetwork }}
{{- $_ := set $values "dnsPolicy" (coalesce $values.dnsPolicy $values.linuxDnsPolicy "ClusterFirstWithHostNet") }}
{{- $_ := set $values "priorityClassName" $values.daemonsetPriorityClassName }}
{{- omit $values "replicas" "topologySpreadConstraints" | toJson }}
{{- end }}

{{/* What the binary would refuse at start, on every node. */}}
{{- define "vacate.validateImds" -}}
{{- range $name := list
  "enablePolicies" "allowScaleDown" "allowCapacity" "waitForLoadBalancers" "enableOutOfServiceTaint" "deleteTerminatedNodes"
  "heartbeatInterval" "heartbeatUntil" "lifecycleHookNames" "warmPoolHookDelay" "leaderElection" "spotPollInterval"
}}
{{- $given := dict $name (get $.Values $name) }}
{{- range $.Values.extraEnv | default list }}
{{- if eq .name (snakecase $name | upper) }}
{{- $_ := set $given (print "extraEnv's " .name) .value }}
{{- end }}
{{- end }}
{{- range $source, $value := $given }}
{{- if not (regexMatch "^(f|false|-1|([0.]+[a-z]*)*)$" (include "vacate.text" $value | lower)) }}
{{- fail (printf "%s needs queue mode, as IMDS mode calls no AWS API and holds no Lease: remove it, or enableSqsTerminationDraining=false" $source) }}
{{- end }}
{{- end }}
{{- end }}
{{- if ne (.Values.targetNodeOs | default "linux" | lower | trim) "linux" }}
{{- fail (printf "targetNodeOs is %q, but vacate has no image for Windows: set it to linux. Queue mode drains Windows nodes too" .Values.targetNodeOs) }}
{{- end }}
{{- end }}
