//! Which nodes are replaced with a cheaper one, when, and what keeps that from churning.

mod aftermath;
mod choosing;
mod failing;
mod listing;
mod waiting;

use serde_json::{Value, json};
use vacate_core::{CatalogEntry, CatalogKey, Failure, FailureKind, Group, InstanceType, Price, TypeOverride};

use crate::cluster::Cluster;

/// Each with the pods that it holds, and its price. As spot, it costs half.
const TYPES: [(&str, u64, f64); 4] = [("small", 4, 0.3), ("medium", 10, 1.0), ("other", 10, 0.9), ("large", 30, 1.3)];
const ZONES: [&str; 2] = ["x", "y"];

type Edit<T> = fn(&mut T);

fn spec() -> Value {
    let terms = json!({"when": "Underutilized", "replaceWithCheaper": true, "after": "0s", "settleTime": "0s"});
    json!({"groups": {"names": ["a", "b", "c"]}, "budgets": [{"nodes": 5}], "scaleDown": terms})
}

/// Group `a` has medium nodes with so many pods, and the empty group `b` launches this type.
fn start(pods: &[usize], kind: &str, edit: impl FnOnce(&mut Value)) -> Cluster {
    let mut spec = spec();
    edit(&mut spec);
    let mut cluster = Cluster::new(pods, spec);
    for member in &mut cluster.bench.groups[0].members {
        (member.instance_type, member.zone) = ("medium".into(), "x".into());
    }
    let entries = TYPES.into_iter().flat_map(|(name, pods, price)| {
        let size = InstanceType { network_interfaces: 1, addresses_per_interface: pods - 1, ..InstanceType::default() };
        let [price, half] = [price, price / 2.0].map(|it| Price::try_from(it).unwrap());
        [
            (CatalogKey::OnDemand(name.into()), CatalogEntry::OnDemand(price)),
            (CatalogKey::Spot(name.into()), CatalogEntry::Spot(ZONES.map(|zone| (zone.into(), half)).into())),
            (CatalogKey::InstanceType(name.into()), CatalogEntry::InstanceType(size)),
        ]
    });
    cluster.bench.catalog = entries.collect();
    cluster.add_group("b", kind, "x");
    cluster
}

/// A move of `a0` to the node `new`, whose drain has begun.
fn draining() -> Cluster {
    let mut cluster = start(&[3], "small", |_| {});
    cluster.moving(0);
    cluster.boot("new", "small");
    cluster.wait(0);
    let removal = json!({"kind": "retirement", "policy": "first", "reason": "Underutilized", "phase": "Draining"});
    cluster.bench.record("a0", "open", removal);
    cluster.wait(0);
    cluster
}

impl Cluster {
    fn add_group(&mut self, name: &str, kind: &str, zone: &str) {
        self.bench.add_group(name, 0);
        let group = self.bench.groups.last_mut().unwrap();
        group.overrides = vec![TypeOverride { instance_type: Some(kind.into()), launch: None, has_image: false }];
        (group.max, group.zones, group.spot, group.has_scaling_policy) =
            (10, vec![zone.into()], Some(false), Some(false));
    }

    fn b(&mut self) -> &mut Group {
        &mut self.bench.groups[1]
    }

    /// Lets time pass, and returns the move that is under way.
    fn moving(&mut self, minutes: u64) -> Option<String> {
        self.wait(minutes);
        let launch =
            self.bench.status().launches.iter().find(|it| it.failure.is_none() && it.progress.ended.is_none())?;
        Some(format!("{} to {} in {}", launch.progress.nodes.join(" "), launch.request.group, launch.request.zone))
    }

    /// Answers the newest launch with a Ready node of this type.
    fn boot(&mut self, name: &str, kind: &str) {
        let launch = self.bench.status().launches.last().unwrap().clone();
        self.launch(name, kind, &launch.request.group).desired += 1;
        let instance = self.bench.id(name);
        self.bench.answers.insert(launch.token, Ok(instance));
    }

    fn launch(&mut self, name: &str, kind: &str, group: &str) -> &mut Group {
        self.set_room(name, TYPES.iter().find(|it| it.0 == kind).unwrap().1);
        let mut member = self.bench.new_member(name, 2);
        let group = self.bench.groups.iter_mut().find(|it| it.name == group).unwrap();
        (member.instance_type, member.zone) = (kind.into(), group.zones[0].clone());
        group.members.push(member);
        group
    }

    fn refuse(&mut self) {
        let token = self.bench.status().launches.last().unwrap().token.clone();
        self.bench.answers.insert(token, Err(Failure::new(FailureKind::Rejected, "no capacity")));
    }

    fn drain(&mut self, old: &str, new: &str) {
        let count = |node| self.layout.pods.get(node).map_or(0, |pods| pods.len());
        self.set_pods(new, count(old) + count(new), 0);
        self.terminate(old);
    }

    fn kept(&self, node: &str) -> &str {
        self.bench.status().kept.iter().find(|it| it.node == node).map_or("", |it| &it.reason)
    }

    fn passed_over(&self) -> &str {
        self.bench.status().groups[1].passed_over.as_deref().unwrap_or_default()
    }

    fn failure(&self) -> &str {
        self.bench.status().launches.last().and_then(|it| it.failure.as_deref()).unwrap_or_default()
    }

    fn saved(&self) -> Vec<f64> {
        self.bench.savings.iter().map(|saving| saving.hourly.into()).collect()
    }
}
