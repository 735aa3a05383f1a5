{{- /*
A map is no template, as it may hold another program's {{ }}.
Helm trims the end of each object, and the comment there keeps that from taking a last string's line breaks.
*/}}
{{- range $index, $object := .Values.extraObjects | default list }}
---
{{ if kindIs "string" $object }}{{ tpl $object $ | trimSuffix "\n" }}{{ else }}{{ toYaml $object }}{{ end }}
# extraObjects[{{ $index }}]
{{- end }}
