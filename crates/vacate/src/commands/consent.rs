//! Naming the cluster that a command is about to change, and asking first.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use clap::Args;
use rustix::{process::getpid, termios::tcgetpgrp};
use vacate_cluster::Cluster;

use super::{connect_cluster, output::printable};
use crate::settings::{Flags, ImdsSettings, ModeSettings, QueueSettings};

#[derive(Args)]
pub struct Consent {
    /// Do not ask for confirmation
    #[arg(short, long)]
    pub yes: bool,
}

impl Consent {
    /// Whether to go on with what `effect`, a sentence, describes. Only a person at a terminal is asked.
    pub fn is_given(&self, cluster: &Cluster, effect: &str) -> io::Result<bool> {
        name(cluster)?;
        Ok(self.yes || !is_attended() || ask(effect)?)
    }

    /// The same, but with nobody to ask it takes `--yes`.
    pub fn is_explicit(&self, cluster: &Cluster, effect: &str) -> io::Result<bool> {
        name(cluster)?;
        Ok(self.yes || (io::stdin().is_terminal() && ask(effect)?))
    }
}

/// Whether `vacate` with no command is to run the controller. A person who types it may only be after the help.
pub async fn controller_is_meant(flags: &Flags) -> Result<bool> {
    let in_pod = flags.kubernetes.kubernetes_service_host.as_ref().is_some_and(|host| !host.is_empty());
    if in_pod || !is_attended() {
        return Ok(true);
    }
    let settings = flags.settings().context("cannot run the controller (`vacate --help` lists the other commands)")?;
    let cluster = connect_cluster(&settings.connection).await?;
    let (ModeSettings::Queue(QueueSettings { url: subject, .. })
    | ModeSettings::Imds(ImdsSettings { node: subject, .. })) = settings.mode;
    let effect = format!("This runs the controller on {subject}, as `vacate run` does without asking.");
    Ok(Consent { yes: false }.is_given(&cluster, &effect)?)
}

/// Whether a person has typed this command at a terminal.
fn is_attended() -> bool {
    // A shell gives each typed command a process group of its own. A script's commands share the script's.
    let in_script = tcgetpgrp(io::stdin()).is_ok_and(|foreground| foreground != getpid());
    io::stdin().is_terminal() && io::stdout().is_terminal() && io::stderr().is_terminal() && !in_script
}

fn name(cluster: &Cluster) -> io::Result<()> {
    writeln!(io::stderr(), "Cluster: {}", printable(cluster.name()))
}

fn ask(effect: &str) -> io::Result<bool> {
    write!(io::stderr(), "{} Go on? [y/N] ", printable(effect))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
