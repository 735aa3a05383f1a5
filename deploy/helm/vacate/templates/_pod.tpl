{{/* The pod template of both workloads. The DaemonSet gives it `vacate.imdsValues` for values. */}}
{{- define "vacate.pod" -}}
{{- $imds := include "vacate.imds" . -}}
{{- $probes := or (not $imds) (include "vacate.on" .Values.enableProbesServer) -}}
{{- $metrics := include "vacate.on" .Values.enablePrometheusServer -}}
{{- $hostNetwork := include "vacate.on" .Values.hostNetwork -}}
{{- $probesPort := int .Values.probes.httpGet.port -}}
{{- $volumes := .Values.extraVolumes | default list -}}
{{- $mounts := .Values.extraVolumeMounts | default list -}}
{{- if include "vacate.templateFile" . -}}
{{- $source := dict "name" .Values.webhookTemplateConfigMapName -}}
{{- $volumes = prepend $volumes (dict "name" "webhook-template" "configMap" $source) -}}
{{- $mounts = prepend $mounts (dict "name" "webhook-template" "mountPath" "/config" "readOnly" true) -}}
{{- end -}}
metadata:
  labels:
    {{- include "vacate.labels" (list . .Values.podLabels) | nindent 4 }}
  {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
  {{- with include "vacate.secrets" . | fromJson }}
  {{- $_ := set $annotations "vacate.dev/secret-checksum" (toJson . | sha256sum) }}
  {{- end }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ include "vacate.serviceAccountName" . | quote }}
  {{- if $hostNetwork }}
  hostNetwork: true
  {{- end }}
  {{- if $imds }}
  dnsPolicy: {{ .Values.dnsPolicy }}
  {{- else if $hostNetwork }}
  dnsPolicy: ClusterFirstWithHostNet
  {{- end }}
  containers:
    - name: vacate
      image: {{ include "vacate.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      # A setting that is refused at start then shows in `kubectl describe pod`.
      terminationMessagePolicy: FallbackToLogsOnError
      env:
        {{- include "vacate.env" . | nindent 8 }}
      {{- if or $metrics $probes }}
      ports:
        {{- if $metrics }}
        - name: http-metrics
          containerPort: {{ int .Values.prometheusServerPort }}
        {{- end }}
        {{- if and $probes (not (and $metrics (eq $probesPort (int .Values.prometheusServerPort)))) }}
        - name: liveness-probe
          containerPort: {{ $probesPort }}
        {{- end }}
      {{- end }}
      {{- if $probes }}
      livenessProbe:
        {{- toYaml .Values.probes | nindent 8 }}
      readinessProbe:
        httpGet:
          path: /readyz
          port: {{ $probesPort }}
        periodSeconds: 5
        timeoutSeconds: 3
      {{- end }}
      resources:
        {{- /* Not in values.yaml, where Helm would merge this limit with a larger request of the user's. */}}
        {{- with .Values.resources }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- if $imds }}
        requests: {cpu: 10m, memory: 16Mi}
        limits: {memory: 256Mi}
        {{- else if or .Values.allowScaleDown .Values.allowCapacity }}
        requests: {cpu: 100m, memory: 256Mi}
        limits: {memory: 512Mi}
        {{- else }}
        requests: {cpu: 50m, memory: 64Mi}
        limits: {memory: 256Mi}
        {{- end }}
        {{- end }}
      {{- with include "vacate.securityContext" . | fromJson }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $mounts }}
      volumeMounts:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  {{- with $volumes }}
  volumes:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  nodeSelector:
    {{- merge dict (.Values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 4 }}
  {{- if and (gt (int .Values.replicas) 1) (not .Values.topologySpreadConstraints) }}
  # Only a preference: when nodes are scarce, a standby beside the leader is better than none.
  topologySpreadConstraints:
    {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
    - topologyKey: {{ . }}
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      matchLabelKeys: [pod-template-hash]
      labelSelector:
        matchLabels:
          {{- include "vacate.selectorLabels" $ | nindent 10 }}
    {{- end }}
  {{- end }}
  {{- $optional := pick .Values "affinity" "dnsConfig" "priorityClassName" "tolerations" "topologySpreadConstraints" }}
  {{- $_ := set $optional "imagePullSecrets" .Values.image.pullSecrets }}
  {{- $_ := set $optional "securityContext" .Values.podSecurityContext }}
  {{- $_ := set $optional "terminationGracePeriodSeconds" (int .Values.terminationGracePeriodSeconds) }}
  {{- range $field, $value := $optional }}
  {{- if $value }}
  {{- dict $field $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
{{- end }}
