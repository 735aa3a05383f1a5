# What a user of NTH's chart has who copied its default values and switched to queue mode.

# Changed by the user.
enableSqsTerminationDraining: true
queueURL: https://sqs.us-east-1.amazonaws.com/123456789012/nth
managedTag: team/managed
taintNode: "true"
emitKubernetesEvents: "false"
prometheusServerPort: "9093"
resources:
  requests: {memory: 512Mi}
nodeSelector: {kubernetes.io/os: linux}
podLabels: {k8s-app: aws-node-termination-handler}
extraEnv:
  - {name: TAINT_EFFECT, value: PreferNoSchedule}

# Left as they were.
image:
  repository: public.ecr.aws/aws-ec2/aws-node-termination-handler
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []
nameOverride: ""
fullnameOverride: ""
serviceAccount: {create: true, name: null, annotations: {}}
rbac: {create: true, pspEnabled: true}
customLabels: {}
podAnnotations: {}
podSecurityContext: {fsGroup: 1000}
securityContext:
  readOnlyRootFilesystem: true
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  runAsUser: 1000
  runAsGroup: 1000
terminationGracePeriodSeconds:
affinity: {}
tolerations: []
topologySpreadConstraints: []
probes:
  httpGet: {path: /healthz, port: 8080}
  initialDelaySeconds: 5
  periodSeconds: 5
logLevel: info
logFormatVersion: 1
jsonLogging: false
enablePrometheusServer: false
dryRun: false
cordonOnly: false
enableOutOfServiceTaint: false
excludeFromLoadBalancers: false
deleteLocalData: true
ignoreDaemonSets: true
podTerminationGracePeriod: -1
nodeTerminationGracePeriod: 120
completeLifecycleActionDelaySeconds: -1
kubernetesEventsExtraAnnotations: ""
webhookURL: ""
webhookURLSecretName: ""
webhookHeaders: ""
webhookProxy: ""
webhookTemplate: ""
webhookTemplateConfigMapName: ""
webhookTemplateConfigMapKey: ""
replicas: 1
strategy: {}
podDisruptionBudget: {}
serviceMonitor: {create: false, namespace: null, labels: {}, interval: 30s, sampleLimit: 5000}
priorityClassName: system-cluster-critical
awsRegion: ""
workers: 10
checkASGTagBeforeDraining: true
checkTagBeforeDraining: true
managedAsgTag: aws-node-termination-handler/managed
useProviderId: false
deleteSqsMsgIfNodeNotFound: false
heartbeatInterval: -1
heartbeatUntil: -1
sqsMsgVisibilityTimeoutSec: 20
awsEndpoint: ""
awsAccessKeyID:
awsSecretAccessKey:
dnsConfig: {}

# Left as they were, and only for IMDS mode.
targetNodeOs: linux
linuxPodLabels: {}
windowsPodLabels: {}
linuxPodAnnotations: {}
windowsPodAnnotations: {}
updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 25%}}
daemonsetPriorityClassName: system-node-critical
podMonitor: {create: false, namespace: null, labels: {}, interval: 30s, sampleLimit: 5000}
useHostNetwork: true
dnsPolicy: ""
linuxDnsPolicy: ClusterFirstWithHostNet
windowsDnsPolicy: ClusterFirst
daemonsetNodeSelector: {}
linuxNodeSelector: {}
windowsNodeSelector: {}
daemonsetAffinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}]
linuxAffinity: {}
windowsAffinity: {}
daemonsetTolerations: [{operator: Exists}]
linuxTolerations: []
windowsTolerations: []
enableProbesServer: false
metadataTries: 3
enableSpotInterruptionDraining: true
enableASGLifecycleDraining: true
enableScheduledEventDraining: true
enableRebalanceMonitoring: false
enableRebalanceDraining: false
instanceMetadataURL: ""
procUptimeFile: /proc/uptime
