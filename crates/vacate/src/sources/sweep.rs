//! Asking Auto Scaling for the state of every instance.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use parking_lot::Mutex;
use tracing::warn;
use vacate_core::{
    Cache, CallResult, Config, InstanceId,
    sources::{GroupMember, Sweep},
};

use crate::{cases::Cases, lookups::Lookups, sinks::Sinks};

/// The instances in one call.
const BATCH: usize = 50;

pub struct Sweeper<'a> {
    pub config: &'a Config,
    pub lookups: &'a Lookups,
    pub cases: &'a Cases,
    pub sweep: &'a Mutex<Sweep>,
    pub sinks: &'a Sinks,
    /// The retained instances that people have been told of.
    pub reported: Mutex<BTreeSet<InstanceId>>,
}

impl Sweeper<'_> {
    pub async fn run(&self) -> CallResult<()> {
        let (asked, inventory) = (Timestamp::now(), &self.lookups.inventory);
        let mut instances = inventory.index.instances();
        instances.retain(|instance| {
            self.config.ignore_managed_tag || inventory.info(instance).is_none_or(|it| it.managed && it.group.is_some())
        });
        // In a large cluster, one throttled call must not cost the answers of all the others.
        let mut result = Ok(());
        for batch in instances.chunks(BATCH) {
            match self.lookups.aws.background().group_members(batch).await {
                Ok(members) => {
                    for member in &members {
                        self.follow_up(member, asked).await;
                    }
                }
                Err(failure) if failure.is_refusal() => return Err(failure),
                Err(failure) => result = Err(failure),
            }
        }
        self.reported.lock().retain(|instance| inventory.node(instance).is_some());
        result
    }

    async fn follow_up(&self, member: &GroupMember, asked: Timestamp) {
        let hooks = if member.is_entering_pool() { self.lookups.hooks(&member.group).await.ok() } else { None };
        let terminate_hooks: Vec<_> =
            hooks.into_iter().flatten().filter(|it| !it.on_launch).map(|it| it.name).collect();
        let Some(node) = self.lookups.inventory.node(&member.instance) else { return };
        if member.is_retained() && self.reported.lock().insert(member.instance.clone()) {
            let message = "The group retains the instance until someone terminates it again";
            warn!(node = node.name, instance = %member.instance, group = member.group, "{message}");
            self.sinks.events.about_node(&node.name, true, "InstanceRetained", message.to_owned(), BTreeMap::new);
        }
        self.cases.notify_all(self.sweep.lock().notices(member, &terminate_hooks, &node, asked));
    }
}
