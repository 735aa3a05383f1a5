# A setting has the name that aws-node-termination-handler's chart gives it, or else its flag's name in camelCase.
# docs/settings.md explains each setting. A duration is like 90s or 2h30m. Neither Helm nor the kubelet expands text.
# An unknown value is ignored and listed in the install notes, unless it looks like a misspelling, which is refused.
# RBAC follows these values, so a feature that is switched on through extraEnv gets no permissions.

# The image holds a static binary and CA roots. To trust a private CA, mount a bundle and name it in SSL_CERT_FILE.
image:
  # Put before a repository that names no registry.
  registry: ""
  # Required: where you pushed the image.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  # Such as sha256:..., to pin the image.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

## Mode

# Set this for IMDS mode: a DaemonSet that needs no queue or IAM role. imds-defaults.yaml has that mode's own values.
# enableSqsTerminationDraining: false

## Queue

# Required in queue mode.
queueURL: ""
# The region in the queue's URL if empty.
awsRegion: ""
awsEndpoint: ""
sqsMsgVisibilityTimeoutSec: 20
# How often to ask EC2 for spot warnings whose message has not come, such as 10s. It needs one more IAM action.
spotPollInterval: "0"
# awsAccessKeyID and awsSecretAccessKey are static credentials, for tests. In a real cluster use IRSA or Pod Identity.
awsAccessKeyID: ""
awsSecretAccessKey: ""

## Which instances

checkTagBeforeDraining: true
managedTag: aws-node-termination-handler/managed
# As in kubernetes.io/cluster/NAME tags, which tell this cluster's instances from other clusters'.
clusterName: ""
deleteSqsMsgIfNodeNotFound: false

## Draining

dryRun: false
cordonOnly: false
# Concurrent drains that can wait. Those with a hard deadline are never limited.
workers: 10
# Seconds until a drain is reported as overdue.
nodeTerminationGracePeriod: 120
# Seconds for evicted pods to stop. Their own grace period if negative.
podTerminationGracePeriod: -1
ignoreDaemonSets: true
deleteLocalData: true
taintNode: false
taintEffect: NoSchedule
enableOutOfServiceTaint: false
excludeFromLoadBalancers: false
# For clusters without a cloud controller: deletes the Node of a managed instance once EC2 reports it terminated and
# the Node is no longer Ready. Grants deleting nodes.
deleteTerminatedNodes: false

## Keeping services up

# Deletes pods that a budget holds, shortly before the instance is lost anyway. Grants deleting pods.
stopPodsBeforeDeadline: false
# Holds the hook until the evicted pods' volumes are detached. Grants reading claims and VolumeAttachments.
waitForVolumes: true
volumeTimeout: 2m
# Holds the hook until the instance's ELBv2 targets have drained. Needs more IAM actions. Keep the timeout below, and
# the hook's, above the target groups' deregistration delay.
waitForLoadBalancers: false
loadBalancerTimeout: 6m
# The pods that their DaemonSets then start are left alone. None is stopped while vacate's own pod is on the node.
stopDaemonSetsLast: false
honorDoNotDisrupt: false
doNotDisruptTimeout: 1h
# Lets Deployments opt in to getting a new pod before the old one goes. Grants patching every pod.
enableSurge: false
surgeTimeout: 5m

## Lifecycle hooks

completeLifecycleActionDelaySeconds: -1
# In seconds. -1 means no heartbeats, and no limit to them, respectively.
heartbeatInterval: -1
heartbeatUntil: -1
# Terminate hooks to complete even if their message is lost.
lifecycleHookNames: []
sweepInterval: 1m
# Keys of the taints that keep a new Node from counting as Ready. If empty, the usual ones.
startupTaints: []
# How long to hold the launch hook of an instance that enters a warm pool.
warmPoolHookDelay: "0"

## Maintenance and restoring

# How long before scheduled maintenance to drain. At once if empty.
maintenanceLeadTime: ""
maintenancePollInterval: 5m
# When to restore a node whose rebalance recommendation came to nothing. Never if empty.
rebalanceRestoreAfter: ""

## Policies

# Repairs and replaces nodes as DisruptionPolicy resources say. Grants deleting pods, and needs more IAM actions.
enablePolicies: false
# Across all policies: groups that roll at once, and instances that wait beside their replacements. 0 means no limit.
maxParallelRolls: 10
maxExtraNodes: 0
groupPollInterval: 15s
# Grants what a policy's scaleDown reads: claims, volumes, CSINodes and namespaces. It needs one more IAM action.
allowScaleDown: false
# Grants the same for a policy's capacity.waitForRoom and capacity.fallback. The latter needs more IAM actions.
allowCapacity: false
# DisruptionPolicy resources to create, as a map from name to spec. Needs enablePolicies. For example:
#   workers:
#     groups: {names: [prod-workers]}
#     replacement: {onDrift: true}
# A later values file removes it with `workers: null`. Helm must be able to get the CRD, against which it checks them.
policies: {}

## Webhook

# The URL, headers and proxy go into a Secret of the chart's, and changing one restarts the pods.
webhookURL: ""
# A Secret with the key `webhookurl`, used in place of webhookURL.
webhookURLSecretName: ""
# A JSON object, as a string.
webhookHeaders: ""
webhookProxy: ""
webhookTemplate: ""
# webhookTemplateConfigMapName and webhookTemplateConfigMapKey are used in place of webhookTemplate. They take the
# volume name webhook-template and the path /config.
webhookTemplateConfigMapName: ""
webhookTemplateConfigMapKey: ""

## Monitoring

logLevel: info
jsonLogging: false
logFormatVersion: 1
# Grants creating Events.
emitKubernetesEvents: false
# As key=value,key=value.
kubernetesEventsExtraAnnotations: ""
# How long each drain's report is kept for `vacate history`. Grants keeping DrainReports, unless it is 0 for none.
historyRetention: 7d
# Serves metrics behind a Service. The next three need it.
enablePrometheusServer: false
prometheusServerPort: 9092

# In serviceMonitor, prometheusRule and grafanaDashboard, an empty namespace is the release's.
serviceMonitor:
  create: false
  namespace: ""
  labels: {}
  interval: 30s
  sampleLimit: 5000

prometheusRule:
  create: false
  namespace: ""
  labels: {}
  # Where your copy of docs/monitoring.md is. Each alert's runbook_url is this, then # and its name in lower case.
  runbookUrl: ""

# A ConfigMap for Grafana's dashboard sidecar.
grafanaDashboard:
  create: false
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}

## Kubernetes

# priorityClassName, nodeSelector, affinity, tolerations, dnsConfig, terminationGracePeriodSeconds, podSecurityContext
# and securityContext are as in a pod's spec. The defaults meet the restricted Pod Security Standard.

# Most requests a second to the API server. No limit if empty.
kubeApiQps: ""
kubeApiBurst: 10

# A standby takes over in about 15 s, where Kubernetes takes five minutes to replace the pod of a lost node.
replicas: 1
# Elects a leader even with one replica. With more there always is an election. Without one, the old and the new pod of
# an upgrade both act for some seconds, which is safe but may repeat a webhook or an Event.
leaderElection: false
# If empty, a new pod must be ready before an old one stops. With hostNetwork the old one stops first.
strategy: {}
# Such as `maxUnavailable: 1`. Applies only with more than one replica.
podDisruptionBudget: {}
# If empty, replicas prefer different nodes and zones.
topologySpreadConstraints: []
# If empty, sized for 5,000 nodes: 50m and 64Mi, or 100m and 256Mi with allowScaleDown or allowCapacity, which keep
# every pod in memory. docs/benchmark.md has the measurements. Anything here replaces that as a whole.
resources: {}
priorityClassName: system-cluster-critical
nodeSelector: {}
affinity: {}
tolerations: []
dnsConfig: {}
# Uses the node's network, where the ports for probes and metrics must be free. Each replica then needs its own node.
# The old pod stops first, so a broken upgrade leaves no controller. With a spare node, set strategy to
# {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}. The pod no longer meets the baseline Pod Security Standard.
hostNetwork: false
terminationGracePeriodSeconds: null

# The liveness probe. Readiness is probed at /readyz on the same port.
probes:
  httpGet:
    path: /healthz
    port: 8080
  initialDelaySeconds: 5
  periodSeconds: 5
  timeoutSeconds: 3

podSecurityContext:
  fsGroup: 1000
  seccompProfile:
    type: RuntimeDefault

securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]

# An IAM role trusts it by namespace and name.
serviceAccount:
  create: true
  # The release's full name if empty.
  name: ""
  # For IRSA: eks.amazonaws.com/role-arn.
  annotations: {}

# Grants only what the values above need, and lets nobody write a policy.
rbac:
  create: true

# More environment variables. One that the chart also sets is replaced.
extraEnv: []
# extraVolumes and extraVolumeMounts are as in a pod's spec.
extraVolumes: []
extraVolumeMounts: []
# More objects for the release. A map is taken as it is, and a string is a template for `tpl`.
extraObjects: []

# nameOverride replaces the chart's name in the objects' names and selector, and fullnameOverride their whole name.
nameOverride: ""
fullnameOverride: ""
# customLabels go on every object, and podLabels and podAnnotations on the pods.
customLabels: {}
podLabels: {}
podAnnotations: {}
