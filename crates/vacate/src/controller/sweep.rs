//! Finding scale-ins whose message has not come, and instances that are back from the warm pool without a hook.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use vacate_aws::GroupMember;
use vacate_core::{Answer, Cause, Event, Hook, InstanceId, Notice, Reason, Stage, TimeExt, policy::Phase};

use super::{Context, cases::Cases};

const MAX_KNOWN_HOOKS: usize = 10_000;
/// The instances in one call, and the pause after it, which leaves the account's rate limit to urgent calls.
const BATCH: usize = 50;
const PAUSE: Duration = Duration::from_millis(200);

/// The terminate hooks seen on the queue, by group and name. A group's other hooks may be someone else's.
#[derive(Default)]
pub struct KnownHooks(Mutex<BTreeSet<(String, String)>>);

impl KnownHooks {
    pub fn note(&self, notice: &Notice) {
        let mut known = self.0.lock();
        if let Some(hook) = notice.event.cause.terminate_hook().filter(|_| known.len() < MAX_KNOWN_HOOKS) {
            known.insert((hook.group.clone(), hook.name.clone()));
        }
    }

    fn of(&self, group: &str) -> BTreeSet<String> {
        self.0.lock().iter().filter(|(known, _)| known == group).map(|(_, name)| name.clone()).collect()
    }
}

pub async fn run(context: &Context, cases: &Arc<Cases>) -> Answer<()> {
    let asked = Timestamp::now();
    let managed = |instance: &InstanceId| {
        context.config.ignore_managed_tag
            || context.inventory.get(instance).is_none_or(|facts| facts.managed && facts.group.is_some())
    };
    let instances: Vec<_> = context.index.instances().into_iter().filter(managed).collect();
    // In a large cluster, one throttled call must not cost the answers of all the others.
    let mut result = Ok(());
    for batch in instances.chunks(BATCH) {
        match context.aws.group_members(batch).await {
            Ok(members) => members.iter().for_each(|member| follow_up(context, cases, member, asked)),
            Err(failure) if failure.is_refusal() => return Err(failure),
            Err(failure) => result = Err(failure),
        }
        tokio::time::sleep(PAUSE).await;
    }
    result
}

fn follow_up(context: &Context, cases: &Arc<Cases>, member: &GroupMember, asked: Timestamp) {
    let Some(node) = context.index.node(&member.instance) else { return };
    let reasons = node.stored.record().into_iter().flat_map(|record| &record.reasons);
    // Load balancers can take minutes to let go of an instance, and only then do its hooks begin.
    let is_known = |reason: &Reason| {
        let terminating = reason.event.cause.retirement().is_some_and(|it| it.phase >= Phase::Terminating);
        reason.holds() && (reason.event.cause.is_unavoidable() || terminating)
    };
    if member.state == "Terminating" && !reasons.clone().any(is_known) {
        let id = format!("{}{}", Event::SWEPT_EARLY, asked.as_second());
        let event = Event { cause: Cause::ScaleIn, id, sent: asked, deadline: None };
        cases.notify(Notice::new(member.instance.clone(), event), None);
    }
    let scale_ins = reasons.filter(|reason| matches!(reason.event.cause, Cause::TerminateHook(_) | Cause::ScaleIn));
    for notice in notices(context, member, &scale_ins.collect::<Vec<_>>(), asked) {
        cases.notify(notice, None);
    }
}

/// What a member's state adds to the scale-ins already `recorded` on its Node.
fn notices(context: &Context, member: &GroupMember, recorded: &[&Reason], asked: Timestamp) -> Vec<Notice> {
    let notice = |cause| {
        Notice::new(
            member.instance.clone(),
            Event { cause, id: format!("{}{}", Event::SWEPT, asked.as_second()), sent: asked, deadline: None },
        )
    };
    // Auto Scaling's answer may be older than a change that vacate has just made.
    let long_ago = asked.minus(context.settings.sweep_interval.unwrap_or_default());
    match member.state.as_str() {
        "Terminating:Wait" => {
            let is_recorded = |name: Option<&String>| {
                let current = recorded.iter().filter(|reason| reason.holds() || reason.since > long_ago);
                current
                    .filter(|reason| !reason.event.id.starts_with(Event::SWEPT_EARLY))
                    .map(|reason| reason.event.cause.terminate_hook())
                    .any(|hook| name.is_none_or(|name| hook.is_some_and(|hook| hook.name == *name)))
            };
            let mut names = context.known_hooks.of(&member.group);
            names.extend(context.settings.hook_names.iter().cloned());
            if names.is_empty() && !is_recorded(None) {
                return vec![notice(Cause::ScaleIn)];
            }
            let unrecorded = names.into_iter().filter(|name| !is_recorded(Some(name)));
            unrecorded
                .map(|name| {
                    let mut found =
                        notice(Cause::TerminateHook(Hook { group: member.group.clone(), name, to_warm_pool: false }));
                    // Its time may have been running since the last sweep.
                    found.event.sent = long_ago;
                    found
                })
                .collect()
        }
        "InService" if recorded.iter().any(|reason| reason.stage == Stage::Settled && reason.since < long_ago) => {
            vec![Notice { withdrawn: true, ..notice(Cause::ScaleIn) }]
        }
        _ => Vec::new(),
    }
}
