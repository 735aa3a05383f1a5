//! What a pass finds that people should know.

use strum::{IntoStaticStr, VariantArray};

use crate::{
    model::text::summary,
    policy::{Cost, Kept, Move},
};

/// The reasons of a policy's conditions, under the names that its status gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum StatusReason {
    Available,
    AwaitingRemovals,
    AwaitingReplacements,
    AwaitingReturn,
    BetweenNodes,
    Budget,
    CapacityRebalance,
    Checking,
    DeadInStandby,
    DrainTimeout,
    FailedMove,
    GateTimeout,
    GroupTaken,
    GroupUnusable,
    GroupsUnreadable,
    HealthyNodesMatch,
    InStandby,
    InstanceRefresh,
    Invalid,
    LastTarget,
    LaunchFailed,
    LaunchOverdue,
    LaunchSuspended,
    Launching,
    MaxExtraNodes,
    MaxNodes,
    MaxParallelRolls,
    Moving,
    NoConflict,
    NoGroups,
    NoNodes,
    NodeBlocked,
    NodesKept,
    NotHalted,
    NotShort,
    NotStranded,
    NothingToDo,
    Observing,
    OtherManager,
    OtherScaler,
    OutsideWindow,
    Paused,
    Qualifying,
    RebalanceBackoff,
    RepairBackoff,
    ReplacementNotReady,
    Resumed,
    Retained,
    Retiring,
    Simulating,
    Stale,
    StartTimeout,
    TerminationTimeout,
    TooManyUnhealthy,
    Valid,
    WarmPoolOutdated,
    WithinLimit,
    ZoneImpaired,
}

/// The kinds of reasons for which a node is kept, as a metric names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
pub(super) enum KeptFor {
    /// An annotation, a cordon or scale-in protection.
    Protected,
    /// One of its pods cannot be moved.
    Pod,
    NoRoom,
    /// Its group's size or zones, or another scaler.
    Group,
    UnknownPrice,
    LowScore,
    New,
}

/// A reason in one word, and in a sentence.
pub(super) type Note = (StatusReason, String);

#[derive(Default)]
pub(super) struct Notes {
    /// What needs someone's attention before the roll can go on.
    pub halts: Vec<Note>,
    /// What is due and has to wait, most important first.
    pub waits: Vec<Note>,
    pub repair_stopped: Option<Note>,
    /// Instances that stay until someone terminates them.
    pub stranded: Vec<Note>,
    /// The conditions of a policy with a `capacity` section: the type, whether it holds, and why.
    pub capacity: Vec<(&'static str, bool, Note)>,
    pub unhealthy: usize,
    pub kept: Vec<(KeptFor, Kept)>,
    pub cost: Option<Cost>,
    pub moves: Vec<Move>,
    /// The budget, for the reason with the most room.
    pub limit: usize,
}

/// The first note's reason, with the messages of all that share it.
pub(super) fn gather(notes: &[Note]) -> Option<Note> {
    let (reason, _) = notes.first()?;
    let mut messages: Vec<_> =
        notes.iter().filter(|(other, _)| other == reason).map(|(_, message)| message.clone()).collect();
    messages.sort();
    messages.dedup();
    Some((*reason, summary(&messages)))
}
