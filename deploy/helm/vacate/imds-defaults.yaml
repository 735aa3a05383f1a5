# The values that only IMDS mode has, under aws-node-termination-handler's names, and their defaults. Set them like any
# other, beside `enableSqsTerminationDraining: false`. They are not in values.yaml, so that queue mode can tell that you
# have set one, and say that it has no effect.
#
# The values for draining, webhooks and monitoring work as in queue mode. Features that need AWS or a Lease, such as
# policies and heartbeats, are refused, and the values for the queue, tags and the Deployment are ignored. To run both
# modes, install two releases, and create the alerts and the dashboard in one of them.

# Switching a kind of event off frees no node that is marked for it: use `vacate restore`.
enableSpotInterruptionDraining: true
enableScheduledEventDraining: true
enableASGLifecycleDraining: true
# At a rebalance recommendation, the first cordons the node and the second drains it.
enableRebalanceMonitoring: false
enableRebalanceDraining: false
# The service's IPv4 address if empty.
instanceMetadataURL: ""
metadataTries: 3

# Off the node's network, the metadata service's hop limit must be 2 or more.
useHostNetwork: true
# Off, because on the node's network its port must be free on every node. Without probes, a rollout does not stop at
# pods that run and cannot poll.
enableProbesServer: false
# Of dnsPolicy and linuxDnsPolicy, the first that is not empty counts.
dnsPolicy: ""
linuxDnsPolicy: ClusterFirstWithHostNet

# There is no image for Windows.
targetNodeOs: linux
# The DaemonSet's.
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 25%
# In place of priorityClassName.
daemonsetPriorityClassName: system-node-critical

# Of linuxAffinity, affinity and daemonsetAffinity the first that is not empty counts, so yours must exclude Fargate
# itself. The same goes for linuxNodeSelector and daemonsetNodeSelector, and linuxTolerations and daemonsetTolerations.
linuxNodeSelector: {}
linuxAffinity: {}
linuxTolerations: []
daemonsetNodeSelector: {}
daemonsetAffinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
daemonsetTolerations:
  - operator: Exists

# linuxPodLabels and linuxPodAnnotations are merged over podLabels and podAnnotations.
linuxPodLabels: {}
linuxPodAnnotations: {}

# In place of serviceMonitor. It needs enablePrometheusServer.
podMonitor:
  create: false
  namespace: ""
  labels: {}
  interval: 30s
  sampleLimit: 5000
