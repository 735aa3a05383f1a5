//! Go's ways with flags and environment variables, which NTH's users have written into their manifests.

use std::{error::Error, ffi::OsString, time::Duration};

use clap::{Arg, ArgAction, Command, builder::ValueParser};
use vacate_core::parse_duration;

const BOOL: &str = "BOOL";

/// Makes booleans take `--flag` and `--flag=value`, lets values start with a hyphen, and ignores empty variables.
pub fn adapt(command: Command) -> Command {
    let adapt_argument = |argument: Arg| {
        let Some(name) = argument.get_env() else { return argument };
        let empty = std::env::var_os(name).is_some_and(|value| value.is_empty());
        let argument = if empty { argument.env(None) } else { argument.hide_env_values(true) };
        if argument.get_value_parser().type_id() == ValueParser::bool().type_id() {
            let argument = argument.action(ArgAction::Set).value_parser(boolean).value_name(BOOL);
            argument.num_args(0..=1).require_equals(true).default_missing_value("true")
        } else {
            argument.allow_hyphen_values(true)
        }
    };
    command.mut_args(adapt_argument).mut_subcommands(adapt)
}

/// Rewrites `-flag` as `--flag`, leaving the values of flags alone.
pub fn arguments(command: &Command, given: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let is_short_flag = |letter| command.get_arguments().any(|argument| argument.get_short() == Some(letter));
    let mut is_value = false;
    let rewrite = |word: OsString| {
        let flag = word.to_str().filter(|_| !std::mem::take(&mut is_value)).and_then(|word| word.strip_prefix('-'));
        let Some(flag) = flag.map(|flag| flag.strip_prefix('-').unwrap_or(flag)) else { return word };
        let name = flag.split('=').next();
        match command.get_arguments().find(|argument| argument.get_long() == name) {
            Some(argument) => {
                is_value =
                    name == Some(flag) && argument.get_action().takes_values() && !argument.is_require_equals_set();
            }
            // An unknown flag too, so that the error names all of it.
            None if flag.len() > 1 && !flag.starts_with(is_short_flag) => {}
            None => return word,
        }
        format!("--{flag}").into()
    };
    given.into_iter().map(rewrite).collect()
}

/// Finds a malformed variable, even one that a flag overrides, and names it.
pub fn check_environment(command: &Command) -> Result<(), String> {
    for (argument, name) in command.get_arguments().filter_map(|argument| Some((argument, argument.get_env()?))) {
        if let Err(error) = Command::new("vacate").arg(argument).try_get_matches_from(["vacate"]) {
            let cause = error.source().map_or_else(|| error.kind().to_string(), ToString::to_string);
            return Err(format!("environment variable {} is invalid: {cause}", name.display()));
        }
    }
    Ok(())
}

fn boolean(text: &str) -> Result<bool, String> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err(format!("`{text}` is neither true nor false")),
    }
}

/// A whole number, in decimal or with a prefix for another base.
pub fn integer(text: &str) -> Result<i64, String> {
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with(['+', '-'])));
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ => (10, unsigned),
    };
    let number = i64::from_str_radix(&format!("{sign}{digits}"), radix).ok();
    number.filter(|_| !digits.starts_with(['+', '-'])).ok_or_else(|| format!("`{text}` is not a whole number"))
}

/// A duration such as `90s`, `2h30m` or `7d`. A bare number is in seconds, like NTH's settings.
pub fn duration(text: &str) -> Result<Duration, String> {
    let duration = text.parse().map(Duration::from_secs).ok().or_else(|| parse_duration(text));
    let bounded = duration.filter(|duration| *duration <= Duration::from_hours(24 * 366));
    bounded.ok_or_else(|| format!("`{text}` is not a duration such as 90s or 2h30m, of at most a year"))
}
