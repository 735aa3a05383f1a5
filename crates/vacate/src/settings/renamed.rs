//! The settings that have an old name and a new one.
//!
//! A chart sets the variables of both names, and gives the default to whichever the user left alone. So a variable that
//! holds the default says nothing, and gives way to the other name.

use std::fmt::Display;

use anyhow::{Result, bail};
use clap::{ArgMatches, Args, Command, FromArgMatches, parser::ValueSource};

use super::Flags;

const DEFAULT_MANAGED_TAG: &str = "aws-node-termination-handler/managed";

/// Their values, by whichever name they came.
pub struct Renamed {
    pub pod_grace_seconds: i64,
    pub check_tag: bool,
    pub managed_tag: String,
}

impl Flags {
    pub(super) fn renamed(&self, warnings: &mut Vec<String>) -> Result<Renamed> {
        let Self { legacy, ownership, drain, passed, .. } = self;
        // All negative periods mean the same.
        let periods = [legacy.grace_period, drain.pod_termination_grace_period].map(|it| it.map(|it| it.max(-1)));
        Ok(Renamed {
            pod_grace_seconds: passed.choose(
                ["grace-period", "pod-termination-grace-period"],
                periods,
                -1,
                warnings,
            )?,
            check_tag: passed.choose(
                ["check-asg-tag-before-draining", "check-tag-before-draining"],
                [legacy.check_asg_tag_before_draining, ownership.check_tag_before_draining],
                true,
                warnings,
            )?,
            managed_tag: passed.choose(
                ["managed-asg-tag", "managed-tag"],
                [legacy.managed_asg_tag.clone(), ownership.managed_tag.clone()],
                DEFAULT_MANAGED_TAG.to_owned(),
                warnings,
            )?,
        })
    }
}

/// The names of the settings that came as flags, and not as variables.
pub struct Passed(Vec<String>);

impl Passed {
    /// Takes the names and their values, the old one first.
    fn choose<T: PartialEq + Display>(
        &self,
        [old_name, new_name]: [&str; 2],
        values: [Option<T>; 2],
        default: T,
        warnings: &mut Vec<String>,
    ) -> Result<T> {
        let is_meant = |name: &str, value: &T| *value != default || self.0.iter().any(|flag| flag == name);
        match values {
            [None, new] => Ok(new.unwrap_or(default)),
            [Some(old), Some(new)] if old == new || !is_meant(old_name, &old) => Ok(new),
            [Some(old), Some(new)] if is_meant(new_name, &new) => {
                bail!("{new_name}={new} conflicts with its old name, {old_name}={old}: remove one of them")
            }
            [Some(old), _] => {
                warnings.push(format!("{old_name} is deprecated: use {new_name}"));
                Ok(old)
            }
        }
    }
}

impl FromArgMatches for Passed {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let flags = matches.ids().filter(|id| matches.value_source(id.as_str()) == Some(ValueSource::CommandLine));
        Ok(Self(flags.map(|id| id.as_str().replace('_', "-")).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

/// It has no flags of its own.
impl Args for Passed {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}
