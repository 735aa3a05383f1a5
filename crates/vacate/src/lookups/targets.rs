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
use tokio::time::Instant;
use vacate_aws::{Aws, TargetGroup};
use vacate_core::{CallResult, Failure, FailureKind, InstanceId, TimeExt};

/// A reading from this long before a drain began still shows which groups the instance is not in.
const STILL_GOOD: Duration = Duration::from_mins(2);
const CALLS_IN_FLIGHT: usize = 4;
/// The account's rate limit is shared with the controller that deregisters the targets. Once it has been hit, calls
/// keep this far apart, which leaves most of it free.
const PACE: Duration = Duration::from_millis(250);
const PACED_FOR: Duration = Duration::from_hours(1);
/// Lets the account's allowance fill up again.
const THROTTLED_REST: Duration = Duration::from_secs(4);

pub struct Targets {
    aws: Aws,
    listed: Timestamp,
    groups: BTreeMap<TargetGroup, Reading>,
    /// Hundreds of groups may each have every node, so instances are kept as hashes.
    hasher: RandomState,
    throttled: Option<Instant>,
    next_call: Instant,
}

#[derive(Default)]
struct Reading {
    time: Timestamp,
    /// Sorted.
    instances: Vec<u64>,
}

impl Targets {
    pub fn new(aws: Aws) -> Self {
        let (groups, hasher) = Default::default();
        Self { aws, listed: Timestamp::MIN, groups, hasher, throttled: None, next_call: Instant::now() }
    }

    /// For each instance and the start of its drain, a group that still has it. A failure ends the round's calls, but
    /// not the answers that need none.
    pub async fn round(&mut self, asked: Vec<(InstanceId, Timestamp)>) -> Vec<CallResult<Option<String>>> {
        // Instances ask at their own times, and a reading this recent is as good as a new one.
        let just_now = Timestamp::now().minus(Duration::from_secs(2));
        let (mut answers, mut failed) = (Vec::new(), Ok(()));
        for (instance, began) in asked {
            let answer = self.holder(&instance, began.minus(STILL_GOOD).min(just_now), just_now, &failed).await;
            failed = failed.and(answer.as_ref().map(drop).map_err(Failure::clone));
            answers.push(answer);
        }
        if failed.is_err_and(|failure| failure.kind == FailureKind::Throttled) {
            (self.throttled, self.next_call) = (Some(Instant::now()), Instant::now() + THROTTLED_REST);
        }
        answers
    }

    async fn holder(
        &mut self,
        instance: &InstanceId,
        good_from: Timestamp,
        just_now: Timestamp,
        failed: &CallResult<()>,
    ) -> CallResult<Option<String>> {
        if self.listed < good_from {
            failed.clone()?;
            self.pace(1).await;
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
            failed.clone()?;
            self.pace(next.len()).await;
            self.read(next).await?;
        }
    }

    /// Waits until calls may be made, and books their time.
    async fn pace(&mut self, calls: usize) {
        if self.throttled.is_some_and(|throttled| throttled.elapsed() < PACED_FOR) {
            tokio::time::sleep_until(self.next_call).await;
            self.next_call = Instant::now() + std::iter::repeat_n(PACE, calls).sum::<Duration>();
        }
    }

    /// Keeps what it could read even if some calls fail, so that throttling slows discovery and does not restart it.
    async fn read(&mut self, groups: Vec<TargetGroup>) -> CallResult<()> {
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
