//! The order in which a drain takes its pods.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use super::{
    Drain, DrainOptions, DrainStatus,
    filter::{Tier, Treatment},
    pod_eviction::{MAX_ROUNDS, PodEviction},
};
use crate::{
    Pod, TimeExt,
    case::{DrainRequest, Effect, Lane, Priority, Report, effects::Effects},
};

/// How long later tiers wait for ordinary pods, if no drain is ever overdue.
const ORDER_LIMIT: Duration = Duration::from_secs(120);

impl Drain {
    pub(super) fn run_stages(
        &mut self,
        pods: &[Arc<Pod>],
        options: &DrainOptions<'_>,
        status: &mut DrainStatus,
        out: &mut Effects,
    ) {
        let (mut tiers, mut staying, mut own) = (BTreeMap::<Tier, Vec<_>>::new(), Vec::new(), None);
        let (mut refused, mut finished) = (Vec::new(), Vec::new());
        for pod in pods {
            match self.filter.treat(pod, options, out) {
                Treatment::Go(tier) => tiers.entry(tier).or_default().push(pod),
                Treatment::Stay => staying.push(pod),
                Treatment::Finished => finished.push(pod),
                Treatment::Last => own = Some(pod),
                Treatment::Undecided => status.leaving.push(Arc::clone(pod)),
                Treatment::Refuse(why) => refused.push(format!("pod {pod}: {why}")),
            }
        }
        let daemons = tiers.split_off(&Tier::DaemonSet);
        let order_ends = options.began.plus(options.queued).plus(options.config.overdue_after.unwrap_or(ORDER_LIMIT));
        for (tier, pods) in &tiers {
            // Without its volumes a pod cannot stop cleanly, however long that takes.
            let has_limit = *tier != Tier::HighestPriority || options.may_go_any_time();
            let is_due = status.has_no_pods_to_wait_for() || (has_limit && out.due(order_ends));
            self.send_off(pods, is_due, options, status, out);
        }
        let awaited = || tiers.values().flatten().filter(|pod| !self.given_up.contains(&pod.uid));
        status.uses_volumes = awaited().any(|pod| !pod.claims.is_empty());
        status.has_pods = awaited().next().is_some() && !status.has_no_pods_to_wait_for();
        // Only now, since no tier should wait for pods that will never go.
        for why in refused {
            status.block(why, true);
        }
        if !self.evictions.values().any(PodEviction::awaits_first_answer) {
            self.evict_finished(&finished, options, out);
        }

        // Volumes need their driver to detach, and connections their proxy to drain, so DaemonSets come after.
        if status.has_no_pods_to_wait_for() && self.is_fresh() {
            staying.extend(daemons.values().flatten().copied().chain(own));
            // A stuck pod's volumes are stuck with it.
            staying.extend(pods.iter().filter(|pod| self.given_up.contains(&pod.uid)));
            self.holds.advance(&staying, options, status, out);
        }
        // The controller's pod may owe its name look-ups and credentials to them.
        let mut stopping = DrainStatus::new(options.off);
        for pods in daemons.values().filter(|_| own.is_none()) {
            let is_due = status.has_no_pods_to_wait_for() && self.is_fresh() && !status.is_held();
            self.send_off(pods, is_due && stopping.has_no_pods_to_wait_for(), options, &mut stopping, out);
        }
        status.afterwards.extend(stopping.remainder().filter(|_| !stopping.has_no_pods_to_wait_for()));
        self.send_off_controller(own, options, out);
    }

    /// Moves on the pods of one stage. Before it is `is_due`, only those that cannot wait any longer.
    fn send_off(
        &mut self,
        pods: &[&Arc<Pod>],
        is_due: bool,
        options: &DrainOptions<'_>,
        status: &mut DrainStatus,
        out: &mut Effects,
    ) {
        for pod in pods {
            match pod.deletion {
                Some(_) if options.off => {}
                Some(deletion) if out.due(options.stuck_at(pod, deletion)) => {
                    if self.given_up.insert(pod.uid.clone()) {
                        out.report(Report::StoppedWaiting(format!("pod {pod}, which is stuck in Terminating")));
                    }
                }
                None if is_due || self.evictions.contains_key(&pod.uid) || options.is_last_call(pod, out) => {
                    self.send_off_pod(pod, options, status, out);
                }
                _ => {
                    // Its kubelet may be back.
                    self.given_up.remove(&pod.uid);
                    status.leaving.push(Arc::clone(pod));
                }
            }
        }
    }

    fn send_off_pod(
        &mut self,
        pod: &Arc<Pod>,
        options: &DrainOptions<'_>,
        status: &mut DrainStatus,
        out: &mut Effects,
    ) {
        let last_round = self.last_round(pod);
        let pod_eviction = self.evictions.entry(pod.uid.clone()).or_insert_with(|| PodEviction::after(last_round));
        pod_eviction.unwatched = self.views.iter().any(|view| view.unwatched && view.contains(&pod.uid));
        if pod_eviction.round <= MAX_ROUNDS {
            pod_eviction.advance(pod, options, status, out);
        } else if self.scope.cordoned {
            if self.given_up.insert(pod.uid.clone()) {
                out.report(Report::Abandoned(Arc::clone(pod)));
            }
        } else if pod_eviction.round == MAX_ROUNDS + 1 && options.is_last_call(pod, out) {
            pod_eviction.advance(pod, options, status, out);
        } else {
            // It would go if the cordon worked, so the hook waits for that.
            status.block(format!("pod {pod}: its replacements land on this node, which cannot be cordoned"), true);
        }
    }

    /// Asks once, and waits for nothing.
    fn evict_finished(&mut self, pods: &[&Arc<Pod>], options: &DrainOptions<'_>, out: &mut Effects) {
        for pod in pods {
            self.finished.entry(pod.uid.clone()).or_insert_with(|| {
                let request = DrainRequest::Evict(Arc::clone(pod), options.config.pod_grace);
                out.emit(Effect::Drain(request, Priority { lane: Lane::Background, ..options.priority }));
                false
            });
        }
    }

    fn send_off_controller(&mut self, own: Option<&Arc<Pod>>, options: &DrainOptions<'_>, out: &mut Effects) {
        // A controller pod that is younger than the mark tolerates it, and so would its successor.
        let own = own.filter(|pod| pod.deletion.is_none() && pod.created <= options.marked);
        if own.is_some() != mem::replace(&mut self.hosts_controller, own.is_some()) {
            out.again();
        }
        if let Some(pod) = own.filter(|_| options.leave_now)
            && (self.evictions.contains_key(&pod.uid) || !self.evictions.values().any(PodEviction::awaits_first_answer))
        {
            let foremost = DrainOptions { priority: Lane::Mark.into(), ..*options };
            self.evictions.entry(pod.uid.clone()).or_default().evict(pod, &foremost, out);
        }
    }
}
