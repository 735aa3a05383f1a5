//! The task around [`plan`]: it keeps what a pass needs at hand, and carries out what the pass decides.
//!
//! Everything that talks to a server runs beside the passes, so a change of policy takes effect whatever is slow.

mod checks;
mod groups;
mod nodeless;
mod occupancy;
mod statuses;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    future::pending,
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};
use tracing::info;
use vacate_core::{
    Answer, Cause, Event, Failure, FailureKind, InstanceId, Node, Notice, Stage,
    policy::{Check, Directive, GateCall, Inquiry, Limits, Occupancy, Plan, Policy, World, plan},
};

use self::{groups::Groups, statuses::Statuses};
use super::{
    Context,
    cases::{Cases, Mail},
};

const PASS_INTERVAL: Duration = Duration::from_millis(500);
/// With no pass for this long, retirements stop: their policies may have changed.
const MANDATE_LIFE: Duration = Duration::from_secs(10);
/// And after this long, notices that can wait do so no longer.
const HANDLING_LIFE: Duration = Duration::from_mins(1);
const GATE_INTERVAL: Duration = Duration::from_secs(2);

struct Planner<'a> {
    context: &'a Context,
    cases: &'a Arc<Cases>,
    limits: Limits,
    /// None while they cannot be watched.
    policies: Mutex<Option<Vec<Policy>>>,
    groups: Groups,
    statuses: Statuses,
    checks: Mutex<HashMap<InstanceId, Check>>,
    to_check: watch::Sender<Vec<(InstanceId, Arc<Node>)>>,
    inquiry: watch::Sender<Option<Inquiry>>,
    occupancy: Mutex<Arc<Occupancy>>,
    gates: Mutex<Vec<GateCall>>,
    gates_passed: Mutex<HashSet<InstanceId>>,
    /// Something that a pass goes by has changed.
    news: Notify,
}

/// Plans for ever, if policies are on.
pub async fn run(context: &Context, cases: &Arc<Cases>) {
    let Some(settings) = &context.settings.policies else { return pending().await };
    let planner = Planner {
        context,
        cases,
        limits: settings.limits,
        policies: Mutex::default(),
        groups: Groups::new(settings.group_poll_interval),
        statuses: Statuses::new(context),
        checks: Mutex::default(),
        to_check: watch::Sender::default(),
        inquiry: watch::Sender::default(),
        occupancy: Mutex::default(),
        gates: Mutex::default(),
        gates_passed: Mutex::default(),
        news: Notify::new(),
    };
    let follow_policies = context.cluster.follow_policies(|policies| {
        planner.groups.select(policies.as_deref());
        *planner.policies.lock() = policies;
        planner.news.notify_one();
    });
    tokio::join!(
        follow_policies,
        planner.groups.follow(context, &planner.news),
        planner.statuses.keep_writing(context),
        planner.keep_checking(),
        planner.keep_surveying(settings.group_poll_interval),
        planner.keep_asking_gates(),
        planner.keep_planning(),
    );
}

pub async fn ask_gate(call: &GateCall) -> Answer<()> {
    let answer = vacate_webhook::ask_gate(&call.gate.url, serde_json::json!(call).to_string()).await;
    answer.map_err(|why| Failure::new(FailureKind::Rejected, &why))
}

impl Planner<'_> {
    async fn keep_planning(&self) {
        let (mut directed, mut last_pass) = (BTreeSet::new(), Instant::now());
        loop {
            if let Some(plan) = self.pass().await {
                self.carry_out(plan, &mut directed);
                last_pass = Instant::now();
            }
            if last_pass.elapsed() > MANDATE_LIFE {
                let suspension = Directive::Suspend("the policies and their groups to be read".to_owned());
                for instance in &directed {
                    self.cases.tell(instance, Mail::Directive(Box::new(suspension.clone())));
                }
            }
            if last_pass.elapsed() > HANDLING_LIFE {
                self.cases.give_up_on_planner();
            }
            drop(timeout(PASS_INTERVAL, self.news.notified()).await);
        }
    }

    /// None until the caches have synced: a policy or a group that is not known yet would look as if it were gone.
    async fn pass(&self) -> Option<Plan> {
        let mut policies = self.policies.lock().clone()?;
        self.statuses.recall(&mut policies);
        let (groups, stale) = self.groups.current(self.context)?;
        let stale = stale
            .or_else(|| (!self.context.index.is_current()).then(|| "the Node index is not current".to_owned()))
            .or_else(|| self.statuses.failure());
        let (checks, gates_passed) = (self.checks.lock().clone(), self.gates_passed.lock().clone());
        let (occupancy, limits, now) = (Arc::clone(&self.occupancy.lock()), self.limits, Timestamp::now());
        // On another thread, so that no size of cluster makes an interruption wait.
        let planning = tokio::task::spawn_blocking(move || {
            let (groups, checks, gates_passed, occupancy, stale) =
                (&groups, &checks, &gates_passed, &occupancy, stale.as_deref());
            (
                plan(&World { policies: &policies, groups, stale, checks, occupancy, gates_passed, limits, now }),
                policies,
            )
        });
        let (plan, policies) = planning.await.ok()?;
        for (name, why) in &plan.called_off {
            info!(policy = name, why, "Called off a removal");
            let policy = policies.iter().find(|policy| policy.name == *name);
            policy.inspect(|policy| self.context.audience.events.about_policy(policy, "RemovalCalledOff", why.clone()));
        }
        self.statuses.update(self.context, policies, &plan.statuses);
        Some(plan)
    }

    fn carry_out(&self, plan: Plan, directed: &mut BTreeSet<InstanceId>) {
        let Plan { notices, directives, mut shielded, handling, to_check, inquiry, gates, groups, .. } = plan;
        self.groups.set_busy(!directives.is_empty());
        *self.context.policy_groups.lock() = groups;
        self.cases.set_handling(handling);
        *self.gates.lock() = gates;
        self.inquiry.send_if_modified(|known| std::mem::replace(known, inquiry) != *known);
        if !to_check.is_empty() {
            self.to_check.send_replace(to_check);
        }
        if self.limits.dry_run {
            return;
        }

        // Marks that no policy stands behind are stale, whoever left them.
        let mut unwanted = std::mem::replace(directed, directives.keys().cloned().collect());
        for node in self.context.index.recorded() {
            let Some(record) = self.context.confirmed_record(&node) else { continue };
            for reason in record.reasons.iter().filter(|reason| reason.stage != Stage::Ended) {
                match reason.event.cause {
                    Cause::Retirement(_) => drop(unwanted.insert(record.instance.clone())),
                    Cause::Replacement if !shielded.remove(&record.instance) => {
                        self.cases.notify(
                            Notice { withdrawn: true, ..Notice::new(record.instance.clone(), reason.event.clone()) },
                            None,
                        );
                    }
                    _ => {}
                }
            }
        }
        let sent = Timestamp::now();
        let shield = |instance| {
            Notice::new(instance, Event { cause: Cause::Replacement, id: sent.to_string(), sent, deadline: None })
        };
        notices.into_iter().chain(shielded.into_iter().map(shield)).for_each(|notice| self.cases.notify(notice, None));
        unwanted.retain(|instance| !directives.contains_key(instance));
        for (instance, directive) in
            directives.into_iter().chain(unwanted.into_iter().map(|instance| (instance, Directive::Withdraw)))
        {
            self.cases.tell(&instance, Mail::Directive(Box::new(directive)));
        }
    }

    async fn keep_asking_gates(&self) {
        loop {
            let calls = self.gates.lock().clone();
            let answers = join_all(calls.iter().map(ask_gate)).await;
            let passed = calls.iter().zip(answers).filter(|(_, answer)| answer.is_ok());
            *self.gates_passed.lock() = passed.map(|(call, _)| call.instance_id.clone()).collect();
            self.news.notify_one();
            sleep(GATE_INTERVAL).await;
        }
    }
}
