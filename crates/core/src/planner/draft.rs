//! One policy's part in a pass, as its stages put it together.

use super::{
    assess::{MemberView, PolicyView},
    note::{KeptFor, Note, Notes, StatusReason},
};
use crate::{
    Group, InstanceId, Member,
    policy::{
        Disruption, Kept, LaunchRequest, LaunchStatus,
        status::{Blocked, GroupStatus},
    },
};

pub(super) struct Draft<'a> {
    pub view: &'a PolicyView<'a>,
    /// The retirements under way, and those admitted so far.
    pub disruptions: Vec<Disruption>,
    /// For each of the view's groups.
    pub memory: Vec<GroupStatus>,
    /// The ledger, and what only an observing policy keeps from it.
    pub launches: Vec<LaunchStatus>,
    pub would_launch: Vec<LaunchRequest>,
    pub blocked: Vec<Blocked>,
    /// Those of them that are cordoned now, each with a place in the budget.
    pub cordoned: Vec<InstanceId>,
    /// The part of the budget that empty nodes are about to take.
    pub lined_up: usize,
    pub notes: Notes,
}

impl<'a> Draft<'a> {
    pub fn new(view: &'a PolicyView<'a>, blocked: Vec<Blocked>) -> Self {
        let memory = view.groups.iter().map(|group| group.remembered.clone()).collect();
        Self {
            view,
            disruptions: Vec::new(),
            memory,
            launches: Vec::new(),
            would_launch: Vec::new(),
            blocked,
            cordoned: Vec::new(),
            lined_up: 0,
            notes: Notes::default(),
        }
    }

    pub fn disruption(&self, instance: &InstanceId) -> Option<&Disruption> {
        self.disruptions.iter().find(|disruption| disruption.instance == *instance)
    }

    pub fn is_retiring(&self, member: &Member) -> bool {
        self.disruption(&member.instance).is_some()
    }

    pub fn in_group(&self, group: &Group) -> impl Iterator<Item = &Disruption> {
        self.disruptions.iter().filter(|disruption| disruption.group == group.name)
    }

    /// What counts against the budget.
    pub fn disrupted(&self) -> usize {
        self.view.groups.iter().map(|group| group.disrupted(&self.disruptions)).sum::<usize>() + self.cordoned.len()
    }

    pub fn wait(&mut self, note: Note) {
        self.notes.waits.push(note);
    }

    pub fn keep(&mut self, member: &MemberView<'_>, (kind, reason): (KeptFor, String)) {
        self.notes.kept.push((kind, Kept { node: member.name().to_owned(), reason }));
    }

    /// Whether a roll is moving, which would move the pods of an underused node again.
    pub fn is_rolling(&self) -> bool {
        self.disruptions.iter().any(|it| it.reason.is_roll()) || self.is_between_batches()
    }

    pub fn is_between_batches(&self) -> bool {
        self.notes.waits.iter().any(|(reason, _)| {
            matches!(reason, StatusReason::AwaitingReplacements | StatusReason::Checking | StatusReason::BetweenNodes)
        })
    }
}
