# The values that only IMDS mode has, under aws-node-termination-handler's names, and their defaults. Set them like any
# other, beside `enableSqsTerminationDraining: false`. They are not in values.yaml, so that queue mode can tell that you
# have set one, and say that it has no effect.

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
# Off, because on the node's network its port must be free on every node.
enableProbesServer: false
# The first that is not empty counts.
dnsPolicy: ""
linuxDnsPolicy: ClusterFirstWithHostNet

# There is no image for Windows.
targetNodeOs: linux
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 25%
daemonsetPriorityClassName: system-node-critical

# Of linuxAffinity, affinity and daemonsetAffinity the first that is not empty counts, and so for the other two.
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

# Merged over podLabels and podAnnotations.
linuxPodLabels: {}
linuxPodAnnotations: {}

# In place of serviceMonitor. It needs enablePrometheusServer.
podMonitor:
  create: false
  namespace: ""
  labels: {}
  interval: 30s
  sampleLimit: 5000
