//! `--kubeconfig`, `--context` and `--profile`.

use std::fs;

use serde_json::{Value, json};
use vacate_sandbox::{ControllerBuilder, Result, Sandbox, free_port};

use crate::commands::{assert_says, on_laptop};

/// An administrator's kubeconfig as `edit` leaves it.
fn kubeconfig(sandbox: &Sandbox, edit: impl FnOnce(&mut Value)) -> Result<String> {
    let mut config = serde_json::from_str(&fs::read_to_string(sandbox.kubeconfig())?)?;
    edit(&mut config);
    Ok(sandbox.write_file("kubeconfig", config.to_string())?.display().to_string())
}

/// Gives a command the profile `ops`, whose access key id is `OPS`.
fn with_profile<'a>(sandbox: &Sandbox, command: ControllerBuilder<'a>) -> Result<ControllerBuilder<'a>> {
    let credentials =
        sandbox.write_file("credentials", "[ops]\naws_access_key_id=OPS\naws_secret_access_key=dummy\n")?;
    Ok(command.env("AWS_SHARED_CREDENTIALS_FILE", credentials))
}

async fn expect_success(command: ControllerBuilder<'_>) -> Result<()> {
    let output = command.run().await?;
    assert!(output.status.success(), "{output:#?}");
    Ok(())
}

#[tokio::test]
async fn a_kubeconfig_and_a_context_beat_the_environment_before_or_after_the_command() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let closed = format!("https://127.0.0.1:{}", free_port()?);
    let file = kubeconfig(&sandbox, |config| {
        config["clusters"] = json!([config["clusters"][0], {"name": "down", "cluster": {"server": closed}}]);
        config["contexts"] = json!([config["contexts"][0], {"name": "down", "context": {"cluster": "down"}}]);
        config["current-context"] = json!("down");
    })?;
    let current = on_laptop(&sandbox, &["status", "--kubeconfig", &file]).run().await?;
    assert_eq!(current.status.code(), Some(1), "{current:#?}");

    let joined = format!("--kubeconfig={file}");
    for arguments in [
        &["status", "--kubeconfig", &file, "--context", "sandbox"][..],
        &["--kubeconfig", &file, "--context=sandbox", "status"],
        &["-context", "down", &joined, "status", "--context", "sandbox"],
    ] {
        expect_success(on_laptop(&sandbox, arguments).env("KUBECONFIG", "/absent")).await?;
    }
    let in_pod = |arguments| {
        on_laptop(&sandbox, arguments).without_env("KUBECONFIG").env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    };
    expect_success(in_pod(&["status", "--context", "sandbox"]).args([&joined])).await?;
    assert_says(&in_pod(&["status", "--context", "sandbox"]).run().await?.stderr, "cannot use the kubeconfig");

    let controller = sandbox.controller().args([&joined, "--context", "sandbox"]).env("KUBECONFIG", "/absent");
    controller.start().await.map(drop)
}

#[tokio::test]
async fn a_profile_beats_keys_in_the_environment() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.expire_access_key("STALE");
    let controller = with_profile(&sandbox, sandbox.controller())?.env("AWS_ACCESS_KEY_ID", "STALE");

    let by_variable = controller.clone().env("AWS_PROFILE", "ops").args(["check"]).run().await?;
    assert_says(&by_variable.stdout, "AWS does not accept the credentials");

    // It is ready once it has polled the queue.
    controller.args(["--profile", "ops", "run"]).start().await.map(drop)
}

#[tokio::test]
async fn a_credential_plugin_gets_the_profile_and_no_keys_that_would_beat_it() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let file = kubeconfig(&sandbox, |config| {
        let version = "client.authentication.k8s.io/v1beta1";
        let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": config["users"][0]["user"]});
        let script = format!(r#"echo "as $AWS_PROFILE with ${{AWS_ACCESS_KEY_ID-no keys}}" >&2; echo '{credential}'"#);
        let env = json!([{"name": "AWS_PROFILE", "value": "written"}]);
        let exec = json!({"apiVersion": version, "command": "/bin/sh", "args": ["-c", script], "env": env});
        config["users"][0]["user"] = json!({"exec": exec});
    })?;
    let status = with_profile(&sandbox, on_laptop(&sandbox, &["status", "--kubeconfig", &file]))?;

    for (flags, expected) in [(&[][..], "as written with KEY"), (&["--profile", "ops"], "as ops with no keys")] {
        let output = status.clone().env("AWS_ACCESS_KEY_ID", "KEY").args(flags).run().await?;
        assert!(output.status.success(), "{output:#?}");
        assert_says(&output.stderr, expected);
    }
    Ok(())
}
