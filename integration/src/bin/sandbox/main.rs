//! The sandbox for people: `make demo`, `make sandbox`, `make chaos` and `make bench`.

mod chaos;
mod demo;
mod fleet;
mod idle;
mod messy;
mod outage;
mod stage;
mod timeline;
mod up;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use vacate_sandbox::bench;

/// Runs vacate against a real Kubernetes control plane and a stand-in for AWS, all on this machine.
#[derive(Parser)]
#[command(name = "sandbox")]
enum Command {
    /// Show vacate handling spot warnings, a scale-in, a roll and a repair
    Demo,
    /// Keep a sandbox running until Ctrl-C, for kubectl and the AWS CLI
    Up,
    /// Check vacate's invariants through random notices, kills and faults
    Chaos(chaos::Options),
    /// Measure vacate, or the binary that `VACATE_BIN` names
    Bench(bench::Options),
    /// Take that binary through what it does on a quiet node in IMDS mode, for a profiler
    Idle,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let command = Command::parse();
    let interrupted = if matches!(command, Command::Up) { ExitCode::SUCCESS } else { ExitCode::from(130) };
    let mut interrupt = signal(SignalKind::interrupt())?;
    let run = async {
        match command {
            Command::Demo => demo::run().await,
            Command::Up => up::run().await,
            Command::Chaos(options) => chaos::run(options).await,
            Command::Bench(options) => bench::run(options).await,
            Command::Idle => idle::run().await,
        }
    };
    // Dropping `run` stops everything that it started.
    tokio::select! {
        outcome = Box::pin(run) => outcome.map(|()| ExitCode::SUCCESS),
        _ = interrupt.recv() => Ok(interrupted),
    }
}
