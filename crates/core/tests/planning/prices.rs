//! When prices are asked for, and how long they are used.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::json;
use vacate_core::{
    Cache, CatalogEntry, CatalogKey, Failure, FailureKind, InstanceId, InstanceInfo, Node, Price, Record, TimeExt,
    planner::{GroupReading, Planner, PlannerEffect, PlannerInput},
};

use crate::bench::Bench;

/// One node of each market.
struct Inventory(Bench);

impl Cache for Inventory {
    fn node(&self, instance: &InstanceId) -> Option<Arc<Node>> {
        self.0.groups[0].members.iter().find(|it| it.instance == *instance)?.node.clone()
    }

    fn info(&self, instance: &InstanceId) -> Option<Arc<InstanceInfo>> {
        self.0.groups[0].members.iter().find(|it| it.instance == *instance)?.facts.clone()
    }

    fn nodes(&self) -> Vec<Arc<Node>> {
        self.0.groups[0].members.iter().filter_map(|it| it.node.clone()).collect()
    }

    fn records(&self) -> Vec<Arc<Record>> {
        Vec::new()
    }

    fn is_current(&self) -> bool {
        true
    }
}

struct Driver {
    planner: Planner,
    inventory: Inventory,
    now: Timestamp,
}

impl Driver {
    fn new() -> Self {
        let mut bench = Bench::new(2, json!({"scaleDown": {"when": "Balanced"}}));
        Arc::make_mut(bench.member("a1").facts.as_mut().unwrap()).lifecycle = "spot".into();
        let (selectors, groups) = (vec![bench.policies[0].groups.clone()], bench.groups.clone());
        let reading = GroupReading { selectors, groups, described: [].into() };
        let inputs = [PlannerInput::Policies(Some(bench.policies.clone())), PlannerInput::Groups(Ok(reading))];
        let mut driver = Self { planner: Planner::default(), now: bench.now, inventory: Inventory(bench) };
        for input in inputs {
            driver.planner.observe(input, &driver.inventory, driver.now);
        }
        driver
    }

    /// Lets time pass with AWS at this price, or failing. Returns the calls for each market, and the policy's cost.
    fn run(&mut self, minutes: u64, price: Result<f64, FailureKind>) -> ([usize; 2], Option<f64>) {
        let (mut calls, mut cost) = ([0; 2], None);
        for _ in 0..minutes * 4 {
            self.now = self.now.plus(Duration::from_secs(15));
            for effect in self.planner.decide(&self.inventory, self.now).0 {
                let input = match effect {
                    PlannerEffect::Plan(pass) => PlannerInput::Planned(Some(Box::new(pass.run()))),
                    PlannerEffect::LookUp { key, .. } => {
                        let is_spot = matches!(key, CatalogKey::Spot(_));
                        let entry = |price| {
                            if is_spot {
                                CatalogEntry::Spot([(String::new(), price)].into())
                            } else {
                                CatalogEntry::OnDemand(price)
                            }
                        };
                        calls[usize::from(is_spot)] += 1;
                        let answer = price.map(|price| Some(entry(Price::try_from(price).unwrap())));
                        PlannerInput::LookedUp(key, answer.map_err(|kind| Failure::new(kind, "no")))
                    }
                    PlannerEffect::Statuses(statuses) => {
                        cost = statuses["first"].cost.as_ref().map(|cost| cost.hourly.into());
                        continue;
                    }
                    _ => continue,
                };
                self.planner.observe(input, &self.inventory, self.now);
            }
        }
        (calls, cost)
    }
}

#[test]
fn spot_prices_are_refreshed_hourly_and_list_prices_twice_a_day() {
    let mut driver = Driver::new();
    assert_eq!(driver.run(55, Ok(1.0)), ([1, 1], Some(2.0)));
    assert_eq!(driver.run(11 * 60, Ok(3.0)), ([0, 11], Some(4.0)));
    assert_eq!(driver.run(10, Ok(3.0)), ([1, 1], Some(6.0)));
}

#[test]
fn old_prices_outlive_any_failure_and_new_ones_come_soon_after_it() {
    for kind in [FailureKind::Unavailable, FailureKind::Throttled, FailureKind::Denied] {
        let mut driver = Driver::new();
        driver.run(5, Ok(1.0));
        let ([list, spot], cost) = driver.run(24 * 60, Err(kind));
        assert!(
            cost == Some(2.0) && (140..170).contains(&list) && (270..300).contains(&spot),
            "{kind:?}: {list}, {spot}, {cost:?}"
        );
        assert_eq!(driver.run(6, Ok(3.0)), ([1, 1], Some(6.0)));
    }
}
