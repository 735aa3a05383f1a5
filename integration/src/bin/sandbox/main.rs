//! The sandbox for people: `make demo` and `make sandbox`.

mod demo;
mod stage;
mod up;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

/// Runs vacate against a real Kubernetes control plane and a stand-in for AWS, all on this machine.
#[derive(Clone, Copy, Parser)]
#[command(name = "sandbox")]
enum Command {
    /// Show vacate handling a spot warning and a scale-in
    Demo,
    /// Keep a sandbox running until Ctrl-C, for kubectl and the AWS CLI
    Up,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let command = Command::parse();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let run = async {
        match command {
            Command::Demo => demo::run().await,
            Command::Up => up::run().await,
        }
    };
    // Dropping `run` stops everything that it started.
    tokio::select! {
        outcome = run => outcome.map(|()| ExitCode::SUCCESS),
        _ = interrupt.recv() => Ok(match command {
            Command::Demo => ExitCode::from(130),
            Command::Up => ExitCode::SUCCESS,
        }),
    }
}
