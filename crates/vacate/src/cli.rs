//! The command line.

use anyhow::anyhow;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{
    commands::Decode,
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
    Decode(Decode),
}

impl Cli {
    /// Reads the arguments and the environment. As in NTH, a bad flag exits with 2, and a bad variable is an error.
    pub fn read() -> anyhow::Result<Self> {
        let command = go::adapt(Self::command());
        let arguments = go::arguments(&command, std::env::args_os());
        let matches = command.clone().try_get_matches_from(arguments);
        // Help comes first. Then the variables, or their faults would be blamed on flags.
        if matches.as_ref().err().is_none_or(clap::Error::use_stderr) {
            go::check_environment(&command).map_err(|error| anyhow!(error))?;
        }
        Ok(Self::from_arg_matches(&matches.unwrap_or_else(|error| error.exit()))?)
    }
}
