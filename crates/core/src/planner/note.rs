//! What a pass finds that people should know.

use crate::policy::Kept;

/// The reasons of a policy's conditions, under the names that its status gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum StatusReason {
    AwaitingRemovals,
    AwaitingReplacements,
    BetweenNodes,
    Budget,
    CapacityRebalance,
    Checking,
    DeadInStandby,
    DrainTimeout,
    GateTimeout,
    GroupTaken,
    GroupsUnreadable,
    HealthyNodesMatch,
    InStandby,
    InstanceRefresh,
    Invalid,
    LastTarget,
    LaunchSuspended,
    MaxExtraNodes,
    MaxParallelRolls,
    NoConflict,
    NoGroups,
    NoNodes,
    NodeBlocked,
    NodesKept,
    NotHalted,
    NotStranded,
    NothingToDo,
    Observing,
    OtherManager,
    OtherScaler,
    Paused,
    Qualifying,
    RebalanceBackoff,
    RepairBackoff,
    ReplacementNotReady,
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
    pub unhealthy: usize,
    pub kept: Vec<Kept>,
    /// The budget, for the reason with the most room.
    pub limit: usize,
}
