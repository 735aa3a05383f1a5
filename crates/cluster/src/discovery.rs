//! Which of vacate's CRDs are installed.

use serde_json::Value;
use vacate_core::{CallResult, case::Lane};

use crate::{Cluster, client::Call};

impl Cluster {
    /// Whether this resource of `vacate.dev` is served. A 404 would not tell, as a proxy may give one too.
    pub(crate) async fn serves(&self, resource: &str) -> CallResult<bool> {
        let lists = async |path, list: &str, name: &str| -> CallResult<bool> {
            let found: Value = self.call(Lane::Patient.into(), Call::get("get /apis", path)).await?.required()?;
            Ok(found[list].as_array().is_some_and(|items| items.iter().any(|item| item["name"] == name)))
        };
        Ok(lists("/apis", "groups", "vacate.dev").await?
            && lists("/apis/vacate.dev/v1alpha1", "resources", resource).await?)
    }
}
