//! The command line.

use std::ffi::OsString;

use anyhow::anyhow;
use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{
    commands::{
        Check, Completion, Decode, Drain, Drill, History, Pause, Replace, Restore, Resume, Risks, Roll, Status,
    },
    settings::{Flags, go},
};

/// The settings that `-h` shows, for the commands that take them. `--help` shows all.
const MAIN_SETTINGS: [&str; 3] = ["queue_url", "aws_region", "cluster_name"];
const MAIN_CONTROLLER_SETTINGS: [&str; 3] = ["dry_run", "enable_policies", "log_level"];

/// Gets pods off Kubernetes nodes before their EC2 instances go away
#[derive(Parser)]
#[command(
    name = "vacate",
    version,
    args_conflicts_with_subcommands = true,
    args_override_self = true,
    max_term_width = 120,
    override_usage = "vacate [OPTIONS] [COMMAND]",
    after_help = "With no command, vacate runs the controller, but asks first on a terminal outside a pod.\n\
                  `vacate run --help` lists the controller's settings, and `vacate help COMMAND` explains a command."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub flags: Flags,
}

// Those that only read, those that change something, and the rest. `about` leaves a command's own long help in place.
#[derive(Subcommand)]
pub enum Command {
    #[command(about = "Show the nodes that are being vacated, and the policies")]
    Status(Status),
    #[command(about = "Show what would break if a node or a zone were lost now")]
    Risks(Risks),
    #[command(about = "Show past drains")]
    History(History),
    #[command(about = "Verify the settings, the queue, permissions, nodes, hooks and policies")]
    Check(Box<Check>),

    #[command(about = "Stop the planned work of policies")]
    Pause(Pause),
    #[command(about = "Let paused policies go on")]
    Resume(Resume),
    #[command(about = "Have the controller drain a node")]
    Drain(Drain),
    #[command(about = "Stop a node's drain, and lift vacate's marks")]
    Restore(Restore),
    #[command(about = "Have the controller replace a node")]
    Replace(Replace),
    #[command(about = "Replace all of a policy's nodes")]
    Roll(Roll),
    #[command(about = "Drain a node by way of the queue, then restore it")]
    Drill(Box<Drill>),

    /// Run the controller
    ///
    /// It takes the flags and environment of aws-node-termination-handler in queue mode. A flag beats its environment
    /// variable, and an empty variable counts as unset. Switch a flag off with `--flag=false`. Durations are written
    /// like `90s` or `2h30m`.
    Run(Box<Flags>),
    #[command(about = "Show what a queue message asks for")]
    Decode(Decode),
    Completion(Completion),
}

impl Cli {
    /// Reads the arguments and the environment. As in NTH, a bad flag exits with 2, and a bad variable is an error.
    pub fn read() -> anyhow::Result<Self> {
        let command = Self::definition();
        let given = subcommand_first(&command, std::env::args_os().collect());
        // A subcommand answers for its own flags and variables, and for no others.
        let chosen = given.get(1).and_then(|name| command.find_subcommand(name)).unwrap_or(&command);
        let matches = command.clone().try_get_matches_from(go::arguments(chosen, given));
        // Help comes first. Then the variables, or their faults would be blamed on flags.
        if matches.as_ref().err().is_none_or(clap::Error::use_stderr) {
            go::check_environment(chosen).map_err(|error| anyhow!(error))?;
        }
        Ok(Self::from_arg_matches(&matches.unwrap_or_else(|error| error.exit()))?)
    }

    /// The commands and flags as users meet them.
    pub fn definition() -> clap::Command {
        go::adapt(shorten_help(Self::command()))
    }
}

/// Leaves the controller's settings, which are the flags with a variable, out of the first help and most of each `-h`.
fn shorten_help(command: clap::Command) -> clap::Command {
    let is_setting = |flag: &Arg| flag.get_env().is_some();
    command.mut_args(|flag| if is_setting(&flag) { flag.hide(true) } else { flag }).mut_subcommands(|command| {
        let is_controller = command.get_name() == "run";
        command.mut_args(|flag| {
            let name = flag.get_id().as_str();
            let is_main = MAIN_SETTINGS.contains(&name) || (is_controller && MAIN_CONTROLLER_SETTINGS.contains(&name));
            if is_setting(&flag) && !is_main { flag.hide_short_help(true) } else { flag }
        })
    })
}

/// Moves a subcommand before the global flags that precede it. clap looks for none after a flag, so that a controller's
/// setting cannot be given to a command that would ignore it.
fn subcommand_first(command: &clap::Command, mut words: Vec<OsString>) -> Vec<OsString> {
    let is_global = |name: &str| command.get_arguments().any(|it| it.is_global_set() && it.get_long() == Some(name));
    let mut at = 1;
    while let Some(word) = words.get(at).map(|word| word.to_string_lossy()) {
        let Some(flag) = word.strip_prefix('-').map(|flag| flag.trim_start_matches('-')) else { break };
        match flag.split_once('=') {
            Some((name, _)) if is_global(name) => at += 1,
            None if is_global(flag) => at += 2,
            _ => break,
        }
    }
    match words.get(at) {
        // It takes no flags.
        Some(word) if word == "help" => drop(words.drain(1..at)),
        // A misspelt one too, so that clap suggests the right one.
        Some(word) if !word.to_string_lossy().starts_with('-') => words[1..=at].rotate_right(1),
        _ => {}
    }
    words
}
