//! What cases are told while no pass ends, because the policies or their groups cannot be read or a pass is stuck.

use std::time::Duration;

use tokio::time::sleep;
use vacate_core::{
    planner::{HandlingTable, Plan, suspend},
    policy::Directive,
};

use super::Planner;
use crate::controller::cases::Mail;

/// With no pass for this long, retirements stop: their policies may have changed.
const MANDATE_LIFE: Duration = Duration::from_secs(10);
const INTERVAL: Duration = Duration::from_secs(1);

impl Planner<'_> {
    pub(super) async fn keep_watch(&self) {
        loop {
            sleep(INTERVAL).await;
            let overdue = self.last_pass.lock().elapsed() > MANDATE_LIFE;
            match self.policies() {
                _ if self.cases.has_handling() => {}
                Some(policies) if overdue => self.hold(self.prepare(policies, Vec::new(), None)(suspend)),
                None if self.has_no_policies().await => self.hold(self.prepare(Vec::new(), Vec::new(), None)(suspend)),
                _ => {}
            }
            for instance in self.directed.lock().iter().filter(|_| overdue) {
                let suspension = Directive::Suspend("the policies and their groups to be read".to_owned());
                self.cases.tell(instance, Mail::Directive(Box::new(suspension)));
            }
        }
    }

    /// Takes from a suspended plan what no proper one has said. Nothing is withdrawn, as that would be an act too.
    pub(super) fn hold(&self, plan: Plan) {
        self.directed.lock().extend(plan.directives.into_keys());
        self.context.policy_groups.lock().extend(plan.groups);
        if !self.cases.has_handling() {
            self.cases.set_handling(HandlingTable { groups: plan.group_handling, ..HandlingTable::default() });
        }
    }

    /// Whether the resource is not installed, or not granted. That costs only policies, and delays no drain.
    async fn has_no_policies(&self) -> bool {
        self.context.cluster.policies().await.map_or_else(|failure| failure.is_refusal(), |found| found.is_none())
    }
}
