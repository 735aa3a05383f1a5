//! Each instance's metadata service.

use anyhow::Result;

use super::{Sandbox, Worker};
use crate::metadata::{Item, Metadata};

impl Sandbox {
    /// The metadata service of a worker's instance, which starts at the first call. It knows nothing of what
    /// [`Sandbox::aws`] does to the instance later.
    pub fn metadata(&self, worker: &Worker) -> Metadata {
        let _entered = self.runtime().enter();
        let start = || Metadata::start(&self.aws.instance(&worker.instance), self.journal.clone());
        let mut services = self.metadata.lock();
        services.entry(worker.instance.clone()).or_insert_with(|| start().expect("a loopback port is free")).clone()
    }

    /// Waits until an item has been asked for so many more times. After two, the first answer has been read.
    pub async fn wait_polls(&self, worker: &Worker, item: Item, polls: usize) -> Result<()> {
        let metadata = self.metadata(worker);
        let goal = metadata.count(item) + polls;
        self.wait(&format!("{item:?} is polled {polls} times"), || async { Ok(metadata.count(item) >= goal) }).await
    }
}
