//! The command line.

use anyhow::anyhow;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{
    commands::{Check, Decode, Drain, Drill, History, Pause, Replace, Restore, Resume, Risks, Roll, Status},
    settings::{Flags, go},
};

/// Gets pods off Kubernetes nodes before their EC2 instances go away.
///
/// With no command, runs the controller. It takes the flags and environment of aws-node-termination-handler in queue
/// mode. A flag beats its environment variable, and an empty variable counts as unset. Switch a flag off with
/// `--flag=false`. Durations are written like `90s` or `2h30m`.
#[derive(Parser)]
#[command(
    name = "vacate",
    version,
    args_conflicts_with_subcommands = true,
    args_override_self = true,
    max_term_width = 120
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Subcommand)]
pub enum Command {
    Check(Box<Check>),
    Status(Status),
    Risks(Risks),
    History(History),
    Pause(Pause),
    Resume(Resume),
    Drain(Drain),
    Replace(Replace),
    Drill(Box<Drill>),
    Restore(Restore),
    Roll(Roll),
    Decode(Decode),
}

impl Cli {
    /// Reads the arguments and the environment. As in NTH, a bad flag exits with 2, and a bad variable is an error.
    pub fn read() -> anyhow::Result<Self> {
        let command = go::adapt(Self::command());
        // A subcommand answers for its own flags and variables, and for no others.
        let chosen = std::env::args_os().nth(1).and_then(|name| command.find_subcommand(name)).unwrap_or(&command);
        let arguments = go::arguments(chosen, std::env::args_os());
        let matches = command.clone().try_get_matches_from(arguments);
        // Help comes first. Then the variables, or their faults would be blamed on flags.
        if matches.as_ref().err().is_none_or(clap::Error::use_stderr) {
            go::check_environment(chosen).map_err(|error| anyhow!(error))?;
        }
        Ok(Self::from_arg_matches(&matches.unwrap_or_else(|error| error.exit()))?)
    }
}
