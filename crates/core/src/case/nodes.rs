//! The Nodes of an instance.
//!
//! There is usually one. But an instance whose name changes registers again and leaves its pods on the older Node, and
//! deleting a Node stops none of the pods that are bound to its name.
//!
//! Events, webhooks and policies go by the newest Node. A process that starts after a Node's deletion lacks its record,
//! and finds its pods only under the instance's private DNS name or id.

use std::{cmp::Reverse, sync::Arc};

use jiff::Timestamp;

use super::writes::Writes;
use crate::{Node, Readiness, Reason};

#[derive(Debug, Default)]
pub(super) struct Nodes {
    /// Newest first, and no name twice.
    known: Vec<KnownNode>,
    /// When one was last seen deleted.
    vanished: Option<Timestamp>,
}

#[derive(Debug)]
pub(super) struct KnownNode {
    /// As last seen.
    pub node: Arc<Node>,
    pub deleted: bool,
    pub writes: Writes,
}

impl Nodes {
    /// The Node that the instance's kubelet reports on.
    pub fn newest(&self) -> Option<&Arc<Node>> {
        self.registered().next().map(|known| &known.node)
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = &KnownNode> {
        self.known.iter()
    }

    pub fn registered(&self) -> impl DoubleEndedIterator<Item = &KnownNode> {
        self.all().filter(|known| !known.deleted)
    }

    pub fn named(&self, name: &str) -> Option<&KnownNode> {
        self.all().find(|known| known.node.name == name)
    }

    pub fn get_mut(&mut self, uid: &str) -> Option<&mut KnownNode> {
        self.known.iter_mut().find(|known| !known.deleted && known.node.uid == uid)
    }

    /// Whether one of them is open to pods, and not because it cannot be cordoned.
    pub fn any_uncordoned(&self) -> bool {
        self.registered().any(|known| !known.node.unschedulable && known.writes.error().is_none())
    }

    pub fn add_deleted(&mut self, name: String) {
        if self.named(&name).is_none() {
            let node = Arc::new(Node { name, ..Node::default() });
            self.known.push(KnownNode { node, deleted: true, writes: Writes::default() });
        }
    }

    /// Returns whether it was still registered.
    pub fn mark_deleted(&mut self, uid: &str, now: Timestamp) -> bool {
        let Some(known) = self.get_mut(uid) else { return false };
        known.deleted = true;
        self.vanished = Some(now);
        true
    }

    pub fn vanished(&self) -> Option<Timestamp> {
        self.vanished
    }

    /// Whether the machine has not booted since the reason was opened, as far as the Node tells.
    pub fn has_boot_of(&self, reason: &Reason) -> bool {
        let same = |node: &Arc<Node>| node.boot_id.is_empty() || node.boot_id == reason.boot_id;
        reason.boot_id.is_empty() || self.newest().is_none_or(same)
    }

    pub fn remove(&mut self, name: &str) {
        self.known.retain(|known| known.node.name != name);
    }

    /// Returns what the Node was, unless it is new.
    pub fn put(&mut self, node: &Arc<Node>) -> Option<Arc<Node>> {
        if let Some(known) = self.get_mut(&node.uid) {
            known.writes.forget_lifted(node);
            return Some(std::mem::replace(&mut known.node, Arc::clone(node)));
        }
        self.remove(&node.name);
        self.known.push(KnownNode { node: Arc::clone(node), deleted: false, writes: Writes::default() });
        self.known.sort_by_key(|known| Reverse(known.node.created));
        None
    }
}

impl KnownNode {
    pub fn is_unreachable(&self) -> bool {
        self.node.readiness == Readiness::Unreachable
    }
}
