//! Draining only shortly before maintenance starts.

use std::time::Duration;

use jiff::Timestamp;
use vacate_sandbox::{Result, Sandbox, messages};

use super::{HOUR, announcement, in_hours, polling, reasons, wait_polled, wait_stages};

#[tokio::test]
async fn distant_maintenance_waits_on_the_node_for_its_lead_time_across_a_restart() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (sooner, later) = (sandbox.add_node().await?, sandbox.add_node().await?);
    sandbox.add_pod("web", &sooner).await?;
    let vacate = sandbox.controller().env("MAINTENANCE_LEAD_TIME", "2h").start().await?;
    let start = in_hours(24);

    sandbox.aws.send(announcement(&[&sooner], start));
    sandbox.aws.send(announcement(&[&later], in_hours(48)));
    sandbox.wait_queue_empty().await?;
    vacate.kill();
    wait_stages(&sandbox, &sooner, &["scheduled"]).await?;
    sandbox.expect_untouched(&sooner).await?;

    // A longer lead time stands in for the passing of a day.
    let lead = start.duration_since(Timestamp::now()).as_secs() - 3;
    let _vacate = sandbox.controller().env("MAINTENANCE_LEAD_TIME", lead.to_string()).start().await?;

    sandbox.wait_cordoned(&sooner).await?;
    assert!(Timestamp::now() >= start - Duration::from_secs(lead.unsigned_abs()));
    sandbox.wait_drained(&sooner).await?;
    sandbox.expect_untouched(&later).await
}

#[tokio::test]
async fn rescheduling_in_health_brings_a_drain_forward_or_takes_it_back() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("web", &node).await?;
    let _vacate = sandbox.controller().env("MAINTENANCE_LEAD_TIME", "2h").start().await?;
    let announced = announcement(&[&node], in_hours(24)).aged(HOUR * 2);
    let brought_forward = messages::health_rescheduled(&announced, in_hours(1)).aged(HOUR);
    sandbox.aws.send(&announced);
    wait_stages(&sandbox, &node, &["scheduled"]).await?;

    sandbox.aws.send(&brought_forward);
    sandbox.wait_drained(&node).await?;

    let put_off = in_hours(72);
    sandbox.aws.send(messages::health_rescheduled(&announced, put_off));
    sandbox.wait_uncordoned(&node).await?;

    // Old news changes nothing.
    sandbox.aws.send(&brought_forward);
    sandbox.wait_queue_empty().await?;
    wait_stages(&sandbox, &node, &["scheduled"]).await?;
    assert_eq!(reasons(&sandbox, &node).await?[0]["deadline"], put_off.to_string());
    Ok(())
}

#[tokio::test]
async fn rescheduling_in_ec2_brings_a_drain_forward_or_takes_it_back() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let reschedule = |start| {
        sandbox.aws.edit_instance(&node.instance, |instance| {
            (instance.events[0].not_before, instance.events[0].not_after) = (start, Some(start + HOUR));
        });
    };
    sandbox.aws.schedule_event(&node.instance, "system-reboot", in_hours(24));
    let _vacate = polling(&sandbox).env("MAINTENANCE_LEAD_TIME", "2h").start().await?;
    wait_stages(&sandbox, &node, &["scheduled"]).await?;
    sandbox.expect_untouched(&node).await?;

    reschedule(in_hours(1));
    sandbox.wait_cordoned(&node).await?;

    reschedule(in_hours(72));
    sandbox.wait_uncordoned(&node).await?;

    // A reboot before the drain is not the maintenance.
    sandbox.reboot(&node).await?;
    wait_polled(&sandbox).await?;
    reschedule(in_hours(1));
    wait_stages(&sandbox, &node, &["settled"]).await
}

#[tokio::test]
async fn an_event_that_is_rescheduled_before_both_services_have_told_of_it_is_still_one() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let _vacate = polling(&sandbox).env("MAINTENANCE_LEAD_TIME", "2h").start().await?;
    let (announced, put_off) = (announcement(&[&node], in_hours(24)).aged(HOUR), in_hours(72));
    sandbox.aws.send(&announced);
    wait_stages(&sandbox, &node, &["scheduled"]).await?;

    sandbox.aws.schedule_event(&node.instance, "system-reboot", put_off);
    wait_polled(&sandbox).await?;
    sandbox.aws.send(messages::health_rescheduled(&announced, put_off));
    sandbox.wait_queue_empty().await?;
    wait_polled(&sandbox).await?;

    sandbox.aws.send(messages::health_closed(&messages::health_rescheduled(&announced, put_off)));
    let over = async || Ok(reasons(&sandbox, &node).await?.iter().all(|reason| reason["stage"] == "ended"));
    sandbox.eventually("nothing is left of the event", over).await
}
