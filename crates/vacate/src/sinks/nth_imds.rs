//! Where NTH's words in IMDS mode differ from those in queue mode.

use vacate_core::{Cause, InstanceEvent, InstanceInfo, Node};
use vacate_webhook::Notification;

use super::nth;

pub fn description(event: &InstanceEvent) -> String {
    let InstanceEvent { cause, sent, deadline, .. } = event;
    match cause {
        Cause::Rebalance => format!("Rebalance recommendation received. Instance will be cordoned at {sent:.0} \n"),
        Cause::ScheduledChange(it) => format!("{}\n", it.description.as_deref().unwrap_or_default()),
        // "AST" is NTH's spelling, which its users' log queries match.
        Cause::ScaleIn => "AST target lifecycle state received. Instance will be terminated\n".to_owned(),
        _ => format!("Spot ITN received. Instance will be interrupted at {:.0} \n", deadline.unwrap_or(*sent)),
    }
}

pub fn adapt(base: Notification, event: &InstanceEvent, node: &Node, info: Option<&InstanceInfo>) -> Notification {
    let fact = |name| info.and_then(|info| info.identity.get(name)).cloned().unwrap_or_default();
    let is_maintenance = matches!(event.cause, Cause::ScheduledChange(_));
    Notification {
        event_id: event.id.clone(),
        monitor: Some(format!("{}_MONITOR", nth::kind(&event.cause))),
        description: description(event),
        state: if is_maintenance { "active".to_owned() } else { String::new() },
        start_time: event.deadline.filter(|_| !is_maintenance).unwrap_or(event.sent),
        node_name: node.name.clone(),
        provider_id: String::new(),
        region: fact("region"),
        local_hostname: fact("local-hostname"),
        local_ip: fact("local-ipv4"),
        public_hostname: fact("public-hostname"),
        public_ip: fact("public-ipv4"),
        ..base
    }
}
