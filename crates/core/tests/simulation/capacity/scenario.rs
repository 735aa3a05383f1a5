//! What a seed settles before the clock starts.

use std::{ops::Range, time::Duration};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::harness::{Luck, Service, pick, secs};

pub const ZONES: [&str; 2] = ["zone-a", "zone-b"];
/// Of every node, in whole cores like the pods' requests.
pub const NODE_CPU: u64 = 4;
/// Half of EC2's, as the other times here are short too.
pub const WARNING: Duration = secs(60);
pub const GRACE: Duration = secs(10);
pub const READY_TIMEOUT: Duration = secs(70);
/// `fallback.after`.
pub const AFTER: Duration = secs(12);

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent dimensions of the search")]
pub struct Scenario {
    /// The spot groups, and then the fallback groups. A group's place here is its name in the simulation.
    pub groups: Vec<GroupSpec>,
    /// Nothing goes wrong but spot warnings, and the policy has all that it takes to keep pods up through them.
    pub calm: bool,
    /// How much of the nodes' CPU the pods request.
    pub full_percent: u64,
    pub mixed_sizes: bool,
    pub volumes: bool,
    /// From launch to Ready, in seconds.
    pub boot: Range<u64>,
    /// cluster-autoscaler manages the spot groups.
    pub autoscaler: bool,
    pub observe: bool,
    pub launch_on_warning: bool,
    pub wait_for_room: Option<Duration>,
    /// `fallback.maxNodes`, if there is a fallback.
    pub max_nodes: Option<usize>,
    pub max_extra_nodes: Option<usize>,
    /// In nodes.
    pub budget: usize,
}

#[derive(Clone, Debug)]
pub struct GroupSpec {
    pub name: String,
    pub spot: bool,
    pub zones: Vec<&'static str>,
    pub size: usize,
    pub max: usize,
    pub capacity_rebalance: bool,
}

impl Scenario {
    pub fn random(rng: &mut Rng) -> (Self, Luck) {
        let calm = rng.u8(..4) == 0;
        let mut groups = Vec::new();
        for spot in [true, false] {
            // One group for both zones, or one for each.
            let split = rng.bool();
            for zones in ZONES.chunks(if split { 1 } else { 2 }) {
                let size = if spot { rng.usize(1..=2) * zones.len() } else { pick(rng, &[0, 0, 1]) };
                groups.push(GroupSpec {
                    name: format!("{}-{}", if spot { "spot" } else { "on-demand" }, groups.len()),
                    spot,
                    zones: zones.to_vec(),
                    size,
                    max: size + if calm && !spot { 10 } else { pick(rng, if spot { &[0, 3] } else { &[1, 5] }) },
                    capacity_rebalance: spot && rng.u8(..5) == 0,
                });
            }
        }
        let scenario = Self {
            groups,
            calm,
            full_percent: pick(rng, &[50, 80, 100, 100]),
            mixed_sizes: rng.bool(),
            volumes: rng.bool(),
            boot: rng.choice([8..15, 8..15, 15..30, 30..60]).unwrap(),
            autoscaler: !calm && rng.u8(..3) == 0,
            observe: !calm && rng.u8(..12) == 0,
            launch_on_warning: calm || rng.u8(..5) > 0,
            wait_for_room: if calm { Some(300) } else { pick(rng, &[None, Some(15), Some(300), Some(300)]) }.map(secs),
            max_nodes: if calm { pick(rng, &[None, Some(10)]) } else { pick(rng, &[None, Some(1), Some(2), Some(10)]) },
            max_extra_nodes: pick(rng, &[None, None, Some(1), Some(2)]).filter(|_| !calm),
            budget: rng.usize(1..=2),
        };
        let is_smooth = calm || rng.u8(..3) == 0;
        let outage = (pick(rng, &[Service::Kubernetes, Service::AutoScaling, Service::Ec2]), rng.u64(..100));
        let luck = Luck {
            storm: secs(pick(rng, &[90, 150])),
            fault_percent: if is_smooth { 0 } else { pick(rng, &[0, 5, 20]) },
            crash_percent: if is_smooth { 0 } else { pick(rng, &[0, 1, 3]) },
            outage: (!is_smooth && rng.u8(..4) == 0).then(|| (outage.0, secs(outage.1)..secs(outage.1 + 20))),
            slow_watches: !calm && rng.bool(),
        };
        (scenario, luck)
    }

    pub fn group(&self, name: &str) -> usize {
        self.groups.iter().position(|group| group.name == name).unwrap()
    }

    pub fn spec(&self) -> Value {
        let names = |spot| self.groups.iter().filter(|it| it.spot == spot).map(|it| &it.name).collect::<Vec<_>>();
        let span = |span: Duration| format!("{}s", span.as_secs());
        let fallback = self
            .max_nodes
            .map(|most| json!({"groups": names(false), "after": span(AFTER), "maxNodes": most, "returnAfter": "20s"}));
        json!({
            "groups": {"names": names(true)},
            "mode": if self.observe { "Observe" } else { "Act" },
            "budgets": [{"nodes": self.budget}],
            "replacement": {"onDrift": false, "readyTimeout": span(READY_TIMEOUT)},
            "capacity": {
                "launchOnWarning": self.launch_on_warning,
                "waitForRoom": self.wait_for_room.map(span),
                "fallback": fallback,
            },
        })
    }
}
