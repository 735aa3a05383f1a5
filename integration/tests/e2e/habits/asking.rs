//! A command that changes something names its cluster, and asks a person at a terminal first.

use std::{process::Stdio, time::Duration};

use serde_json::json;
use vacate_sandbox::{Controller, ControllerBuilder, Result, Sandbox, Worker, messages, tools};

use crate::{
    commands::{assert_says, on_laptop},
    policies::support::{self as policies, POLICY},
    queue::support::{node_with_pod, wait_log},
};

const CLUSTER: &str = "Cluster: sandbox (https://127.0.0.1:";
const QUESTION: &str = "Go on? [y/N]";

/// Starts a command on a terminal, waits for its question, and types the answer.
async fn answer(sandbox: &Sandbox, command: &ControllerBuilder<'_>, keys: &str) -> Result<Controller> {
    let command = command.clone().on_terminal().spawn()?;
    wait_log(sandbox, &command, QUESTION).await?;
    assert_says(&command.stdout(), CLUSTER);
    command.type_in(keys)?;
    Ok(command)
}

/// A drained node that no controller looks after.
async fn marked_node(sandbox: &Sandbox) -> Result<Worker> {
    let node = sandbox.add_node().await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.send(messages::rebalance(&node.instance));
    sandbox.expect_vacated(&node).await?;
    Ok(node)
}

#[tokio::test]
async fn restore_waits_for_a_yes() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = marked_node(&sandbox).await?;
    let restore = on_laptop(&sandbox, &["restore", &node.name]);

    for (keys, code) in [("\n", 4), ("no\n", 4), ("\u{4}", 4), ("Y\n", 0)] {
        let command = answer(&sandbox, &restore, keys).await?;
        assert_eq!(command.wait_exit().await?.code(), Some(code), "{keys:?}: {}", command.logs());
        assert_eq!(sandbox.is_cordoned(&node).await?, code != 0, "{keys:?}");
    }
    Ok(())
}

#[tokio::test]
async fn restore_only_names_the_cluster_with_yes_or_in_a_script() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    for on_terminal in [true, false] {
        let node = marked_node(&sandbox).await?;
        let restore = on_laptop(&sandbox, &["restore", &node.name]);

        let output = if on_terminal { restore.args(["--yes"]).on_terminal() } else { restore }.run().await?;

        assert!(output.status.success() && !sandbox.is_cordoned(&node).await?, "{output:#?}");
        assert_says(if on_terminal { &output.stdout } else { &output.stderr }, CLUSTER);
    }
    Ok(())
}

#[tokio::test]
async fn a_script_at_a_terminal_is_not_asked_and_a_typed_command_is() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = marked_node(&sandbox).await?;
    // `script` gives the line a controlling terminal, and ends its input at once.
    for (line, is_asked) in [(r#"exec "$VACATE" restore "$NODE""#, true), (r#""$VACATE" restore "$NODE"; true"#, false)]
    {
        let mut script = sandbox.command("script")?;
        script.env("VACATE", tools::vacate()?).env("NODE", &node.name).args(["-qc", line, "/dev/null"]);

        let output = sandbox.run(Duration::from_secs(30), script.stdin(Stdio::null())).await?;

        let outcome = (output.stdout.contains(QUESTION), sandbox.is_cordoned(&node).await?);
        assert_eq!(outcome, (is_asked, is_asked), "{output:#?}");
    }
    Ok(())
}

#[tokio::test]
async fn the_commands_for_policies_and_nodes_wait_for_a_yes() -> Result<()> {
    let (sandbox, nodes) = policies::start(2).await?;
    // With no budget, nothing follows from the requests.
    policies::apply(&sandbox, json!({"budgets": [{"nodes": 0}], "replacement": {}})).await?;
    let _vacate = sandbox.policy_controller().start().await?;
    let state = async || {
        let annotations = sandbox.policies().get(POLICY).await?.metadata.annotations;
        anyhow::Ok((annotations, sandbox.is_cordoned(&nodes[1]).await?))
    };

    for args in [
        &["pause"][..],
        &["resume"],
        &["replace", &nodes[0].name, "--detach"],
        &["replace", &nodes[0].name, "--cancel"],
        &["roll", POLICY, "--detach"],
        &["drain", &nodes[1].name],
    ] {
        let (command, before) = (on_laptop(&sandbox, args).env("KUBECONFIG", sandbox.kubeconfig()), state().await?);
        for (keys, code) in [("n\n", 4), ("y\n", 0)] {
            let command = answer(&sandbox, &command, keys).await?;
            assert_eq!(command.wait_exit().await?.code(), Some(code), "{args:?}: {}", command.logs());
            assert_eq!(state().await? == before, code != 0, "{args:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_drill_waits_for_a_yes() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let _vacate = sandbox.controller().start().await?;
    let drill = sandbox.controller().args(["drill", &node.name]);

    assert_eq!(answer(&sandbox, &drill, "n\n").await?.wait_exit().await?.code(), Some(4));
    assert_eq!(sandbox.aws.calls("sqs:SendMessage"), 0);

    assert_eq!(answer(&sandbox, &drill, "yes\n").await?.wait_exit().await?.code(), Some(0));
    assert_eq!(sandbox.journal.evicted(), ["web"]);
    Ok(())
}

#[tokio::test]
async fn with_no_command_the_controller_waits_for_a_yes() -> Result<()> {
    let sandbox = Sandbox::start().await?;

    assert_eq!(answer(&sandbox, &sandbox.controller(), "\n").await?.wait_exit().await?.code(), Some(4));
    assert_eq!(sandbox.aws.calls("sqs:ReceiveMessage"), 0);

    answer(&sandbox, &sandbox.controller(), "y\n").await?.wait_ready().await
}

#[tokio::test]
async fn the_controller_does_not_ask_as_run_or_in_a_pod() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let in_pod = sandbox.controller().env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    for command in [sandbox.controller().args(["run", "-workers", "2"]), in_pod] {
        let node = node_with_pod(&sandbox, &format!("web-{}", sandbox.journal.evicted().len())).await?;
        let _vacate = command.on_terminal().start().await?;

        sandbox.aws.send(messages::spot(&node.instance));

        sandbox.expect_vacated(&node).await?;
    }
    Ok(())
}
