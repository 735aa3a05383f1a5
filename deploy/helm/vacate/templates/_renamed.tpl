{{/* Values that had another name in earlier versions of NTH's chart. */}}

{{/*
Takes an old name and its value, the new name and its value, and a pattern of the default. Fails if both are changed, to
different things. Helm does not tell a default from the same value in a user's file, so a default never conflicts.
*/}}
{{- define "vacate.refuseConflict" -}}
{{- $old := include "vacate.text" (index . 1) }}
{{- $new := include "vacate.text" (index . 3) }}
{{- $unchanged := printf "^(%s)?$" (last .) }}
{{- if not (or (eq $old $new) (regexMatch $unchanged $old) (regexMatch $unchanged $new)) }}
{{- fail (printf "%s=%s conflicts with its old name, %s=%s: remove one of them" (index . 2) $new (first .) $old) }}
{{- end }}
{{- end }}

{{/*
The binary gets both names and chooses. This refuses, before anything is installed, what it would refuse at start.
checkTagBeforeDraining is not here, as a switch can be changed in only one way.
*/}}
{{- define "vacate.validateRenamed" -}}
{{- range list
  (list "managedAsgTag" "managedTag" "aws-node-termination-handler/managed")
  (list "gracePeriod" "podTerminationGracePeriod" "-[0-9]+")
}}
{{- $arguments := list }}
{{- range $name := initial . }}
{{- $given := list $name (get $.Values $name) }}
{{- range $.Values.extraEnv | default list }}
{{- if eq .name (snakecase $name | upper) }}
{{- $given = list (print "extraEnv's " .name) .value }}
{{- end }}
{{- end }}
{{- $arguments = concat $arguments $given }}
{{- end }}
{{- include "vacate.refuseConflict" (append $arguments (last .)) }}
{{- end }}
{{- end }}

{{/* The container's, as JSON. Kubernetes knows neither runAsUserID nor runAsGroupID. */}}
{{- define "vacate.securityContext" -}}
{{- $given := .Values.securityContext | default dict }}
{{- $context := omit $given "runAsUserID" "runAsGroupID" }}
{{- range $new := list "runAsUser" "runAsGroup" }}
{{- $old := print $new "ID" }}
{{- $path := "securityContext." }}
{{- include "vacate.refuseConflict" (list (print $path $old) (get $given $old) (print $path $new) (get $given $new) "1000") }}
{{- if not (has (include "vacate.text" (get $given $old)) (list "" "1000")) }}
{{- $_ := set $context $new (get $given $old | int64) }}
{{- end }}
{{- end }}
{{- toJson $context }}
{{- end }}
