//! `make sandbox`, and the commands that it prints.

use std::{collections::BTreeSet, fs, process::Stdio, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::timeout,
};

const PATIENCE: Duration = Duration::from_mins(3);

/// Runs lines in a shell that has nothing of the user's environment, and returns what they print.
async fn shell(lines: &[&str]) -> Result<String> {
    let home = tempfile::tempdir()?;
    let mut shell = Command::new("/bin/sh");
    shell.args(["-ec", &lines.join("\n")]).env_clear().env("HOME", home.path()).env("PATH", "/usr/bin:/bin");
    let output = timeout(PATIENCE, shell.kill_on_drop(true).output()).await??;
    assert!(output.status.success(), "{lines:#?}: {output:#?}");
    Ok(String::from_utf8(output.stdout)?)
}

#[tokio::test]
async fn aws_commands_name_the_endpoint_and_the_others_replace_every_node() -> Result<()> {
    let mut up = Command::new(env!("CARGO_BIN_EXE_sandbox"));
    let mut up = up.arg("up").stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    // It stays open to the end, as the sandbox goes on printing.
    let mut printed = BufReader::new(up.stdout.take().context("no output")?).lines();
    let mut text = String::new();
    while !text.contains("Ctrl-C") {
        text.extend([&*timeout(PATIENCE, printed.next_line()).await??.context("the sandbox has ended")?, "\n"]);
    }
    let starting = |start| text.lines().map(str::trim).filter(|line| line.starts_with(start)).collect::<Vec<_>>();
    let exports = starting("export ").join("\n");

    let endpoint = shell(&[&exports, "printf %s \"$AWS_ENDPOINT_URL\""]).await?;
    assert!(endpoint.starts_with("http://127.0.0.1:"), "{endpoint}");
    let prefix = format!("aws --endpoint-url {endpoint} ");
    assert!(!starting("aws ").is_empty() && starting("aws ").iter().all(|line| line.starts_with(&prefix)), "{text}");

    let crds = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/helm/vacate/crds"))?.count();
    assert_eq!(shell(&[&exports, "kubectl get crds -o name"]).await?.lines().count(), crds);

    let schedulable = async || {
        let names = shell(&[&exports, "kubectl get nodes -o name --field-selector spec.unschedulable=false"]).await?;
        anyhow::Ok(names.lines().map(str::to_owned).collect::<BTreeSet<_>>())
    };
    let old = schedulable().await?;
    shell(&[&exports, starting("kubectl apply")[0], starting("vacate roll")[0]]).await?;
    let new = schedulable().await?;
    assert!(old.len() == 3 && new.len() == 3 && new.is_disjoint(&old), "{old:?} became {new:?}");
    Ok(())
}
