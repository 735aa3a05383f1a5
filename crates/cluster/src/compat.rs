//! Released names that have changed.

#![expect(missing_docs, reason = "each says what it has become")]

#[deprecated = "renamed to `SnapshotCache`"]
pub type LayoutCache = crate::SnapshotCache;
#[deprecated = "renamed to `SnapshotReader`"]
pub type LayoutReader = crate::SnapshotReader;

impl crate::SnapshotReader {
    #[deprecated = "renamed to `snapshot`"]
    pub fn layout(&self) -> vacate_scheduling::Snapshot {
        self.snapshot()
    }
}

impl crate::Election {
    #[deprecated = "renamed to `renew`"]
    pub async fn hold(&mut self) {
        self.renew().await;
    }
}
