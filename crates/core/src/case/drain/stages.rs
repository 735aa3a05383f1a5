//! The order in which a drain takes its pods.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use super::{
    Conditions, Drain, Survey,
    departure::{Departure, MAX_ROUNDS},
    filter::{Tier, Treatment},
};
use crate::{
    Pod, TimeExt,
    case::{DrainRequest, Effect, Lane, Priority, Report, turn::Turn},
};

/// How long later tiers wait for ordinary pods, if no drain is ever overdue.
const ORDER_LIMIT: Duration = Duration::from_secs(120);

impl Drain {
    pub(super) fn run_stages(
        &mut self,
        pods: &[Arc<Pod>],
        conditions: &Conditions<'_>,
        survey: &mut Survey,
        turn: &mut Turn,
    ) {
        let (mut tiers, mut staying, mut own) = (BTreeMap::<Tier, Vec<_>>::new(), Vec::new(), None);
        let (mut refused, mut finished) = (Vec::new(), Vec::new());
        for pod in pods {
            match self.filter.treat(pod, conditions, turn) {
                Treatment::Go(tier) => tiers.entry(tier).or_default().push(pod),
                Treatment::Stay => staying.push(pod),
                Treatment::Finished => finished.push(pod),
                Treatment::Last => own = Some(pod),
                Treatment::Undecided => survey.leaving.push(Arc::clone(pod)),
                Treatment::Refuse(why) => refused.push(format!("pod {pod}: {why}")),
            }
        }
        let daemons = tiers.split_off(&Tier::DaemonSet);
        let order_ends =
            conditions.began.plus(conditions.queued).plus(conditions.config.overdue_after.unwrap_or(ORDER_LIMIT));
        for (tier, pods) in &tiers {
            // Without its volumes a pod cannot stop cleanly, however long that takes.
            let has_limit = *tier != Tier::HighestPriority || conditions.may_go_any_time();
            let its_turn = survey.has_no_pods_to_wait_for() || (has_limit && turn.due(order_ends));
            self.send_off(pods, its_turn, conditions, survey, turn);
        }
        let awaited = || tiers.values().flatten().filter(|pod| !self.given_up.contains(&pod.uid));
        survey.uses_volumes = awaited().any(|pod| !pod.claims.is_empty());
        survey.has_pods = awaited().next().is_some() && !survey.has_no_pods_to_wait_for();
        // Only now, since no tier should wait for pods that will never go.
        for why in refused {
            survey.block(why, true);
        }
        if !self.departures.values().any(Departure::awaits_first_answer) {
            self.evict_finished(&finished, conditions, turn);
        }

        // Volumes need their driver to detach, and connections their proxy to drain, so DaemonSets come after.
        if survey.has_no_pods_to_wait_for() && self.is_fresh() {
            staying.extend(daemons.values().flatten().copied().chain(own));
            // A stuck pod's volumes are stuck with it.
            staying.extend(pods.iter().filter(|pod| self.given_up.contains(&pod.uid)));
            self.holds.advance(&staying, conditions, survey, turn);
        }
        // The controller's pod may owe its name look-ups and credentials to them.
        let mut stopping = Survey::new(conditions.off);
        for pods in daemons.values().filter(|_| own.is_none()) {
            let its_turn = survey.has_no_pods_to_wait_for() && self.is_fresh() && !survey.is_held();
            self.send_off(pods, its_turn && stopping.has_no_pods_to_wait_for(), conditions, &mut stopping, turn);
        }
        survey.afterwards.extend(stopping.remainder().filter(|_| !stopping.has_no_pods_to_wait_for()));
        self.send_off_controller(own, conditions, turn);
    }

    /// Moves on the pods of one stage. Before it is `its_turn`, only those that cannot wait any longer.
    fn send_off(
        &mut self,
        pods: &[&Arc<Pod>],
        its_turn: bool,
        conditions: &Conditions<'_>,
        survey: &mut Survey,
        turn: &mut Turn,
    ) {
        for pod in pods {
            match pod.deletion {
                Some(_) if conditions.off => {}
                Some(deletion) if turn.due(conditions.stuck_at(pod, deletion)) => {
                    if self.given_up.insert(pod.uid.clone()) {
                        turn.report(Report::StoppedWaiting(format!("pod {pod}, which is stuck in Terminating")));
                    }
                }
                None if its_turn || self.departures.contains_key(&pod.uid) || conditions.is_last_call(pod, turn) => {
                    self.send_off_pod(pod, conditions, survey, turn);
                }
                _ => {
                    // Its kubelet may be back.
                    self.given_up.remove(&pod.uid);
                    survey.leaving.push(Arc::clone(pod));
                }
            }
        }
    }

    fn send_off_pod(&mut self, pod: &Arc<Pod>, conditions: &Conditions<'_>, survey: &mut Survey, turn: &mut Turn) {
        let last_round = self.last_round(pod);
        let departure = self.departures.entry(pod.uid.clone()).or_insert_with(|| Departure::after(last_round));
        departure.unwatched = self.views.iter().any(|view| view.unwatched && view.contains(&pod.uid));
        if departure.round <= MAX_ROUNDS {
            departure.advance(pod, conditions, survey, turn);
        } else if self.scope.cordoned {
            if self.given_up.insert(pod.uid.clone()) {
                turn.report(Report::Abandoned(Arc::clone(pod)));
            }
        } else if departure.round == MAX_ROUNDS + 1 && conditions.is_last_call(pod, turn) {
            departure.advance(pod, conditions, survey, turn);
        } else {
            // It would go if the cordon worked, so the hook waits for that.
            survey.block(format!("pod {pod}: its replacements land on this node, which cannot be cordoned"), true);
        }
    }

    /// Asks once, and waits for nothing.
    fn evict_finished(&mut self, pods: &[&Arc<Pod>], conditions: &Conditions<'_>, turn: &mut Turn) {
        for pod in pods {
            self.finished.entry(pod.uid.clone()).or_insert_with(|| {
                let request = DrainRequest::Evict(Arc::clone(pod), conditions.config.pod_grace);
                turn.emit(Effect::Drain(request, Priority { lane: Lane::Background, ..conditions.priority }));
                false
            });
        }
    }

    fn send_off_controller(&mut self, own: Option<&Arc<Pod>>, conditions: &Conditions<'_>, turn: &mut Turn) {
        // A controller pod that is younger than the mark tolerates it, and so would its successor.
        let own = own.filter(|pod| pod.deletion.is_none() && pod.created <= conditions.marked);
        if own.is_some() != mem::replace(&mut self.hosts_controller, own.is_some()) {
            turn.again();
        }
        if let Some(pod) = own.filter(|_| conditions.leave_now)
            && (self.departures.contains_key(&pod.uid) || !self.departures.values().any(Departure::awaits_first_answer))
        {
            let foremost = Conditions { priority: Lane::Mark.into(), ..*conditions };
            self.departures.entry(pod.uid.clone()).or_default().evict(pod, &foremost, turn);
        }
    }
}
