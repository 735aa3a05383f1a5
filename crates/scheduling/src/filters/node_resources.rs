//! `NodeResourcesFit` and `NodeVolumeLimits`: how much room each node has.

use std::sync::Arc;

use crate::{Needs, NodeInfo, Snapshot, Volume};

/// What a pod takes of a node: resources by number, in order, and none of them with nothing.
pub type Demand = Vec<(usize, u64)>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Resource<'a> {
    Named(&'a str),
    /// The volumes of one CSI driver.
    Attachments(&'a str),
}

pub struct NodeResources<'a> {
    snapshot: &'a Snapshot,
    resources: Vec<Resource<'a>>,
    /// By resource, and then by node.
    pub free: Vec<Vec<u64>>,
}

impl<'a> NodeResources<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut resources = Self { snapshot, resources: Vec::new(), free: Vec::new() };
        // Resources are tried as currencies in order, and a count of pods is the one that works most often.
        resources.resource(Resource::Named("pods"));
        resources
    }

    pub fn take(&mut self, demand: &Demand, node: usize) {
        for &(resource, amount) in demand {
            self.free[resource][node] = self.free[resource][node].saturating_sub(amount);
        }
    }

    /// Numbers any resource that no pod has asked for before.
    pub fn demand(&mut self, needs: &'a Needs, volumes: &[&'a Volume]) -> Demand {
        let claimed = volumes.iter().filter_map(|volume| volume.driver.as_deref());
        let disks = claimed.chain(needs.inline_disks.iter().copied()).map(|it| (Resource::Attachments(it), 1));
        let requests = needs.requests.iter().map(|(name, amount)| (Resource::Named(name), *amount));
        let mut demand = Demand::with_capacity(needs.requests.len());
        for (resource, amount) in requests.chain(disks).filter(|(_, amount)| *amount > 0) {
            let resource = self.resource(resource);
            match demand.binary_search_by_key(&resource, |(resource, _)| *resource) {
                Ok(index) => demand[index].1 += amount,
                Err(index) => demand.insert(index, (resource, amount)),
            }
        }
        demand
    }

    fn resource(&mut self, resource: Resource<'a>) -> usize {
        self.resources.iter().position(|known| *known == resource).unwrap_or_else(|| {
            let offered = |(node, info): (&Arc<str>, &Arc<NodeInfo>)| match resource {
                Resource::Named(name) => Some(info.allocatable.iter().find(|(it, _)| it == name)?.1),
                // The scheduler would use a node that lacks the driver, but the pod could not start there.
                Resource::Attachments(driver) => {
                    let (_, limit) = self.snapshot.attach_limits.get(node)?.iter().find(|(it, _)| it == driver)?;
                    Some(limit.unwrap_or(u64::MAX))
                }
            };
            self.free.push(self.snapshot.nodes.iter().map(|node| offered(node).unwrap_or_default()).collect());
            self.resources.push(resource);
            self.resources.len() - 1
        })
    }
}
