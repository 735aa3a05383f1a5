//! The calls by which notices are found. What the answers mean is [`vacate_core::sources`]' business.

mod sqs;
mod sweep;

use jiff::Timestamp;
use parking_lot::Mutex;
use vacate_core::{
    CallResult,
    sources::{Sweep, maintenance_notices},
};

pub use self::sqs::Intake;
use self::sweep::Sweeper;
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
    );
}

async fn maintenance(inventory: &Inventory, cases: &Cases) -> CallResult<()> {
    let asked = Timestamp::now();
    let listed = inventory.instances.scheduled_events().await?;
    cases.notify_all(maintenance_notices(listed, asked, inventory));
    Ok(())
}
