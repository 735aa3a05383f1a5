//! vacate gets pods off Kubernetes nodes before their EC2 instances go away.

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

use anyhow::Context;

use crate::{
    cli::{Cli, Command},
    commands::conclude,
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
        match cli.command {
            None => Box::pin(runtime::run(&cli.flags)).await.map(|()| ExitCode::SUCCESS),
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
