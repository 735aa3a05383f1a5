//! Where NTH's words in IMDS mode differ from those in queue mode.

use vacate_core::{Cause, InstanceEvent, InstanceIdentity, InstanceInfo, Node};
use vacate_webhook::Notification;

use super::nth;

pub fn monitor(cause: &Cause) -> String {
    format!("{}_MONITOR", nth::kind(cause))
}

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

fn fact(info: Option<&InstanceInfo>, read: fn(&InstanceIdentity) -> Option<&String>) -> String {
    info.and_then(|info| read(info.identity.as_ref()?)).cloned().unwrap_or_default()
}

pub fn notification(
    event: &InstanceEvent,
    node: &Node,
    info: Option<&InstanceInfo>,
    base: Notification,
) -> Notification {
    let is_maintenance = matches!(event.cause, Cause::ScheduledChange(_));
    Notification {
        event_id: event.id.clone(),
        monitor: Some(monitor(&event.cause)),
        description: description(event),
        state: if is_maintenance { "active".to_owned() } else { String::new() },
        start_time: event.deadline.filter(|_| !is_maintenance).unwrap_or(event.sent),
        node_name: node.name.clone(),
        provider_id: String::new(),
        region: fact(info, |it| Some(&it.region)),
        local_hostname: fact(info, |it| Some(&it.local_hostname)),
        local_ip: fact(info, |it| it.private_ip.as_ref()),
        public_hostname: fact(info, |it| Some(&it.public_hostname)),
        public_ip: fact(info, |it| Some(&it.public_ipv4)),
        ..base
    }
}

/// The annotations of a Node's Events that come from the identity.
pub fn annotations(info: Option<&InstanceInfo>) -> impl Iterator<Item = (String, String)> {
    let annotations = info.and_then(|info| info.identity.as_deref()).map(|it| {
        [
            ("availability-zone", it.availability_zone.clone()),
            ("region", it.region.clone()),
            ("instance-type", it.instance_type.clone()),
            ("instance-life-cycle", it.instance_life_cycle.clone()),
            ("local-hostname", it.local_hostname.clone()),
            ("local-ipv4", it.private_ip.clone().unwrap_or_default()),
            ("public-hostname", it.public_hostname.clone()),
            ("public-ipv4", it.public_ipv4.clone()),
        ]
    });
    annotations.into_iter().flatten().map(|(key, value)| (key.to_owned(), value))
}
