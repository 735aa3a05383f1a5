//! The Nodes of an instance.
//!
//! There is usually one. But an instance whose name changes registers again and leaves its pods on the older Node, and
//! deleting a Node stops none of the pods that are bound to its name.

use std::{cmp::Reverse, sync::Arc};

use jiff::Timestamp;

use super::{
    Case,
    mark::{self, Writer},
    resolve::Resolver,
};
use crate::{InstanceInfo, Node, Readiness, Record, model::marks::Part};

/// Newest first, and no name twice.
#[derive(Debug, Default)]
pub(super) struct Nodes(Vec<Entry>);

#[derive(Debug)]
pub(super) struct Entry {
    /// As last seen.
    pub node: Arc<Node>,
    pub deleted: bool,
    pub writer: Writer,
}

impl Nodes {
    /// The Node that the instance's kubelet reports on.
    pub fn newest(&self) -> Option<&Arc<Node>> {
        self.registered().next().map(|entry| &entry.node)
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.0.iter()
    }

    pub fn registered(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.all().filter(|entry| !entry.deleted)
    }

    pub fn named(&self, name: &str) -> Option<&Entry> {
        self.all().find(|entry| entry.node.name == name)
    }

    pub fn get_mut(&mut self, uid: &str) -> Option<&mut Entry> {
        self.0.iter_mut().find(|entry| !entry.deleted && entry.node.uid == uid)
    }

    /// Whether one of them is open to pods, and not because it cannot be cordoned.
    pub fn any_uncordoned(&self) -> bool {
        self.registered().any(|entry| !entry.node.unschedulable && entry.writer.error.is_none())
    }

    pub fn add_deleted(&mut self, name: String) {
        if self.named(&name).is_none() {
            let node = Arc::new(Node { name, ..Node::default() });
            self.0.push(Entry { node, deleted: true, writer: Writer::default() });
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|entry| entry.node.name != name);
    }

    /// Returns what the Node was, unless it is new.
    fn put(&mut self, node: &Arc<Node>) -> Option<Arc<Node>> {
        if let Some(entry) = self.get_mut(&node.uid) {
            node.forget_lifted(&mut entry.writer.changes);
            return Some(std::mem::replace(&mut entry.node, Arc::clone(node)));
        }
        self.remove(&node.name);
        self.0.push(Entry { node: Arc::clone(node), deleted: false, writer: Writer::default() });
        self.0.sort_by_key(|entry| Reverse(entry.node.created));
        None
    }
}

impl Entry {
    pub fn is_unreachable(&self) -> bool {
        self.node.readiness == Readiness::Unreachable
    }
}

impl Case {
    pub(super) fn see_node(&mut self, node: &Arc<Node>, now: Timestamp) {
        // Nodes arrive from the index and in replies, which overtake each other.
        let is_news =
            |known: &Entry| node.version > known.node.version || (known.deleted && node.uid != known.node.uid);
        if self.nodes.named(&node.name).is_none_or(is_news) {
            self.adopt_node(node, now);
        }
    }

    pub(super) fn adopt_node(&mut self, node: &Arc<Node>, now: Timestamp) {
        let before = self.nodes.put(node);
        let own = self.own_record(node);
        self.read_record(node);
        if self.needs_name() {
            self.resolver.resume(now);
        }
        // Marks are written in one patch with the record, so the Node's copy is the truth about them. Those that an
        // earlier instance left on a Node that this one has taken over are lifted like its own.
        let taken_over = node.instance().as_ref() != Some(&self.record.instance);
        if let Some(stored) = own.or(node.stored.record().filter(|_| taken_over))
            && let Some(entry) = self.nodes.get_mut(&node.uid)
            && (!entry.writer.is_refused(Part::Record) || before.as_ref().is_none_or(|it| it.stored != node.stored))
        {
            entry.writer.changes.clone_from(&stored.changes);
        }
        if before.as_ref().is_none_or(|before| before.boot_id != node.boot_id)
            && self.record.reasons.iter().any(|reason| reason.keeps_cordoned() && !self.has_boot_of(reason))
        {
            self.resolver.doubt(now);
        }
        match before {
            Some(before) if self.nodes.newest() == Some(node) => self.reports.extend(mark::news(&before, node)),
            Some(_) => {}
            None => self.meet_node(node, now),
        }
    }

    fn read_record(&mut self, node: &Node) {
        match self.own_record(node).filter(|_| !self.config.dry_run) {
            Some(stored) if self.is_trusted(node) => self.record.absorb(stored),
            Some(stored) => self.record.absorb_endings(stored),
            None => {}
        }
    }

    /// Whether a record cannot be believed until EC2 has told the instance's name.
    pub(super) fn needs_name(&self) -> bool {
        let unread = |entry: &Entry| self.own_record(&entry.node).is_some() && !self.is_trusted(&entry.node);
        self.facts().is_none() && self.nodes.registered().any(unread)
    }

    /// Takes in EC2's facts, and then the record of a Node that they show to have the instance's name.
    pub(super) fn learning_name(&mut self, learn: impl FnOnce(&mut Resolver)) {
        let unread: Vec<_> =
            self.nodes.registered().map(|it| Arc::clone(&it.node)).filter(|it| !self.is_trusted(it)).collect();
        learn(&mut self.resolver);
        for node in unread {
            self.read_record(&node);
        }
    }

    /// Whether the Node's record speaks for the instance. A kubelet registers with any provider id it likes, and must
    /// not get another instance drained that way. So it takes the first Node, or one that has the instance's name.
    pub(super) fn is_trusted(&self, node: &Node) -> bool {
        let names = [self.facts().and_then(InstanceInfo::host), Some(self.record.instance.as_str())];
        names.contains(&Some(node.host())) || self.nodes.registered().all(|other| other.node.created >= node.created)
    }

    pub(super) fn lose_node(&mut self, uid: &str, now: Timestamp) {
        if let Some(entry) = self.nodes.get_mut(uid) {
            (entry.deleted, self.node_vanished) = (true, Some(now));
            // Most Nodes are deleted because their instance is gone, which would end the drain.
            self.resolver.outdate(now);
        }
    }

    /// The Node's record, unless it is another instance's.
    pub(super) fn own_record<'a>(&self, node: &'a Node) -> Option<&'a Record> {
        node.stored.record().filter(|stored| stored.instance == self.record.instance)
    }

    /// The Nodes on which pods of the instance can be.
    pub(super) fn nodes_to_drain(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.all().filter(|entry| !(entry.deleted && self.resolver.is_off())).map(|entry| &entry.node)
    }
}
