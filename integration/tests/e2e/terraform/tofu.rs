//! `tofu`, pointed at moto.

use std::{os::unix::fs::symlink, path::Path, process::Command, time::Duration};

use anyhow::ensure;
use tempfile::TempDir;
use vacate_sandbox::{Output, Result, Sandbox};

use super::moto::Moto;

/// An apply takes one minute, and two on a busy machine. The provider itself gives up only after 20.
const LIMIT: Duration = Duration::from_mins(8);

pub fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// An initialised copy of one of this folder's configurations, which finds the module at `./vacate`.
pub struct Tofu<'a> {
    sandbox: &'a Sandbox,
    moto: &'a Moto,
    folder: TempDir,
}

impl<'a> Tofu<'a> {
    pub async fn init(sandbox: &'a Sandbox, moto: &'a Moto, configuration: &str) -> Result<Self> {
        let tofu = Self { sandbox, moto, folder: TempDir::new()? };
        std::fs::write(tofu.folder.path().join("main.tf"), configuration)?;
        symlink(repository().join("deploy/terraform"), tofu.folder.path().join("vacate"))?;
        succeeded(sandbox, tofu.command("sh")?.arg(repository().join("integration/tofu-init.sh"))).await?;
        Ok(tofu)
    }

    /// Runs `tofu`, which must succeed, and returns its output.
    pub async fn run(&self, args: &[&str]) -> Result<String> {
        succeeded(self.sandbox, self.command("tofu")?.args(args)).await
    }

    pub async fn attempt(&self, args: &[&str]) -> Result<Output> {
        self.sandbox.run(LIMIT, self.command("tofu")?.args(args)).await
    }

    fn command(&self, program: &str) -> Result<Command> {
        let mut command = self.sandbox.command(program)?;
        command.current_dir(&self.folder).env("AWS_ENDPOINT_URL", &self.moto.endpoint);
        command.env("TF_CLI_ARGS", "-no-color");
        Ok(command)
    }
}

/// Runs a command, which must succeed, and returns its output.
pub async fn succeeded(sandbox: &Sandbox, command: &mut Command) -> Result<String> {
    let Output { status, stdout, stderr } = sandbox.run(LIMIT, command).await?;
    // The error comes first, as a plan is thousands of lines long.
    ensure!(status.success(), "{} ended with {status}:\n{stderr}\n{stdout}", command.get_program().display());
    Ok(stdout)
}
