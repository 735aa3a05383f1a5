//! Finding scale-ins whose message has not come, and instances that are back from the warm pool without a hook.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use crate::{Cause, Hook, InstanceEvent, InstanceId, Lifecycle, Mode, Node, Notice, Phase, Reason, Stage, TimeExt};

const MAX_SEEN_HOOKS: usize = 10_000;
/// The states in which terminate hooks wait. In the last, so do the launch hooks of instances that are new to a pool.
const WAITING: [&str; 3] = ["Terminating:Wait", "ReplacingRootVolume:Wait", ENTERING_POOL];
const ENTERING_POOL: &str = "Warmed:Pending:Wait";

/// An instance's place in its group.
#[derive(Debug)]
pub struct GroupMember {
    /// The instance.
    pub instance: InstanceId,
    /// Its group.
    pub group: String,
    /// Its lifecycle state, such as `InService` or `Terminating:Wait`.
    pub state: String,
}

impl GroupMember {
    /// Whether its group keeps it running until someone terminates it again.
    pub fn is_retained(&self) -> bool {
        Lifecycle::parse(&self.state) == Lifecycle::Retained
    }

    /// Whether the sweep needs to be told which of its group's hooks are terminate hooks.
    pub fn is_entering_pool(&self) -> bool {
        self.state == ENTERING_POOL
    }
}

/// Tells what instances' lifecycle states add to their Nodes' records.
pub struct Sweep {
    interval: Duration,
    /// The terminate hooks that the settings name. A group's other hooks may be someone else's.
    named: Vec<String>,
    /// Those seen on the queue, by group and name.
    seen: BTreeSet<(String, String)>,
}

impl Sweep {
    /// A sweep at this interval, that completes the hooks of these names.
    pub fn new(interval: Duration, hook_names: Vec<String>) -> Self {
        Self { interval, named: hook_names, seen: BTreeSet::new() }
    }

    /// Learns from a notice that came by the queue.
    pub fn observe(&mut self, notice: &Notice) {
        if let Some(hook) = notice.event.cause.terminate_hook().filter(|_| self.seen.len() < MAX_SEEN_HOOKS) {
            self.seen.insert((hook.group.clone(), hook.name.clone()));
        }
    }

    /// The notices for an instance that was in this state when Auto Scaling was `asked`.
    pub fn notices(
        &self,
        member: &GroupMember,
        terminate_hooks: &[String],
        node: &Node,
        asked: Timestamp,
    ) -> Vec<Notice> {
        let notice = |id: &str, cause, sent| {
            let id = format!("{id}{}", asked.as_second());
            Notice::new(member.instance.clone(), InstanceEvent { cause, id, sent, deadline: None })
        };
        let reasons = || node.reasons().filter(|reason| reason.mode == Mode::Queue);
        let scale_ins = || reasons().filter(|reason| reason.event.cause.is_scale_in());
        let is_known = |it: &Reason| it.dooms_node() || (it.keeps_cordoned() && it.phase() >= Some(Phase::Terminating));
        // Auto Scaling's answer may be older than a change that vacate has just made.
        let long_ago = asked.minus(self.interval);
        match member.state.as_str() {
            // Load balancers can take minutes to let go of an instance, and only then do its hooks begin.
            "Terminating" if !reasons().any(is_known) => {
                vec![notice(InstanceEvent::SWEPT_EARLY, Cause::ScaleIn, asked)]
            }
            "InService" if scale_ins().any(|it| it.stage == Stage::Settled && it.since < long_ago) => {
                vec![Notice { withdrawn: true, ..notice(InstanceEvent::SWEPT, Cause::ScaleIn, asked) }]
            }
            state if WAITING.contains(&state) || member.is_retained() => {
                let current = scale_ins().filter(|it| it.keeps_cordoned() || it.since > long_ago).map(|it| &it.event);
                let recorded: Vec<_> = current.filter(|it| !it.id.starts_with(InstanceEvent::SWEPT_EARLY)).collect();
                let mut names = self.hook_names(member, terminate_hooks);
                if names.is_empty() && recorded.is_empty() {
                    return vec![notice(InstanceEvent::SWEPT, Cause::ScaleIn, asked)];
                }
                recorded
                    .iter()
                    .filter_map(|it| it.cause.terminate_hook())
                    .for_each(|hook| _ = names.remove(&hook.name));
                let hook = |name| Hook { group: member.group.clone(), name, to_warm_pool: member.is_entering_pool() };
                // Its time may have been running since the last sweep.
                names
                    .into_iter()
                    .map(|name| notice(InstanceEvent::SWEPT, Cause::TerminateHook(hook(name)), long_ago))
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    /// The hooks that are vacate's to complete.
    fn hook_names(&self, member: &GroupMember, terminate_hooks: &[String]) -> BTreeSet<String> {
        let named = self.named.iter().filter(|name| !member.is_entering_pool() || terminate_hooks.contains(name));
        let seen = self.seen.iter().filter(|(group, _)| *group == member.group).map(|(_, name)| name);
        named.chain(seen).filter(|_| !member.is_retained()).cloned().collect()
    }
}
