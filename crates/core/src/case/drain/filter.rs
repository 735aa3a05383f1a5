//! Which pods go, and in what order. The filters are those of `kubectl drain --force`.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::DrainOptions;
use crate::{
    CallResult, Mode, Pod,
    case::{DrainRequest, Effect, protocol::Effects},
};

/// The highest priority that a user's class can have.
const HIGHEST_USER_PRIORITY: i64 = 1_000_000_000;

/// What is to become of a pod.
pub(super) enum Treatment {
    Stay,
    Go(Tier),
    /// It has nothing to lose, and is evicted only to tidy up.
    Finished,
    /// Its `DaemonSet` is being looked up.
    Undecided,
    /// A setting forbids its eviction.
    Refuse(&'static str),
    /// It runs this controller.
    Last,
}

/// The order in which pods go. Each may depend on those after it while it stops.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    Ordinary,
    /// Such as one that serves the others' volumes.
    HighestPriority,
    Critical,
    DaemonSet,
    CriticalDaemonSet,
}

/// A drain's pods, by their treatment.
#[derive(Default)]
pub(super) struct SortedPods<'a> {
    pub tiers: BTreeMap<Tier, Vec<&'a Arc<Pod>>>,
    pub staying: Vec<&'a Arc<Pod>>,
    pub finished: Vec<&'a Arc<Pod>>,
    pub undecided: Vec<Arc<Pod>>,
    /// Each with why.
    pub refused: Vec<(&'a Arc<Pod>, &'static str)>,
    pub own: Option<&'a Arc<Pod>>,
}

impl<'a> SortedPods<'a> {
    /// Those that are to go and run elsewhere.
    pub fn moving(&self) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.tiers.range(..Tier::DaemonSet).flat_map(|(_, pods)| pods).copied()
    }
}

#[derive(Debug, Default)]
pub(super) struct Filter {
    /// By the `DaemonSet`'s UID: whether it exists, once that is known.
    daemon_sets: BTreeMap<String, Option<bool>>,
}

impl Filter {
    pub fn found(&mut self, pod: &Pod, exists: &CallResult<bool>) {
        // In doubt the pod stays, like every other of its kind.
        self.daemon_sets.extend(pod.daemon_set().map(|owner| (owner.uid.clone(), Some(*exists != Ok(false)))));
    }

    pub fn sort<'a>(&mut self, pods: &'a [Arc<Pod>], options: &DrainOptions<'_>, out: &mut Effects) -> SortedPods<'a> {
        let mut sorted = SortedPods::default();
        for pod in pods {
            match self.treat(pod, options, out) {
                Treatment::Go(tier) => sorted.tiers.entry(tier).or_default().push(pod),
                Treatment::Stay => sorted.staying.push(pod),
                Treatment::Finished => sorted.finished.push(pod),
                Treatment::Last => sorted.own = Some(pod),
                Treatment::Undecided => sorted.undecided.push(Arc::clone(pod)),
                Treatment::Refuse(why) => sorted.refused.push((pod, why)),
            }
        }
        sorted
    }

    pub fn treat(&mut self, pod: &Arc<Pod>, options: &DrainOptions<'_>, out: &mut Effects) -> Treatment {
        if let Some(owner) = pod.daemon_set().filter(|owner| !self.daemon_sets.contains_key(&owner.uid)) {
            // Only Kubernetes' own kind can be looked up with the permissions that vacate has.
            let built_in = matches!(owner.group.as_str(), "" | "apps" | "extensions");
            self.daemon_sets.insert(owner.uid.clone(), (!built_in).then_some(true));
            if built_in {
                out.emit(Effect::Drain(DrainRequest::FindDaemonSet(Arc::clone(pod)), options.priority));
            }
        }
        self.treatment(pod, options, out.now)
    }

    pub fn would_evict(&self, pod: &Pod, options: &DrainOptions<'_>, now: Timestamp) -> bool {
        matches!(self.treatment(pod, options, now), Treatment::Go(_) | Treatment::Finished | Treatment::Last)
    }

    fn treatment(&self, pod: &Pod, options: &DrainOptions<'_>, now: Timestamp) -> Treatment {
        let config = options.config();
        match pod.daemon_set().map(|owner| self.daemon_sets.get(&owner.uid).copied().flatten()) {
            _ if pod.is_inert() => Treatment::Stay,
            _ if pod.finished => Treatment::Finished,
            _ if config.own_pod.as_ref().is_some_and(|own| pod.is(own)) => match config.mode {
                Mode::Queue => Treatment::Last,
                // Its work is here, and nowhere else.
                Mode::Imds => Treatment::Stay,
            },
            Some(None) => Treatment::Undecided,
            Some(Some(true)) if options.stops_daemon_sets() => match pod.critical {
                // Those that replace the stopped ones have nothing to flush.
                _ if options.is_latecomer(pod, now) => Treatment::Stay,
                true => Treatment::Go(Tier::CriticalDaemonSet),
                false => Treatment::Go(Tier::DaemonSet),
            },
            Some(Some(true)) if config.refuse_daemon_sets => Treatment::Refuse("ignore-daemon-sets is false"),
            Some(Some(true)) => Treatment::Stay,
            _ if pod.local_data && config.refuse_local_data && pod.deletion.is_none() => {
                Treatment::Refuse("it has an emptyDir and delete-local-data is false")
            }
            _ if pod.critical => Treatment::Go(Tier::Critical),
            _ if pod.priority >= HIGHEST_USER_PRIORITY => Treatment::Go(Tier::HighestPriority),
            _ => Treatment::Go(Tier::Ordinary),
        }
    }
}
