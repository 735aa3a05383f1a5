//! Finding scale-ins whose message has not come, and instances that are back from the warm pool without a hook.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tracing::warn;
use vacate_aws::GroupMember;
use vacate_core::{
    CallResult, Cause, Hook, InstanceEvent, InstanceId, Lifecycle, Notice, Phase, Reason, Stage, TimeExt,
};

use super::{Context, cases::Cases};

const MAX_KNOWN_HOOKS: usize = 10_000;
/// The instances in one call.
const BATCH: usize = 50;
/// The states in which terminate hooks wait. In the last, so do the launch hooks of instances that are new to a pool.
const WAITING: [&str; 3] = ["Terminating:Wait", "ReplacingRootVolume:Wait", ENTERING_POOL];
const ENTERING_POOL: &str = "Warmed:Pending:Wait";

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

/// `reported` has the retained instances that people have been told of.
pub async fn run(context: &Context, cases: &Arc<Cases>, reported: &Mutex<BTreeSet<InstanceId>>) -> CallResult<()> {
    let asked = Timestamp::now();
    let managed = |instance: &InstanceId| {
        context.config.ignore_managed_tag
            || context.inventory.get(instance).is_none_or(|facts| facts.managed && facts.group.is_some())
    };
    let instances: Vec<_> = context.index.instances().into_iter().filter(managed).collect();
    // In a large cluster, one throttled call must not cost the answers of all the others.
    let mut result = Ok(());
    for batch in instances.chunks(BATCH) {
        match context.aws.background().group_members(batch).await {
            Ok(members) => {
                for member in &members {
                    report_retained(context, member, &mut reported.lock());
                    follow_up(context, cases, member, asked).await;
                }
            }
            Err(failure) if failure.is_refusal() => return Err(failure),
            Err(failure) => result = Err(failure),
        }
    }
    reported.lock().retain(|instance| context.index.node(instance).is_some());
    result
}

fn is_retained(member: &GroupMember) -> bool {
    Lifecycle::parse(&member.state) == Lifecycle::Retained
}

fn report_retained(context: &Context, member: &GroupMember, reported: &mut BTreeSet<InstanceId>) {
    let Some(node) = context.index.node(&member.instance).filter(|_| is_retained(member)) else { return };
    if reported.insert(member.instance.clone()) {
        let message = "The group retains the instance until someone terminates it again";
        warn!(node = node.name, instance = %member.instance, group = member.group, "{message}");
        context.audience.events.about_node(&node.name, true, "InstanceRetained", message.to_owned(), BTreeMap::new);
    }
}

/// The hooks that are vacate's to complete for an instance in this state.
async fn hook_names(context: &Context, member: &GroupMember) -> BTreeSet<String> {
    let mut names: BTreeSet<_> = match member.state.as_str() {
        ENTERING_POOL => {
            let hooks = context.hooks(&member.group).await.unwrap_or_default();
            let terminating = hooks.into_iter().filter(|hook| !hook.on_launch).map(|hook| hook.name);
            terminating.filter(|name| context.settings.hook_names.contains(name)).collect()
        }
        state if WAITING.contains(&state) => context.settings.hook_names.iter().cloned().collect(),
        _ => return BTreeSet::new(),
    };
    names.append(&mut context.known_hooks.of(&member.group));
    names
}

async fn follow_up(context: &Context, cases: &Arc<Cases>, member: &GroupMember, asked: Timestamp) {
    let names = hook_names(context, member).await;
    let Some(node) = context.index.node(&member.instance) else { return };
    let reasons = node.stored.record().into_iter().flat_map(|record| &record.reasons);
    // Load balancers can take minutes to let go of an instance, and only then do its hooks begin.
    let is_known = |reason: &Reason| {
        let terminating = reason.event.cause.retirement().is_some_and(|it| it.phase >= Phase::Terminating);
        reason.keeps_cordoned() && (reason.event.cause.is_unavoidable() || terminating)
    };
    if member.state == "Terminating" && !reasons.clone().any(is_known) {
        let id = format!("{}{}", InstanceEvent::SWEPT_EARLY, asked.as_second());
        let event = InstanceEvent { cause: Cause::ScaleIn, id, sent: asked, deadline: None };
        cases.notify(Notice::new(member.instance.clone(), event), None);
    }
    let scale_ins = reasons.filter(|reason| matches!(reason.event.cause, Cause::TerminateHook(_) | Cause::ScaleIn));
    for notice in notices(context, member, &scale_ins.collect::<Vec<_>>(), names, asked) {
        cases.notify(notice, None);
    }
}

/// What a member's state adds to the scale-ins already `recorded` on its Node.
fn notices(
    context: &Context,
    member: &GroupMember,
    recorded: &[&Reason],
    names: BTreeSet<String>,
    asked: Timestamp,
) -> Vec<Notice> {
    let notice = |cause| {
        Notice::new(
            member.instance.clone(),
            InstanceEvent {
                cause,
                id: format!("{}{}", InstanceEvent::SWEPT, asked.as_second()),
                sent: asked,
                deadline: None,
            },
        )
    };
    // Auto Scaling's answer may be older than a change that vacate has just made.
    let long_ago = asked.minus(context.settings.sweep_interval.unwrap_or_default());
    match member.state.as_str() {
        state if WAITING.contains(&state) || is_retained(member) => {
            let is_recorded = |name: Option<&String>| {
                let current = recorded.iter().filter(|reason| reason.keeps_cordoned() || reason.since > long_ago);
                current
                    .filter(|reason| !reason.event.id.starts_with(InstanceEvent::SWEPT_EARLY))
                    .map(|reason| reason.event.cause.terminate_hook())
                    .any(|hook| name.is_none_or(|name| hook.is_some_and(|hook| hook.name == *name)))
            };
            let to_warm_pool = state == ENTERING_POOL;
            if names.is_empty() && !is_recorded(None) {
                return vec![notice(Cause::ScaleIn)];
            }
            let unrecorded = names.into_iter().filter(|name| !is_recorded(Some(name)));
            unrecorded
                .map(|name| {
                    let mut found =
                        notice(Cause::TerminateHook(Hook { group: member.group.clone(), name, to_warm_pool }));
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
