//! The record that vacate keeps on a Node, from which any process can resume.
//!
//! It is a [`Record`] as JSON, without the fields that are empty or false, in the annotation [`RECORD_ANNOTATION`].
//! Every later release must read version 1, of which `tests/records/version-1.json` is a sample. It is written in the
//! same patch as the marks, guarded by the Node's resource version, so two processes that overlap merge each other's.
//! Each Node of an instance has a copy, with its own `changes`.
//!
//! A kubelet can edit its own Node, so a record must reach no further than that Node's instance:
//!
//! - It holds no lifecycle token, and grants nothing. A forged one can at most drain its own node and complete that
//!   instance's hooks.
//! - A kubelet can register with another instance's provider id. So of several Nodes only the oldest, and one with the
//!   instance's private DNS name or id, can add a reason.
//! - It can claim only taints with vacate's keys, so it cannot be used to shed another.
//! - One that is damaged, newer or for another instance is ignored. If the node must be drained, its text moves to
//!   `vacate.dev/unreadable-record`.

mod changes;
pub(crate) mod modes;
mod outcome;
mod unknown;

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::Value;

pub(crate) use self::changes::Changes;
pub use self::outcome::Outcome;
use self::unknown::Unknown;
use crate::{Cause, Handling, InstanceEvent, InstanceId, Mode, Reason, Stage, excerpt};

/// The annotation that holds the record.
pub const RECORD_ANNOTATION: &str = "vacate.dev/record";

const VERSION: u64 = 1;
/// A group can have 50 hooks.
const MAX_REASONS: usize = 64;

/// Why a node is being vacated, and what vacate did to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "camelCase")]
pub struct Record {
    version: u64,
    /// The Node's instance.
    pub instance: InstanceId,
    /// The instance that the Node's provider id names, if [`Self::instance`] has taken over the Node. Only EC2 can
    /// confirm that it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_instance: Option<InstanceId>,
    /// The reasons, oldest first.
    pub reasons: Vec<Reason>,
    #[serde(default)]
    pub(crate) changes: Changes,
    /// What a policy last said about the reasons that can wait. It holds while no policy acts on the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) handling: Option<Handling>,
    /// Whose drain the following fields tell of.
    #[serde(default, skip_serializing_if = "Mode::is_queue")]
    pub(crate) progress_of: Mode,
    /// Since when the node is to be kept empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub marked: Option<Timestamp>,
    /// When the pods were first seen gone, if the node had volumes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) emptied: Option<Timestamp>,
    /// Since when hooks have waited for nothing but the completion delay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) finished: Option<Timestamp>,
    /// A pod that was to go had a volume.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) volumes: bool,
    /// Pods on the node may be detached from their `ReplicaSets`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub detached_pods: bool,
    /// How many pods are held until they have a place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaiting_room: Option<u16>,
    /// What holds the drain up, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
    /// The outcomes announced so far, so that a new process does not announce them again.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub reported: BTreeSet<Outcome>,
    #[serde(skip)]
    unknown: Arc<Unknown>,
}

/// The fields of a [`Record`] that say how its drain goes, lent without its reasons.
pub(crate) struct Progress<'a> {
    pub emptied: &'a mut Option<Timestamp>,
    pub finished: &'a mut Option<Timestamp>,
    pub volumes: &'a mut bool,
    pub detached_pods: &'a mut bool,
    pub awaiting_room: &'a mut Option<u16>,
    pub waiting_for: &'a mut Option<String>,
    pub reported: &'a mut BTreeSet<Outcome>,
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut json = self.known_part().map_err(ser::Error::custom)?;
        self.unknown.add_to(&mut json);
        json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(Value::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// Why a record cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    /// It is not in the format.
    #[error("the record is damaged: {0}")]
    Damaged(String),
    /// A later release wrote it.
    #[error("the record has version {0}, from a newer release of vacate")]
    Newer(u64),
    /// It was copied from another Node, or forged.
    #[error("the record is for another instance, {0}")]
    Misplaced(InstanceId),
}

impl Record {
    pub(crate) fn new(instance: InstanceId) -> Self {
        Self {
            version: VERSION,
            instance,
            provider_instance: None,
            reasons: Vec::new(),
            changes: Changes::default(),
            handling: None,
            progress_of: Mode::Queue,
            marked: None,
            emptied: None,
            finished: None,
            volumes: false,
            detached_pods: false,
            awaiting_room: None,
            waiting_for: None,
            reported: BTreeSet::new(),
            unknown: Arc::default(),
        }
    }

    fn from_json(mut json: Value) -> serde_json::Result<Self> {
        let mut unknown = Unknown::take_items(&mut json);
        let record = Self::deserialize(&json)?;
        unknown.note_fields(&json, &record.known_part()?);
        unknown.check_size()?;
        Ok(Self { unknown: Arc::new(unknown), ..record })
    }

    fn known_part(&self) -> serde_json::Result<Value> {
        Self::serialize(self, serde_json::value::Serializer)
    }

    /// Reads the record of a Node. Its kubelet can write anything there, so it must be for the Node's own `instance`.
    pub fn parse(text: &str, instance: Option<&InstanceId>) -> Result<Self, RecordError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let damaged = |error: serde_json::Error| RecordError::Damaged(excerpt(&error.to_string(), 200));
        match serde_json::from_str(text).map_err(damaged)? {
            Versioned { version: VERSION } => {}
            Versioned { version: 0 } => return Err(RecordError::Damaged("there is no version 0".into())),
            Versioned { version } => return Err(RecordError::Newer(version)),
        }
        let record: Self = serde_json::from_str(text).map_err(damaged)?;
        if instance.is_some_and(|own| own != record.provider_instance.as_ref().unwrap_or(&record.instance)) {
            return Err(RecordError::Misplaced(record.instance));
        }
        if record.reasons.len() > MAX_REASONS {
            return Err(RecordError::Damaged(format!("it has more than {MAX_REASONS} reasons")));
        }
        Ok(record)
    }

    /// The reasons at one stage.
    pub fn at(&self, stage: Stage) -> impl Iterator<Item = &Reason> {
        self.reasons.iter().filter(move |reason| reason.stage == stage)
    }

    pub(crate) fn reasons_of(&self, mode: Mode) -> impl Iterator<Item = &Reason> {
        self.reasons.iter().filter(move |reason| reason.mode == mode)
    }

    /// The reasons that have not ended.
    pub(crate) fn current(&self) -> impl Iterator<Item = &Reason> {
        self.reasons.iter().filter(|reason| reason.stage != Stage::Ended)
    }

    /// Whether any reason is at this stage.
    pub fn any_at(&self, stage: Stage) -> bool {
        self.at(stage).next().is_some()
    }

    /// Whether the node is to be kept empty.
    pub fn keeps_cordoned(&self) -> bool {
        self.reasons.iter().any(Reason::keeps_cordoned)
    }

    /// The kind of a reason that only a later release understands, and that has not ended.
    pub fn unknown_reason(&self) -> Option<&str> {
        self.unknown.current_reason()
    }

    /// Whether there is no need to store it.
    pub(crate) fn is_empty(&self) -> bool {
        self.reasons.is_empty() && !self.unknown.has_reasons() && self.changes == Changes::default()
    }

    /// This record as it is written over `stored`, of which it keeps what a later release put there.
    pub(crate) fn succeeding(self, stored: Option<&Self>) -> Self {
        match stored.filter(|stored| stored.instance == self.instance) {
            None => self,
            // The progress is that reason's.
            Some(stored) if stored.unknown_reason().is_some() && !self.keeps_cordoned() => {
                Self { reasons: self.reasons, changes: self.changes, ..stored.clone() }
            }
            Some(stored) if stored.marked == self.marked => Self { unknown: Arc::clone(&stored.unknown), ..self },
            Some(stored) => Self { unknown: Arc::new(stored.unknown.without_outcomes()), ..self },
        }
    }

    /// The reason that best explains the node's state: the most pressing one, or else the last to end.
    pub fn leading_reason(&self) -> Option<&Reason> {
        let urgency =
            |reason: &&Reason| (!reason.event.cause.is_unavoidable(), reason.event.deadline.unwrap_or(Timestamp::MAX));
        let pressing = [Stage::Open, Stage::Settled, Stage::Scheduled]
            .into_iter()
            .find_map(|stage| self.at(stage).min_by_key(urgency));
        pressing.or_else(|| self.reasons.iter().max_by_key(|reason| reason.since))
    }

    pub(crate) fn find(&self, event: &InstanceEvent) -> Option<&Reason> {
        self.reasons.iter().find(|reason| reason.event.is_about(event))
    }

    pub(crate) fn find_mut(&mut self, event: &InstanceEvent) -> Option<&mut Reason> {
        self.reasons.iter_mut().find(|reason| reason.event.is_about(event))
    }

    /// Adds a reason. When the record is full, the oldest of the least important gives way.
    pub(crate) fn add(&mut self, reason: Reason) {
        if self.reasons.len() >= MAX_REASONS {
            let importance =
                |reason: &Reason| (reason.stage == Stage::Open, reason.stage != Stage::Ended, reason.since);
            if let Some(least) = (0..self.reasons.len()).min_by_key(|&at| importance(&self.reasons[at])) {
                self.reasons.remove(least);
            }
        }
        self.reasons.push(reason);
    }

    /// Merges in the record found on the Node. An earlier process, a second leader or `vacate restore` may have
    /// written it, and it may also be an older copy of this one.
    pub(crate) fn absorb(&mut self, stored: &Self) {
        for theirs in &stored.reasons {
            match self.find_mut(&theirs.event) {
                Some(ours) if theirs.since > ours.since => ours.clone_from(theirs),
                // Maintenance can be moved without changing its stage.
                Some(ours) if matches!(ours.event.cause, Cause::ScheduledChange(_)) => {
                    ours.update(theirs.event.clone());
                }
                Some(_) => {}
                None => self.add(theirs.clone()),
            }
        }
        let place = |ours: &Reason| stored.reasons.iter().position(|theirs| theirs.event.is_about(&ours.event));
        self.reasons.sort_by_cached_key(|ours| place(ours).unwrap_or(usize::MAX));
        self.detached_pods |= stored.detached_pods;
        self.handling = self.handling.or(stored.handling);
        // Progress belongs to one marking of the node, and the later marking holds.
        if stored.marked > self.marked {
            self.clear_progress();
            self.marked = stored.marked;
        }
        if stored.marked == self.marked {
            self.emptied = self.emptied.into_iter().chain(stored.emptied).min();
            self.finished = self.finished.or(stored.finished);
            self.volumes |= stored.volumes;
            self.reported.extend(&stored.reported);
        }
    }

    /// Takes in only that known reasons have ended.
    pub(crate) fn absorb_endings(&mut self, stored: &Self) {
        for theirs in stored.at(Stage::Ended) {
            if let Some(ours) = self.find_mut(&theirs.event).filter(|ours| theirs.since > ours.since) {
                (ours.stage, ours.since) = (Stage::Ended, theirs.since);
            }
        }
    }

    pub(crate) fn progress_mut(&mut self) -> Progress<'_> {
        let Self { emptied, finished, volumes, detached_pods, awaiting_room, waiting_for, reported, .. } = self;
        Progress { emptied, finished, volumes, detached_pods, awaiting_room, waiting_for, reported }
    }

    /// Forgets how the last drain went, so that the next starts afresh.
    pub(crate) fn clear_progress(&mut self) {
        (self.marked, self.emptied, self.finished, self.volumes) = (None, None, None, false);
        self.reported.clear();
    }
}
