//! The state machine for one instance.
//!
//! A [`Case`] is told what was observed ([`Input`]) and asked what to do now ([`Effect`]). It is level-triggered:
//! each [`Case::decide`] works everything out afresh from what is known, so inputs may come late, twice or in any
//! order, and a case that starts from a Node's record behaves like the one that wrote it.
//!
//! | Step | Module |
//! |---|---|
//! | Find its Nodes, and whether the instance is ours | `resolve`, `nodes` |
//! | Merge notices into reasons, open and end them | `review`, `handling` |
//! | Replace and terminate the instance, as its policy directs | `retire` |
//! | Evict the pods | `drain`, as `progress` and `urgency` direct |
//! | Keep hooks alive and complete them | `hooks`, `launch` |
//! | Write marks and record on the Nodes | `mark` |
//! | Let go of the messages | `settle` |

mod drain;
mod effects;
mod handling;
mod hooks;
mod launch;
mod mark;
mod nodes;
mod progress;
mod protocol;
mod resolve;
mod retire;
mod review;
mod settle;
mod urgency;
mod worker;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

pub use self::protocol::*;
use self::{
    drain::Drain,
    effects::Effects,
    hooks::HookCall,
    launch::Launch,
    mark::Sent,
    nodes::Nodes,
    resolve::{Arrival, Resolver},
    retire::Retiring,
    worker::Worker,
};
pub use crate::compat::case::*;
use crate::{Config, Handling, Hook, InstanceEvent, InstanceId, InstanceInfo, Node, Reason, Record, Stage, TimeExt};

/// How long a doomed instance without a Node is watched for one.
const JOIN_WINDOW: Duration = Duration::from_secs(120);

/// Everything that vacate knows about one instance, and owes to it.
#[derive(Debug)]
pub struct Case {
    config: Arc<Config>,
    /// The record as it should be. The Node's copy may lag.
    record: Record,
    nodes: Nodes,
    /// When a Node of the instance was last seen deleted.
    node_vanished: Option<Timestamp>,
    resolver: Resolver,
    /// Notices that are not yet known to be ours.
    inbox: Vec<Arrival>,
    /// Messages that wait for their reason to be dealt with.
    held: Vec<(Ticket, InstanceEvent)>,
    launches: Vec<Launch>,
    hooks: BTreeMap<Hook, HookCall>,
    retiring: Retiring,
    /// None until the planner has spoken.
    handling: Option<Handling>,
    /// The time of the first decision.
    opened: Option<Timestamp>,
    /// The one patch that is unanswered.
    sent: Option<Sent>,
    worker: Worker,
    drain: Option<Drain>,
    /// What observing has brought to light, for the next decision to pass on.
    reports: Vec<Report>,
}

impl Case {
    /// A case about which nothing is known yet.
    pub fn new(instance: InstanceId, config: Arc<Config>) -> Self {
        Self {
            handling: (!config.policies).then(Handling::default),
            config,
            record: Record::new(instance),
            nodes: Nodes::default(),
            node_vanished: None,
            resolver: Resolver::default(),
            inbox: Vec::new(),
            held: Vec::new(),
            launches: Vec::new(),
            hooks: BTreeMap::new(),
            retiring: Retiring::default(),
            opened: None,
            sent: None,
            worker: Worker::default(),
            drain: None,
            reports: Vec::new(),
        }
    }

    /// Takes note of something.
    pub fn observe(&mut self, input: Input, now: Timestamp) {
        match input {
            Input::Notice(notice, ticket) => self.receive(notice, ticket, now),
            Input::Node(node) => self.see_node(&node, now),
            Input::NodeDeleted { uid } => self.lose_node(&uid, now),
            Input::NodeReassigned(name) => self.nodes.remove(&name),
            Input::Orphans(answer) => self.orphans_found(answer),
            Input::Claimed => self.resolver.resume(now),
            Input::Remembered(facts) => self.learning_name(|resolver| resolver.remember(facts)),
            Input::Described(answer) => self.learning_name(|resolver| resolver.described(answer)),
            Input::Searched(answer) => self.searched(answer, now),
            Input::GroupChecked(answer) => self.resolver.group_checked(answer),
            Input::Patched(answer) => self.patched(answer, now),
            Input::Hook(hook, answer) => self.hook_answered(&hook, answer, now),
            Input::Directive(directive) => self.retiring.directive = Some(*directive),
            Input::Handling(handling) => self.handling = Some(handling),
            Input::Retired(answer) => self.retirement_answered(answer, now),
            Input::Worker => self.worker.granted(now),
            Input::Drain(input) => {
                if let Some(drain) = &mut self.drain {
                    self.reports.extend(drain.observe(input, now));
                }
            }
        }
    }

    /// Works out what to do now. Call it after observing, and again at [`Decision::wake`].
    pub fn decide(&mut self, now: Timestamp) -> Decision {
        let mut out = Effects::new(now);
        self.reports.drain(..).for_each(|report| out.report(report));
        self.resolve(&mut out);
        if self.resolver.is_in_doubt(&mut out) {
            return out.finish(false);
        }
        self.review(&mut out);
        if !self.config.dry_run {
            self.retire(&mut out);
        }
        let drained = self.advance(&mut out);
        if !self.config.dry_run {
            self.answer_hooks(drained, &mut out);
        }
        self.answer_launches(&mut out);
        self.settle_reasons(drained, &mut out);
        if !self.config.dry_run {
            self.mark(&mut out);
        }
        self.settle_messages(&mut out);
        self.follow_instance(&mut out);
        let closed = self.is_closed(&mut out);
        out.finish(closed)
    }

    /// The record as it should be, which the Node's copy may not show yet.
    pub fn record(&self) -> &Record {
        &self.record
    }

    /// The instance's Node, or the newest of them.
    pub fn node(&self) -> Option<&Arc<Node>> {
        self.nodes.newest()
    }

    /// Whether it has no Node, and nothing to do unless one turns up.
    pub fn only_awaits_node(&self) -> bool {
        let busy = !self.inbox.is_empty() || self.record.any_at(Stage::Open) || self.retirement().is_some();
        self.nodes.newest().is_none() && !busy && !self.is_completing_launch()
    }

    /// What EC2 last said about the instance.
    pub fn facts(&self) -> Option<&InstanceInfo> {
        self.resolver.facts()
    }

    fn is_closed(&self, out: &mut Effects) -> bool {
        let busy = !(self.inbox.is_empty() && self.held.is_empty() && self.launches.is_empty())
            || self.drain.is_some()
            || self.resolver.is_resuming()
            || (self.retirement().is_some() && !self.retiring.is_done());
        if busy {
            return false;
        }
        if self.nodes.newest().is_some() {
            return self.record.reasons.is_empty() && self.is_written();
        }
        // An instance can be doomed while it still boots, and a deleted Node can register again. One that turns up in
        // time must be marked too.
        let may_join = !self.resolver.is_gone();
        let since = |reason: &Reason| self.node_vanished.map_or(reason.since, |vanished| vanished.max(reason.since));
        let mut awaited = self.record.at(Stage::Settled).filter(|reason| may_join && reason.event.deadline.is_some());
        !self.record.any_at(Stage::Open) && awaited.all(|reason| out.due(since(reason).plus(JOIN_WINDOW)))
    }
}
