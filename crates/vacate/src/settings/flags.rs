//! Every setting as it is typed. The doc comments are the `--help` text and the source of `docs/settings.md`.

#![expect(clippy::struct_excessive_bools, reason = "one for each switch")]
#![expect(clippy::doc_markdown, reason = "the comments are read in a terminal")]

use std::{net::IpAddr, path::PathBuf, time::Duration};

use clap::Args;

use super::{
    go::{duration, integer},
    passed::Passed,
};

/// Those of Cilium and the CSI drivers, Istio, the cloud controller, Cluster API, Karpenter and cluster-autoscaler.
const STARTUP_TAINTS: &str = "*/agent-not-ready,cni.istio.io/not-ready,node.kubernetes.io/network-unavailable,\
    node.cloudprovider.kubernetes.io/uninitialized,node.cluster.x-k8s.io/uninitialized,karpenter.sh/unregistered,\
    startup-taint.cluster-autoscaler.kubernetes.io/*,ignore-taint.cluster-autoscaler.kubernetes.io/*";

pub const METADATA_URL: &str = "http://169.254.169.254";

/// The heading of the flags that every command takes.
const GLOBAL: &str = "Cluster and account";

#[derive(Args)]
pub struct Flags {
    // First, as clap takes each value out of the matches when it reads it.
    #[command(flatten)]
    pub passed: Passed,
    #[command(flatten)]
    pub aws: AwsFlags,
    #[command(flatten)]
    pub imds: ImdsFlags,
    #[command(flatten)]
    pub ownership: OwnershipFlags,
    #[command(flatten)]
    pub drain: DrainFlags,
    #[command(flatten)]
    pub stages: StageFlags,
    #[command(flatten)]
    pub hooks: HookFlags,
    #[command(flatten)]
    pub maintenance: MaintenanceFlags,
    #[command(flatten)]
    pub policies: PolicyFlags,
    #[command(flatten)]
    pub kubernetes: KubernetesFlags,
    #[command(flatten)]
    pub monitoring: MonitoringFlags,
    #[command(flatten)]
    pub webhook: WebhookFlags,
    #[command(flatten)]
    pub legacy: LegacyFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Queue")]
pub struct AwsFlags {
    /// URL of the SQS queue; required in queue mode
    #[arg(long, env, value_name = "URL")]
    pub queue_url: Option<String>,
    /// AWS region; by default the one in the queue's URL
    #[arg(long, env, value_name = "REGION")]
    pub aws_region: Option<String>,
    /// One endpoint for all AWS services
    #[arg(long, env, value_name = "URL")]
    pub aws_endpoint: Option<String>,
    /// How long a message is hidden at a time, 1 to 119; extended while work goes on
    #[arg(long, env, value_name = "SECONDS", default_value = "20", value_parser = integer)]
    pub sqs_msg_visibility_timeout_sec: i64,
    /// How often to ask EC2 for spot warnings whose message has not come, such as 10s; 0 for never
    #[arg(long, env, value_name = "DURATION", default_value = "0", value_parser = duration)]
    pub spot_poll_interval: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "IMDS mode")]
pub struct ImdsFlags {
    /// Read the queue for all nodes; if false, poll the instance metadata service for the node that vacate runs on
    #[arg(long, env, default_value = "true")]
    pub enable_sqs_termination_draining: bool,
    /// Drain for a spot interruption warning
    #[arg(long, env, default_value = "true")]
    pub enable_spot_interruption_draining: bool,
    /// Drain for scheduled maintenance
    #[arg(long, env, default_value = "true")]
    pub enable_scheduled_event_draining: bool,
    /// Drain when the group's target lifecycle state is Terminated
    #[arg(long, env, default_value = "false")]
    pub enable_asg_lifecycle_draining: bool,
    /// Cordon for a rebalance recommendation
    #[arg(long, env, default_value = "false")]
    pub enable_rebalance_monitoring: bool,
    /// Cordon and drain for one
    #[arg(long, env, default_value = "false")]
    pub enable_rebalance_draining: bool,
    /// Attempts at a request that gets no answer, 1 to 100
    #[arg(long, env, value_name = "N", default_value = "3", value_parser = integer)]
    pub metadata_tries: i64,
    /// Where the service is; http://[fd00:ec2::254] on a node with IPv6 only
    #[arg(long, env = "INSTANCE_METADATA_URL", value_name = "URL", default_value = METADATA_URL)]
    pub metadata_url: String,
}

#[derive(Args)]
#[command(next_help_heading = "Which instances")]
pub struct OwnershipFlags {
    /// Act only on instances with the managed tag; true unless set
    #[arg(long, env)]
    pub check_tag_before_draining: Option<bool>,
    /// Key of that tag; aws-node-termination-handler/managed unless set
    #[arg(long, env, value_name = "KEY")]
    pub managed_tag: Option<String>,
    /// This cluster's name in kubernetes.io/cluster/NAME tags, which tell its instances from other clusters'
    #[arg(long, env, value_name = "NAME")]
    pub cluster_name: Option<String>,
    /// Complete hooks and delete messages of all managed instances without a Node, even if they may be another
    /// cluster's
    #[arg(long, env, default_value = "false")]
    pub delete_sqs_msg_if_node_not_found: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Draining")]
pub struct DrainFlags {
    /// Log what would be done; change nothing and delete no message
    #[arg(long, env, default_value = "false")]
    pub dry_run: bool,
    /// Cordon nodes, and evict nothing
    #[arg(long, env, default_value = "false")]
    pub cordon_only: bool,
    /// Concurrent drains that can wait; those with a hard deadline are never limited
    #[arg(long, env, value_name = "N", default_value = "10", value_parser = integer)]
    pub workers: i64,
    /// When a drain is reported as overdue; it goes on. 0 for never
    #[arg(long, env, value_name = "SECONDS", default_value = "120", value_parser = integer)]
    pub node_termination_grace_period: i64,
    /// Grace period for evicted pods; their own if negative or not set
    #[arg(long, env, value_name = "SECONDS", value_parser = integer)]
    pub pod_termination_grace_period: Option<i64>,
    /// Leave DaemonSet pods be; if false they block the drain
    #[arg(long, env, default_value = "true")]
    pub ignore_daemon_sets: bool,
    /// Evict pods with an emptyDir; if false they block the drain
    #[arg(long, env, default_value = "true")]
    pub delete_local_data: bool,
    /// Taint nodes by kind of event
    #[arg(long, env, default_value = "false")]
    pub taint_node: bool,
    /// Effect of that taint: NoSchedule, PreferNoSchedule or NoExecute
    #[arg(long, env, value_name = "EFFECT", default_value = "NoSchedule")]
    pub taint_effect: String,
    /// Taint nodes as out of service once EC2 says that their instance is off
    #[arg(long, env, default_value = "false")]
    pub enable_out_of_service_taint: bool,
    /// Label nodes so that load balancers drop them
    #[arg(long, env, default_value = "false")]
    pub exclude_from_load_balancers: bool,
    /// Delete the Node of a managed instance once EC2 reports it terminated and the Node is no longer Ready, for
    /// clusters without a cloud controller
    #[arg(long, env, default_value = "false")]
    pub delete_terminated_nodes: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Keeping services up")]
pub struct StageFlags {
    /// Delete pods that a PodDisruptionBudget still holds just before their instance is lost, so that they stop cleanly
    #[arg(long, env, default_value = "false")]
    pub stop_pods_before_deadline: bool,
    /// Hold a terminate hook until the evicted pods' volumes are detached
    #[arg(long, env, default_value = "true")]
    pub wait_for_volumes: bool,
    /// The longest wait for volumes, from when the pods are gone
    #[arg(long, env, value_name = "DURATION", default_value = "2m", value_parser = duration)]
    pub volume_timeout: Duration,
    /// Exclude nodes from load balancers, and hold a terminate hook until their target groups have drained
    #[arg(long, env, default_value = "false")]
    pub wait_for_load_balancers: bool,
    /// The longest wait for load balancers, from the drain's start
    #[arg(long, env, value_name = "DURATION", default_value = "6m", value_parser = duration)]
    pub load_balancer_timeout: Duration,
    /// Stop the DaemonSet pods of a node that is certain to go, after all others
    #[arg(long, env, default_value = "false")]
    pub stop_daemon_sets_last: bool,
    /// While a drain can wait, leave pods that ask not to be disrupted
    #[arg(long, env, default_value = "false")]
    pub honor_do_not_disrupt: bool,
    /// The longest wait for such pods, from the drain's start
    #[arg(long, env, value_name = "DURATION", default_value = "1h", value_parser = duration)]
    pub do_not_disrupt_timeout: Duration,
    /// Start replacements first for Deployments annotated vacate.dev/surge: "true"
    #[arg(long, env, default_value = "true")]
    pub enable_surge: bool,
    /// The longest wait for a replacement
    #[arg(long, env, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    pub surge_timeout: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Lifecycle hooks")]
pub struct HookFlags {
    /// Pause before completing a hook; none if 0 or less
    #[arg(long, env, value_name = "SECONDS", default_value = "-1", value_parser = integer)]
    pub complete_lifecycle_action_delay_seconds: i64,
    /// Taints that keep a new Node from counting as Ready, for launch hooks and policies; comma-separated keys, which may
    /// start or end with *
    #[arg(long, env, value_name = "KEYS", value_delimiter = ',', default_value = STARTUP_TAINTS)]
    pub startup_taints: Vec<String>,
    /// Hold the launch hook of an instance that enters a warm pool this long, within the hook's timeout; if a Node
    /// appears meanwhile, drain it first
    #[arg(long, env, value_name = "DURATION", default_value = "0", value_parser = duration)]
    pub warm_pool_hook_delay: Duration,
    /// Time between heartbeats of a terminate hook, 30 to 3600; -1 for none
    #[arg(long, env, value_name = "SECONDS", default_value = "-1", value_parser = integer)]
    pub heartbeat_interval: i64,
    /// When heartbeats stop, 60 to 172800; -1 for the most
    #[arg(long, env, value_name = "SECONDS", default_value = "-1", value_parser = integer)]
    pub heartbeat_until: i64,
    /// Terminate hooks to complete even if their message is lost, besides those seen on the queue; comma-separated
    #[arg(long, env, value_name = "NAMES", value_delimiter = ',')]
    pub lifecycle_hook_names: Vec<String>,
    /// How often to look for scale-ins whose message has not come; 0 for never
    #[arg(long, env, value_name = "DURATION", default_value = "1m", value_parser = duration)]
    pub sweep_interval: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Maintenance and restoring")]
pub struct MaintenanceFlags {
    /// Drain this long before scheduled maintenance; at once if not set
    #[arg(long, env, value_name = "DURATION", value_parser = duration)]
    pub maintenance_lead_time: Option<Duration>,
    /// How often to ask EC2 for scheduled maintenance; 0 for never
    #[arg(long, env, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    pub maintenance_poll_interval: Duration,
    /// Restore a node this long after a rebalance recommendation that came to nothing; never if 0 or not set
    #[arg(long, env, value_name = "DURATION", value_parser = duration)]
    pub rebalance_restore_after: Option<Duration>,
}

#[derive(Args)]
#[command(next_help_heading = "Policies")]
pub struct PolicyFlags {
    /// Repair, replace and remove nodes as DisruptionPolicy resources say
    #[arg(long, env, default_value = "false")]
    pub enable_policies: bool,
    /// Most groups that roll at once; 0 for no limit
    #[arg(long, env, value_name = "N", default_value = "10", value_parser = integer)]
    pub max_parallel_rolls: i64,
    /// Most instances that wait beside their replacements, in all groups; 0 for no limit
    #[arg(long, env, value_name = "N", default_value = "0", value_parser = integer)]
    pub max_extra_nodes: i64,
    /// How often to read the policies' groups; at least every 3s while a node is being retired
    #[arg(long, env, value_name = "DURATION", default_value = "15s", value_parser = duration)]
    pub group_poll_interval: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct KubernetesFlags {
    /// Kubeconfig to use, in place of KUBECONFIG or the pod's own credentials
    #[arg(long, global = true, value_name = "PATH", help_heading = GLOBAL)]
    pub kubeconfig: Option<PathBuf>,
    /// Context of the kubeconfig to use, in place of its current one
    #[arg(long, global = true, value_name = "NAME", help_heading = GLOBAL)]
    pub context: Option<String>,
    /// AWS profile to use, also for the kubeconfig's credential plugin
    #[arg(long, global = true, value_name = "NAME", help_heading = GLOBAL)]
    pub profile: Option<String>,
    /// The node that vacate runs on; required in IMDS mode
    #[arg(long, env, value_name = "NAME")]
    pub node_name: Option<String>,
    /// vacate's own pod, which is evicted last, and in IMDS mode never
    #[arg(long, env, value_name = "NAME")]
    pub pod_name: Option<String>,
    /// Namespace of that pod and of the Lease
    #[arg(long, env = "NAMESPACE", value_name = "NAME")]
    pub pod_namespace: Option<String>,
    /// Elect one of several replicas to act
    #[arg(long, env, default_value = "false")]
    pub leader_election: bool,
    /// The Lease for that election. With or without one, the acting replica reports itself in the Lease NAME-status
    #[arg(long, env, value_name = "NAME", default_value = "vacate")]
    pub leader_election_lease: String,
    /// Most requests a second to the API server; no limit if not set
    #[arg(long, env, value_name = "N")]
    pub kube_api_qps: Option<f64>,
    /// Requests allowed at once under that limit
    #[arg(long, env, value_name = "N", default_value = "10", value_parser = integer)]
    pub kube_api_burst: i64,
    /// Host of the API server, as Kubernetes tells a pod; without it the kubeconfig is used
    #[arg(long, env, value_name = "HOST")]
    pub kubernetes_service_host: Option<String>,
    /// Its port
    #[arg(long, env, value_name = "PORT", default_value = "443", value_parser = integer)]
    pub kubernetes_service_port: i64,
}

#[derive(Args)]
#[command(next_help_heading = "Monitoring")]
pub struct MonitoringFlags {
    /// Serve /metrics
    #[arg(long, env, default_value = "false")]
    pub enable_prometheus_server: bool,
    /// Port for metrics
    #[arg(long, env, value_name = "PORT", default_value = "9092", value_parser = integer)]
    pub prometheus_server_port: i64,
    /// Serve the liveness probe, and readiness at /readyz
    #[arg(long, env, default_value = "false")]
    pub enable_probes_server: bool,
    /// Port for probes
    #[arg(long, env, value_name = "PORT", default_value = "8080", value_parser = integer)]
    pub probes_server_port: i64,
    /// Path of the liveness probe
    #[arg(long, env, value_name = "PATH", default_value = "/healthz")]
    pub probes_server_endpoint: String,
    /// Address for both ports; all addresses if not set
    #[arg(long, env, value_name = "IP")]
    pub bind_address: Option<IpAddr>,
    /// Emit Kubernetes Events
    #[arg(long, env, default_value = "false")]
    pub emit_kubernetes_events: bool,
    /// More annotations for Node Events, as key=value,key=value
    #[arg(long, env, value_name = "PAIRS")]
    pub kubernetes_events_extra_annotations: Option<String>,
    /// How long each drain's report is kept for `vacate history`; 0 for no reports
    #[arg(long, env, value_name = "DURATION", default_value = "7d", value_parser = duration)]
    pub history_retention: Duration,
    /// debug, info, warn or error
    #[arg(long, env, value_name = "LEVEL", default_value = "info")]
    pub log_level: String,
    /// Log in JSON
    #[arg(long, env, default_value = "false")]
    pub json_logging: bool,
    /// Which of NTH's two sets of log field names to use
    #[arg(long, env, value_name = "N", default_value = "1", value_parser = integer)]
    pub log_format_version: i64,
}

#[derive(Args)]
#[command(next_help_heading = "Webhook")]
#[expect(clippy::struct_field_names, reason = "they are the flags' names")]
pub struct WebhookFlags {
    /// Where to post each node's outcome
    #[arg(long, env, value_name = "URL")]
    pub webhook_url: Option<String>,
    /// HTTP proxy for the webhook
    #[arg(long, env, value_name = "URL")]
    pub webhook_proxy: Option<String>,
    /// Headers as a JSON object, in place of a JSON content type
    #[arg(long, env, value_name = "JSON")]
    pub webhook_headers: Option<String>,
    /// Go template of the body
    #[arg(long, env, value_name = "TEXT")]
    pub webhook_template: Option<String>,
    /// File with that template, read for each post; it comes first
    #[arg(long, env, value_name = "PATH")]
    pub webhook_template_file: Option<String>,
}

/// Accepted so that NTH's manifests keep working.
#[derive(Args)]
#[command(next_help_heading = "Accepted from NTH", about = None, long_about = None)]
pub struct LegacyFlags {
    /// Old name of --pod-termination-grace-period
    #[arg(long, env, value_name = "SECONDS", value_parser = integer, hide_short_help = true)]
    pub grace_period: Option<i64>,
    /// Old name of --check-tag-before-draining
    #[arg(long, env, hide_short_help = true)]
    pub check_asg_tag_before_draining: Option<bool>,
    /// Old name of --managed-tag
    #[arg(long, env, value_name = "KEY", hide_short_help = true)]
    pub managed_asg_tag: Option<String>,
    /// No effect: provider ids always come first
    #[arg(long, env, default_value = "false", hide_short_help = true)]
    pub use_provider_id: bool,
    /// No effect: the cache is used wherever that is safe
    #[arg(long, env, default_value = "false", hide_short_help = true)]
    pub use_apiserver_cache: bool,
    /// No effect: the Node's boot id tells of a reboot
    #[arg(long, env, value_name = "PATH", hide_short_help = true)]
    pub uptime_from_file: Option<String>,
}
