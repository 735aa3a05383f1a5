//! Which target groups still send traffic to an instance, found with few calls.
//!
//! The only way to tell is to read every group's targets. One reading serves all instances, and is kept for a while.
//! An instance is waited for as long as any one group has it, so each round stops at the first that does.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use futures::future::join_all;
use jiff::Timestamp;
use vacate_aws::{Aws, TargetGroup};
use vacate_core::{Answer, InstanceId, TimeExt};

/// A reading from this long before a drain began still shows which groups the instance is not in.
const STILL_GOOD: Duration = Duration::from_mins(2);
const CALLS_IN_FLIGHT: usize = 4;

pub struct Targets {
    aws: Aws,
    listed: Timestamp,
    groups: BTreeMap<TargetGroup, Reading>,
    /// Hundreds of groups may each have every node, so instances are kept as hashes.
    hasher: RandomState,
}

#[derive(Default)]
struct Reading {
    time: Timestamp,
    /// Sorted.
    instances: Vec<u64>,
}

impl Targets {
    pub fn new(aws: Aws) -> Self {
        Self { aws, listed: Timestamp::MIN, groups: BTreeMap::new(), hasher: RandomState::new() }
    }

    /// For each instance and the start of its drain, a group that still has it.
    pub async fn round(&mut self, asked: Vec<(InstanceId, Timestamp)>) -> Answer<Vec<Option<String>>> {
        // Instances ask at their own times, and a reading this recent is as good as a new one.
        let just_now = Timestamp::now().minus(Duration::from_secs(2));
        let mut answers = Vec::new();
        for (instance, began) in asked {
            answers.push(self.holder(&instance, began.minus(STILL_GOOD).min(just_now), just_now).await?);
        }
        Ok(answers)
    }

    async fn holder(
        &mut self,
        instance: &InstanceId,
        good_from: Timestamp,
        just_now: Timestamp,
    ) -> Answer<Option<String>> {
        if self.listed < good_from {
            let (time, listed) = (Timestamp::now(), self.aws.target_groups().await?);
            let groups = listed.into_iter().map(|group| (self.groups.remove(&group).unwrap_or_default(), group));
            (self.groups, self.listed) = (groups.map(|(reading, group)| (group, reading)).collect(), time);
        }
        let hash = self.hasher.hash_one(instance);
        let has = |reading: &Reading| reading.instances.binary_search(&hash).is_ok();
        loop {
            if let Some((group, _)) = self.groups.iter().find(|(_, reading)| reading.time >= just_now && has(reading)) {
                return Ok(Some(group.name.clone()));
            }
            let had = self.groups.iter().filter(|(_, reading)| has(reading));
            let unread = self.groups.iter().filter(|(_, reading)| !has(reading) && reading.time < good_from);
            let next: Vec<_> = had.chain(unread).take(CALLS_IN_FLIGHT).map(|(group, _)| group.clone()).collect();
            if next.is_empty() {
                return Ok(None);
            }
            self.read(next).await?;
        }
    }

    /// Keeps what it could read even if some calls fail, so that throttling slows discovery and does not restart it.
    async fn read(&mut self, groups: Vec<TargetGroup>) -> Answer<()> {
        let time = Timestamp::now();
        let answers = join_all(groups.iter().map(|group| self.aws.targets_in_use(group))).await;
        let mut result = Ok(());
        for (group, answer) in groups.into_iter().zip(answers) {
            match answer {
                Ok(instances) => {
                    let mut instances: Vec<_> =
                        instances.iter().map(|instance| self.hasher.hash_one(instance)).collect();
                    instances.sort_unstable();
                    self.groups.insert(group, Reading { time, instances });
                }
                Err(failure) => result = Err(failure),
            }
        }
        result
    }
}
