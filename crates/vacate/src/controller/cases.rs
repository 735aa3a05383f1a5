//! The open cases: one task for each instance, started by the first news of it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, mpsc},
    task::AbortHandle,
};
use tracing::{Instrument, error_span, field};
use vacate_cluster::NodeChange;
use vacate_core::{
    InstanceId, Node, Notice,
    policy::{Action, Directive, Handling},
};

use super::{Context, held::Claim, task::Task};

/// News for a case.
pub enum Mail {
    Notice(Box<Notice>, Option<Claim>),
    Node(Arc<Node>),
    NodeDeleted(Arc<Node>),
    /// A Node without a provider id has a record that names this instance.
    Claimed,
    Directive(Box<Directive>),
    /// [`Cases::handling`] has changed.
    Handling,
}

pub struct Cases {
    pub context: Arc<Context>,
    /// Bounds the drains that can wait.
    pub workers: Arc<Semaphore>,
    /// None until the planner has spoken.
    handling: Mutex<Option<HashMap<InstanceId, Handling>>>,
    open: Mutex<HashMap<InstanceId, (mpsc::UnboundedSender<Mail>, AbortHandle)>>,
}

impl Cases {
    /// Opens a case for every Node that has a record.
    pub fn resume(context: Arc<Context>) -> Arc<Self> {
        let workers = Arc::new(Semaphore::new(context.settings.workers));
        let cases = Arc::new(Self { context, workers, handling: Mutex::default(), open: Mutex::default() });
        for node in cases.context.index.recorded() {
            cases.open_for_record(&node);
        }
        cases
    }

    pub fn notify(self: &Arc<Self>, notice: Notice, claim: Option<Claim>) {
        self.send(&notice.instance.clone(), Mail::Notice(Box::new(notice), claim));
    }

    /// Passes on what matters only to a case that is open.
    pub fn tell(&self, instance: &InstanceId, mail: Mail) {
        if let Some((mailbox, _)) = self.open.lock().get(instance) {
            drop(mailbox.send(mail));
        }
    }

    pub fn handling(&self, instance: &InstanceId) -> Option<Handling> {
        Some(self.handling.lock().as_ref()?.get(instance).copied().unwrap_or_default())
    }

    /// Has nodes drained that no planner is there to replace.
    pub fn give_up_on_planner(&self) {
        let mut handling = self.handling.lock().clone().unwrap_or_default();
        for action in handling.values_mut().flat_map(|it| [&mut it.rebalance, &mut it.maintenance]) {
            if *action == Action::Replace {
                *action = Action::Drain;
            }
        }
        self.set_handling(handling);
    }

    pub fn set_handling(&self, handling: HashMap<InstanceId, Handling>) {
        let before = self.handling.lock().replace(handling);
        for (instance, (mailbox, _)) in self.open.lock().iter() {
            if before.as_ref().map(|before| before.get(instance).copied().unwrap_or_default())
                != self.handling(instance)
            {
                drop(mailbox.send(Mail::Handling));
            }
        }
    }

    pub fn node_changed(self: &Arc<Self>, change: &NodeChange) {
        let is_open = |instance: &&InstanceId| self.open.lock().contains_key(instance);
        match (change.instance.as_ref().filter(is_open), &change.before, &change.after) {
            (Some(instance), _, Some(node)) => self.send(instance, Mail::Node(Arc::clone(node))),
            (Some(instance), Some(node), None) => self.send(instance, Mail::NodeDeleted(Arc::clone(node))),
            (None, before, Some(node)) if before.as_ref().is_none_or(|before| before.stored != node.stored) => {
                self.open_for_record(node);
            }
            _ => {}
        }
    }

    fn open_for_record(self: &Arc<Self>, node: &Arc<Node>) {
        // In a dry run, the records are a real controller's.
        let Some(record) = node.stored.record().filter(|_| !self.context.config.dry_run) else { return };
        match self.context.index.node(&record.instance) {
            Some(own) if own.uid == node.uid => self.send(&record.instance, Mail::Node(own)),
            None if node.instance().is_none() => self.send(&record.instance, Mail::Claimed),
            _ => {}
        }
    }

    fn send(self: &Arc<Self>, instance: &InstanceId, mail: Mail) {
        let mut open = self.open.lock();
        // A closed mailbox is that of a task that panicked. Its successor carries on from the record.
        if open.get(instance).is_none_or(|(mailbox, _)| mailbox.is_closed()) {
            let (sender, mailbox) = mpsc::unbounded_channel();
            let task = Task::new(Arc::clone(self), instance.clone(), mailbox);
            // At the level of errors, so that its fields are there at every log level.
            let span = error_span!(parent: None, "instance", %instance, node = field::Empty);
            open.insert(instance.clone(), (sender, tokio::spawn(task.run().instrument(span)).abort_handle()));
        }
        if let Some((mailbox, _)) = open.get(instance) {
            drop(mailbox.send(mail));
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
    }
}
