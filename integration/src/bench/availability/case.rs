//! The clusters and handlers that are compared.

use std::{fmt, str::FromStr};

use clap::ValueEnum;
use serde_json::{Value, json};

use super::layout::{FALLBACK_GROUP, SPOT_GROUP};

/// One cluster under one handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Case {
    /// Where the pods can go.
    pub cluster: Cluster,
    /// What answers the warning.
    pub handler: Handler,
}

/// Where the lost node's pods can go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Cluster {
    /// To the other nodes.
    Room,
    /// Only to a new node.
    Full,
    /// Only to a new on-demand node, as no zone has spot capacity at any time.
    Exhausted,
}

/// What answers the warning. Each adds to the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Handler {
    /// Nothing.
    None,
    /// The controller with default settings.
    Evict,
    /// A policy with `launchOnWarning`.
    Launch,
    /// That and `waitForRoom`.
    Wait,
    /// Those and `fallback`, at its default `after`.
    Fallback,
    /// The same with a short `after`.
    EarlyFallback,
}

impl Case {
    /// Those worth measuring. Only vacate has policies, and only an exhausted pool makes `after` matter.
    pub(in crate::bench) fn all(has_policies: bool) -> Vec<Self> {
        let with_handlers = |&cluster| Handler::value_variants().iter().map(move |&handler| Self { cluster, handler });
        let mut all: Vec<_> = Cluster::value_variants().iter().flat_map(with_handlers).collect();
        all.retain(|case| has_policies || case.handler <= Handler::Evict);
        all.retain(|case| case.handler != Handler::EarlyFallback || case.cluster == Cluster::Exhausted);
        all
    }
}

impl Handler {
    pub(super) fn policy(self) -> Option<Value> {
        let mut capacity = json!({"launchOnWarning": true});
        if self >= Self::Wait {
            capacity["waitForRoom"] = "5m".into();
        }
        if self >= Self::Fallback {
            capacity["fallback"] = json!({"groups": [FALLBACK_GROUP]});
        }
        if self == Self::EarlyFallback {
            capacity["fallback"]["after"] = "10s".into();
        }
        (self >= Self::Launch).then(|| json!({"groups": {"names": [SPOT_GROUP]}, "capacity": capacity}))
    }
}

impl FromStr for Case {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (cluster, handler) = text.split_once('/').ok_or("a case is CLUSTER/HANDLER, such as full/wait")?;
        Ok(Self { cluster: Cluster::from_str(cluster, false)?, handler: Handler::from_str(handler, false)? })
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.cluster, self.handler)
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Room => "With room",
            Self::Full => "Full",
            Self::Exhausted => "Full, spot exhausted",
        })
    }
}

impl fmt::Display for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "no handler",
            Self::Evict => "evict at once",
            Self::Launch => "launchOnWarning",
            Self::Wait => "+ waitForRoom",
            Self::Fallback => "+ fallback",
            Self::EarlyFallback => "+ after: 10s",
        })
    }
}
