//! What must hold, judged by what is true in the groups and the cluster.

mod holds;
mod launches;
mod rest;
mod room;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use vacate_core::{TimeExt, policy::Mode};

pub use self::holds::DrainProgress;
use super::World;
use crate::harness::secs;

/// The controller cannot be blamed for not knowing what happened less than this long ago.
const NEWS: Duration = secs(10);

#[derive(Clone, Copy, Debug)]
enum Rule {
    /// Only a warned instance enters Standby, and none whose group has Capacity Rebalancing. Since none leaves Standby,
    /// none enters it twice.
    OneStandby,
    /// No instance leaves Standby, and no group shrinks but by what was launched in it.
    KeepDesiredCapacity,
    /// Fallback nodes never outnumber the instances that their spot group lacks.
    WithinShortfall,
    /// No fallback node is launched if all pods have a place, counting the nodes that are starting.
    OnlyForPods,
    /// The cluster has a launch's token before its call is made.
    StoreTokenFirst,
    MaxNodes,
    MaxExtraNodes,
    /// A policy that observes, is paused or lacks a feature starts nothing of it.
    OptIn,
    /// No pod is held past its last call.
    LastCall,
    /// Nor for longer than `waitForRoom`.
    WaitForRoom,
    /// Nor while it has a place.
    GoWithPlace,
    /// Nor while nothing is coming for it.
    GoWithNothingComing,
    /// In a calm run, no pod is evicted without a place unless the capacity comes too late.
    NoEvictionToNowhere,
    /// No more working nodes are removed at a time than the budget allows.
    WithinBudget,
    /// No working node is terminated with its pods.
    DrainFirst,
    /// In the end nothing is in Standby or in the ledger, and the fallback groups have their sizes back.
    ComeToRest,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Feature {
    LaunchOnWarning,
    WaitForRoom,
    Fallback,
}

#[derive(Default)]
pub struct Evidence {
    /// When something was last still to be done.
    pub unsettled: Timestamp,
    /// When the controller last died, or its policy changed.
    disturbed: Timestamp,
    /// When the policy last had each feature and acted, if it no longer does.
    acted: BTreeMap<Feature, Timestamp>,
    /// The same if it may also have been paused, which lets it go on with what it has begun.
    enabled: BTreeMap<Feature, Timestamp>,
    /// Each token that the cluster has had, and its policy's UID.
    tokens: BTreeMap<String, u64>,
    /// By group and number: when it last lacked so many instances.
    lacked: BTreeMap<(usize, usize), Timestamp>,
    /// By group: since when it has lacked any.
    short_since: BTreeMap<usize, Timestamp>,
    /// By group: the instances that deleted policies have left in it.
    abandoned: BTreeMap<usize, usize>,
    /// By fallback instance: the last spot instance that was launched to take its pods.
    returns: BTreeMap<usize, usize>,
    /// When a working fallback node was last removed.
    removed: Timestamp,
    /// A last call has come before the capacity did.
    was_late: bool,
    /// Those of the evicted pods' volumes.
    volume_zones: BTreeSet<&'static str>,
}

impl World {
    fn is_news(&self, time: Timestamp) -> bool {
        self.now < time.plus(NEWS)
    }

    pub fn is_deleted(&self, policy: u64) -> bool {
        self.model.policy.as_ref().is_none_or(|it| it.uid != policy.to_string())
    }

    /// The policy's mode, if it has this feature.
    fn mode_with(&self, feature: Feature) -> Option<Mode> {
        let spec = self.model.policy.as_ref()?.spec.as_ref().ok()?;
        let capacity = spec.capacity.as_ref()?;
        let has = match feature {
            Feature::LaunchOnWarning => capacity.launch_on_warning,
            Feature::WaitForRoom => capacity.wait_for_room.is_some(),
            Feature::Fallback => capacity.fallback.is_some(),
        };
        has.then_some(spec.mode)
    }

    fn last_acted(&self, feature: Feature) -> Timestamp {
        let earlier = self.model.evidence.acted.get(&feature).copied().unwrap_or_default();
        if self.mode_with(feature) == Some(Mode::Act) { self.now } else { earlier }
    }

    fn last_enabled(&self, feature: Feature) -> Timestamp {
        let earlier = self.model.evidence.enabled.get(&feature).copied().unwrap_or_default();
        if self.mode_with(feature).is_some_and(|mode| mode != Mode::Observe) { self.now } else { earlier }
    }

    /// Comes before each change of the policy.
    pub fn note_policy(&mut self) {
        for feature in [Feature::LaunchOnWarning, Feature::WaitForRoom, Feature::Fallback] {
            let (acted, enabled) = (self.last_acted(feature), self.last_enabled(feature));
            self.model.evidence.acted.insert(feature, acted);
            self.model.evidence.enabled.insert(feature, enabled);
        }
        self.model.evidence.disturbed = self.now;
    }

    pub fn note_crash(&mut self) {
        self.model.evidence.disturbed = self.now;
        if self.model.pods.values().any(|pod| self.is_held(pod)) {
            self.reach("a crash came during a hold");
        }
    }
}
