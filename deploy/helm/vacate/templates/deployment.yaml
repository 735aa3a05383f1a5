{{- include "vacate.validate" . -}}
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
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "vacate.metadata" (list . dict) | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    {{- if .Values.strategy }}
    {{- toYaml .Values.strategy | nindent 4 }}
    {{- else if $hostNetwork }}
    # The old pod holds its node's ports, and there may be no other node for the new one.
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
    {{- else }}
    # Two pods acting for a moment is safe. None acting, because the new one is broken, is not.
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    {{- end }}
  selector:
    matchLabels:
      {{- include "vacate.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "vacate.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
      {{- with include "vacate.secrets" . | fromJson }}
      {{- $_ := set $annotations "vacate.dev/secret-checksum" (toJson . | sha256sum) }}
      {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "vacate.serviceAccountName" . | quote }}
      {{- if $hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      containers:
        - name: vacate
          image: {{ include "vacate.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # A setting that is refused at start then shows in `kubectl describe pod`.
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            {{- include "vacate.env" . | nindent 12 }}
          ports:
            {{- if $metrics }}
            - name: http-metrics
              containerPort: {{ int .Values.prometheusServerPort }}
            {{- end }}
            {{- if not (and $metrics (eq $probesPort (int .Values.prometheusServerPort))) }}
            - name: liveness-probe
              containerPort: {{ $probesPort }}
            {{- end }}
          livenessProbe:
            {{- toYaml .Values.probes | nindent 12 }}
          readinessProbe:
            httpGet:
              path: /readyz
              port: {{ $probesPort }}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            {{- /* Not in values.yaml, where Helm would merge this limit with a larger request of the user's. */}}
            {{- with .Values.resources }}
            {{- toYaml . | nindent 12 }}
            {{- else }}
            requests:
              cpu: 50m
              memory: 32Mi
            limits:
              memory: 256Mi
            {{- end }}
          {{- with include "vacate.securityContext" . | fromJson }}
          securityContext:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with $mounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector:
        {{- merge dict (.Values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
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
              {{- include "vacate.selectorLabels" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      {{- $optional := pick .Values "affinity" "dnsConfig" "priorityClassName" "tolerations" "topologySpreadConstraints" }}
      {{- $_ := set $optional "imagePullSecrets" .Values.image.pullSecrets }}
      {{- $_ := set $optional "securityContext" .Values.podSecurityContext }}
      {{- $_ := set $optional "terminationGracePeriodSeconds" (int .Values.terminationGracePeriodSeconds) }}
      {{- range $field, $value := $optional }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
