//! The spot interruption warnings that show in the status of Spot Instance requests. Their messages can be lost.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    Cache, Cause, InstanceEvent, InstanceId, InstanceInfo, InstanceState, Mode, Node, Notice, SpotAction, TimeExt,
};

const WARNING: Duration = Duration::from_secs(120);
/// EC2 may update a status once more as the instance goes off, this long after its deadline.
const LAST_UPDATE: Duration = Duration::from_secs(30);

/// A Spot Instance request and its status.
#[derive(Debug)]
pub struct SpotRequest {
    /// Its instance.
    pub instance: InstanceId,
    /// EC2's id for the request.
    pub id: String,
    /// Its status code.
    pub code: String,
    /// When its status was last updated.
    pub updated: Timestamp,
}

impl SpotRequest {
    /// The status codes that can stand for a warning. A reclaim for capacity sets the first at once, and closes the
    /// request, while the instance runs for two more minutes.
    pub const WARNING_CODES: [&str; 5] = [
        "instance-terminated-no-capacity",
        "instance-terminated-by-experiment",
        "marked-for-termination",
        "marked-for-stop",
        "marked-for-stop-by-experiment",
    ];

    /// Whether it tells of a stop. A user's stop has the same code, so only the instance's present state shows which.
    pub fn is_stop(&self) -> bool {
        self.code.starts_with("marked-for-stop")
    }

    fn deadline(&self) -> Timestamp {
        self.updated.plus(WARNING)
    }

    /// Whether the instance is stopping with no warning, or has been started again.
    fn is_stop_over(&self, info: &InstanceInfo) -> bool {
        self.is_stop() && (info.state != InstanceState::Running || info.launched > Some(self.updated))
    }

    /// Whether the Node's record has this interruption, by whichever route and at whatever stage.
    fn is_recorded_on(&self, node: &Node) -> bool {
        let record = node.stored.record().filter(|record| record.instance == self.instance);
        record.iter().flat_map(|record| record.reasons_of(Mode::Queue)).any(|reason| {
            matches!(reason.event.cause, Cause::SpotInterruption { .. })
                && self.updated <= reason.event.horizon().plus(LAST_UPDATE)
        })
    }

    fn into_notice(self) -> Notice {
        let action = if self.is_stop() { SpotAction::Stop } else { SpotAction::Terminate };
        // A persistent request keeps its id from one interruption to the next.
        let id = format!("{}{}-{}", InstanceEvent::SWEPT, self.id, self.updated.as_second());
        let (cause, deadline) = (Cause::SpotInterruption { action }, Some(self.deadline()));
        Notice::new(self.instance, InstanceEvent { cause, id, sent: self.updated, deadline })
    }
}

/// The warnings for this cluster's instances that were still running out when EC2 was `asked`, and that are not yet
/// known. A request stays listed for hours after that.
pub fn spot_notices(listed: Vec<SpotRequest>, asked: Timestamp, cache: &impl Cache) -> Vec<Notice> {
    let is_news = |request: &SpotRequest| {
        SpotRequest::WARNING_CODES.contains(&request.code.as_str())
            && asked < request.deadline()
            && cache.node(&request.instance).is_some_and(|node| !request.is_recorded_on(&node))
            && cache.info(&request.instance).is_none_or(|info| !request.is_stop_over(&info))
    };
    listed.into_iter().filter(is_news).map(SpotRequest::into_notice).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{Reason, Record, Stage, Stored};

    const RECLAIMED: &str = "instance-terminated-no-capacity";
    const STOPPED: &str = "marked-for-stop";

    /// A cluster of one node.
    #[derive(Default)]
    struct OneNode {
        node: Node,
        info: Option<InstanceInfo>,
    }

    impl Cache for OneNode {
        fn nodes(&self) -> Vec<Arc<Node>> {
            vec![Arc::new(self.node.clone())]
        }

        fn node(&self, instance: &InstanceId) -> Option<Arc<Node>> {
            self.nodes().pop().filter(|_| *instance == ours())
        }

        fn info(&self, _: &InstanceId) -> Option<Arc<InstanceInfo>> {
            self.info.clone().map(Arc::new)
        }

        fn records(&self) -> Vec<Arc<Record>> {
            Vec::new()
        }

        fn is_current(&self) -> bool {
            true
        }
    }

    impl OneNode {
        fn with_instance(state: InstanceState, launched: i64) -> Self {
            let info = InstanceInfo { state, launched: Some(at(launched)), ..InstanceInfo::default() };
            Self { info: Some(info), ..Self::default() }
        }

        fn with_reason(event: InstanceEvent, stage: Stage) -> Self {
            let mut record = Record::new(ours());
            record.add(Reason { since: event.sent, ..Reason::new(event, Mode::Queue, stage, Timestamp::MIN) });
            Self { node: Node { stored: Stored::Record(Arc::new(record)), ..Node::default() }, info: None }
        }

        fn poll(&self, code: &str, updated: i64, asked: i64) -> Option<InstanceEvent> {
            spot_notices(vec![request(code, updated)], at(asked), self).pop().map(|notice| notice.event)
        }
    }

    fn ours() -> InstanceId {
        InstanceId::parse("i-0abc1234").unwrap()
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn request(code: &str, updated: i64) -> SpotRequest {
        SpotRequest { instance: ours(), id: "sir-1".into(), code: code.into(), updated: at(updated) }
    }

    #[test]
    fn the_deadline_counts_from_the_status_and_not_from_the_poll() {
        for (code, action) in [(RECLAIMED, SpotAction::Terminate), (STOPPED, SpotAction::Stop)] {
            let event = OneNode::default().poll(code, 1000, 1050).unwrap();
            assert_eq!(event.cause, Cause::SpotInterruption { action });
            assert_eq!((event.sent, event.deadline), (at(1000), Some(at(1120))));
            assert_eq!(OneNode::default().poll(code, 1000, 1060), Some(event));
        }
    }

    #[test]
    fn old_requests_other_codes_and_other_instances_say_nothing() {
        let cluster = OneNode::default();
        assert!(cluster.poll(RECLAIMED, 1000, 1119).is_some());
        assert_eq!(cluster.poll(RECLAIMED, 1000, 1120), None);
        assert_eq!(cluster.poll("fulfilled", 1000, 1001), None);
        assert_eq!(cluster.poll("instance-terminated-by-user", 1000, 1001), None);
        let foreign = SpotRequest { instance: InstanceId::parse("i-0def5678").unwrap(), ..request(RECLAIMED, 1000) };
        assert_eq!(spot_notices(vec![foreign], at(1001), &cluster), []);
    }

    #[test]
    fn a_stop_is_a_warning_only_while_the_instance_runs_as_it_did() {
        let warns = |state, launched| OneNode::with_instance(state, launched).poll(STOPPED, 1000, 1090).is_some();
        assert!(warns(InstanceState::Running, 0));
        assert!(!warns(InstanceState::Stopping, 0), "a user stops it");
        assert!(!warns(InstanceState::Running, 1060), "it was started again");
    }

    #[test]
    fn an_interruption_that_the_node_has_on_record_is_not_repeated() {
        let message = InstanceEvent { id: "from-the-queue".into(), ..request(RECLAIMED, 999).into_notice().event };
        for stage in [Stage::Open, Stage::Settled, Stage::Ended] {
            let cluster = OneNode::with_reason(message.clone(), stage);
            assert_eq!(cluster.poll(RECLAIMED, 1000, 1010), None);
            assert_eq!(cluster.poll(RECLAIMED, 1125, 1130), None, "updated as the instance went off");
        }
        let rebalance = InstanceEvent { cause: Cause::Rebalance, ..message };
        assert!(OneNode::with_reason(rebalance, Stage::Open).poll(RECLAIMED, 1000, 1010).is_some());
    }

    #[test]
    fn the_next_interruption_of_a_persistent_request_is_a_new_one() {
        let cluster = OneNode::with_reason(request(STOPPED, 1000).into_notice().event, Stage::Ended);
        let next = cluster.poll(STOPPED, 5000, 5010).unwrap();
        assert!(cluster.node.stored.record().unwrap().reasons[0].recurs_in(&next));
    }
}
