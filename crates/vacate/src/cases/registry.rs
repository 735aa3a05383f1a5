//! The open cases: one for each instance, opened by the first news of it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};
use vacate_cluster::{NodeChange, NodeIndex};
use vacate_core::{Handling, InstanceId, InstanceInfo, Node, Notice, planner::HandlingTable, policy::Directive};

use super::backlog::Backlog;
use crate::messages::Receipt;

/// How many instances without a Node are looked into at a time, and how many more are watched for one to join.
const NODELESS: usize = 1000;
const AWAITING_NODE: usize = 2000;
/// How many doomed instances whose Node was deleted are watched for it to register again.
const AWAITING_RETURN: usize = 200;
/// How many drained instances have their pods watched at a time. Each watch takes about 25 KiB.
const DRAINED_WATCHED: usize = 64;

/// News for a case.
pub enum Mail {
    Notice(Box<Notice>, Option<Receipt>),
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

/// A case that has been opened, and needs a driver.
pub struct Opened {
    pub instance: InstanceId,
    pub mailbox: mpsc::UnboundedReceiver<Mail>,
    /// Its share of the bound on instances without a Node.
    pub place: Option<OwnedSemaphorePermit>,
}

pub struct Cases {
    pub index: NodeIndex,
    dry_run: bool,
    opened: mpsc::UnboundedSender<Opened>,
    /// Bounds the drains that can wait.
    pub workers: Arc<Semaphore>,
    nodeless: Arc<Semaphore>,
    pub awaiting_node: Arc<Semaphore>,
    pub awaiting_return: Arc<Semaphore>,
    pub drained_watched: Arc<Semaphore>,
    /// Tells the planner that a Node has got a spot warning.
    pub warned: Notify,
    backlog: Mutex<Backlog>,
    /// None until the planner has spoken.
    handling: Mutex<Option<HandlingTable>>,
    open: Mutex<HashMap<InstanceId, mpsc::UnboundedSender<Mail>>>,
}

impl Cases {
    /// Opens a case for every Node that has a record.
    pub fn resume(index: NodeIndex, workers: usize, dry_run: bool) -> (Arc<Self>, mpsc::UnboundedReceiver<Opened>) {
        let (opened, to_drive) = mpsc::unbounded_channel();
        let room = |count| Arc::new(Semaphore::new(count));
        let cases = Arc::new(Self {
            workers: room(workers),
            nodeless: room(NODELESS),
            awaiting_node: room(AWAITING_NODE),
            awaiting_return: room(AWAITING_RETURN),
            drained_watched: room(DRAINED_WATCHED),
            warned: Notify::new(),
            backlog: Mutex::default(),
            handling: Mutex::default(),
            open: Mutex::default(),
            index,
            dry_run,
            opened,
        });
        for node in cases.index.recorded() {
            cases.open_for_record(&node);
        }
        (cases, to_drive)
    }

    pub fn notify(&self, notice: Notice, receipt: Option<Receipt>) {
        let instance = notice.instance.clone();
        match receipt {
            Some(receipt) if self.index.node(&instance).is_none() && !self.is_open(&instance) => {
                self.backlog.lock().push(notice, receipt);
                self.work_off_backlog();
            }
            receipt => self.send(&instance, Mail::Notice(Box::new(notice), receipt)),
        }
    }

    /// Passes on notices that no message waits on.
    pub fn notify_all(&self, notices: Vec<Notice>) {
        for notice in notices {
            self.notify(notice, None);
        }
    }

    /// Opens cases for instances without a Node, as far as there is room.
    pub fn work_off_backlog(&self) {
        while let Some(instance) = { self.backlog.lock().next() }
            && let Ok(place) = Arc::clone(&self.nodeless).try_acquire_owned()
        {
            self.open(&instance, Some(place));
        }
    }

    pub fn is_open(&self, instance: &InstanceId) -> bool {
        self.open.lock().contains_key(instance)
    }

    /// Passes on what matters only to a case that is open.
    pub fn tell(&self, instance: &InstanceId, mail: Mail) {
        if let Some(mailbox) = self.open.lock().get(instance) {
            drop(mailbox.send(mail));
        }
    }

    pub fn handling(&self, instance: &InstanceId, info: Option<&InstanceInfo>) -> Option<Handling> {
        self.handling.lock().as_ref()?.get(instance, info)
    }

    pub fn set_handling(&self, table: HandlingTable) {
        let mut known = self.handling.lock();
        let same_groups = known.as_ref().filter(|known| known.groups == table.groups);
        for (instance, mailbox) in self.open.lock().iter() {
            if same_groups.is_none_or(|known| known.instances.get(instance) != table.instances.get(instance)) {
                drop(mailbox.send(Mail::Handling));
            }
        }
        *known = Some(table);
    }

    pub fn node_changed(&self, change: &NodeChange) {
        let NodeChange { instance, former_instance, before, after } = change;
        let Some(node) = after else {
            if let Some((instance, node)) = instance.as_ref().zip(before.clone()) {
                self.tell(instance, Mail::NodeDeleted(node));
            }
            return;
        };
        if node.has_spot_warning() && !before.as_ref().is_some_and(|before| before.has_spot_warning()) {
            self.warned.notify_one();
        }
        if let Some(former) = former_instance {
            // A Node that registers again may have no provider id, or none yet.
            self.tell(former, if instance.is_some() { Mail::NodeReassigned(node.name.clone()) } else { Mail::Claimed });
        }
        if let Some(instance) = instance.as_ref().filter(|it| self.is_open(it) || self.backlog.lock().has(it)) {
            self.send(instance, Mail::Node(Arc::clone(node)));
        } else if former_instance.is_some() || node.has_new_record(before.as_deref()) {
            self.open_for_record(node);
        }
    }

    fn open_for_record(&self, node: &Node) {
        // In a dry run, the records are a real controller's.
        let Some(record) = node.stored.record().filter(|_| !self.dry_run) else { return };
        match self.index.named(&node.name) {
            // One that has taken over the Node lifts the marks that the last instance left there.
            Some((node, Some(filed))) if filed == record.instance || node.instance().as_ref() != Some(&filed) => {
                self.send(&filed, Mail::Node(node));
            }
            _ => self.send(&record.instance, Mail::Claimed),
        }
    }

    fn send(&self, instance: &InstanceId, mail: Mail) {
        self.open(instance, None);
        self.tell(instance, mail);
    }

    /// Opens the instance's case unless it is open, and hands it the notices that were waiting.
    fn open(&self, instance: &InstanceId, place: Option<OwnedSemaphorePermit>) {
        self.open.lock().entry(instance.clone()).or_insert_with(|| {
            let (sender, mailbox) = mpsc::unbounded_channel();
            drop(self.opened.send(Opened { instance: instance.clone(), mailbox, place }));
            sender
        });
        let waiting = self.backlog.lock().take(instance);
        for (notice, receipt) in waiting {
            self.tell(instance, Mail::Notice(notice, Some(receipt)));
        }
    }

    /// Closes a case, unless it has mail. Both happen under one lock, so no mail is lost.
    pub fn close(&self, instance: &InstanceId, mailbox: &mpsc::UnboundedReceiver<Mail>) -> bool {
        let mut open = self.open.lock();
        mailbox.is_empty() && open.remove(instance).is_some()
    }
}
