//! Naming the cluster that a command is about to change, and asking first.

use std::io::{self, IsTerminal, Write};

use clap::Args;
use vacate_cluster::Cluster;

use super::output::printable;

#[derive(Args)]
pub struct Consent {
    /// Do not ask for confirmation
    #[arg(short, long)]
    pub yes: bool,
}

impl Consent {
    /// Whether to go on with what `effect`, a sentence, describes. Only a person at a terminal is asked.
    pub fn is_given(&self, cluster: &Cluster, effect: &str) -> io::Result<bool> {
        writeln!(io::stderr(), "Cluster: {}", printable(cluster.name()))?;
        // A script that is started from a terminal has it as its input too, but seldom as its output.
        if self.yes || !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
            return Ok(true);
        }
        write!(io::stderr(), "{} Go on? [y/N] ", printable(effect))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
    }
}
