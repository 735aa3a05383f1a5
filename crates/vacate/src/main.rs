//! vacate gets pods off Kubernetes nodes before their EC2 instances go away.
//!
//! This crate observes and acts, and leaves every decision to [`vacate_core`]. `runtime` starts the tasks. `sources`
//! and `planner` yield notices, `cases` drives a case for each instance, and `sinks` tells people what happened.
//!
//! It runs on one thread, since the work is waiting for other servers. Only planning and the rendering of webhooks use
//! others.

mod cases;
mod cli;
mod commands;
mod inventory;
mod lookups;
mod messages;
mod planner;
mod runtime;
mod settings;
mod sinks;
mod sources;
mod supervisor;
mod telemetry;

use std::process::ExitCode;

use anyhow::{Context, ensure};
use vacate_aws::Aws;

use crate::{
    cli::{Cli, Command},
    commands::{Exit, conclude, controller_is_meant},
    settings::Flags,
};

fn main() -> ExitCode {
    Cli::read().and_then(run).unwrap_or_else(|error| {
        telemetry::logging::fatal(&error);
        ExitCode::FAILURE
    })
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    // The work is all waiting for other servers. One thread does it in the least memory.
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start")?;
    let result = tokio.block_on(async {
        if !matches!(cli.command, Some(Command::Decode(_) | Command::Completion(_))) {
            check_profile(&cli.flags).await?;
        }
        match cli.command {
            None if !controller_is_meant(&cli.flags).await? => conclude(Ok(Exit::Refused)),
            None => run_controller(&cli.flags).await,
            Some(Command::Run(flags)) => run_controller(&flags).await,
            Some(Command::Completion(completion)) => conclude(completion.run(Cli::definition())),
            Some(Command::Decode(decode)) => decode.run(),
            Some(Command::Check(check)) => conclude(check.run().await),
            Some(Command::Status(status)) => conclude(status.run().await),
            Some(Command::Risks(risks)) => conclude(risks.run().await),
            Some(Command::History(history)) => conclude(history.run().await),
            Some(Command::Pause(pause)) => conclude(pause.run().await),
            Some(Command::Resume(resume)) => conclude(resume.run().await),
            Some(Command::Drain(drain)) => conclude(drain.run().await),
            Some(Command::Replace(replace)) => conclude(replace.run().await),
            Some(Command::Drill(drill)) => conclude(drill.run().await),
            Some(Command::Restore(restore)) => conclude(restore.run().await),
            Some(Command::Roll(roll)) => conclude(roll.run().await),
        }
    });
    // A name look-up that hangs must not hold up the exit.
    tokio.shutdown_background();
    result
}

async fn run_controller(flags: &Flags) -> anyhow::Result<ExitCode> {
    Box::pin(runtime::run(flags)).await.map(|()| ExitCode::SUCCESS)
}

/// The SDK would find a misspelt profile only at its first call, and the controller would take that for an outage.
async fn check_profile(flags: &Flags) -> anyhow::Result<()> {
    if let Some(name) = flags.kubernetes.profile.as_deref().filter(|name| !name.is_empty()) {
        let found = Aws::has_profile(name).await;
        ensure!(
            found,
            "cannot find the AWS profile `{name}`: `aws configure list-profiles` shows those that there are"
        );
    }
    Ok(())
}
