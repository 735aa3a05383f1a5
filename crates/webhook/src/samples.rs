//! Made-up notifications, to try a template on before any event.

use crate::Notification;

const KINDS: [&str; 6] =
    ["SPOT_ITN", "REBALANCE_RECOMMENDATION", "STATE_CHANGE", "SCHEDULED_EVENT", "ASG_LIFECYCLE", "PLANNED_DISRUPTION"];
const OUTCOMES: [&str; 6] = ["drained", "cordoned", "overdue", "missed", "restored", "terminated"];

/// Each kind with each outcome, and with pods and without.
pub fn all() -> impl Iterator<Item = Notification> {
    let with_pods = KINDS.into_iter().flat_map(|kind| OUTCOMES.map(|outcome| sample(kind, outcome)));
    with_pods.flat_map(|it| [it.clone(), Notification { pods: Vec::new(), ..it }])
}

fn sample(kind: &str, outcome: &str) -> Notification {
    Notification {
        event_id: "event-1".into(),
        kind: kind.into(),
        description: "The instance will be interrupted \n".into(),
        instance_id: "i-0123456789abcdef0".into(),
        instance_type: "m5.large".into(),
        provider_id: "aws:///us-east-1a/i-0123456789abcdef0".into(),
        group: "workers".into(),
        node_name: "ip-10-0-0-1.ec2.internal".into(),
        pods: vec!["web".into()],
        account_id: "123456789012".into(),
        region: "us-east-1".into(),
        availability_zone: "us-east-1a".into(),
        outcome: outcome.into(),
        error: matches!(outcome, "overdue" | "missed").then(|| "a pod is still on the node".into()),
        ..Notification::default()
    }
}
