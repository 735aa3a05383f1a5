//! What a case and the task that drives it say to each other.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use strum::{IntoStaticStr, VariantArray};

use crate::{
    CallResult, Failure, Handling, Hook, InstanceEvent, InstanceInfo, Node, Notice, Outcome, Patch, Pod,
    policy::{Directive, GateCall},
};

/// Stands for one delivery of a notice. Each gets exactly one [`Effect::Settle`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

/// Something observed.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "each is handed over at once, and most are the large one")]
pub enum Input {
    /// A notice, with a ticket if a message waits on it.
    Notice(Notice, Option<Ticket>),
    /// A Node of the instance appeared or changed.
    Node(Arc<Node>),
    /// A Node of the instance was deleted.
    NodeDeleted {
        /// Which one.
        uid: String,
    },
    /// The Node of this name, deleted or not, is now another instance's.
    NodeReassigned(String),
    /// The names of deleted Nodes of the instance, to which pods may still be bound. Answers [`Effect::FindOrphans`].
    Orphans(CallResult<Vec<String>>),
    /// A Node whose provider id does not name this instance seems to be its Node all the same.
    Claimed,
    /// What EC2 said about the instance some time ago.
    Remembered(Arc<InstanceInfo>),
    /// Answers [`Effect::Describe`]; none if EC2 knows no such instance.
    Described(CallResult<Option<Arc<InstanceInfo>>>),
    /// Answers [`Effect::Search`].
    Searched(CallResult<Option<Arc<Node>>>),
    /// Answers [`Effect::CheckGroup`].
    GroupChecked(CallResult<bool>),
    /// Answers [`Effect::Patch`] with the Node as it is now, whether or not the patch applied; none if it is gone.
    Patched(CallResult<Option<Arc<Node>>>),
    /// Answers [`Effect::Hook`].
    Hook(Hook, HookAnswer),
    /// What the instance's policy wants done about its retirement.
    Directive(Box<Directive>),
    /// How its policy, or the lack of one, has the notices that can wait handled.
    Handling(Handling),
    /// Answers [`Effect::Group`] as its request says, or [`Effect::Gate`] with true.
    Retired(CallResult<bool>),
    /// Answers [`Effect::AwaitWorker`].
    Worker,
    /// Something observed for the current drain.
    Drain(DrainInput),
}

/// Something to do.
#[derive(Debug)]
pub enum Effect {
    /// Ask EC2 about the instance.
    Describe,
    /// Ask the API server, not a cache, for the instance's Node.
    Search(Arc<InstanceInfo>),
    /// Find the instance's names to which pods are bound, although no Node has them.
    FindOrphans(Arc<InstanceInfo>),
    /// Find out whether this Auto Scaling group is provably this cluster's.
    CheckGroup(String),
    /// Write to a Node. An earlier patch that is still unanswered is dropped.
    Patch(Patch, Priority),
    /// Call Auto Scaling about a hook.
    Hook(Hook, HookRequest),
    /// Call Auto Scaling about the instance's place in its group.
    Group(GroupRequest),
    /// Ask a gate for its consent.
    Gate(Box<GateCall>),
    /// Queue for one of the workers that bound patient drains.
    AwaitWorker,
    /// Give the worker back, or leave the queue for one.
    FreeWorker,
    /// Watch the pods of this node. A drain has one watch for each Node of the instance.
    StartDrain(String, Priority),
    /// These nodes are drained, and watched only in case a pod lands. The watches may be paused to bound their number.
    Drained(Vec<String>),
    /// Make a call for the current drain.
    Drain(DrainRequest, Priority),
    /// Stop watching, and drop every call for the drain that is still unanswered.
    EndDrain,
    /// Stop hiding this ticket's message, which may be another cluster's. It is still to be settled.
    Unhide(Ticket),
    /// Be done with a ticket: its message is deleted or left on the queue, as the disposition says.
    Settle(Ticket, Disposition),
    /// Tell people.
    Report(Report),
}

impl From<Report> for Effect {
    fn from(report: Report) -> Self {
        Self::Report(report)
    }
}

pub(super) type Effects = crate::effects::Effects<Effect>;

/// What to do now.
#[derive(Debug)]
pub struct Decision {
    /// In order.
    pub effects: Vec<Effect>,
    /// When to decide again if nothing is observed before.
    pub wake: Option<Timestamp>,
    /// Nothing is left to do or to remember.
    pub closed: bool,
}

/// A call to Auto Scaling. The token names the action if its message was seen; otherwise the instance does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HookRequest {
    /// Look up the hook's timeouts.
    Describe,
    /// Restart its timeout.
    Heartbeat(Option<String>),
    /// Let the group go on.
    Complete(Option<String>),
}

/// A call to Auto Scaling that first reads whether it is needed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GroupRequest {
    /// Put the instance in Standby in this group. The answer is whether this call did it.
    EnterStandby(String),
    /// Have this group terminate and replace it. The answer is whether this call did it.
    Terminate(String),
    /// Have this group terminate it and shrink. The answer is whether this call did it.
    Remove(String),
    /// The answer is whether the instance stays in service.
    Release {
        /// Take it out of Standby, if it is there.
        from_standby: bool,
    },
}

/// The answer to a [`HookRequest`]. A boolean says whether the action was still waiting.
#[derive(Debug)]
#[expect(missing_docs, reason = "one for each request")]
pub enum HookAnswer {
    Described(CallResult<Option<HookTimeouts>>),
    Heartbeat(CallResult<bool>),
    Completed(CallResult<bool>),
}

/// How long a hook waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HookTimeouts {
    /// After its start or its last heartbeat.
    pub heartbeat: Duration,
    /// In all.
    pub global: Duration,
}

/// A call to the API server for a drain.
#[derive(Debug)]
pub enum DrainRequest {
    /// Get the current resource version of pods.
    Fence,
    /// List the node's pods as they are now or later.
    List(String),
    /// Evict a pod, with this grace period or else its own.
    Evict(Arc<Pod>, Option<Duration>),
    /// The same, if a read shows that the pod still runs. A budget is charged by name, even for a pod that is gone.
    ReadAndEvict(Arc<Pod>, Option<Duration>),
    /// Find out whether this pod's `DaemonSet` exists.
    FindDaemonSet(Arc<Pod>),
    /// Delete a pod, whatever its budget, with this grace period.
    Stop(Arc<Pod>, Duration),
    /// Take a step towards replacing a pod before it goes.
    Surge(Arc<Pod>, SurgeRequest),
    /// Find out which pods of these nodes have no place elsewhere.
    Room(Vec<Arc<Node>>),
    /// Find a volume that is attached to this node, other than for these pods.
    Volumes(String, Vec<Arc<Pod>>),
    /// Find a target group that still has the instance, whose drain began at this time.
    Targets(Timestamp),
}

/// By `namespace/name`, each with the capacity that is coming for it, in words.
pub type PodsWithoutRoom = BTreeMap<String, Option<String>>;

/// The steps of replacing a pod first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SurgeRequest {
    /// Find out whether it is wanted and possible.
    Inspect,
    /// Detach the pod from its `ReplicaSet`, which then starts another.
    Detach,
    /// Find out whether the `ReplicaSet` is Ready without the pod.
    CheckReplacement,
    /// Give the pod back.
    Reattach,
}

/// The answer to a [`SurgeRequest`].
#[derive(Debug)]
#[expect(missing_docs, reason = "one for each request")]
pub enum SurgeAnswer {
    Inspected(CallResult<SurgeVerdict>),
    Detached(CallResult<()>),
    Replaced(CallResult<bool>),
    Reattached(CallResult<()>),
}

/// Whether a pod is to be replaced first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SurgeVerdict {
    /// Its Deployment has not opted in.
    NotAsked,
    /// It has.
    Wanted,
    /// It has, but two of its pods cannot run at once, for this reason.
    Impossible(String),
}

/// What a hook may wait for after the pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PostDrainWait {
    /// Volumes to detach.
    Volumes,
    /// Load balancers to drain their connections.
    LoadBalancers,
}

/// Something observed for a drain.
#[derive(Debug)]
pub enum DrainInput {
    /// What a watch, a list or a look at volumes shows of this node. Without it, the newest Node is meant.
    Of(String, Box<DrainInput>),
    /// The watch has started, or started over, with these pods.
    Reset(Vec<Pod>),
    /// The watch shows a pod added or changed.
    Applied(Pod),
    /// The watch shows a pod gone.
    Deleted(Pod),
    /// The watch has ended, and will be restarted.
    Unwatched,
    /// The watch cannot be started, and will be tried again.
    Interrupted(Failure),
    /// Answers [`DrainRequest::Fence`].
    Fenced(CallResult<u64>),
    /// Answers [`DrainRequest::List`], with the list's resource version.
    Listed(CallResult<(Vec<Pod>, u64)>),
    /// Answers [`DrainRequest::Evict`] or [`DrainRequest::ReadAndEvict`].
    Evicted(Arc<Pod>, Eviction),
    /// Answers [`DrainRequest::FindDaemonSet`].
    DaemonSetFound(Arc<Pod>, CallResult<bool>),
    /// Answers [`DrainRequest::Stop`].
    Stopped(Arc<Pod>, Eviction),
    /// Answers [`DrainRequest::Surge`].
    Surge(Arc<Pod>, SurgeAnswer),
    /// Answers [`DrainRequest::Room`].
    Room(CallResult<PodsWithoutRoom>),
    /// Answers [`DrainRequest::Volumes`] or [`DrainRequest::Targets`] with the name of what was found.
    Held(PostDrainWait, CallResult<Option<String>>),
}

/// The API server's answer to an eviction or a deletion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Eviction {
    /// The pod is being deleted.
    Accepted,
    /// There is no such pod any more.
    Gone,
    /// A `PodDisruptionBudget` or an admission webhook does not allow it now, in these words.
    Budget(String),
    /// Anything else, an overloaded server included.
    Failed(Failure),
}

/// A request's place in the queue for the API server; less is sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Priority {
    /// The kind of work.
    pub lane: Lane,
    /// Within a lane, the earliest deadline goes first.
    pub deadline: Timestamp,
    /// Between equal deadlines, one node is finished before the next is begun.
    pub since: Timestamp,
}

/// Kinds of work, most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Cordoning a doomed node, before pods from another land on it.
    Mark,
    /// Draining a doomed node.
    Urgent,
    /// Asking again for an eviction that was refused, and likely will be again.
    Retry,
    /// Work on a node that can wait.
    Patient,
    /// Keeping records and people up to date, and whatever nothing waits for.
    Background,
}

impl From<Lane> for Priority {
    /// The front of the lane.
    fn from(lane: Lane) -> Self {
        Self { lane, deadline: Timestamp::MIN, since: Timestamp::MIN }
    }
}

/// How a notice ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Disposition {
    /// The node was drained.
    Drained,
    /// The node was cordoned, which is all that was asked.
    Cordoned,
    /// The instance went off before its node was drained.
    Lost,
    /// The drain is recorded on the Node for later.
    Scheduled,
    /// The launch hook was completed.
    Launched,
    /// The event was over, or called off.
    Over,
    /// The instance is this cluster's, and has no Node.
    NoNode,
    /// The instance does not exist any more.
    Gone,
    /// The instance lacks the managed tag.
    Unmanaged,
    /// The instance is tagged as another cluster's.
    Foreign,
    /// The instance has no Node here, and nothing shows whose it is.
    Unclaimed,
    /// Nothing was done, as asked.
    DryRun,
}

impl Disposition {
    /// Whether the message has served its purpose. Otherwise it is left for the queue to redeliver.
    pub fn deletes_message(self) -> bool {
        !matches!(self, Self::Unclaimed | Self::DryRun)
    }

    /// The name used in logs and metrics.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Something that people may want to know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    /// An event was accepted for the instance; its repeats are not reported.
    Accepted(InstanceEvent),
    /// The instance was put in Standby, so that its replacement is launched.
    InStandby,
    /// The doomed instance could not enter Standby, for this reason, and is replaced only after its drain.
    NotInStandby(String),
    /// The Node was marked.
    Marked,
    /// The drain found these pods on the node.
    Surveyed(Vec<Arc<Pod>>),
    /// A pod was evicted.
    Evicted(Arc<Pod>),
    /// A pod was deleted despite its budget, because its instance is about to be lost.
    Stopped(Arc<Pod>),
    /// A pod was detached, so that its replacement starts.
    Detached(Arc<Pod>),
    /// A pod that asked to be replaced first is evicted without that, for this reason.
    SurgeSkipped(Arc<Pod>, String),
    /// These pods have no place, and are not held, or no longer, for this reason.
    NoRoom(Vec<String>, String),
    /// The time to wait for this has run out.
    StoppedWaiting(String),
    /// In a dry run, these pods would have been evicted.
    WouldEvict(Vec<Arc<Pod>>),
    /// A pod stays, because its controller keeps putting it back on this node.
    Abandoned(Arc<Pod>),
    /// The drain is held up by this, or no longer is.
    Waiting(Option<String>),
    /// The node reached an outcome; for a bad one, with what was left to do.
    Outcome(Outcome, Option<String>),
    /// A hook was completed, or was found not to be waiting any more.
    HookAnswered {
        /// Which one.
        hook: Hook,
        /// Whether it was still waiting.
        in_time: bool,
    },
    /// All that was owed for the open reasons is done.
    Settled,
    /// A step failed for the first time in a row. It is tried again.
    Failed(Step, String),
}

/// The steps whose failure is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Writing marks and record on the Node.
    Mark,
    /// Keeping a hook alive.
    Heartbeat,
    /// Completing a hook.
    CompleteHook,
    /// Putting the instance in Standby, or terminating it.
    Retire,
    /// Bringing it back from Standby.
    Release,
}
