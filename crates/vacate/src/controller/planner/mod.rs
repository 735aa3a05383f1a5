//! The task around [`plan`]: it keeps what a pass needs at hand, and carries out what the pass decides.
//!
//! Everything that talks to a server runs beside the passes, so a change of policy takes effect whatever is slow.

mod arrivals;
mod checks;
mod extras;
mod gates;
mod groups;
mod occupancy;
mod statuses;
mod watchdog;

use std::{
    collections::{BTreeSet, HashMap},
    future::pending,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};
use tracing::info;
use vacate_core::{
    Cause, Group, InstanceEvent, InstanceId, Node, Notice, Stage,
    planner::{
        Check, ConsolidationRequest, ConsolidationResult, HandlingTable, Limits, Plan, PlanInput, plan, suspend,
    },
    policy::{Directive, GateCall, Policy},
};

pub use self::gates::ask_gate;
use self::{gates::GateAnswers, groups::Groups, statuses::Statuses};
use super::{
    Context,
    cases::{Cases, Mail},
};

const PASS_INTERVAL: Duration = Duration::from_millis(500);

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
    inquiry: watch::Sender<Option<ConsolidationRequest>>,
    occupancy: Mutex<Arc<ConsolidationResult>>,
    gates: Mutex<Vec<GateCall>>,
    gate_answers: Mutex<GateAnswers>,
    /// The instances that the last pass gave a directive.
    directed: Mutex<BTreeSet<InstanceId>>,
    last_pass: Mutex<Instant>,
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
        gate_answers: Mutex::default(),
        directed: Mutex::default(),
        last_pass: Mutex::new(Instant::now()),
        news: Notify::new(),
    };
    let follow_policies = context.cluster.follow_policies(|policies| {
        policies.as_deref().inspect(|policies| planner.groups.select(policies));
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
        planner.keep_watch(),
    );
}

impl Planner<'_> {
    async fn keep_planning(&self) {
        loop {
            self.pass().await;
            drop(timeout(PASS_INTERVAL, self.news.notified()).await);
        }
    }

    /// Does nothing until the caches have synced: a policy or a group that is not known would look as if it were gone.
    async fn pass(&self) {
        let Some(policies) = self.policies() else { return };
        let Some(groups) = self.groups.current(self.context) else {
            if let Some(failure) = self.groups.failure() {
                let plan = self.prepare(policies.clone(), Vec::new(), Some(failure))(suspend);
                self.statuses.update(self.context, policies, &plan.statuses);
                self.hold(plan);
            }
            return;
        };
        let stale = (self.groups.failure())
            .or_else(|| (!self.context.index.is_current()).then(|| "the Node index is not current".to_owned()))
            .or_else(|| self.statuses.failure());
        let pass = self.prepare(policies.clone(), groups, stale);
        let Some(plan) = self.compute(move || pass(plan)).await else { return };
        for (policy, why) in &plan.called_off {
            info!(policy, why, "Called off a removal");
            self.warn_about(policy, "RemovalCalledOff", why.clone());
        }
        for call in &plan.gates_given_up {
            self.report_gate(call, "WaitTimedOut", "is no longer waited for");
        }
        self.statuses.update(self.context, policies, &plan.statuses);
        self.carry_out(plan);
        *self.last_pass.lock() = Instant::now();
    }

    /// With the statuses of the last pass.
    fn policies(&self) -> Option<Vec<Policy>> {
        let mut policies = self.policies.lock().clone()?;
        self.statuses.recall(&mut policies);
        Some(policies)
    }

    /// Takes a snapshot of all that a pass goes by, for any thread to decide on.
    fn prepare(
        &self,
        policies: Vec<Policy>,
        groups: Vec<Group>,
        stale: Option<String>,
    ) -> impl FnOnce(fn(&PlanInput<'_>) -> Plan) -> Plan + use<> {
        let (checks, gates) = (self.checks.lock().clone(), self.gate_answers.lock().clone());
        let (occupancy, limits, now) = (Arc::clone(&self.occupancy.lock()), self.limits, Timestamp::now());
        let (nodes, config) = (self.context.index.all(), Arc::clone(&self.context.config));
        move |decide| {
            decide(&PlanInput {
                policies: &policies,
                groups: &groups,
                nodes: &nodes,
                startup_taints: &config.startup_taints,
                stale: stale.as_deref(),
                checks: &checks,
                occupancy: &occupancy,
                gates_passed: &gates.passed,
                gate_failures: &gates.failures,
                limits,
                now,
            })
        }
    }

    /// Works on another thread, so that no size of cluster makes an interruption wait. Work that never ends fails the
    /// liveness probe.
    async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let watched = self.context.health.planning();
        tokio::task::spawn_blocking(move || (work(), watched).0).await.ok()
    }

    fn warn_about(&self, policy: &str, reason: &'static str, message: String) {
        if let Some(policy) = self.policies.lock().iter().flatten().find(|it| it.name == policy) {
            self.context.audience.events.about_policy(policy, reason, message);
        }
    }

    fn carry_out(&self, plan: Plan) {
        let Plan { notices, directives, mut shielded, to_check, inquiry, gates, groups, .. } = plan;
        self.groups.set_busy(!directives.is_empty());
        *self.context.policy_groups.lock() = groups;
        self.cases.set_handling(HandlingTable { instances: plan.handling, groups: plan.group_handling });
        *self.gates.lock() = gates;
        self.inquiry.send_if_modified(|known| std::mem::replace(known, inquiry) != *known);
        if !to_check.is_empty() {
            self.to_check.send_replace(to_check);
        }
        if self.limits.dry_run {
            return;
        }

        // Marks that no policy stands behind are stale, whoever left them.
        let mut unwanted = std::mem::replace(&mut *self.directed.lock(), directives.keys().cloned().collect());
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
            Notice::new(
                instance,
                InstanceEvent { cause: Cause::Replacement, id: sent.to_string(), sent, deadline: None },
            )
        };
        notices.into_iter().chain(shielded.into_iter().map(shield)).for_each(|notice| self.cases.notify(notice, None));
        unwanted.retain(|instance| !directives.contains_key(instance));
        for (instance, directive) in
            directives.into_iter().chain(unwanted.into_iter().map(|instance| (instance, Directive::Withdraw)))
        {
            self.cases.tell(&instance, Mail::Directive(Box::new(directive)));
        }
    }
}
