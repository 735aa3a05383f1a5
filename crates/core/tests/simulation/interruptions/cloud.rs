//! EC2 and Auto Scaling, and the stories that they put the instance through.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use vacate_core::{
    Cause, Hook, InstanceEvent, InstanceInfo, InstanceState, Maintenance, Membership, Notice, Readiness, SpotAction,
    TimeExt, case::HookTimeouts,
};

use super::{
    World,
    cluster::NODE,
    pods::CONTROLLER_POD,
    scenario::{Story, Whose},
};
use crate::harness::{START, instance, secs};

pub const GROUP: &str = "workers";
/// The terminate hooks that send to vacate's queue.
pub const OUR_HOOKS: [&str; 2] = ["drain", "flush"];
/// A terminate hook of the same group that is someone else's to answer.
pub const FOREIGN_HOOK: &str = "backup";
pub const LAUNCH_HOOK: &str = "join";

#[derive(Default)]
pub struct Cloud {
    pub state: InstanceState,
    /// When the instance last came back from a stop.
    pub restarted: Option<Timestamp>,
    /// The lifecycle actions that wait for an answer.
    pub actions: Vec<Action>,
    /// Auto Scaling has taken the instance out of service.
    pub leaving: bool,
    /// The maintenance was called off, or is done.
    pub maintenance_over: bool,
    /// The deadlines since the instance last started, apart from those of the actions that still wait.
    pub deadlines: Vec<Deadline>,
}

#[derive(Clone, Copy)]
pub struct Deadline {
    pub announced: Timestamp,
    pub at: Timestamp,
    /// The instance is lost then, whatever anyone does.
    pub hard: bool,
}

/// A lifecycle action.
pub struct Action {
    pub hook: Hook,
    pub token: String,
    pub started: Timestamp,
    pub expires: Timestamp,
}

impl Cloud {
    pub fn is_off(&self) -> bool {
        matches!(self.state, InstanceState::Stopped | InstanceState::Terminated)
    }

    pub fn is_terminating_wait(&self) -> bool {
        self.actions.iter().any(|action| action.hook.name != LAUNCH_HOOK && !action.hook.to_warm_pool)
    }

    fn find(&self, hook: &Hook, token: Option<&str>) -> Option<usize> {
        let named = |action: &Action| action.hook.name == hook.name && token.is_none_or(|token| token == action.token);
        self.actions.iter().position(named)
    }
}

impl World {
    pub fn begin_story(&mut self) {
        let story = self.model.scenario.story;
        if story == Story::Rebalance || (story != Story::Launch && self.chance(25)) {
            self.sometime(5..15, |world| drop(world.announce(Cause::Rebalance, None)));
        }
        self.sometime(10..30, move |world| match story {
            Story::Spot(action) => world.interrupt(action),
            Story::ScaleIn => world.scale_in(false),
            Story::WarmPool => world.scale_in(true),
            Story::Maintenance => world.schedule_maintenance(),
            Story::Launch => world.start_action(LAUNCH_HOOK, false),
            Story::Rebalance => {}
        });
    }

    fn event(&mut self, cause: Cause, deadline: Option<Timestamp>) -> Notice {
        self.note(format_args!("AWS announces {cause:?}"));
        Notice::new(instance(0), InstanceEvent { cause, id: self.serial().to_string(), sent: self.now, deadline })
    }

    fn announce(&mut self, cause: Cause, deadline: Option<Timestamp>) -> Notice {
        let (announced, hard) = (self.now, !matches!(cause, Cause::ScheduledChange(_)));
        self.model.cloud.deadlines.extend(deadline.map(|at| Deadline { announced, at, hard }));
        let notice = self.event(cause, deadline);
        self.publish(&notice);
        notice
    }

    fn interrupt(&mut self, action: SpotAction) {
        let warning = secs(if action == SpotAction::Hibernate { 0 } else { 120 });
        self.announce(Cause::SpotInterruption { action }, Some(self.now.plus(warning)));
        if action == SpotAction::Terminate && self.chance(50) {
            self.sometime(0..110, |world| world.scale_in(false));
        }
        self.after(warning, move |world| {
            world.check_reclaim();
            world.power_off(action);
        });
    }

    fn schedule_maintenance(&mut self) {
        let start = self.now.plus(secs(self.rng.u64(60..500)));
        let maintenance =
            Maintenance { health_arn: Some("arn".into()), end: Some(start.plus(secs(600))), ..Maintenance::default() };
        let InstanceEvent { cause, deadline, .. } =
            self.announce(Cause::ScheduledChange(maintenance), Some(start)).event;
        let close = move |world: &mut Self| {
            world.model.cloud.maintenance_over = true;
            let notice = Notice { withdrawn: true, ..world.event(cause, deadline) };
            world.publish(&notice);
        };
        if self.chance(40) {
            self.sometime(0..60, close);
        } else {
            self.after(start.elapsed_since(self.now), |world| {
                world.set_readiness(Readiness::NotReady);
                world.sometime(20..60, |world| {
                    world.boot(true);
                    close(world);
                });
            });
        }
        if self.chance(20) {
            self.sometime(0..300, |world| world.scale_in(false));
        }
    }

    fn scale_in(&mut self, to_warm_pool: bool) {
        self.model.cloud.leaving = true;
        self.start_action(OUR_HOOKS[0], to_warm_pool);
        for other in [OUR_HOOKS[1], FOREIGN_HOOK] {
            if self.chance(20) {
                self.start_action(other, to_warm_pool);
            }
        }
        self.keep_sweeping();
    }

    fn start_action(&mut self, name: &str, to_warm_pool: bool) {
        let hook = Hook { group: GROUP.into(), name: name.into(), to_warm_pool };
        let token = format!("token-{}", self.serial());
        let timeout = if name == FOREIGN_HOOK { secs(100) } else { self.model.scenario.hook_timeout };
        if name != FOREIGN_HOOK {
            let cause = if name == LAUNCH_HOOK { Cause::LaunchHook } else { Cause::TerminateHook };
            let notice = Notice { token: Some(token.clone()), ..self.event(cause(hook.clone()), None) };
            self.publish(&notice);
        }
        let expires = self.now.plus(timeout);
        self.model.cloud.actions.push(Action { hook, token: token.clone(), started: self.now, expires });
        self.expire(token);
    }

    fn expire(&mut self, token: String) {
        let Some(at) = self.model.cloud.actions.iter().position(|action| action.token == token) else { return };
        match self.model.cloud.actions[at].expires.elapsed_since(self.now) {
            Duration::ZERO => {
                let action = self.end_action(at);
                self.check_expiry(&action);
            }
            left => self.after(left, |world| world.expire(token)),
        }
    }

    fn end_action(&mut self, at: usize) -> Action {
        let action = self.model.cloud.actions.remove(at);
        self.model.cloud.deadlines.extend(self.hook_deadline(&action));
        if action.hook.name != LAUNCH_HOOK
            && self.model.cloud.actions.iter().all(|other| other.hook.name == LAUNCH_HOOK)
        {
            let how = if action.hook.to_warm_pool { SpotAction::Stop } else { SpotAction::Terminate };
            self.sometime(0..5, move |world| world.power_off(how));
        }
        action
    }

    /// The earliest that a terminate hook of ours expires, as far as anyone can know.
    pub fn hook_deadline(&self, action: &Action) -> Option<Deadline> {
        // A heartbeat whose reply was lost, or that an earlier process sent, cannot be counted on.
        let in_doubt = action.started < START.plus(self.luck.storm) || self.model.scenario.hosts_controller;
        let at = if in_doubt { action.started.plus(self.model.scenario.hook_timeout) } else { action.expires };
        OUR_HOOKS.contains(&action.hook.name.as_str()).then_some(Deadline { announced: action.started, at, hard: true })
    }

    fn enter(&mut self, state: InstanceState) {
        self.model.cloud.state = state;
        self.announce(Cause::StateChange { state }, Some(self.now));
    }

    pub fn power_off(&mut self, how: SpotAction) {
        if self.model.cloud.state != InstanceState::Running {
            return;
        }
        let for_good = how == SpotAction::Terminate;
        self.enter(if for_good { InstanceState::ShuttingDown } else { InstanceState::Stopping });
        self.sometime(5..20, move |world| {
            world.enter(if for_good { InstanceState::Terminated } else { InstanceState::Stopped });
            world.remove_pod(CONTROLLER_POD);
            world.note_pods_at_loss();
            world.sometime(0..30, |world| world.set_readiness(Readiness::Unreachable));
            if for_good {
                world.outlive_instance();
            } else {
                world.sometime(40..120, move |world| world.power_on(how != SpotAction::Hibernate));
            }
        });
    }

    fn power_on(&mut self, new_boot: bool) {
        self.note(format_args!("the instance starts again"));
        (self.model.cloud.state, self.model.cloud.restarted) = (InstanceState::Running, Some(self.now));
        self.model.cloud.deadlines.clear();
        if std::mem::take(&mut self.model.cloud.leaving) && self.chance(50) {
            self.start_action(LAUNCH_HOOK, false);
        }
        self.sometime(10..30, move |world| {
            world.boot(new_boot);
            world.keep_sweeping();
            if world.chance(25) {
                world.sometime(30..200, |world| world.scale_in(false));
            }
        });
    }

    pub fn describe_instance(&self) -> Arc<InstanceInfo> {
        Arc::new(InstanceInfo {
            managed: self.model.scenario.whose != Whose::Unmanaged,
            membership: if self.model.scenario.whose == Whose::Foreign {
                Membership::Foreign
            } else {
                Membership::Unknown
            },
            group: Some(GROUP.into()),
            state: self.model.cloud.state,
            dns_name: Some(format!("{NODE}.ec2.internal")),
            launched: Some(self.model.cloud.restarted.unwrap_or(START)),
            ..InstanceInfo::default()
        })
    }

    pub fn hook_timeouts(&self) -> HookTimeouts {
        HookTimeouts { heartbeat: self.model.scenario.hook_timeout, global: self.model.scenario.hook_timeout * 100 }
    }

    /// Returns whether the action was waiting.
    pub fn heartbeat(&mut self, hook: &Hook, token: Option<&str>) -> bool {
        let Some(at) = self.model.cloud.find(hook, token) else { return false };
        self.model.cloud.actions[at].expires = self.now.plus(self.model.scenario.hook_timeout);
        true
    }

    /// Returns whether the action was waiting.
    pub fn complete(&mut self, hook: &Hook, token: Option<&str>) -> bool {
        let Some(at) = self.model.cloud.find(hook, token) else { return false };
        let action = self.end_action(at);
        self.hook_completed(&action);
        true
    }
}
