//! Learning of maintenance from AWS Health and from EC2.

use vacate_sandbox::{Result, Sandbox, messages};

use super::{announcement, cordons, in_hours, polling, reasons, wait_polled, wait_stages};

#[tokio::test]
async fn every_instance_on_every_page_of_a_health_event_is_drained() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (first, second, third) = (sandbox.add_node().await?, sandbox.add_node().await?, sandbox.add_node().await?);
    let unmanaged = sandbox.add_node().unmanaged().await?;
    for (pod, node) in [("a", &first), ("b", &second), ("c", &third), ("d", &unmanaged)] {
        sandbox.add_pod(pod, node).await?;
    }
    let _vacate = sandbox.controller().start().await?;

    let start = in_hours(24);
    let page = announcement(&[&first, &unmanaged, &second], start).with("/detail/totalPages", "2");
    let next = announcement(&[&third], start).with("/detail/totalPages", "2").with("/detail/page", "2");
    sandbox.aws.send(next.with("/detail/eventArn", page.0["detail"]["eventArn"].clone()));
    sandbox.aws.send(page);

    sandbox.wait_queue_empty().await?;
    for node in [&first, &second, &third] {
        sandbox.wait_drained(node).await?;
    }
    assert_eq!(sandbox.journal.evicted(), ["a", "b", "c"]);
    sandbox.expect_untouched(&unmanaged).await
}

#[tokio::test]
async fn an_instance_named_by_its_arn_is_drained_but_not_for_a_planned_lifecycle_event() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (retiring, aging) = (sandbox.add_node().await?, sandbox.add_node().await?);
    sandbox.add_pod("web", &retiring).await?;
    let _vacate = sandbox.controller().start().await?;

    for (node, code) in
        [(&retiring, "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED"), (&aging, "AWS_EC2_PLANNED_LIFECYCLE_EVENT")]
    {
        let arn = format!("arn:aws:ec2:us-east-1:123456789012:instance/{}", node.instance);
        sandbox.aws.send(messages::health(&[&arn], code, in_hours(24)));
    }

    sandbox.wait_queue_empty().await?;
    sandbox.wait_drained(&retiring).await?;
    sandbox.expect_untouched(&aging).await
}

#[tokio::test]
async fn polling_finds_maintenance_on_every_page_and_passes_over_what_is_finished() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.set_page_size(1);
    let (finished, unmanaged) = (sandbox.add_node().await?, sandbox.add_node().unmanaged().await?);
    let (rebooting, retiring) = (sandbox.add_node().await?, sandbox.add_node().await?);
    sandbox.add_pod("web", &retiring).await?;
    for node in [&finished, &unmanaged, &rebooting] {
        sandbox.aws.schedule_event(&node.instance, "system-reboot", in_hours(24));
    }
    sandbox.aws.schedule_event(&retiring.instance, "instance-retirement", in_hours(48));
    sandbox.aws.complete_events(&finished.instance);

    let _vacate = polling(&sandbox).start().await?;

    sandbox.wait_drained(&rebooting).await?;
    sandbox.wait_drained(&retiring).await?;
    wait_polled(&sandbox).await?;
    assert!(reasons(&sandbox, &finished).await?.is_empty());
    sandbox.expect_untouched(&finished).await?;
    sandbox.expect_untouched(&unmanaged).await
}

#[tokio::test]
async fn an_event_seen_in_health_and_in_ec2_is_one_and_either_can_end_it() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (health_first, ec2_first) = (sandbox.add_node().await?, sandbox.add_node().await?);
    let vacate = polling(&sandbox).start().await?;
    let start = in_hours(24);
    let announced = announcement(&[&health_first], start);

    sandbox.aws.send(&announced);
    sandbox.aws.schedule_event(&ec2_first.instance, "system-reboot", start);
    wait_stages(&sandbox, &health_first, &["settled"]).await?;
    wait_stages(&sandbox, &ec2_first, &["settled"]).await?;
    sandbox.aws.schedule_event(&health_first.instance, "system-reboot", start);
    sandbox.aws.send(announcement(&[&ec2_first], start));

    for node in [&health_first, &ec2_first] {
        let merged = async || {
            let reasons = reasons(&sandbox, node).await?;
            Ok(matches!(&*reasons, [only] if only["healthArn"].is_string() && only["ec2EventId"].is_string()))
        };
        sandbox.eventually("one reason has both names", merged).await?;
    }
    assert_eq!(vacate.logs().matches("Adding new event to the event store").count(), 2);

    // Each is ended by the service that did not announce it first, while the other still has it as pending.
    sandbox.aws.cancel_events(&health_first.instance);
    let arn = reasons(&sandbox, &ec2_first).await?[0]["healthArn"].clone();
    sandbox.aws.send(messages::health_closed(&announcement(&[&ec2_first], start).with("/detail/eventArn", arn)));
    for node in [&health_first, &ec2_first] {
        sandbox.wait_uncordoned(node).await?;
        wait_polled(&sandbox).await?;
        assert_eq!(cordons(&sandbox, node).await?, 1);
    }
    Ok(())
}

#[tokio::test]
async fn finished_maintenance_that_is_still_listed_or_redelivered_drains_nothing() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let start = in_hours(24);
    let announced = announcement(&[&node], start);
    sandbox.aws.schedule_event(&node.instance, "instance-reboot", start);
    sandbox.aws.send(&announced);
    let vacate = polling(&sandbox).start().await?;
    sandbox.expect_vacated(&node).await?;
    sandbox.reboot(&node).await?;
    sandbox.wait_uncordoned(&node).await?;
    sandbox.add_pod("web", &node).await?;

    // Only the Node remembers.
    vacate.terminate().await?;
    let _vacate = polling(&sandbox).start().await?;
    sandbox.aws.send(&announced);
    sandbox.wait_queue_empty().await?;
    wait_polled(&sandbox).await?;
    sandbox.aws.complete_events(&node.instance);
    wait_polled(&sandbox).await?;

    assert_eq!(cordons(&sandbox, &node).await?, 1);
    assert_eq!(sandbox.pods_left(&node).await?, ["web"]);

    sandbox.aws.send(announcement(&[&node], in_hours(72)));
    sandbox.wait_evicted("web").await?;
    Ok(())
}

#[tokio::test]
async fn an_announcement_that_arrives_after_its_cancellation_drains_nothing() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let _vacate = sandbox.controller().start().await?;
    let announced = announcement(&[&node], in_hours(24));

    for message in [messages::health_closed(&announced), announced] {
        sandbox.aws.send(message);
        sandbox.wait_queue_empty().await?;
    }

    sandbox.expect_untouched(&node).await
}
