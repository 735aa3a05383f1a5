//! Auto Scaling groups and their lifecycle actions.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{Aws, Capacity, Fleet, Launch, REGION};
use crate::{Event, messages, uuid};

/// A group. The default is not live, and has no tags, the terminate hook `drain` and the launch hook `join`.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent settings")]
pub struct Group {
    /// Its own tags, which its instances do not inherit.
    pub tags: BTreeMap<String, String>,
    /// Its lifecycle hooks.
    pub hooks: Vec<Hook>,
    /// With sizes it is live, and launches and terminates instances to keep to them.
    pub capacity: Option<Capacity>,
    /// Its availability zones.
    pub zones: Vec<String>,
    /// What it launches from.
    pub launch: Option<Launch>,
    /// With any, it has a mixed instances policy, and launches the type that it has fewest of.
    pub overrides: Vec<TypeOverride>,
    /// Whether it launches spot instances.
    pub spot: bool,
    /// How many of a spot group's instances are on demand. With any, it mixes the two markets.
    pub on_demand_base: usize,
    /// How long it takes to notice that an instance has stopped running. None at first.
    pub notices_after: Duration,
    /// How long it is short of instances before it launches. None at first.
    pub launches_after: Duration,
    /// How long it waits after its launches have failed in every zone. A second at first.
    pub retries_after: Duration,
    /// Whether its `Launch` process is suspended.
    pub launch_suspended: bool,
    /// Whether its `AZRebalance` process is suspended. Zones are not rebalanced here in any case.
    pub rebalance_suspended: bool,
    /// Whether it has a scaling policy, which scales nothing here.
    pub has_scaling_policy: bool,
    /// The status of its latest instance refresh, such as `InProgress`. A refresh replaces nothing here.
    pub refresh: Option<&'static str>,
    /// The ARNs of its attached target groups.
    pub target_groups: Vec<String>,
    /// While they drain, its instances stay in `EnteringStandby`.
    pub targets_draining: bool,
    /// Whether an AWS service is its operator.
    pub operated: bool,
    /// Whether it has Capacity Rebalancing. That acts on [`Aws::interrupt`] and [`Aws::recommend_rebalance`], not on
    /// a bare message: it launches a replacement, and terminates the instance once that is in service.
    pub capacity_rebalance: bool,
    /// Whether it has a warm pool. If it is live, it takes its stopped instances from there before it launches any.
    pub warm_pool: bool,
    /// Whether it keeps an instance whose terminate hook is abandoned, until it is terminated again.
    pub retains: bool,
}

/// One of a mixed group's instance types.
#[derive(Clone, Debug)]
pub struct TypeOverride {
    /// Such as `m5.large`.
    pub kind: String,
    /// Its own template.
    pub launch: Option<Launch>,
}

impl Default for Group {
    fn default() -> Self {
        Self {
            tags: BTreeMap::new(),
            hooks: vec![Hook::terminate("drain"), Hook::launch("join")],
            capacity: None,
            zones: vec![format!("{REGION}a")],
            launch: None,
            overrides: Vec::new(),
            spot: false,
            on_demand_base: 0,
            notices_after: Duration::ZERO,
            launches_after: Duration::ZERO,
            retries_after: Duration::from_secs(1),
            launch_suspended: false,
            rebalance_suspended: false,
            has_scaling_policy: false,
            refresh: None,
            target_groups: Vec::new(),
            targets_draining: false,
            operated: false,
            capacity_rebalance: false,
            warm_pool: false,
            retains: false,
        }
    }
}

/// A lifecycle hook.
#[derive(Clone, Debug)]
pub struct Hook {
    /// Its name.
    pub name: String,
    /// 300 s at first. Unlike AWS, the stand-in allows less than 30 s.
    pub heartbeat_timeout: Duration,
    /// `CONTINUE` or `ABANDON`.
    pub default_result: &'static str,
    pub(super) on_launch: bool,
    foreign: bool,
}

impl Hook {
    /// A hook that holds instances which leave the group.
    pub fn terminate(name: &str) -> Self {
        let heartbeat_timeout = Duration::from_mins(5);
        Self { name: name.to_owned(), heartbeat_timeout, default_result: "CONTINUE", on_launch: false, foreign: false }
    }

    /// A hook that holds instances which join the group.
    pub fn launch(name: &str) -> Self {
        Self { default_result: "ABANDON", on_launch: true, ..Self::terminate(name) }
    }

    /// Makes it someone else's: it holds instances, but is not announced on the queue.
    #[must_use]
    pub fn foreign(self) -> Self {
        Self { foreign: true, ..self }
    }

    pub(super) fn global_timeout(&self) -> Duration {
        (self.heartbeat_timeout * 100).min(Duration::from_hours(48))
    }
}

/// Where an instance is going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    /// From service to its end.
    Terminate,
    /// From service to the warm pool.
    TerminateToWarmPool,
    /// From the warm pool to its end.
    TerminateFromWarmPool,
    /// New, into service.
    Launch,
    /// New, into the warm pool.
    LaunchToWarmPool,
    /// From the warm pool into service.
    LaunchFromWarmPool,
    /// Out of service, to get a new root volume.
    ReplaceRootVolume,
    /// Back into service with that.
    LaunchWithNewRootVolume,
}

impl Transition {
    pub(crate) fn is_launch(self) -> bool {
        matches!(self, Self::Launch | Self::LaunchToWarmPool | Self::LaunchFromWarmPool | Self::LaunchWithNewRootVolume)
    }

    /// The `Origin` and `Destination` of its messages.
    pub(crate) fn route(self) -> (&'static str, &'static str) {
        match self {
            Self::Terminate | Self::ReplaceRootVolume => ("AutoScalingGroup", "EC2"),
            Self::TerminateToWarmPool => ("AutoScalingGroup", "WarmPool"),
            Self::TerminateFromWarmPool => ("WarmPool", "EC2"),
            Self::Launch | Self::LaunchWithNewRootVolume => ("EC2", "AutoScalingGroup"),
            Self::LaunchToWarmPool => ("EC2", "WarmPool"),
            Self::LaunchFromWarmPool => ("WarmPool", "AutoScalingGroup"),
        }
    }

    fn waiting_state(self) -> &'static str {
        match self {
            Self::Terminate => "Terminating:Wait",
            Self::TerminateFromWarmPool => "Warmed:Terminating:Wait",
            Self::ReplaceRootVolume => "ReplacingRootVolume:Wait",
            Self::Launch | Self::LaunchFromWarmPool | Self::LaunchWithNewRootVolume => "Pending:Wait",
            Self::TerminateToWarmPool | Self::LaunchToWarmPool => "Warmed:Pending:Wait",
        }
    }
}

/// One hook holding one instance. [`messages::hook`] and [`messages::hook_direct`] announce it.
#[derive(Clone, Debug)]
pub struct LifecycleAction {
    /// The instance's id.
    pub instance: String,
    /// The group's name.
    pub group: String,
    /// The hook's name.
    pub hook: String,
    /// Its `LifecycleActionToken`.
    pub token: String,
    /// Where the instance is going.
    pub transition: Transition,
    /// Whether its hook is [someone else's](Hook::foreign).
    pub foreign: bool,
}

/// An action that waits for its answer.
pub(super) struct Pending {
    pub action: LifecycleAction,
    pub last_heartbeat: Instant,
    started: Instant,
    hook: Hook,
}

impl Pending {
    /// Twice the controller's margin, since an event's time is cut to whole seconds.
    pub fn is_about_to_expire(&self) -> bool {
        self.expires_within(Duration::from_secs(10))
    }

    fn has_timed_out(&self) -> bool {
        self.expires_within(Duration::ZERO)
    }

    fn expires_within(&self, time: Duration) -> bool {
        self.last_heartbeat.elapsed() + time >= self.hook.heartbeat_timeout
            || self.started.elapsed() + time >= self.hook.global_timeout()
    }
}

impl Fleet {
    pub(super) fn enforce_timeouts(&mut self) {
        self.expire(Pending::has_timed_out);
    }

    /// Lets every hook of the transition's kind hold the instance, which may be none.
    pub(super) fn start_hooks(&mut self, id: &str, transition: Transition) -> Vec<LifecycleAction> {
        let group = self.instance_mut(id).group.clone().unwrap_or_else(|| panic!("{id} is in no group"));
        let mut hooks = self.groups.entry(group.clone()).or_default().hooks.clone();
        hooks.retain(|hook| hook.on_launch == transition.is_launch());

        let start = |hook: Hook| {
            let action = LifecycleAction {
                instance: id.to_owned(),
                group: group.clone(),
                hook: hook.name.clone(),
                token: uuid(),
                transition,
                foreign: hook.foreign,
            };
            self.instance_mut(id).lifecycle_state = transition.waiting_state();
            self.journal.record(Event::HookStarted { hook: hook.name.clone(), instance: id.to_owned() });
            let now = Instant::now();
            self.pending.push(Pending { action: action.clone(), last_heartbeat: now, started: now, hook });
            action
        };
        hooks.into_iter().map(start).collect()
    }

    fn expire(&mut self, is_due: impl Fn(&Pending) -> bool) {
        while let Some(index) = self.pending.iter().position(&is_due) {
            let Pending { action, hook, .. } = &self.pending[index];
            self.journal.record(Event::HookExpired { hook: action.hook.clone(), instance: action.instance.clone() });
            self.finish(index, hook.default_result);
        }
    }

    /// Ends a pending action, and moves its instance on if no other holds it.
    pub(super) fn finish(&mut self, index: usize, result: &str) {
        let LifecycleAction { instance: id, transition, group, .. } = self.pending.remove(index).action;
        let abandoned = result == "ABANDON";
        if abandoned {
            self.pending.retain(|other| other.action.instance != id);
        }
        if self.pending.iter().any(|other| other.action.instance == id) {
            return;
        }
        let retained = abandoned && transition == Transition::Terminate && self.groups[&group].retains;
        let instance = self.instance_mut(&id);
        (instance.state, instance.lifecycle_state) = match transition.route() {
            _ if retained => ("running", "Terminating:Retained"),
            _ if transition == Transition::ReplaceRootVolume => ("running", "ReplacingRootVolume:Proceed"),
            (_, "AutoScalingGroup") if !abandoned => ("running", "InService"),
            (_, "WarmPool") if !abandoned => ("stopped", "Warmed:Stopped"),
            _ => ("terminated", "Terminated"),
        };
    }
}

impl Aws {
    /// Changes a group, which is created if need be. Actions that have started keep their timeouts.
    pub fn edit_group(&self, name: &str, edit: impl FnOnce(&mut Group)) {
        edit(self.0.fleet.lock().groups.entry(name.to_owned()).or_default());
    }

    /// Starts to terminate an instance, and announces its hooks by way of `EventBridge`.
    pub fn scale_in(&self, id: &str) -> LifecycleAction {
        self.announce_lifecycle(id, Transition::Terminate)
    }

    /// Starts a transition, and announces its hooks by way of `EventBridge`.
    pub fn announce_lifecycle(&self, id: &str, transition: Transition) -> LifecycleAction {
        let actions = self.hold(id, transition);
        self.announce(&actions);
        actions[0].clone()
    }

    /// Starts a transition and sends nothing, as when a message is lost. Every hook of its kind holds the instance;
    /// the first one's action is returned.
    pub fn start_lifecycle(&self, id: &str, transition: Transition) -> LifecycleAction {
        self.hold(id, transition).swap_remove(0)
    }

    /// The actions that hold an instance now.
    pub fn pending_actions(&self, id: &str) -> Vec<LifecycleAction> {
        let fleet = self.0.fleet.lock();
        fleet.pending.iter().map(|pending| &pending.action).filter(|action| action.instance == id).cloned().collect()
    }

    /// Lets an instance's actions time out now.
    pub fn expire_hooks(&self, id: &str) {
        self.0.fleet.lock().expire(|pending| pending.action.instance == id);
    }

    pub(super) fn announce(&self, actions: &[LifecycleAction]) {
        for action in actions.iter().filter(|action| !action.foreign) {
            self.send(messages::hook(action));
        }
    }

    fn hold(&self, id: &str, transition: Transition) -> Vec<LifecycleAction> {
        let mut fleet = self.0.fleet.lock();
        if transition.is_launch() && transition != Transition::LaunchWithNewRootVolume {
            let instance = fleet.instance_mut(id);
            (instance.state, instance.launch_time) = ("running", Timestamp::now());
        }
        let actions = fleet.start_hooks(id, transition);
        assert!(!actions.is_empty(), "the group of {id} has no hook for {transition:?}");
        actions
    }
}
