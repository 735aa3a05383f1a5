//! Reading the Auto Scaling groups that policies select.

use std::time::{Duration, Instant};

use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use vacate_core::{
    CallResult, FailureKind,
    planner::{GroupQuery, GroupReading, PlannerInput},
};

use super::extras::Extras;
use crate::{inventory::zones, lookups::Lookups};

/// How often groups are read while instances are coming or going.
const BUSY_INTERVAL: Duration = Duration::from_secs(3);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
/// Throttling is shared with everything in the account, and planned work can wait.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// How long the first reading waits for the inventory, to save asking EC2 twice.
const INVENTORY_WAIT: Duration = Duration::from_secs(5);

pub async fn read(
    lookups: &Lookups,
    cluster_name: Option<&str>,
    interval: Duration,
    mut wanted: watch::Receiver<Option<GroupQuery>>,
    mut busy: watch::Receiver<bool>,
    tell: impl Fn(PlannerInput),
) {
    drop(timeout(INVENTORY_WAIT, lookups.inventory.filled()).await);
    let (mut backoff, mut extras) = (FIRST_BACKOFF, Extras::default());
    while let Ok(Some(query)) = wanted.wait_for(Option::is_some).await.map(|it| it.clone()) {
        let reading = read_once(lookups, cluster_name, query, &mut extras, interval).await;
        let failure = reading.as_ref().err().map(|failure| failure.kind);
        tell(PlannerInput::Groups(reading));
        if let Some(kind) = failure {
            sleep(backoff).await;
            backoff = (backoff * 2).min(if kind == FailureKind::Unavailable { BUSY_INTERVAL } else { LONGEST_BACKOFF });
        } else {
            backoff = FIRST_BACKOFF;
            let soon = BUSY_INTERVAL.min(interval);
            if timeout(soon, wanted.changed()).await.is_err() {
                tokio::select! {
                    () = sleep(interval.saturating_sub(soon)) => {}
                    _ = wanted.changed() => {}
                    _ = busy.wait_for(|it| *it) => {}
                }
            }
        }
    }
}

async fn read_once(
    lookups: &Lookups,
    cluster_name: Option<&str>,
    query: GroupQuery,
    extras: &mut Extras,
    extras_life: Duration,
) -> CallResult<GroupReading> {
    let (aws, inventory) = (lookups.aws.background(), &*lookups.inventory);
    let mut groups = aws.groups(&query.selectors, cluster_name).await?;
    let listed = Instant::now();
    extras.add_to(&mut groups, &aws, &query, extras_life).await?;
    let members =
        groups.iter().flat_map(|group| &group.members).filter(|it| GroupReading::must_describe(it, inventory));
    let unknown = members.map(|member| (member.instance.clone(), member.zone.clone()));
    let described = zones::describe(unknown, async |ids| inventory.instances.describe_each(&ids).await).await;
    // With many groups, or a zone that hangs, all that takes so long that the members will have changed.
    if listed.elapsed() > BUSY_INTERVAL {
        groups = aws.groups(&query.selectors, cluster_name).await?;
        extras.add_to(&mut groups, &aws, &query, Duration::MAX).await?;
    }
    Ok(GroupReading { selectors: query.selectors, groups, described })
}
