//! When the planner plans and writes.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::json;
use vacate_core::{
    Cache, Failure, FailureKind, InstanceId, InstanceInfo, Node, Record, TimeExt,
    planner::{GroupReading, Planner, PlannerEffect, PlannerInput},
    policy::Policy,
};

use crate::bench::Bench;

struct NoNodes;

impl Cache for NoNodes {
    fn nodes(&self) -> Vec<Arc<Node>> {
        Vec::new()
    }

    fn node(&self, _: &InstanceId) -> Option<Arc<Node>> {
        None
    }

    fn info(&self, _: &InstanceId) -> Option<Arc<InstanceInfo>> {
        None
    }

    fn records(&self) -> Vec<Arc<Record>> {
        Vec::new()
    }

    fn is_current(&self) -> bool {
        true
    }
}

/// Decides from `now` on until a status is to be written. Returns when that is, and how many passes came before.
fn next_write(planner: &mut Planner, mut now: Timestamp) -> (Timestamp, usize, Vec<Policy>) {
    let mut passes = 0;
    loop {
        let (effects, mut wake) = planner.decide(&NoNodes, now);
        for effect in effects {
            match effect {
                PlannerEffect::WriteStatuses(policies) => return (now, passes, policies),
                PlannerEffect::Plan(pass) => {
                    planner.observe(PlannerInput::Planned(Some(Box::new(pass.run()))), &NoNodes, now);
                    (passes, wake) = (passes + 1, Some(now));
                }
                _ => {}
            }
        }
        now = wake.unwrap();
    }
}

#[test]
fn a_failed_write_rests_two_seconds_however_long_it_took_and_wherever_the_clock_goes() {
    let (hour, rest) = (Duration::from_hours(1), Duration::from_secs(2));
    let Bench { policies, groups, now, .. } = Bench::new(0, json!({}));
    for (answered, next_decision) in [(now.plus(hour), now.plus(hour)), (now, now.minus(hour))] {
        let (mut planner, selectors) = (Planner::default(), vec![policies[0].groups.clone()]);
        planner.observe(PlannerInput::Policies(Some(policies.clone())), &NoNodes, now);
        let reading = GroupReading { selectors, groups: groups.clone(), described: [].into() };
        planner.observe(PlannerInput::Groups(Ok(reading)), &NoNodes, now);
        let (_, _, written) = next_write(&mut planner, now);

        let failed = |policy| (policy, Err(Failure::new(FailureKind::Unavailable, "no answer")));
        planner.observe(PlannerInput::Written(written.into_iter().map(failed).collect()), &NoNodes, answered);

        let (time, passes, _) = next_write(&mut planner, next_decision);
        assert_eq!(time, next_decision.plus(rest));
        assert!((4..=5).contains(&passes), "{passes} passes in two seconds");
    }
}
