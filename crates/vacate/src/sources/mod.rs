//! The calls by which notices are found. What the answers mean is [`vacate_core::sources`]' business.

mod imds;
mod monitor;
mod sqs;
mod sweep;

use jiff::Timestamp;
use parking_lot::Mutex;
use vacate_core::{
    Cache, CallResult,
    sources::{SpotRequest, Sweep, maintenance_notices, spot_notices},
};

use self::sweep::Sweeper;
pub use self::{imds::MetadataPoller, sqs::Intake};
use crate::{
    cases::Cases, inventory::Inventory, lookups::Lookups, settings::Settings, sinks::Sinks, supervisor::Supervisor,
};

/// Runs the sources that ask AWS at intervals.
pub async fn poll(
    settings: &Settings,
    lookups: &Lookups,
    cases: &Cases,
    sweep: &Mutex<Sweep>,
    sinks: &Sinks,
    supervisor: &Supervisor,
) {
    let sweeper = Sweeper { config: &settings.case, lookups, cases, sweep, sinks, reported: Mutex::default() };
    tokio::join!(
        supervisor.every("sweep", settings.sweep_interval, || sweeper.run()),
        supervisor.every("maintenance", settings.maintenance_poll_interval, || maintenance(&lookups.inventory, cases)),
        supervisor.every("spot", settings.spot_poll_interval, || spot(lookups, cases)),
    );
}

async fn maintenance(inventory: &Inventory, cases: &Cases) -> CallResult<()> {
    let asked = Timestamp::now();
    let listed = inventory.instances.scheduled_events().await?;
    cases.notify_all(maintenance_notices(listed, asked, inventory));
    Ok(())
}

async fn spot(lookups: &Lookups, cases: &Cases) -> CallResult<()> {
    let (asked, inventory) = (Timestamp::now(), &*lookups.inventory);
    let listed = lookups.aws.interrupted_spot_requests().await?;
    let (stops, terminations): (Vec<_>, Vec<_>) = listed.into_iter().partition(SpotRequest::is_stop);
    cases.notify_all(spot_notices(terminations, asked, inventory));
    // This renews the inventory's states. If it fails, the worst outcome is a drain of a node that a user is stopping.
    let stopping: Vec<_> =
        stops.iter().map(|it| it.instance.clone()).filter(|it| inventory.node(it).is_some()).collect();
    inventory.describe(&stopping).await;
    cases.notify_all(spot_notices(stops, asked, inventory));
    Ok(())
}
