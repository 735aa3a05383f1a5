//! NTH's log formats, messages and field names.

use jiff::{Timestamp, civil::DateTime};
use serde_json::Value;
use vacate_sandbox::{
    Result, Sandbox,
    aws::{GROUP, Transition},
    messages,
};

use super::with_known_id;
use crate::queue::support::wait_log;

#[tokio::test]
async fn json_logs_go_to_stderr_with_nths_fields_in_both_versions() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    for (version, monitor_field, monitor) in [("1", "event_type", None), ("2", "monitor_type", Some("SQS_MONITOR"))] {
        let node = sandbox.add_node().await?;
        let settings = [("JSON_LOGGING", "true"), ("LOG_FORMAT_VERSION", version), ("SWEEP_INTERVAL", "0")];
        let vacate = sandbox.controller().envs(settings).start().await?;

        let action = sandbox.aws.start_lifecycle(&node.instance, Transition::Terminate);
        sandbox.aws.send(with_known_id(messages::hook(&action)));
        sandbox.expect_vacated(&node).await?;
        vacate.terminate().await?;
        // Or the next process might take up its record.
        sandbox.remove_node(&node).await?;

        assert_eq!(vacate.stdout(), "");
        let lines = vacate.stderr().lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        for line in &lines {
            line["time"].as_str().unwrap_or_default().parse::<Timestamp>()?;
            assert!(line["level"] == "info" || line["level"] == "warn", "{line}");
        }
        let line = |message| lines.iter().find(|line| line["message"] == message).expect(message);
        assert_eq!(line("Started monitoring for events")[monitor_field], "SQS_MONITOR");

        let event = &line("Adding new event to the event store")["event"];
        let keys: Vec<_> = event.as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect();
        for key in ["Description", "EndTime", "InProgress", "NodeLabels", "NodeProcessed", "Pods", "State"] {
            assert!(keys.contains(&key), "{key} is not in {event}");
        }
        let (request, provider_id) =
            (line("Requesting instance drain"), format!("aws:///us-east-1a/{}", node.instance));
        for (in_event, in_request, value) in [
            ("EventID", "event-id", "asg-lifecycle-term-31653535"),
            ("Kind", "kind", "ASG_LIFECYCLE"),
            ("NodeName", "node-name", &node.name),
            ("InstanceID", "instance-id", &node.instance),
            ("ProviderID", "provider-id", &provider_id),
        ] {
            assert_eq!((&event[in_event], &request[in_request]), (&value.into(), &value.into()));
        }
        assert_eq!(event["AutoScalingGroupName"], GROUP);
        assert_eq!(request["monitor"].as_str(), monitor);

        let drained = line("Node successfully cordoned and drained");
        assert_eq!((&drained["node_name"], &drained["reason"]), (&event["NodeName"], &event["Description"]));
        let completed = line("Completed ASG Lifecycle Hook");
        assert_eq!(
            (&completed["lifecycleHookName"], &completed["instanceID"]),
            (&"drain".into(), &event["InstanceID"])
        );
    }
    Ok(())
}

#[tokio::test]
async fn text_logs_have_one_line_for_each_entry_and_warnings_on_stderr() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let vacate = sandbox.controller().start().await?;

    sandbox.aws.send("not JSON\nand a second line");
    sandbox.aws.send(messages::spot(&node.instance));
    wait_log(&sandbox, &vacate, "Leaving a malformed message").await?;
    wait_log(&sandbox, &vacate, "Node successfully cordoned and drained").await?;
    vacate.terminate().await?;

    for (stream, level) in [(vacate.stdout(), " INF "), (vacate.stderr(), " WRN ")] {
        for line in stream.lines() {
            let (time, _) = line.split_once(level).unwrap_or_else(|| panic!("not{level}: {line}"));
            DateTime::strptime("%Y/%m/%d %H:%M:%S", time)?;
        }
    }
    assert!(vacate.stdout().contains(" INF Started monitoring for events event_type=SQS_MONITOR\n"));
    assert!(vacate.stdout().contains(&format!(" node_name={} reason=\"Spot Interruption notice", node.name)));
    Ok(())
}
