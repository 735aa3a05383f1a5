//! From arguments and variables to settings. `tests/start.rs` has what only a whole process shows.

mod imds_mode;
mod reference;
mod spelling;
mod table;
mod validation;

use std::{cell::Cell, env, ffi::OsString, process::Command, thread};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};

use super::{Flags, ImdsSettings, ModeSettings, QueueSettings, Settings, go};
use crate::cli::Cli;

const QUEUE: &str = "--queue-url=https://sqs.eu-west-1.amazonaws.com/123456789012/events";

/// Reads arguments that are separated by spaces. Call it [`in_environment`].
fn flags(arguments: &str) -> Result<Flags> {
    let command = go::adapt(Cli::command());
    let words = ["vacate"].into_iter().chain(arguments.split_whitespace()).map(OsString::from);
    let arguments = go::arguments(&command, words);
    Ok(Cli::from_arg_matches(&command.try_get_matches_from(arguments)?)?.flags)
}

/// The settings from a queue's URL and these arguments.
fn settings(arguments: &str) -> Result<Settings> {
    flags(&format!("{QUEUE} {arguments}"))?.settings()
}

fn queue(settings: &Settings) -> &QueueSettings {
    let ModeSettings::Queue(queue) = &settings.mode else { panic!("it is in IMDS mode") };
    queue
}

fn imds(settings: &Settings) -> &ImdsSettings {
    let ModeSettings::Imds(imds) = &settings.mode else { panic!("it is in queue mode") };
    imds
}

/// The first flag of each is the one at fault.
fn assert_refused_by_name(refused: &[&str], settings: fn(&str) -> Result<Settings>) {
    in_environment(&[], || {
        for arguments in refused {
            let error = settings(arguments).err().unwrap_or_else(|| panic!("{arguments} is accepted")).to_string();
            let (flag, _) = arguments.split_once('=').unwrap();
            assert!(format!("--{error}").starts_with(flag), "{arguments}: {error}");
        }
    });
}

/// Runs `check` with exactly these variables. A process cannot safely change its own, so the calling test is run again
/// in a new one, where only this call does anything.
fn in_environment(variables: &[(&str, &str)], check: impl FnOnce()) {
    const CHOSEN_CALL: &str = "VACATE_TEST_CALL";
    const CHECKED: &str = "the check has passed";
    thread_local!(static CALLS: Cell<u32> = const { Cell::new(0) });
    let call = CALLS.replace(CALLS.get() + 1).to_string();
    match env::var(CHOSEN_CALL) {
        Ok(chosen) if chosen == call => {
            check();
            println!("{CHECKED}");
        }
        Ok(_) => {}
        Err(_) => {
            let mut test = Command::new(env::current_exe().unwrap());
            test.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
            let output = test.env_clear().envs(variables.iter().copied()).env(CHOSEN_CALL, call).output().unwrap();
            let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
            assert!(stdout.contains(CHECKED), "with {variables:?}:\n{stdout}{stderr}");
        }
    }
}
