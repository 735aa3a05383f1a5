//! Asking EC2 zone by zone. While a zone is impaired, a call that names one of its instances fails or hangs.

use std::collections::{BTreeMap, HashMap};

use futures::{StreamExt, future::join_all, stream};
use vacate_aws::{Described, Instances};
use vacate_core::{CallResult, FailureKind, InstanceId};

/// More than a region has. Kubelets name their own zones, so there could be any number.
pub const MAX_ZONES: usize = 16;
/// How many instances of unknown zone are asked about singly when the call for all of them fails.
const SINGLES: usize = 4;

/// An answer for each instance, given with its zone, or with an empty one if that is not known.
pub async fn describe<F: Future<Output = CallResult<Vec<Described>>>>(
    instances: impl IntoIterator<Item = (InstanceId, String)>,
    call: impl Fn(Vec<InstanceId>) -> F,
) -> HashMap<InstanceId, Described> {
    let mut zones = BTreeMap::<_, Vec<_>>::new();
    instances.into_iter().for_each(|(instance, zone)| zones.entry(zone).or_default().push(instance));
    let calls: Vec<_> = zones.into_iter().map(|(zone, ids)| describe_zone(ids, zone.is_empty(), &call)).collect();
    stream::iter(calls).buffer_unordered(MAX_ZONES).concat().await
}

async fn describe_zone<F: Future<Output = CallResult<Vec<Described>>>>(
    ids: Vec<InstanceId>,
    may_be_mixed: bool,
    call: &impl Fn(Vec<InstanceId>) -> F,
) -> HashMap<InstanceId, Described> {
    let mut answers = HashMap::new();
    for batch in ids.chunks(Instances::BATCH) {
        let failure = match call(batch.to_vec()).await {
            Ok(described) => {
                answers.extend(batch.iter().cloned().zip(described));
                continue;
            }
            Err(failure) => failure,
        };
        // Or one instance in an impaired zone would fail the same call again and again.
        if may_be_mixed && batch.len() > 1 && failure.kind == FailureKind::Unavailable {
            let singles = fastrand::choose_multiple(batch, SINGLES);
            let described = join_all(singles.iter().map(|&id| call(vec![id.clone()]))).await;
            answers
                .extend(singles.into_iter().zip(described).filter_map(|(id, it)| Some((id.clone(), it.ok()?.pop()?))));
        }
        for id in &ids {
            answers.entry(id.clone()).or_insert_with(|| Err(failure.clone()));
        }
        break;
    }
    answers
}
