//! One ordered record of what happened in AWS and in the cluster.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// Something that happened.
///
/// Pods outside the `default` namespace are named `namespace/name`. `pods_left` holds the evictable pods that a live
/// list showed on the instance's Nodes at that moment. It is `None` where nobody looked: for a launch hook, in the
/// benchmark's profile, or with the API server down.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "`Display` below says each in words")]
pub enum Event {
    MessageSent { id: String, kind: String, instances: Vec<String> },
    MessageReceived { id: String, count: u32 },
    MessageDeleted { id: String, instances: Vec<String>, pods_left: Option<Vec<String>> },
    MessageDeadLettered { id: String },
    MessageExpired { id: String },
    NodeCordoned { node: String },
    NodeUncordoned { node: String },
    PodReady { pod: String, node: String },
    PodEvicted { pod: String, node: String, grace_seconds: i64 },
    PodDeleted { pod: String, node: String, grace_seconds: i64 },
    PodGone { pod: String, node: String },
    EndpointsReady { service: String, nodes: Vec<String> },
    HookStarted { hook: String, instance: String },
    HookHeartbeat { hook: String, instance: String },
    HookCompleted { hook: String, instance: String, result: String, pods_left: Option<Vec<String>> },
    HookExpired { hook: String, instance: String },
    LaunchRequested { group: String, zone: String, capacity: usize },
    LaunchFailed { group: String, zone: String, code: &'static str },
    InstanceLaunched { instance: String, zone: String, from: String },
    NodeJoined { node: String, instance: String },
    StandbyEntered { instance: String },
    StandbyExited { instance: String },
    TerminationRequested { instance: String, decrement: bool, pods_left: Option<Vec<String>> },
    InstanceTerminated { instance: String },
    Note(String),
}

/// An event and when it was seen.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The time since the sandbox started.
    pub at: Duration,
    /// What happened.
    pub event: Event,
    revision: Option<u64>,
}

impl Entry {
    /// Whether this happened first. Nodes and pods are seen through separate watches, so between the two this goes by
    /// etcd's order rather than the journal's.
    pub fn precedes(&self, other: &Self) -> bool {
        match (self.revision, other.revision) {
            (Some(this), Some(that)) if this != that => this < that,
            _ => self.at < other.at,
        }
    }
}

/// Everything that happened, in the order in which it was seen. Clones share the record.
///
/// What happened to a Node and its pods is entered before any later answer to its hooks and messages.
#[derive(Clone)]
pub struct Journal {
    start: Instant,
    entries: Arc<Mutex<Vec<Entry>>>,
}

impl Journal {
    pub(crate) fn new() -> Self {
        Self { start: Instant::now(), entries: Arc::default() }
    }

    pub(crate) fn record(&self, event: Event) {
        self.record_at_revision(event, None);
    }

    pub(crate) fn record_at_revision(&self, event: Event, revision: Option<u64>) {
        let mut entries = self.entries.lock();
        entries.push(Entry { at: self.now(), event, revision });
    }

    /// Adds a remark, such as a fault that was injected.
    pub fn note(&self, text: impl Into<String>) {
        self.record(Event::Note(text.into()));
    }

    /// The present, on the scale of [`Entry::at`].
    pub fn now(&self) -> Duration {
        self.start.elapsed()
    }

    /// All entries but the first `seen`.
    pub fn since(&self, seen: usize) -> Vec<Entry> {
        self.entries.lock().get(seen..).unwrap_or_default().to_vec()
    }

    /// The entries whose event matches.
    pub fn filter(&self, matches: impl Fn(&Event) -> bool) -> Vec<Entry> {
        self.entries.lock().iter().filter(|entry| matches(&entry.event)).cloned().collect()
    }

    /// The first entry whose event matches.
    pub fn find(&self, matches: impl Fn(&Event) -> bool) -> Option<Entry> {
        self.entries.lock().iter().find(|entry| matches(&entry.event)).cloned()
    }

    /// How many events match.
    pub fn count(&self, matches: impl Fn(&Event) -> bool) -> usize {
        self.entries.lock().iter().filter(|entry| matches(&entry.event)).count()
    }

    /// The pods that left through the Eviction API, sorted.
    pub fn evicted(&self) -> Vec<String> {
        self.sorted(|event| if let Event::PodEvicted { pod, .. } = event { Some(pod) } else { None })
    }

    /// The pods that were deleted without an eviction, sorted.
    pub fn deleted(&self) -> Vec<String> {
        self.sorted(|event| if let Event::PodDeleted { pod, .. } = event { Some(pod) } else { None })
    }

    /// The names of an instance's completed hooks, sorted.
    pub fn completed_hooks(&self, id: &str) -> Vec<String> {
        self.sorted(|event| match event {
            Event::HookCompleted { hook, instance, .. } if instance == id => Some(hook),
            _ => None,
        })
    }

    /// The hooks completed and messages deleted for an instance while its Nodes still had pods to evict.
    pub fn answered_before_drain(&self, id: &str) -> Vec<Entry> {
        self.filter(|event| match event {
            Event::HookCompleted { instance, pods_left: Some(pods), .. } => instance == id && !pods.is_empty(),
            Event::MessageDeleted { instances, pods_left: Some(pods), .. } => {
                instances.iter().any(|instance| instance == id) && !pods.is_empty()
            }
            _ => false,
        })
    }

    fn sorted(&self, select: impl Fn(&Event) -> Option<&String>) -> Vec<String> {
        let mut names: Vec<_> = self.entries.lock().iter().filter_map(|entry| select(&entry.event)).cloned().collect();
        names.sort();
        names
    }
}

impl fmt::Display for Journal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entries.lock().iter().try_for_each(|entry| writeln!(f, "{entry}"))
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:8.3}s  {}", self.at.as_secs_f64(), self.event)
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let left = |pods: &Option<Vec<String>>| match pods.as_deref() {
            None => String::new(),
            Some([]) => ", no pods left".to_owned(),
            Some(pods) => format!(", pods left: {}", pods.join(" ")),
        };
        let (what, detail) = match self {
            Self::MessageSent { id, kind, instances } => {
                ("message sent", format!("{id:.8}: {kind} {}", instances.join(" ")))
            }
            Self::MessageReceived { id, count: 1 } => ("message received", format!("{id:.8}")),
            Self::MessageReceived { id, count } => ("message received", format!("{id:.8}, {count} times now")),
            Self::MessageDeleted { id, pods_left, .. } => ("message deleted", format!("{id:.8}{}", left(pods_left))),
            Self::MessageDeadLettered { id } => ("message given up", format!("{id:.8}, to the dead-letter queue")),
            Self::MessageExpired { id } => ("message expired", format!("{id:.8}")),
            Self::NodeCordoned { node } => ("node cordoned", node.clone()),
            Self::NodeUncordoned { node } => ("node uncordoned", node.clone()),
            Self::PodReady { pod, node } => ("pod Ready", format!("{pod} on {node}")),
            Self::PodEvicted { pod, node, .. } => ("pod evicted", format!("{pod} from {node}")),
            Self::PodDeleted { pod, node, .. } => ("pod deleted", format!("{pod} from {node}, without an eviction")),
            Self::PodGone { pod, node } => ("pod gone", format!("{pod} from {node}")),
            Self::EndpointsReady { service, nodes } => ("ready endpoints", format!("{service} has {}", nodes.len())),
            Self::HookStarted { hook, instance } => ("hook started", format!("{hook} for {instance}")),
            Self::HookHeartbeat { hook, instance } => ("hook heartbeat", format!("{hook} for {instance}")),
            Self::HookCompleted { hook, instance, result, pods_left } => {
                ("hook completed", format!("{hook} for {instance}: {result}{}", left(pods_left)))
            }
            Self::HookExpired { hook, instance } => ("hook expired", format!("{hook} for {instance}")),
            Self::LaunchRequested { group, zone, capacity } => {
                ("launch asked", format!("{capacity} of {group} in {zone}"))
            }
            Self::LaunchFailed { group, zone, code } => ("launch failed", format!("{group} in {zone}: {code}")),
            Self::InstanceLaunched { instance, zone, from } => {
                ("instance launched", format!("{instance} in {zone}, from {from}"))
            }
            Self::NodeJoined { node, instance } => ("node joined", format!("{node} on {instance}")),
            Self::StandbyEntered { instance } => ("Standby entered", instance.clone()),
            Self::StandbyExited { instance } => ("Standby left", instance.clone()),
            Self::TerminationRequested { instance, decrement, pods_left } => {
                let decrement = if *decrement { " with decrement" } else { "" };
                ("termination asked", format!("{instance}{decrement}{}", left(pods_left)))
            }
            Self::InstanceTerminated { instance } => ("instance ended", instance.clone()),
            Self::Note(text) => return write!(f, "-- {text}"),
        };
        write!(f, "{what:<17} {}", detail.trim_end())
    }
}
