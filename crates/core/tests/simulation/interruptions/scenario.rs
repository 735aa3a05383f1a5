//! What a seed settles before the clock starts.

use std::time::Duration;

use fastrand::Rng;
use vacate_core::{Config, Heartbeats, SpotAction};

use crate::harness::{Luck, Service, pick, secs};

#[derive(Debug)]
pub struct Scenario {
    pub config: Config,
    pub whose: Whose,
    pub story: Story,
    /// The names of the hooks are given in the settings, so the sweep need not have seen them on the queue.
    pub hooks_named: bool,
    pub hook_timeout: Duration,
    pub heartbeats_denied: bool,
    pub retention: Duration,
    pub hosts_controller: bool,
    pub registration: Registration,
    /// What an admission webhook refuses in a write to a Node, and for how long from the start.
    pub refusal: (Option<Refusal>, Duration),
}

/// What is odd about the instance's Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Registration {
    Plain,
    /// It has an older Node too, with pods of its own.
    Twice,
    /// Its Node is deleted while it runs, and registers again.
    Deleted,
    /// It has taken over the Node of a terminated instance.
    TookOver,
    /// Once it is terminated, another instance takes over its Node.
    TakenOver,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Everything,
    Cordon,
    Record,
    Taints,
}

/// Whose the instance is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whose {
    Ours,
    /// It is in one of this cluster's groups, and its Node comes late or never.
    Joining,
    /// It has a Node here, but not the managed tag.
    Unmanaged,
    /// It is another cluster's, and tagged so.
    Foreign,
    /// It is another cluster's, and nothing says so.
    Unmarked,
}

/// What befalls the instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Story {
    Spot(SpotAction),
    ScaleIn,
    WarmPool,
    Rebalance,
    Maintenance,
    Launch,
}

impl Scenario {
    pub fn random(rng: &mut Rng) -> (Self, Luck) {
        use {Refusal::*, Registration::*, Service::*, SpotAction::*, Story::*, Whose::*};
        let spot = Spot(pick(rng, &[Terminate, Terminate, Terminate, Stop, Hibernate]));
        let story = pick(rng, &[spot, spot, spot, ScaleIn, ScaleIn, ScaleIn, WarmPool, Rebalance, Maintenance, Launch]);
        let whose = if rng.u8(..4) == 0 { pick(rng, &[Joining, Unmanaged, Foreign, Unmarked]) } else { Ours };
        let outage_begins = rng.u64(..40);
        let mut config = random_config(rng);
        if story == Rebalance && rng.bool() {
            // Chance alone would seldom call a drain off while a pod waits for its replacement.
            (config.rebalance_restore_after, config.surge_timeout) = (Some(secs(20)), Some(secs(60)));
        }
        let luck = Luck {
            storm: secs(pick(rng, &[0, 40, 80, 160, 400])),
            fault_percent: pick(rng, &[0, 5, 15, 40]),
            crash_percent: pick(rng, &[0, 1, 4, 12]),
            outage: pick(rng, &[None, None, None, Some(Kubernetes), Some(Ec2), Some(AutoScaling), Some(Sqs)])
                .zip(Some(secs(outage_begins)..secs(outage_begins + rng.u64(1..30)))),
            slow_watches: rng.bool(),
        };
        let scenario = Self {
            config,
            whose: if story == Launch && whose == Ours { Joining } else { whose },
            story,
            hooks_named: rng.bool(),
            hook_timeout: secs(pick(rng, &[60, 120, 900, 900, 900])),
            heartbeats_denied: rng.u8(..8) == 0,
            retention: secs(pick(rng, &[60, 300])),
            hosts_controller: whose == Ours && story != Launch && rng.u8(..8) == 0,
            registration: match whose {
                Ours if story != Launch && rng.bool() => pick(rng, &[Twice, Deleted, TookOver, TakenOver]),
                _ => Plain,
            },
            refusal: (
                Some(pick(rng, &[Everything, Cordon, Record, Taints])).filter(|_| rng.u8(..5) == 0),
                secs(pick(rng, &[40, 200])),
            ),
        };
        (scenario, luck)
    }

    /// Whether the settings and the tags give vacate the right to act on the instance.
    pub fn is_ours(&self) -> bool {
        match self.whose {
            Whose::Ours | Whose::Joining => true,
            Whose::Unmanaged => self.config.ignore_managed_tag,
            Whose::Unmarked => self.config.claim_nodeless,
            Whose::Foreign => false,
        }
    }
}

fn random_config(rng: &mut Rng) -> Config {
    let mut one_in = |n: u8| rng.u8(..n) == 0;
    Config {
        mode: vacate_core::Mode::Queue,
        handling: vacate_core::Handling::default(),
        warm_pool_delay: Duration::ZERO,
        startup_taints: vacate_core::StartupTaints::default(),
        dry_run: one_in(25),
        cordon_only: one_in(15),
        ignore_managed_tag: one_in(6),
        claim_nodeless: one_in(6),
        taint_effect: one_in(2).then(|| "NoSchedule".into()),
        out_of_service_taint: one_in(3),
        exclude_from_load_balancers: one_in(2),
        refuse_daemon_sets: false,
        refuse_local_data: one_in(6),
        pod_grace: one_in(5).then_some(secs(8)),
        overdue_after: one_in(2).then_some(secs(120)),
        completion_delay: secs(if one_in(4) { 5 } else { 0 }),
        heartbeats: one_in(3).then_some(Heartbeats { interval: secs(30), until: secs(300) }),
        maintenance_lead_time: one_in(2).then_some(secs(200)),
        rebalance_restore_after: one_in(2).then(|| secs(if one_in(2) { 30 } else { 240 })),
        stop_before_deadline: one_in(2),
        volume_timeout: (!one_in(4)).then_some(secs(60)),
        load_balancer_timeout: one_in(4).then_some(secs(60)),
        stop_daemon_sets: one_in(4),
        do_not_disrupt_timeout: one_in(2).then_some(secs(60)),
        surge_timeout: one_in(2).then_some(secs(60)),
        policies: false,
        own_pod: None,
    }
}
