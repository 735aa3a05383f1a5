//! Keeping the [`Catalog`] filled and current.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::PlannerEffect;
use crate::{
    CallResult, Catalog, CatalogEntry, CatalogKey, FailureKind, TimeExt,
    effects::{Effects, Retry},
};

const SPOT_LIFE: Duration = Duration::from_hours(1);
/// As Karpenter has it.
const LIFE: Duration = Duration::from_hours(12);
/// The longest pause after a failure, and that while the answers would only be reported.
const PAUSE: Duration = Duration::from_mins(5);
const IDLE_PAUSE: Duration = Duration::from_hours(1);

/// Makes one call of each kind at a time, so that a kind that is denied costs one call and delays no other.
#[derive(Default)]
pub(super) struct CatalogReader {
    pub catalog: Arc<Catalog>,
    wanted: BTreeSet<CatalogKey>,
    /// A policy goes by the answers.
    is_needed: bool,
    /// When each key is to be asked again.
    expiry: HashMap<CatalogKey, Timestamp>,
    calls: [Retry; CatalogKey::KINDS],
}

impl CatalogReader {
    /// What is no longer wanted is kept: AWS has only so many instance types, and a new template version is rare.
    pub fn want(&mut self, keys: BTreeSet<CatalogKey>, is_needed: bool) {
        self.wanted = keys;
        if !mem::replace(&mut self.is_needed, is_needed) && is_needed {
            self.calls.iter_mut().filter(|call| !call.is_in_flight()).for_each(Retry::succeeded);
        }
    }

    pub fn read(&mut self, out: &mut Effects<PlannerEffect>) {
        let now = out.now;
        for key in self.wanted.iter().filter(|key| self.expiry.get(key).is_none_or(|expiry| *expiry <= now)) {
            if self.calls[key.kind()].start(out) {
                out.emit(PlannerEffect::LookUp { key: key.clone(), is_needed: self.is_needed });
            }
        }
    }

    /// An entry stays until a newer one takes its place.
    pub fn answered(&mut self, key: CatalogKey, answer: CallResult<Option<CatalogEntry>>, now: Timestamp) {
        let (catalog, call) = (Arc::make_mut(&mut self.catalog), &mut self.calls[key.kind()]);
        let pause = if self.is_needed { PAUSE } else { IDLE_PAUSE };
        // A rejection is about this key alone.
        let failure = answer.as_ref().err().filter(|failure| failure.kind != FailureKind::Rejected);
        catalog.failures[key.kind()] = failure.cloned();
        match failure.map(|failure| failure.kind) {
            Some(FailureKind::Denied) => drop(call.failed_for(pause)),
            Some(_) => drop(call.failed_up_to(pause)),
            None => {
                call.succeeded();
                let life = if matches!(key, CatalogKey::Spot(_)) { SPOT_LIFE } else { LIFE };
                let entry = answer.ok().flatten();
                self.expiry.insert(key.clone(), now.plus(if entry.is_some() { life } else { IDLE_PAUSE }));
                catalog.entries.extend(entry.map(|entry| (key, entry)));
            }
        }
    }
}
