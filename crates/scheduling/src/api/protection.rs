//! The annotations by which a pod asks not to be disrupted.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{TimeExt, parse_duration};

/// A pod's request not to be disrupted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protection {
    /// The annotation that makes it.
    pub annotation: &'static str,
    /// When it lapses.
    pub until: Timestamp,
}

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const DO_NOT_DISRUPT: [&str; 2] = ["vacate.dev/do-not-disrupt", "karpenter.sh/do-not-disrupt"];
/// Longer than init containers that do real work take.
const LONGEST_START: Duration = Duration::from_hours(24);

impl Protection {
    /// What is left of it for a pod that has been unable to start since then. Such a pod has no work to lose.
    #[must_use]
    pub fn unless_stalled(self, since: Option<Timestamp>) -> Self {
        Self { until: since.map_or(self.until, |since| self.until.min(since.plus(LONGEST_START))), ..self }
    }

    /// The protection that a pod's annotations ask for. The value may also be a duration from the pod's start, as
    /// Karpenter allows.
    pub fn of(annotations: &BTreeMap<String, String>, started: Option<Timestamp>) -> Option<Self> {
        Self::longest(DO_NOT_DISRUPT.into_iter().chain([SAFE_TO_EVICT]), annotations, started)
    }

    /// The same for a static pod or a `DaemonSet`'s, on which cluster-autoscaler ignores its annotation.
    pub fn of_daemon(annotations: &BTreeMap<String, String>, started: Option<Timestamp>) -> Option<Self> {
        Self::longest(DO_NOT_DISRUPT.into_iter(), annotations, started)
    }

    fn longest(
        keys: impl Iterator<Item = &'static str>,
        annotations: &BTreeMap<String, String>,
        started: Option<Timestamp>,
    ) -> Option<Self> {
        let asked = keys.filter_map(|annotation| {
            let until = match (annotation, annotations.get(annotation)?.as_str()) {
                (SAFE_TO_EVICT, value) => (value == "false").then_some(Timestamp::MAX)?,
                (_, "true") => Timestamp::MAX,
                (_, value) => {
                    let duration = parse_duration(value).filter(|duration| !duration.is_zero())?;
                    started.map_or(Timestamp::MAX, |started| started.plus(duration))
                }
            };
            Some(Self { annotation, until })
        });
        asked.max_by_key(|protection| protection.until)
    }
}
