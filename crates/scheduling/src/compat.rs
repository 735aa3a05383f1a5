//! Released names that have changed or moved.

use crate::{Simulation, Snapshot};

impl Snapshot {
    /// Prepares for questions about removing nodes.
    #[deprecated = "use `Simulation::new`"]
    pub fn simulation(&self, leaving: &[&str]) -> Simulation<'_> {
        Simulation::new(self, leaving)
    }
}
