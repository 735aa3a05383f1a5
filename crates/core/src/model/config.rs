//! The settings that decisions depend on.

use std::time::Duration;

use crate::{Handling, Mode, StartupTaints};

/// How cases behave. `docs/settings.md` describes the flag behind each field.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent switches, one for each flag")]
pub struct Config {
    /// Which of a record's reasons are this process's.
    pub mode: Mode,
    /// Say what would be done, and do none of it.
    pub dry_run: bool,
    /// Stop at the cordon.
    pub cordon_only: bool,
    /// Act on instances that lack the managed tag too.
    pub ignore_managed_tag: bool,
    /// Take every managed instance without a Node to be this cluster's.
    pub claim_nodeless: bool,
    /// Taint nodes with this effect, by kind of event.
    pub taint_effect: Option<String>,
    /// Taint nodes as out of service once their instance is off.
    pub out_of_service_taint: bool,
    /// Label nodes so that load balancers drop them.
    pub exclude_from_load_balancers: bool,
    /// A running `DaemonSet` pod blocks the drain.
    pub refuse_daemon_sets: bool,
    /// A running pod with an `emptyDir` blocks the drain.
    pub refuse_local_data: bool,
    /// Overrides each pod's own grace period.
    pub pod_grace: Option<Duration>,
    /// When a drain is reported as overdue.
    pub overdue_after: Option<Duration>,
    /// The pause before a hook is completed.
    pub completion_delay: Duration,
    /// How long the launch hook of an instance that enters a warm pool is held.
    pub warm_pool_delay: Duration,
    /// A launch hook waits until the Node has none of these.
    pub startup_taints: StartupTaints,
    /// Keeps terminate hooks alive.
    pub heartbeats: Option<Heartbeats>,
    /// Drain only this long before scheduled maintenance.
    pub maintenance_lead_time: Option<Duration>,
    /// Restore a node this long after a rebalance recommendation.
    pub rebalance_restore_after: Option<Duration>,
    /// Delete pods that a budget holds, just before their instance is lost.
    pub stop_before_deadline: bool,
    /// Hold a hook up to this long for volumes to detach.
    pub volume_timeout: Option<Duration>,
    /// Hold a hook up to this long for load balancers to drain.
    pub load_balancer_timeout: Option<Duration>,
    /// Stop `DaemonSet` pods, after all others.
    pub stop_daemon_sets: bool,
    /// Wait up to this long for protected pods.
    pub do_not_disrupt_timeout: Option<Duration>,
    /// Wait up to this long for the replacements of pods that ask for one first.
    pub surge_timeout: Option<Duration>,
    /// A planner gives directives and says how notices are handled.
    pub policies: bool,
    /// How notices are handled without one.
    pub handling: Handling,
    /// The controller's own pod.
    pub own_pod: Option<OwnPod>,
}

/// The schedule of a terminate hook's heartbeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heartbeats {
    /// The time between two of them.
    pub interval: Duration,
    /// How long after the hook's start they stop.
    pub until: Duration,
}

/// Where the controller itself runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnPod {
    /// The pod's name.
    pub name: String,
    /// Its namespace; none matches any.
    pub namespace: Option<String>,
    /// Its node.
    pub node: Option<String>,
}
