//! What a seed settles before the clock starts.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::harness::{Luck, pick, secs};

/// The groups' names. A group's place here is its name in the simulation.
pub const GROUPS: [&str; 3] = ["a", "b", "c"];
/// The same for policies, which is also the value of the tag that selects their groups.
pub const POLICIES: [&str; 2] = ["first", "second"];
/// Of every group.
pub const MIN_SIZE: usize = 1;
/// The label that the readiness gate asks for.
pub const WARM: &str = "warm";
/// In seconds, like all times here: how long a node is down before it is repaired.
pub const REPAIR_AFTER: u64 = 30;

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent dimensions of the search")]
pub struct Scenario {
    /// Each group's.
    pub sizes: Vec<usize>,
    /// How far above that their maximum sizes are.
    pub headroom: usize,
    /// With two, the second has the last group. Both ask for the same.
    pub policies: usize,
    pub by_tag: bool,
    pub budget_percent: usize,
    pub observe: bool,
    pub launch_first: bool,
    pub forces_drains: bool,
    pub early_cordon: bool,
    pub http_gates: bool,
    pub repairs: bool,
    pub rebalance: &'static str,
    pub maintenance: &'static str,
    /// The image that the groups are rolled to. A bad one is mended when the storm ends.
    pub image: Image,
    /// `scaleDown.when`, if there is scale-down.
    pub scale_down: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Image {
    Good,
    NeverJoins,
    NeverReady,
    FailsTheGate,
}

impl Scenario {
    pub fn random(rng: &mut Rng) -> (Self, Luck) {
        use Image::*;
        let sizes: Vec<_> = match rng.usize(1..=3) {
            1 => vec![rng.usize(2..=5)],
            groups => (0..groups).map(|_| pick(rng, &[1, 1, 2, 3])).collect(),
        };
        let image = pick(rng, &[Good, Good, Good, Good, Good, NeverJoins, NeverReady, FailsTheGate]);
        let scenario = Self {
            policies: pick(rng, &[1, 1, 2]).min(sizes.len()),
            sizes,
            headroom: pick(rng, &[0, 2]),
            by_tag: rng.bool(),
            budget_percent: pick(rng, &[10, 40, 40, 60]),
            observe: rng.u8(..15) == 0,
            launch_first: rng.u8(..3) > 0,
            forces_drains: rng.u8(..3) == 0,
            early_cordon: rng.u8(..4) == 0,
            http_gates: rng.u8(..4) == 0,
            repairs: rng.bool(),
            rebalance: pick(rng, &["Replace", "Replace", "Drain", "Ignore"]),
            maintenance: pick(rng, &["Drain", "Replace"]),
            image,
            scale_down: pick(rng, &[None, None, None, Some("Empty"), Some("Underutilized")]),
        };
        let luck = Luck {
            storm: secs(if image == Good { pick(rng, &[30, 70, 120]) } else { 120 }),
            fault_percent: pick(rng, &[0, 5, 20]),
            crash_percent: pick(rng, &[0, 1, 5]),
            outage: None,
            slow_watches: rng.bool(),
        };
        (scenario, luck)
    }

    pub fn budget(&self, nodes: usize) -> usize {
        (nodes * self.budget_percent).div_ceil(100)
    }

    pub fn max_size(&self, group: usize) -> usize {
        self.sizes[group] + self.headroom
    }

    pub fn policy_of(&self, group: usize) -> usize {
        if group + 1 == self.sizes.len() { self.policies - 1 } else { 0 }
    }

    pub fn groups_of(&self, policy: usize) -> impl Iterator<Item = usize> {
        (0..self.sizes.len()).filter(move |group| self.policy_of(*group) == policy)
    }

    pub fn spec(&self, policy: usize) -> Value {
        let names: Vec<_> = self.groups_of(policy).map(|group| GROUPS[group]).collect();
        let gate = self.http_gates.then(|| json!({"url": "http://127.0.0.1/", "timeout": "30s"}));
        let repair = self.repairs.then(|| {
            let timeout = format!("{REPAIR_AFTER}s");
            let conditions = ["False", "Unknown"].map(|it| json!({"type": "Ready", "status": it, "timeout": timeout}));
            json!({"conditions": conditions, "startupTimeout": timeout, "drainTimeout": "10s", "backoff": "5s"})
        });
        let scale_down = self.scale_down.map(|when| {
json!({"when": when, "after": "2s", "settleTime": "3s", "drainTimeout": "15s", "ignoreOtherScalers": true})
});
        json!({
            "groups": if self.by_tag { json!({"tags": {"policy": POLICIES[policy]}}) } else { json!({"names": names}) },
            "mode": if self.observe { "Observe" } else { "Act" },
            "budgets": [{"nodes": format!("{}%", self.budget_percent)}],
            "rebalance": {"action": self.rebalance},
            "maintenance": {"action": self.maintenance, "leadTime": "2h"},
            "repair": repair,
            "scaleDown": scale_down,
            "replacement": {
                "onDrift": true,
                "order": if self.launch_first { "LaunchFirst" } else { "TerminateFirst" },
                "readinessGates": [{"matchLabels": {WARM: "true"}}],
                "readyTimeout": "30s",
                "earlyCordon": self.early_cordon,
                "drainTimeout": "15s",
                "onDrainTimeout": if self.forces_drains { "Continue" } else { "Halt" },
                "gates": {"beforeDrain": gate, "afterDrain": gate, "afterTermination": gate},
            },
        })
    }
}
