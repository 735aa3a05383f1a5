//! The main job, with several faults at once.

use vacate_sandbox::{Result, Sandbox, messy::Cluster};

#[tokio::test]
async fn a_spot_wave_and_a_scale_in_finish_in_a_messy_cluster() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    // More than the controller keeps in flight.
    let cluster = Cluster::add(&sandbox, 40).await?;
    let _vacate = sandbox.controller().start().await?;

    cluster.vacate(&sandbox).await?;

    assert_eq!(sandbox.journal.deleted(), [""; 0]);
    sandbox.expect_untouched(&cluster.spare).await
}
