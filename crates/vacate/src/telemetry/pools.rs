//! Counters by pool: the instances of one group, zone and type.
//!
//! The labels are what EC2 says, and never what a Node does. A pool's series start at zero when its first instance is
//! seen, so that `increase` sees its first event.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};
use vacate_core::{
    InstanceInfo,
    history::{DrainReport, Losses},
};

use super::registry::plain;

/// Further pools are counted together, without labels. A scrape over the chart's `sampleLimit` would fail as a whole.
const MAX_POOLS: usize = 250;
/// How long a pool's series outlast its last instance.
const LINGER: Duration = Duration::from_hours(6);

type Labels = [(&'static str, String); 3];
type Counters = Family<Labels, Counter>;

pub struct PoolMetrics {
    drains: Counters,
    interruptions: Counters,
    pods_killed: Counters,
    hooks_timed_out: Counters,
    /// When each pool was last seen.
    seen: Mutex<HashMap<Labels, Instant>>,
}

impl PoolMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            drains: plain(registry, "drains", "Drains begun"),
            interruptions: plain(registry, "interruptions", "Nodes whose capacity EC2 has reclaimed"),
            pods_killed: plain(registry, "pods_killed", "Pods that went with their instance"),
            hooks_timed_out: plain(registry, "hooks_timed_out", "Terminate hooks that had stopped waiting for a drain"),
            seen: Mutex::default(),
        };
        metrics.all().for_each(|counters| drop(counters.get_or_create(&of(None))));
        metrics
    }

    pub fn see(&self, info: &InstanceInfo) {
        self.admit(of(Some(info)), Instant::now());
    }

    pub fn count_drain(&self, info: Option<&InstanceInfo>) {
        self.add(&self.drains, of(info), 1);
    }

    pub fn count_interruption(&self, info: Option<&InstanceInfo>) {
        self.add(&self.interruptions, of(info), 1);
    }

    pub fn count_losses(&self, report: &DrainReport, losses: Losses) {
        if losses != Losses::default() {
            let pool = labels([&report.group, &report.zone, &report.instance_type].map(Option::as_deref));
            self.add(&self.pods_killed, pool.clone(), losses.pods_killed);
            self.add(&self.hooks_timed_out, pool, losses.hook_timed_out.into());
        }
    }

    fn add(&self, counters: &Counters, pool: Labels, count: usize) {
        let pool = self.admit(pool, Instant::now());
        counters.get_or_create(&pool).inc_by(count.try_into().unwrap_or_default());
    }

    /// Returns the labels under which the pool is counted.
    fn admit(&self, pool: Labels, now: Instant) -> Labels {
        let mut seen = self.seen.lock();
        if !seen.contains_key(&pool) {
            for (gone, _) in seen.extract_if(|_, at| now.duration_since(*at) > LINGER) {
                self.all().for_each(|counters| _ = counters.remove(&gone));
            }
            if seen.len() >= MAX_POOLS || pool == of(None) {
                return of(None);
            }
            self.all().for_each(|counters| drop(counters.get_or_create(&pool)));
        }
        seen.insert(pool.clone(), now);
        pool
    }

    fn all(&self) -> impl Iterator<Item = &Counters> {
        [&self.drains, &self.interruptions, &self.pods_killed, &self.hooks_timed_out].into_iter()
    }
}

fn of(info: Option<&InstanceInfo>) -> Labels {
    labels(info.map(|it| [it.group.as_deref(), Some(&*it.zone), Some(&*it.instance_type)]).unwrap_or_default())
}

fn labels([group, zone, instance_type]: [Option<&str>; 3]) -> Labels {
    [("group", group), ("zone", zone), ("instance_type", instance_type)]
        .map(|(name, value)| (name, value.unwrap_or_default().to_owned()))
}

#[cfg(test)]
mod tests {
    use prometheus_client::encoding::text;

    use super::*;

    fn drains(registry: &Registry) -> Vec<String> {
        let mut text = String::new();
        text::encode(&mut text, registry).unwrap();
        text.lines().filter(|line| line.starts_with("drains_total")).map(str::to_owned).collect()
    }

    fn in_group(name: &str) -> InstanceInfo {
        InstanceInfo { group: Some(name.into()), zone: "a".into(), instance_type: "m".into(), ..Default::default() }
    }

    #[test]
    fn pools_beyond_the_bound_are_counted_together_until_old_ones_have_gone() {
        let mut registry = Registry::default();
        let metrics = PoolMetrics::register(&mut registry);
        (0..350).for_each(|number| metrics.count_drain(Some(&in_group(&number.to_string()))));
        assert_eq!(drains(&registry).len(), 251);
        assert!(drains(&registry).contains(&r#"drains_total{group="",zone="",instance_type=""} 100"#.to_owned()));

        metrics.admit(of(Some(&in_group(r#"a"b\c"#))), Instant::now() + LINGER * 2);
        assert_eq!(drains(&registry).len(), 2);
        assert!(
            drains(&registry).contains(&r#"drains_total{group="a\"b\\c",zone="a",instance_type="m"} 0"#.to_owned())
        );
    }
}
