//! Holding the pods that have no place, while capacity is coming.
//!
//! A pod that is evicted to nowhere is down until a node comes. But cluster-autoscaler reacts only to pending pods, so
//! with nothing coming, or in any doubt, the pod goes.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{DrainOptions, DrainStatus};
use crate::{
    CallResult, Node, Pod, TimeExt,
    case::{DrainRequest, Effect, PodsWithoutRoom, Report, protocol::Effects},
    effects::Retry,
};

const POLL: Duration = Duration::from_millis(500);
/// The longest that pods with a place are kept waiting to be told from the others.
const FIRST_ANSWER: Duration = Duration::from_secs(2);
/// How long pods that were held stay so without news. A new process needs the time to fill its caches.
const ANSWER_LIFE: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct RoomWait {
    /// An earlier process, or an earlier drain, was holding pods.
    resumed: bool,
    /// By the last decision, a pod waits for room or for the answer.
    is_holding: bool,
    retry: Retry,
    first_needed: Option<Timestamp>,
    /// The last answer, and when it came.
    answer: Option<(Timestamp, PodsWithoutRoom)>,
    /// Why no pod is held any more, whatever the answer.
    ended: Option<String>,
    /// The pods that people have been told of.
    reported: BTreeSet<String>,
}

impl RoomWait {
    pub fn new(nodes: &[&Arc<Node>]) -> Self {
        let resumed = nodes.iter().filter_map(|node| node.stored.record()).any(|it| it.awaiting_room.is_some());
        Self { resumed, ..Self::default() }
    }

    pub fn answered(&mut self, answer: CallResult<PodsWithoutRoom>, now: Timestamp) {
        self.retry.repeat_after(POLL);
        match answer {
            Ok(pods) => self.answer = Some((now, pods)),
            Err(_) if self.resumed && self.answer.is_none() => {}
            Err(failure) => self.ended = Some(failure.message),
        }
    }

    pub fn is_holding(&self) -> bool {
        self.is_holding
    }

    /// Holds no pod from now on.
    pub fn end(&mut self, why: &str) {
        self.ended.get_or_insert_with(|| why.to_owned());
    }

    /// Asks while pods are left, since a place can be gone by the time that a budget lets its pod go. Reports
    /// those that have no place and go all the same.
    pub fn advance(&mut self, running: &[&Arc<Pod>], options: &DrainOptions<'_>, out: &mut Effects) {
        self.is_holding = false;
        let Some(limit) = options.room_limit() else { return };
        let (has_pods, is_over) = (!running.is_empty(), has_run_out(limit, options, out));
        if has_pods && !is_over && self.answer.as_ref().is_some_and(|(time, _)| out.due(time.plus(ANSWER_LIFE))) {
            self.end("there is no news of the cluster's room");
        }
        // Where no pod can be held, one answer is still wanted for the report.
        let is_open = !is_over || (limit.is_zero() && self.answer.is_none());
        if has_pods && is_open && self.ended.is_none() && self.retry.start(out) {
            let nodes = options.state.nodes_to_drain().cloned().collect();
            out.emit(Effect::Drain(DrainRequest::Room(nodes), options.priority));
        }
        let why = match &self.ended {
            Some(why) => why.clone(),
            None if is_over && options.may_go_any_time() => "nothing tells when the instance goes".to_owned(),
            None if limit.is_zero() => "the policy would hold them while capacity is coming".to_owned(),
            None if is_over => "waitForRoom has run out".to_owned(),
            None => "no capacity is coming for them".to_owned(),
        };
        let all_go = is_over || self.ended.is_some();
        // That includes the pods that have yet to be asked about one by one, as those of later tiers or of a surge.
        self.is_holding = !all_go && running.iter().any(|pod| self.answer.is_none() || self.coming_for(pod).is_some());
        let unplaced = self.answer.iter().flat_map(|(_, pods)| pods);
        let going: Vec<_> =
            unplaced.filter(|(_, coming)| all_go || coming.is_none()).map(|(pod, _)| pod.clone()).collect();
        self.report(going, why, out);
    }

    /// Whether the pod's eviction is to wait.
    pub fn holds(
        &mut self,
        pod: &Arc<Pod>,
        options: &DrainOptions<'_>,
        status: &mut DrainStatus,
        out: &mut Effects,
    ) -> bool {
        let is_unknown = self.resumed && options.state.handling().given.is_none();
        let has_time = options.room_limit().is_some_and(|limit| !has_run_out(limit, options, out));
        // A detached pod has had its replacement, and one on a node that is not Ready serves nobody.
        if !(has_time || is_unknown) || self.ended.is_some() || pod.detached.is_some() || !options.is_on_ready_node(pod)
        {
            return false;
        }
        if self.answer.is_none() {
            let patience = if self.resumed { ANSWER_LIFE } else { FIRST_ANSWER };
            let waits = !out.due(self.first_needed.get_or_insert(out.now).plus(patience));
            self.is_holding |= waits;
            status.leaving.extend(waits.then(|| Arc::clone(pod)));
            return waits;
        }
        let Some(coming) = self.coming_for(pod) else { return false };
        status.found.awaiting_room = status.found.awaiting_room.saturating_add(1);
        status.block(Some(pod), format!("room for pod {pod}: {coming}"), true);
        true
    }

    /// Reports a pod whose last call has ended its wait.
    pub fn give_up(&mut self, pod: &Pod, out: &mut Effects) {
        let name =
            Some(pod.to_string()).filter(|name| self.answer.as_ref().is_some_and(|(_, pods)| pods.contains_key(name)));
        self.report(Vec::from_iter(name), "the deadline is near".to_owned(), out);
    }

    fn coming_for(&self, pod: &Pod) -> Option<&String> {
        self.answer.as_ref()?.1.get(&pod.to_string())?.as_ref()
    }

    fn report(&mut self, mut pods: Vec<String>, why: String, out: &mut Effects) {
        pods.retain(|pod| self.reported.insert(pod.clone()));
        if !pods.is_empty() {
            out.emit(Report::NoRoom(pods, why));
        }
    }
}

/// A limit of zero holds nothing, even if the drain's start is dated just ahead of the clock.
fn has_run_out(limit: Duration, options: &DrainOptions<'_>, out: &mut Effects) -> bool {
    limit.is_zero() || out.due(options.began().plus(limit))
}
