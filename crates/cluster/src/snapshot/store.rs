//! Keeps a [`Snapshot`] up to date, with one copy of whatever its objects have in common.

use std::{collections::HashSet, hash::Hash, sync::Arc};

use serde::{Deserialize, de::DeserializeOwned};
use vacate_scheduling::{AttachLimits, Claim, Identity, Labels, Needs, NodeInfo, Snapshot, Table, Volume};

use super::{objects::Named, pod::Listed};
use crate::wire::Slim;

#[derive(Default)]
pub(super) struct Store {
    pub snapshot: Snapshot,
    identities: Pool<Identity>,
    needs: Pool<Needs>,
    volumes: Pool<Volume>,
    words: Pool<str>,
}

/// One copy of each value.
struct Pool<T: ?Sized> {
    values: HashSet<Arc<T>>,
    /// The size at which to let go of those that nothing uses any more.
    sweep_at: usize,
}

impl<T: ?Sized> Default for Pool<T> {
    fn default() -> Self {
        Self { values: HashSet::new(), sweep_at: 0 }
    }
}

impl<T: ?Sized + Hash + Eq> Pool<T> {
    fn share(&mut self, value: &mut Arc<T>) {
        if let Some(known) = self.values.get(value) {
            *value = Arc::clone(known);
            return;
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_at = self.values.len() + self.values.len() / 4 + 16;
        }
        self.values.insert(Arc::clone(value));
    }
}

impl Store {
    pub fn forget_node(&mut self, node: &str) {
        Arc::make_mut(&mut self.snapshot.nodes).remove(node);
        Arc::make_mut(&mut self.snapshot.pods).remove(node);
    }

    fn remove_pod(&mut self, node: &str, name: &str) {
        if self.snapshot.pods.get(node).is_some_and(|pods| pods.contains_key(name)) {
            let table = Arc::make_mut(&mut self.snapshot.pods);
            if table.get_mut(node).map(Arc::make_mut).is_some_and(|pods| pods.remove(name).is_some() && pods.is_empty())
            {
                table.remove(node);
            }
        }
    }
}

/// An object of one of the kinds that make up a snapshot.
pub(super) trait Part {
    fn put(self, store: &mut Store);
    fn remove(self, store: &mut Store);
    /// Removes all of its kind.
    fn clear(store: &mut Store);
}

impl Part for Listed {
    fn put(self, store: &mut Store) {
        store.remove_pod(Snapshot::PENDING, &self.name);
        let Some(mut pod) = self.info else { return store.remove_pod(&self.node, &self.name) };
        store.identities.share(&mut pod.identity);
        store.needs.share(&mut pod.needs);
        let pods = Arc::make_mut(&mut store.snapshot.pods).entry(self.node.into()).or_default();
        Arc::make_mut(pods).insert(self.name.into(), pod);
    }

    fn remove(self, store: &mut Store) {
        Self { info: None, ..self }.put(store);
    }

    fn clear(store: &mut Store) {
        store.snapshot.pods = Table::default();
    }
}

/// What has a table to itself.
trait Row: Sized {
    fn table(snapshot: &mut Snapshot) -> &mut Table<Self>;

    fn shared(self, _store: &mut Store) -> Arc<Self> {
        Arc::new(self)
    }
}

impl<T: Row> Part for Named<T> {
    fn put(self, store: &mut Store) {
        let row = self.value.shared(store);
        Arc::make_mut(T::table(&mut store.snapshot)).insert(self.name.into(), row);
    }

    fn remove(self, store: &mut Store) {
        Arc::make_mut(T::table(&mut store.snapshot)).remove(self.name.as_str());
    }

    fn clear(store: &mut Store) {
        *T::table(&mut store.snapshot) = Table::default();
    }
}

impl Row for NodeInfo {
    fn table(snapshot: &mut Snapshot) -> &mut Table<Self> {
        &mut snapshot.nodes
    }

    fn shared(mut self, store: &mut Store) -> Arc<Self> {
        self.labels.iter_mut().flat_map(|(key, value)| [key, value]).for_each(|word| store.words.share(word));
        Arc::new(self)
    }
}

impl Row for Volume {
    fn table(snapshot: &mut Snapshot) -> &mut Table<Self> {
        &mut snapshot.volumes
    }

    fn shared(self, store: &mut Store) -> Arc<Self> {
        let mut volume = Arc::new(self);
        store.volumes.share(&mut volume);
        volume
    }
}

impl Row for Claim {
    fn table(snapshot: &mut Snapshot) -> &mut Table<Self> {
        &mut snapshot.claims
    }
}

impl Row for AttachLimits {
    fn table(snapshot: &mut Snapshot) -> &mut Table<Self> {
        &mut snapshot.attach_limits
    }
}

impl Row for Labels {
    fn table(snapshot: &mut Snapshot) -> &mut Table<Self> {
        &mut snapshot.namespaces
    }
}

/// Builds a [`Snapshot`] from objects in JSON, just as the cache does from the API server's.
#[derive(Default)]
pub struct SnapshotReader(Store);

impl SnapshotReader {
    /// Adds an object, or replaces the one of its `kind` and name.
    pub fn read(&mut self, json: &str) -> serde_json::Result<()> {
        #[derive(Deserialize)]
        struct Typed {
            kind: String,
        }
        match serde_json::from_str::<Typed>(json)?.kind.as_str() {
            "Node" => self.put::<Named<NodeInfo>>(json),
            "Pod" => self.put::<Listed>(json),
            "PersistentVolumeClaim" => self.put::<Named<Claim>>(json),
            "PersistentVolume" => self.put::<Named<Volume>>(json),
            "CSINode" => self.put::<Named<AttachLimits>>(json),
            "Namespace" => self.put::<Named<Labels>>(json),
            other => Err(serde::de::Error::custom(format!("a {other} is no part of a snapshot"))),
        }
    }

    fn put<T: Part>(&mut self, json: &str) -> serde_json::Result<()>
    where
        Slim<T>: DeserializeOwned,
    {
        serde_json::from_str::<Slim<T>>(json).map(|item| item.object.put(&mut self.0))
    }

    /// A snapshot of what has been read.
    pub fn snapshot(&self) -> Snapshot {
        self.0.snapshot.clone()
    }
}
