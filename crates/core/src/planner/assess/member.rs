//! What an instance of a group is, to a policy.

use std::{ops::Deref, time::Duration};

use jiff::Timestamp;

use super::prices::{self, Prices};
use crate::{
    Cause, DisruptionReason, Group, Lifecycle, Member, Node, NodeDetails, Outcome, Phase, Price, Readiness, Reason,
    Retirement, Stage, TimeExt,
    planner::{PlanInput, note::Note},
    policy::{
        Disruption, LaunchStatus, Policy, PolicySpec, RequestState,
        spec::{Repair, Replacement, ScaleDown},
    },
};

const CONTROL_PLANE_LABELS: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
/// How long a Ready Node may take to register its storage drivers.
const REGISTRATION: Duration = Duration::from_secs(10);
/// How long a new node keeps its pods, so that none is moved twice in that time.
pub const NEW_NODE_AGE: Duration = Duration::from_hours(1);
const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct MemberView<'a> {
    pub member: &'a Member,
    pub group: &'a Group,
    pub node: Option<&'a Node>,
    /// The policy may retire it: it is managed, selected and no control-plane node.
    pub covered: bool,
    /// What its age counts from: its launch, or else when it joined. With a warm pool, the later of the two.
    pub born: Timestamp,
    /// When it last started, or came from the warm pool. Its Node may be older, and tell of an earlier life.
    pub entered: Timestamp,
    /// Its zone is impaired.
    pub impaired: bool,
    /// It joined during the current roll.
    pub newcomer: bool,
    /// It is in service and Ready, and has passed the readiness gates if it has to.
    pub serving: bool,
    /// The start-up taint that keeps it from serving.
    pub startup_taint: Option<&'a str>,
    /// Something other than a policy is emptying it.
    pub leaving: bool,
    /// And nothing can stop that.
    pub doomed: bool,
    pub outdated: Vec<DisruptionReason>,
    /// The answer to a request to replace it alone, and why if that is refused.
    pub request: Option<(RequestState, Option<String>)>,
    /// Since when, or from when, its repair is due.
    pub unhealthy: Option<(DisruptionReason, Timestamp)>,
    /// A notice for which the policy wants it replaced.
    pub at_risk: Option<DisruptionReason>,
    /// Why it is left alone for now, in spite of such a notice.
    pub deferred: Option<Note>,
    /// It is a spot instance that EC2 is reclaiming.
    pub warned: bool,
    /// What it costs for an hour.
    pub price: Option<Price>,
    /// Its entry in the ledger, if vacate launched it.
    pub ledger_entry: Option<&'a LaunchStatus>,
    /// The terms on which it may be removed.
    pub scale_down: Option<ScaleDown>,
    /// Until when its pods stay, because they have just been moved there.
    pub settles_until: Option<Timestamp>,
    /// What its record says of a retirement, ended or not.
    pub retirement: Option<(&'a Reason, &'a Retirement)>,
}

/// Standby has no health checks, so a dead instance would wait there for ever.
fn is_dead_in_standby(member: &Member) -> bool {
    member.lifecycle == Lifecycle::Standby && member.facts.as_ref().is_some_and(|info| info.state.is_off())
}

fn is_spot(member: &Member) -> bool {
    prices::is_spot(member) == Some(true)
}

impl Deref for MemberView<'_> {
    type Target = Member;

    fn deref(&self) -> &Member {
        self.member
    }
}

impl<'a> MemberView<'a> {
    pub fn new(
        input: &PlanInput<'_>,
        spec: &PolicySpec,
        terms: &Replacement,
        group: &'a Group,
        member: &'a Member,
        roll_started: Option<Timestamp>,
    ) -> Self {
        let node = member.node.as_deref();
        let labels = node.and_then(|node| node.details.as_ref()).map(|details| &details.labels);
        let managed = member.facts.as_ref().is_some_and(|info| info.managed || input.limits.ignore_managed_tag);
        let selected = labels.is_none_or(|labels| {
            spec.node_selector.matches(labels) && !CONTROL_PLANE_LABELS.iter().any(|label| labels.contains_key(*label))
        });
        let launched = member.facts.as_ref().and_then(|info| info.launched);
        let first = launched.into_iter().chain(node.map(|node| node.created)).min().unwrap_or(input.now);
        let entered = launched.max(member.arrived.filter(|_| group.warm_pool)).unwrap_or(first);
        // Creation times are in whole seconds, and a doubt must count against the node.
        let joined_since =
            |start| node.is_none_or(|node| node.created.max(entered).plus(Duration::from_secs(1)) > start);
        let newcomer = roll_started.is_some_and(joined_since);
        // An old node that has such a taint is at work all the same, and needs a replacement.
        let starting = newcomer || joined_since(input.now.minus(terms.ready_timeout.0));
        let startup_taint = node.filter(|_| starting).and_then(|node| input.startup_taints.on(node));
        let gated =
            !newcomer || labels.is_some_and(|labels| terms.readiness_gates.iter().all(|gate| gate.matches(labels)));
        let reasons = || node.into_iter().flat_map(Node::reasons);
        let holding = || {
            reasons().filter(|reason| reason.keeps_cordoned() && !matches!(reason.event.cause, Cause::Retirement(_)))
        };
        let doomed = is_dead_in_standby(member)
            || holding().any(|reason| reason.event.cause.is_unavoidable())
            || node.is_some_and(|node| node.taints.iter().any(|taint| taint.key == AUTOSCALER_TAINT));
        let ready = node.is_some_and(Node::is_ready) && startup_taint.is_none();
        // Plain `Underutilized` removes whatever it can, as soon as it can.
        let took_pods =
            node.filter(|_| spec.needs_prices()).and_then(|node| input.occupancy.took_pods.get(node.name.as_str()));
        Self {
            member,
            group,
            node,
            covered: managed && selected,
            born: launched.max(node.map(|node| node.created)).filter(|_| group.warm_pool).unwrap_or(first),
            entered,
            impaired: false,
            newcomer,
            serving: member.lifecycle == Lifecycle::InService && ready && gated,
            startup_taint,
            leaving: doomed || holding().next().is_some(),
            doomed,
            outdated: Vec::new(),
            request: None,
            unhealthy: None,
            at_risk: None,
            deferred: None,
            warned: is_spot(member) && node.is_some_and(Node::has_spot_warning),
            price: Prices { spec, catalog: input.catalog }.of(member),
            ledger_entry: None,
            settles_until: took_pods.map(|time| time.plus(NEW_NODE_AGE)).filter(|until| *until > input.now),
            scale_down: spec.scale_down.clone(),
            retirement: reasons().find_map(|reason| Some((reason, reason.event.cause.retirement()?))),
        }
    }

    pub fn is_available(&self) -> bool {
        self.serving && !self.leaving && !self.is_recorded_as_retiring()
    }

    /// Whether pods depend on it. A cordon takes none of them away.
    pub fn runs_pods(&self) -> bool {
        let record = self.node.and_then(|node| node.stored.record());
        self.is_available() || (self.serving && record.is_some_and(|it| !it.reported.contains(&Outcome::Drained)))
    }

    pub fn has_drain_request(&self) -> bool {
        let mut reasons = self.node.into_iter().flat_map(Node::reasons);
        reasons.any(|reason| reason.event.cause == Cause::DrainRequest && reason.keeps_cordoned())
    }

    pub fn request_state(&self) -> Option<RequestState> {
        self.request.as_ref().map(|(state, _)| *state)
    }

    pub fn is_requested(&self) -> bool {
        self.request_state() == Some(RequestState::Accepted)
    }

    pub fn takes_pods(&self) -> bool {
        self.is_available() && self.node.is_some_and(|node| !node.unschedulable)
    }

    pub fn is_cordoned_by_others(&self) -> bool {
        self.node.is_some_and(|node| node.unschedulable && !node.stored.record().is_some_and(|it| it.changes.cordon))
    }

    /// This may outlast its entry: one that is called off has yet to be undone, and may be past undoing.
    pub fn is_recorded_as_retiring(&self) -> bool {
        self.retirement.is_some_and(|(reason, it)| reason.stage != Stage::Ended && it.phase > Phase::Queued)
    }

    /// Whether it is a replacement that is not serving, whether yet or for good.
    pub fn is_idle_newcomer(&self) -> bool {
        self.newcomer && !self.serving && !self.lifecycle.is_standby()
    }

    /// Whether it must not be terminated while its zone is impaired. Replacements from a bad image fail together
    /// too, and must go once the template is mended.
    pub fn waits_for_zone(&self) -> bool {
        let is_superseded = self.is_idle_newcomer() && !self.outdated.is_empty();
        self.impaired && !self.doomed && !self.lifecycle.is_leaving() && !is_superseded
    }

    pub fn has_joined(&self) -> bool {
        self.lifecycle == Lifecycle::InService && self.node.is_some()
    }

    /// Whether it is not serving, and may yet: it is new, or has not been down for long.
    pub fn may_come_up(&self, patience: Duration, now: Timestamp) -> bool {
        let since = self.node.and_then(|node| node.condition("Ready")?.since).unwrap_or_default().max(self.entered);
        !self.serving && since.plus(patience) > now
    }

    /// Whether it is a new instance that takes no pods yet, or has only just begun to.
    pub fn is_starting(&self, patience: Duration, now: Timestamp) -> bool {
        let is_coming = self.lifecycle.is_capacity() && !self.leaving && !self.is_off() && self.node_lost.is_none();
        let lacks_pods = self.node.is_none_or(|node| match node.readiness {
            Readiness::NotReady => true,
            Readiness::Unreachable => false,
            Readiness::Ready => {
                let since = node.condition("Ready").and_then(|ready| ready.since).unwrap_or(node.created);
                let is_tainted = self.startup_taint.is_some() || node.taints.iter().any(|it| it.key == NOT_READY_TAINT);
                is_tainted || since.plus(REGISTRATION) > now
            }
        });
        is_coming && lacks_pods && self.entered.plus(patience) > now
    }

    pub fn details(&self) -> Option<&NodeDetails> {
        self.node?.details.as_deref()
    }

    /// Its Node's name, or else its id.
    pub fn name(&self) -> &str {
        self.node.map_or(self.instance.as_str(), |node| &node.name)
    }

    /// Whether EC2 says that it no longer runs, which its group may not have noticed.
    pub fn is_off(&self) -> bool {
        self.facts.as_ref().is_some_and(|info| info.state.is_off() || info.state.is_final())
    }

    /// Whether it is too young to be replaced with a cheaper one, or has had some of its pods for too short a time.
    pub fn is_new(&self, now: Timestamp) -> bool {
        self.born.plus(NEW_NODE_AGE) > now || self.settles_until.is_some()
    }

    pub fn is_spot(&self) -> bool {
        is_spot(self.member)
    }

    /// Whether vacate launched it, and it has yet to serve, or does not serve and never took its move's pods.
    pub fn is_unproven(&self) -> bool {
        self.ledger_entry.is_some_and(|launch| launch.ready.is_none() || launch.failure.is_some()) && !self.serving
    }

    /// Whether it was launched for a move that has failed.
    pub fn is_unsuitable(&self) -> bool {
        self.ledger_entry.is_some_and(|launch| launch.failure.is_some())
    }

    /// Whether it came on top of the nodes that were paid for before, so that its removal is no saving.
    pub fn is_stand_in(&self) -> bool {
        self.ledger_entry.is_some_and(|launch| launch.is_fallback_node() || !launch.progress.remaining.is_empty())
    }

    pub fn is_dead_in_standby(&self) -> bool {
        is_dead_in_standby(self.member)
    }

    /// Its retirement, as admitted at that time.
    pub fn disruption(&self, reason: DisruptionReason, launch_first: bool, admitted: Timestamp) -> Disruption {
        let (instance, node, group) =
            (self.instance.clone(), self.node.map(|it| it.name.clone()), self.group.name.clone());
        let (phase, since) = (Phase::Admitted, admitted);
        Disruption { instance, node, group, reason, launch_first, phase, since, admitted, saving: None }
    }

    /// The reasons for which a roll would replace it. A person's request comes first.
    pub fn outdated(&self, now: Timestamp, policy: &Policy, spec: &PolicySpec) -> Vec<DisruptionReason> {
        let Some(terms) = &spec.replacement else { return Vec::new() };
        let applies = |reason: &DisruptionReason| match reason {
            // A time still to come would have every replacement replaced until then.
            DisruptionReason::Requested => {
                policy.replace_before.is_some_and(|before| self.born < before && before <= now)
            }
            DisruptionReason::Drifted => {
                (terms.on_drift && self.group.has_drifted(self))
                    || (terms.on_image_drift && self.group.has_old_image(self))
            }
            DisruptionReason::Expired => terms.max_age.is_some_and(|age| self.born.plus(age.0) <= now),
            DisruptionReason::Unhealthy
            | DisruptionReason::NeverJoined
            | DisruptionReason::Rebalance
            | DisruptionReason::Maintenance
            | DisruptionReason::Empty
            | DisruptionReason::Underutilized
            | DisruptionReason::Interrupted
            | DisruptionReason::FailedLaunch => false,
        };
        let mut reasons: Vec<_> = DisruptionReason::all().filter(applies).collect();
        reasons.sort_by_key(|reason| *reason != DisruptionReason::Requested);
        reasons
    }

    pub fn repair_due(&self, repair: &Repair) -> Option<(DisruptionReason, Timestamp)> {
        if !matches!(self.lifecycle, Lifecycle::Pending | Lifecycle::InService) || self.doomed {
            return None;
        }
        let Some(node) = self.node else {
            let limit = Some(repair.startup_timeout.0).filter(|limit| !limit.is_zero());
            return limit.map(|limit| (DisruptionReason::NeverJoined, self.entered.plus(limit)));
        };
        let due = repair.conditions.iter().filter_map(|bad| {
            let held = node.condition(&bad.r#type).filter(|held| held.status == bad.status)?;
            Some(match held.since.unwrap_or(node.created) {
                // It has yet to report in this life.
                since if since < self.entered => self.entered.plus(bad.timeout.0.max(repair.startup_timeout.0)),
                since => since.plus(bad.timeout.0),
            })
        });
        due.min().map(|due| (DisruptionReason::Unhealthy, due))
    }
}
