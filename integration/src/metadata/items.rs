//! The service's paths and formats.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::aws::{ACCOUNT, Instance, REGION};

/// What a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    /// A session's token.
    Token,
    /// The spot warning.
    Spot,
    /// The rebalance recommendation.
    Rebalance,
    /// The list of scheduled maintenance.
    Maintenance,
    /// The group's target lifecycle state.
    Lifecycle,
    /// The identity document.
    Identity,
    /// Any other path, such as that of the host name.
    Other,
}

impl Item {
    pub(super) const ALL: [Self; 7] =
        [Self::Token, Self::Spot, Self::Rebalance, Self::Maintenance, Self::Lifecycle, Self::Identity, Self::Other];

    pub(super) fn at(path: &str) -> Self {
        Self::ALL.into_iter().find(|item| item.path() == path).unwrap_or(Self::Other)
    }

    pub(super) fn path(self) -> &'static str {
        match self {
            Self::Token => "/latest/api/token",
            Self::Spot => "/latest/meta-data/spot/instance-action",
            Self::Rebalance => "/latest/meta-data/events/recommendations/rebalance",
            Self::Maintenance => "/latest/meta-data/events/maintenance/scheduled",
            Self::Lifecycle => "/latest/meta-data/autoscaling/target-lifecycle-state",
            Self::Identity => "/latest/dynamic/instance-identity/document",
            Self::Other => "",
        }
    }
}

/// An active entry, with a new id, for two hours of maintenance with a code such as `system-reboot`.
pub fn maintenance(code: &str, not_before: Timestamp) -> Value {
    // The day has no leading zero.
    let date = |time: Timestamp| time.strftime("%-d %b %Y %H:%M:%S GMT").to_string();
    json!({
        "NotBefore": date(not_before),
        "Code": code,
        "Description": "scheduled reboot",
        "EventId": format!("instance-event-0{:016x}", fastrand::u64(..)),
        "NotAfter": date(not_before + Duration::from_hours(2)),
        "State": "active",
    })
}

pub(super) fn iso(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// By path, what an instance serves while nothing is happening to it.
pub(super) fn quiet(instance: &Instance) -> BTreeMap<String, String> {
    let Instance { id, kind, zone, private_ip, private_dns_name, public_ip, .. } = instance;
    let identity = json!({
        "accountId": ACCOUNT,
        "architecture": "x86_64",
        "availabilityZone": zone,
        "billingProducts": null,
        "imageId": "ami-0abc0000000000000",
        "instanceId": id,
        "instanceType": kind,
        "kernelId": null,
        "pendingTime": iso(instance.launch_time),
        "privateIp": private_ip,
        "region": REGION,
        "version": "2017-09-30",
    });
    let public_name =
        |ip: &std::net::Ipv4Addr| format!("ec2-{}.compute-1.amazonaws.com", ip.to_string().replace('.', "-"));
    let details = [
        ("instance-id", Some(id.clone())),
        ("instance-type", Some(kind.clone())),
        ("instance-life-cycle", Some(if instance.spot { "spot" } else { "on-demand" }.to_owned())),
        ("local-hostname", Some(private_dns_name.clone())),
        ("local-ipv4", Some(private_ip.to_string())),
        ("public-hostname", public_ip.as_ref().map(public_name)),
        ("public-ipv4", public_ip.map(|ip| ip.to_string())),
        ("placement/availability-zone", Some(zone.clone())),
        ("events/maintenance/history", Some("[]".to_owned())),
    ];
    let items = [
        (Item::Identity, Some(format!("{identity:#}"))),
        (Item::Maintenance, Some("[]".to_owned())),
        (Item::Lifecycle, instance.group.as_ref().map(|_| "InService".to_owned())),
    ];
    let details = details.map(|(name, body)| (format!("/latest/meta-data/{name}"), body));
    let items = items.map(|(item, body)| (item.path().to_owned(), body));
    details.into_iter().chain(items).filter_map(|(path, body)| Some((path, body?))).collect()
}
