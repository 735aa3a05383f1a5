//! The calls by which notices are found. What the answers mean is [`vacate_core::sources`]' business.

mod sqs;
mod sweep;

use jiff::Timestamp;
use vacate_core::{CallResult, sources::maintenance_notices};

use crate::{cases::Cases, inventory::Inventory};

pub use self::{sqs::Intake, sweep::Sweeper};

pub async fn poll_maintenance(inventory: &Inventory, cases: &Cases) -> CallResult<()> {
    let asked = Timestamp::now();
    let listed = inventory.instances.scheduled_events().await?;
    cases.notify_all(maintenance_notices(listed, asked, inventory));
    Ok(())
}
