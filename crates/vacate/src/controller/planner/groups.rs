//! The cache of the Auto Scaling groups that policies select.

use std::{
    collections::{HashMap, hash_map::Entry},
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
use vacate_aws::Instances;
use vacate_core::{
    Answer, Facts, FailureKind, InstanceId,
    policy::{Group, GroupSelector, Policy},
};

use super::nodeless::Nodeless;
use crate::controller::Context;

/// How often groups are read while an instance is being retired.
const BUSY_INTERVAL: Duration = Duration::from_secs(3);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
/// Throttling is shared with everything in the account, and planned work can wait.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

pub struct Groups {
    interval: Duration,
    selectors: watch::Sender<Vec<GroupSelector>>,
    busy: AtomicBool,
    /// A policy has `scaleDown`, so scaling policies matter.
    shrinking: AtomicBool,
    last: Mutex<Option<Reading>>,
    nodeless: Mutex<Nodeless>,
}

struct Reading {
    selectors: Vec<GroupSelector>,
    groups: Vec<Group>,
    /// Of members that have no Node, and so are not in the inventory.
    facts: HashMap<InstanceId, Arc<Facts>>,
    /// Why it could not be renewed.
    failure: Option<String>,
}

/// What a group's description leaves out.
struct Extras {
    asked: Instant,
    shrinking: bool,
    refreshing: bool,
    has_scaling_policy: Option<bool>,
}

impl Extras {
    async fn read(context: &Context, group: &str, shrinking: bool) -> Answer<Self> {
        let unless_refused = |answer: Answer<bool>| {
            answer.map(Some).or_else(|failure| if failure.is_refusal() { Ok(None) } else { Err(failure) })
        };
        let refreshing = unless_refused(context.aws.is_refreshing(group).await)?.unwrap_or_default();
        let has_scaling_policy =
            if shrinking { unless_refused(context.aws.has_scaling_policy(group).await)? } else { None };
        Ok(Self { asked: Instant::now(), shrinking, refreshing, has_scaling_policy })
    }
}

impl Groups {
    pub fn new(interval: Duration) -> Self {
        Self {
            interval,
            selectors: watch::Sender::default(),
            busy: AtomicBool::new(false),
            shrinking: AtomicBool::new(false),
            last: Mutex::default(),
            nodeless: Mutex::default(),
        }
    }

    pub fn select(&self, policies: Option<&[Policy]>) {
        let Some(policies) = policies else { return };
        let selectors: Vec<_> = policies.iter().map(|policy| policy.groups.clone()).collect();
        let shrinking = policies.iter().any(|policy| policy.spec.as_ref().is_ok_and(|spec| spec.scale_down.is_some()));
        let begins = !self.shrinking.swap(shrinking, Relaxed) && shrinking;
        self.selectors.send_if_modified(|known| std::mem::replace(known, selectors) != *known || begins);
    }

    pub fn set_busy(&self, busy: bool) {
        self.busy.store(busy, Relaxed);
    }

    /// The groups with their members' Nodes as they are now, and why they may be out of date. None until every
    /// selector has been read once.
    pub fn current(&self, context: &Context) -> Option<(Vec<Group>, Option<String>)> {
        let last = self.last.lock();
        let reading = last
            .as_ref()
            .filter(|reading| self.selectors.borrow().iter().all(|wanted| reading.selectors.contains(wanted)))?;
        let mut groups = reading.groups.clone();
        for member in groups.iter_mut().flat_map(|group| &mut group.members) {
            member.node = context.index.node(&member.instance);
            member.facts =
                context.inventory.get(&member.instance).or_else(|| reading.facts.get(&member.instance).cloned());
        }
        self.nodeless.lock().redate(&mut groups, Timestamp::now());
        Some((groups, reading.failure.as_ref().map(|failure| format!("the groups cannot be read: {failure}"))))
    }

    pub async fn follow(&self, context: &Context, news: &Notify) {
        context.inventory.filled().await;
        let mut selected = self.selectors.subscribe();
        let (mut backoff, mut extras) = (FIRST_BACKOFF, HashMap::new());
        loop {
            let selectors = selected.borrow_and_update().clone();
            match self.read(context, selectors, &mut extras).await {
                Ok(reading) => {
                    (*self.last.lock(), backoff) = (Some(reading), FIRST_BACKOFF);
                    news.notify_one();
                    let soon = BUSY_INTERVAL.min(self.interval);
                    if timeout(soon, selected.changed()).await.is_err() && !self.busy.load(Relaxed) {
                        drop(timeout(self.interval.saturating_sub(soon), selected.changed()).await);
                    }
                }
                Err(failure) => {
                    self.last.lock().iter_mut().for_each(|reading| reading.failure = Some(failure.message.clone()));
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
        extras: &mut HashMap<String, Extras>,
    ) -> Answer<Reading> {
        let mut groups = context.aws.groups(&selectors, context.settings.cluster_name.as_deref()).await?;
        // These take a call for each group, so they are not repeated at the busy pace.
        let shrinking = self.shrinking.load(Relaxed);
        extras.retain(|_, known| known.asked.elapsed() < self.interval && known.shrinking == shrinking);
        for group in &mut groups {
            let known = match extras.entry(group.name.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(unknown) => unknown.insert(Extras::read(context, &group.name, shrinking).await?),
            };
            (group.refreshing, group.has_scaling_policy) = (known.refreshing, known.has_scaling_policy);
        }
        let members = groups.iter().flat_map(|group| &group.members).map(|member| &member.instance);
        let unknown: Vec<_> = members.filter(|instance| context.inventory.get(instance).is_none()).cloned().collect();
        let mut facts = HashMap::new();
        for batch in unknown.chunks(Instances::BATCH) {
            facts.extend(context.instances.describe(batch).await?);
        }
        Ok(Reading { selectors, groups, facts, failure: None })
    }
}
