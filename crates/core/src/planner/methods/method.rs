//! The questions that every method answers.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use crate::{
    DisruptionReason,
    planner::{
        Plan,
        assess::{MemberView, PolicyView},
        draft::Draft,
    },
    policy::{Disruption, PolicySpec},
};

pub trait Method {
    /// Whether the policy still asks for this member's retirement for this reason.
    fn is_enabled(&self, spec: &PolicySpec, member: &MemberView<'_>, reason: DisruptionReason) -> bool;

    /// Whether there are still grounds to retire this member.
    fn has_grounds(&self, member: &MemberView<'_>, reason: DisruptionReason, now: Timestamp) -> bool;

    /// Why a retirement under way must be called off all the same, if it must.
    fn objection(&self, _: &Draft<'_>, _: &Disruption) -> Option<String> {
        None
    }

    /// After how long its drains are forced to their end.
    fn force_after(&self, view: &PolicyView<'_>) -> Option<Duration>;

    /// Adds the retirements that may begin now, and notes why the others wait.
    fn admit(&self, draft: &mut Draft<'_>, usage: &mut Usage, plan: &mut Plan);
}

/// What the cluster-wide limits count.
#[derive(Clone, Default)]
pub struct Usage {
    pub rolling: BTreeSet<String>,
    pub extra_nodes: usize,
    pub removing: bool,
    /// A node has been launched to take the place of others, so its room is theirs.
    pub moving: bool,
}

impl Usage {
    pub fn add(&mut self, disruption: &Disruption) {
        self.rolling.extend(disruption.reason.is_roll().then(|| disruption.group.clone()));
        self.removing |= disruption.reason.is_removal();
        self.extra_nodes += usize::from(disruption.launch_first);
    }
}
