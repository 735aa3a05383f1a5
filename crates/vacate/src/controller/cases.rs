//! The open cases: one task for each instance, started by the first news of it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task::AbortHandle,
};
use tracing::{Instrument, error_span, field};
use vacate_cluster::NodeChange;
use vacate_core::{Handling, InstanceId, InstanceInfo, Node, Notice, planner::HandlingTable, policy::Directive};

use super::{Context, backlog::Backlog, held::Claim, task::Task};

/// How many instances without a Node are looked into at a time, and how many more are watched for one to join.
const NODELESS: usize = 1000;
const AWAITING_NODE: usize = 2000;
/// How many doomed instances whose Node was deleted are watched for it to register again.
const AWAITING_RETURN: usize = 200;
/// How many drained instances have their pods watched at a time. Each watch takes about 25 KiB.
const DRAINED_WATCHED: usize = 64;

/// News for a case.
pub enum Mail {
    Notice(Box<Notice>, Option<Claim>),
    Node(Arc<Node>),
    NodeDeleted(Arc<Node>),
    NodeReassigned(String),
    /// A Node whose provider id does not name this instance seems to be its Node all the same.
    Claimed,
    Directive(Box<Directive>),
    /// [`Cases::handling`] has changed.
    Handling,
}

/// The open cases, while this process leads.
#[derive(Clone, Default)]
pub struct CurrentCases(Arc<Mutex<Option<Arc<Cases>>>>);

impl CurrentCases {
    pub fn set(&self, cases: Option<Arc<Cases>>) {
        *self.0.lock() = cases;
    }

    pub fn node_changed(&self, change: &NodeChange) {
        let cases = self.0.lock().clone();
        cases.inspect(|cases| cases.node_changed(change));
    }
}

pub struct Cases {
    pub context: Arc<Context>,
    /// Bounds the drains that can wait.
    pub workers: Arc<Semaphore>,
    nodeless: Arc<Semaphore>,
    pub awaiting_node: Arc<Semaphore>,
    pub awaiting_return: Arc<Semaphore>,
    pub drained_watched: Arc<Semaphore>,
    backlog: Mutex<Backlog>,
    /// None until the planner has spoken.
    handling: Mutex<Option<HandlingTable>>,
    open: Mutex<HashMap<InstanceId, (mpsc::UnboundedSender<Mail>, AbortHandle)>>,
}

impl Cases {
    /// Opens a case for every Node that has a record.
    pub fn resume(context: Arc<Context>) -> Arc<Self> {
        let room = |count| Arc::new(Semaphore::new(count));
        let cases = Arc::new(Self {
            workers: room(context.settings.workers),
            nodeless: room(NODELESS),
            awaiting_node: room(AWAITING_NODE),
            awaiting_return: room(AWAITING_RETURN),
            drained_watched: room(DRAINED_WATCHED),
            backlog: Mutex::default(),
            handling: Mutex::default(),
            open: Mutex::default(),
            context,
        });
        for node in cases.context.index.recorded() {
            cases.open_for_record(&node);
        }
        cases
    }

    pub fn notify(self: &Arc<Self>, notice: Notice, claim: Option<Claim>) {
        let instance = notice.instance.clone();
        match claim {
            Some(claim) if self.context.index.node(&instance).is_none() && !self.is_open(&instance) => {
                self.backlog.lock().push(notice, claim);
                self.work_off_backlog();
            }
            claim => self.send(&instance, Mail::Notice(Box::new(notice), claim)),
        }
    }

    /// Opens cases for instances without a Node, as far as there is room.
    pub fn work_off_backlog(self: &Arc<Self>) {
        while let Some(instance) = { self.backlog.lock().next() }
            && let Ok(place) = Arc::clone(&self.nodeless).try_acquire_owned()
        {
            self.open(&instance, Some(place));
        }
    }

    fn is_open(&self, instance: &InstanceId) -> bool {
        self.open.lock().contains_key(instance)
    }

    /// Passes on what matters only to a case that is open.
    pub fn tell(&self, instance: &InstanceId, mail: Mail) {
        if let Some((mailbox, _)) = self.open.lock().get(instance) {
            drop(mailbox.send(mail));
        }
    }

    pub fn handling(&self, instance: &InstanceId, facts: Option<&InstanceInfo>) -> Option<Handling> {
        self.handling.lock().as_ref()?.get(instance, facts)
    }

    pub fn has_handling(&self) -> bool {
        self.handling.lock().is_some()
    }

    pub fn set_handling(&self, table: HandlingTable) {
        let mut known = self.handling.lock();
        for (instance, (mailbox, _)) in self.open.lock().iter() {
            let facts = self.context.inventory.get(instance);
            let of = |table: &HandlingTable| table.get(instance, facts.as_deref());
            if known.as_ref().and_then(of) != of(&table) {
                drop(mailbox.send(Mail::Handling));
            }
        }
        *known = Some(table);
    }

    pub fn node_changed(self: &Arc<Self>, change: &NodeChange) {
        let NodeChange { instance, former_instance, before, after } = change;
        let Some(node) = after else {
            if let Some((instance, node)) = instance.as_ref().zip(before.clone()) {
                self.tell(instance, Mail::NodeDeleted(node));
            }
            return;
        };
        if let Some(former) = former_instance {
            // A Node that registers again may have no provider id, or none yet.
            self.tell(former, if instance.is_some() { Mail::NodeReassigned(node.name.clone()) } else { Mail::Claimed });
        }
        if let Some(instance) = instance.as_ref().filter(|it| self.is_open(it) || self.backlog.lock().has(it)) {
            self.send(instance, Mail::Node(Arc::clone(node)));
        } else if former_instance.is_some() || before.as_ref().is_none_or(|before| before.stored != node.stored) {
            self.open_for_record(node);
        }
    }

    fn open_for_record(self: &Arc<Self>, node: &Node) {
        // In a dry run, the records are a real controller's.
        let Some(record) = node.stored.record().filter(|_| !self.context.config.dry_run) else { return };
        match self.context.index.named(&node.name) {
            // One that has taken over the Node lifts the marks that the last instance left there.
            Some((node, Some(filed))) if filed == record.instance || node.instance().as_ref() != Some(&filed) => {
                self.send(&filed, Mail::Node(node));
            }
            _ => self.send(&record.instance, Mail::Claimed),
        }
    }

    fn send(self: &Arc<Self>, instance: &InstanceId, mail: Mail) {
        self.open(instance, None);
        self.tell(instance, mail);
    }

    /// Starts the instance's task unless it runs, and hands it the notices that were waiting.
    fn open(self: &Arc<Self>, instance: &InstanceId, place: Option<OwnedSemaphorePermit>) {
        let mut open = self.open.lock();
        // A closed mailbox is that of a task that panicked. Its successor carries on from the record.
        if open.get(instance).is_none_or(|(mailbox, _)| mailbox.is_closed()) {
            let (sender, mailbox) = mpsc::unbounded_channel();
            let task = Task::new(Arc::clone(self), instance.clone(), mailbox, place);
            // At the level of errors, so that its fields are there at every log level.
            let span = error_span!(parent: None, "instance", %instance, node = field::Empty);
            open.insert(instance.clone(), (sender, tokio::spawn(task.run().instrument(span)).abort_handle()));
        }
        drop(open);
        let waiting = self.backlog.lock().take(instance);
        for (notice, claim) in waiting {
            self.tell(instance, Mail::Notice(notice, Some(claim)));
        }
    }

    /// Closes a case, unless it has mail. Both happen under one lock, so no mail is lost.
    pub fn close(&self, instance: &InstanceId, mailbox: &mpsc::UnboundedReceiver<Mail>) -> bool {
        let mut open = self.open.lock();
        mailbox.is_empty() && open.remove(instance).is_some()
    }

    /// Stops every task where it stands.
    pub fn abandon(&self) {
        self.open.lock().drain().for_each(|(_, (_, task))| task.abort());
        *self.backlog.lock() = Backlog::default();
    }
}
