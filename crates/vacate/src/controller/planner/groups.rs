//! The cache of the Auto Scaling groups that policies select.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use vacate_core::{
    CallResult, FailureKind, Group, InstanceId, InstanceInfo, InstanceState, Lifecycle, Member, Readiness,
    policy::{GroupSelector, Policy},
};

use super::{
    arrivals::Arrivals,
    extras::{Extras, Wanted},
};
use crate::controller::{Context, zones};

/// How often groups are read while an instance is being retired.
const BUSY_INTERVAL: Duration = Duration::from_secs(3);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
/// Throttling is shared with everything in the account, and planned work can wait.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// How long the first reading waits for the inventory, to save asking EC2 twice.
const INVENTORY_WAIT: Duration = Duration::from_secs(5);

pub struct Groups {
    interval: Duration,
    /// None until the policies are known.
    selection: watch::Sender<Option<(Vec<GroupSelector>, Wanted)>>,
    busy: AtomicBool,
    last: Mutex<Option<Reading>>,
    /// Why that could not be renewed.
    failure: Mutex<Option<String>>,
    arrivals: Mutex<Arrivals>,
}

struct Reading {
    selectors: Vec<GroupSelector>,
    groups: Vec<Group>,
    /// The inventory has an instance only while that has a Node.
    facts: HashMap<InstanceId, Arc<InstanceInfo>>,
}

impl Groups {
    pub fn new(interval: Duration) -> Self {
        let (selection, busy, last, failure, arrivals) = Default::default();
        Self { interval, selection, busy, last, failure, arrivals }
    }

    pub fn select(&self, policies: &[Policy]) {
        let selection = Some((policies.iter().map(|policy| policy.groups.clone()).collect(), Wanted::by(policies)));
        self.selection.send_if_modified(|known| std::mem::replace(known, selection) != *known);
    }

    pub fn set_busy(&self, busy: bool) {
        self.busy.store(busy, Relaxed);
    }

    /// The groups with their members' Nodes as they are now. None until every selector has been read once.
    pub fn current(&self, context: &Context) -> Option<Vec<Group>> {
        let (last, selection) = (self.last.lock(), self.selection.borrow());
        let (reading, (selectors, _)) = last.as_ref().zip(selection.as_ref())?;
        let mut groups = selectors.iter().all(|it| reading.selectors.contains(it)).then(|| reading.groups.clone())?;
        for member in groups.iter_mut().flat_map(|group| &mut group.members) {
            member.node = context.index.node(&member.instance);
            let read = reading.facts.get(&member.instance).cloned();
            let is_gone = read.as_ref().is_some_and(|facts| facts.state.is_final());
            member.facts = context.inventory.get(&member.instance).filter(|_| !is_gone).or(read);
        }
        self.arrivals.lock().date(&mut groups, Timestamp::now());
        Some(groups)
    }

    /// Why the groups are out of date, or not known.
    pub fn failure(&self) -> Option<String> {
        self.failure.lock().as_ref().map(|failure| format!("the groups cannot be read: {failure}"))
    }

    pub async fn follow(&self, context: &Context, news: &Notify) {
        drop(timeout(INVENTORY_WAIT, context.inventory.filled()).await);
        let mut selected = self.selection.subscribe();
        let (mut backoff, mut extras) = (FIRST_BACKOFF, Extras::default());
        while let Ok(Some((selectors, wanted))) = selected.wait_for(Option::is_some).await.map(|it| it.clone()) {
            let reading = self.read(context, selectors, wanted, &mut extras).await;
            *self.failure.lock() = reading.as_ref().err().map(|failure| failure.message.clone());
            news.notify_one();
            match reading {
                Ok(reading) => {
                    (*self.last.lock(), backoff) = (Some(reading), FIRST_BACKOFF);
                    let soon = BUSY_INTERVAL.min(self.interval);
                    if timeout(soon, selected.changed()).await.is_err() && !self.busy.load(Relaxed) {
                        drop(timeout(self.interval.saturating_sub(soon), selected.changed()).await);
                    }
                }
                Err(failure) => {
                    sleep(backoff).await;
                    let longest =
                        if failure.kind == FailureKind::Unavailable { BUSY_INTERVAL } else { LONGEST_BACKOFF };
                    backoff = longest.min(backoff * 2);
                }
            }
        }
    }

    async fn read(
        &self,
        context: &Context,
        selectors: Vec<GroupSelector>,
        wanted: Wanted,
        extras: &mut Extras,
    ) -> CallResult<Reading> {
        let (aws, cluster_name) = (context.aws.background(), context.settings.cluster_name.as_deref());
        let mut groups = aws.groups(&selectors, cluster_name).await?;
        let listed = Instant::now();
        extras.add_to(&mut groups, &aws, wanted, self.interval).await?;
        let facts = self.describe(context, &groups).await;
        // With many groups, or a zone that hangs, all that takes so long that the members will have changed.
        if listed.elapsed() > BUSY_INTERVAL {
            groups = aws.groups(&selectors, cluster_name).await?;
            extras.add_to(&mut groups, &aws, wanted, Duration::MAX).await?;
        }
        Ok(Reading { selectors, groups, facts })
    }

    /// The facts of all members, as far as EC2 tells or has told. A policy leaves the others alone.
    async fn describe(&self, context: &Context, groups: &[Group]) -> HashMap<InstanceId, Arc<InstanceInfo>> {
        let members = || groups.iter().flat_map(|group| &group.members);
        // Nothing else would notice soon that an instance has died in Standby.
        let is_suspect = |member: &Member| {
            member.lifecycle == Lifecycle::Standby
                && context.index.node(&member.instance).is_none_or(|node| node.readiness != Readiness::Ready)
        };
        let unknown = members().filter(|it| is_suspect(it) || context.inventory.get(&it.instance).is_none());
        let unknown: Vec<_> = unknown.map(|member| (member.instance.clone(), member.zone.clone())).collect();
        let answers = zones::describe(unknown, async |ids| context.instances.describe_each(&ids).await).await;
        let last = self.last.lock();
        let facts = members().filter_map(|member| {
            let id = &member.instance;
            let earlier = context.inventory.get(id).or_else(|| last.as_ref()?.facts.get(id).cloned());
            let facts = match answers.get(id) {
                Some(Ok(Some(facts))) => Arc::new(facts.succeeding(earlier.as_deref())),
                Some(Ok(None)) if is_suspect(member) => Arc::new(InstanceInfo {
                    state: InstanceState::Terminated,
                    ..Arc::unwrap_or_clone(earlier.unwrap_or_default())
                }),
                _ => earlier?,
            };
            Some((id.clone(), facts))
        });
        facts.collect()
    }
}
