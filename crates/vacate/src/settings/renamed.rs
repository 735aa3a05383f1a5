//! The settings that have an old name and a new one.
//!
//! A chart sets the variables of both names, and gives the default to whichever the user left alone. So a variable that
//! holds the default says nothing, and gives way to the other name.

use std::fmt::Display;

use anyhow::{Result, bail};

use super::{Flags, passed::Passed};

const DEFAULT_MANAGED_TAG: &str = "aws-node-termination-handler/managed";

/// Their values, by whichever name they came.
pub struct Renamed {
    pub pod_grace_seconds: i64,
    pub check_tag: bool,
    pub managed_tag: String,
}

pub fn renamed(flags: &Flags, warnings: &mut Vec<String>) -> Result<Renamed> {
    let Flags { legacy, ownership, drain, passed, .. } = flags;
    // All negative periods mean the same.
    let periods = [legacy.grace_period, drain.pod_termination_grace_period].map(|it| it.map(|it| it.max(-1)));
    let checks = [legacy.check_asg_tag_before_draining, ownership.check_tag_before_draining];
    let tags = [legacy.managed_asg_tag.clone(), ownership.managed_tag.clone()];
    Ok(Renamed {
        pod_grace_seconds: choose(passed, ["grace-period", "pod-termination-grace-period"], periods, -1, warnings)?,
        check_tag: choose(
            passed,
            ["check-asg-tag-before-draining", "check-tag-before-draining"],
            checks,
            true,
            warnings,
        )?,
        managed_tag: choose(
            passed,
            ["managed-asg-tag", "managed-tag"],
            tags,
            DEFAULT_MANAGED_TAG.to_owned(),
            warnings,
        )?,
    })
}

/// Takes the names and their values, the old one first.
fn choose<T: PartialEq + Display>(
    passed: &Passed,
    [old_name, new_name]: [&str; 2],
    values: [Option<T>; 2],
    default: T,
    warnings: &mut Vec<String>,
) -> Result<T> {
    let is_meant = |name: &str, value: &T| *value != default || passed.0.iter().any(|flag| flag == name);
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
