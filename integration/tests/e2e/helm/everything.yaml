# Every feature on.
image:
  repository: registry.example/vacate
queueURL: https://sqs.us-east-1.amazonaws.com/123456789012/notices
awsRegion: us-east-1
sqsMsgVisibilityTimeoutSec: 2
spotPollInterval: 10s
clusterName: sandbox
workers: 4
taintNode: true
taintEffect: PreferNoSchedule
enableOutOfServiceTaint: true
excludeFromLoadBalancers: true

stopPodsBeforeDeadline: true
waitForVolumes: true
waitForLoadBalancers: true
stopDaemonSetsLast: true
honorDoNotDisrupt: true
enableSurge: true

heartbeatInterval: 30
heartbeatUntil: 600
lifecycleHookNames: [drain]
startupTaints: ["*/agent-not-ready", example.com/cold]
warmPoolHookDelay: 2m
maintenanceLeadTime: 2h30m
rebalanceRestoreAfter: 1d

enablePolicies: true
allowScaleDown: true
allowCapacity: true
maxParallelRolls: 2
maxExtraNodes: 4
groupPollInterval: 1s
policies:
  batch:
    groups: {names: [batch]}
    replacement: {onDrift: true}

historyRetention: 30d
jsonLogging: true
emitKubernetesEvents: true
kubernetesEventsExtraAnnotations: team=platform
enablePrometheusServer: true
serviceMonitor:
  create: true
  labels: {release: prometheus}
prometheusRule:
  create: true
  namespace: monitoring
  runbookUrl: https://wiki.example/vacate
grafanaDashboard:
  create: true

replicas: 2
podDisruptionBudget:
  maxUnavailable: 1
hostNetwork: true
extraVolumes: [{name: roots, configMap: {name: roots}}]
extraVolumeMounts: [{name: roots, mountPath: /roots}]
extraObjects:
  - |
    apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata:
      {{- include "vacate.metadata" (list . dict) | nindent 2 }}
    spec:
      podSelector:
        matchLabels: {{ include "vacate.selectorLabels" . | nindent 6 }}
