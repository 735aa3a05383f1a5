//! Which of vacate's CRDs are installed, and what they can hold.

use serde_json::Value;
use vacate_core::{CallResult, case::Lane};

use crate::{
    Cluster,
    client::{Call, Reply},
};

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

    /// Whether the policies' CRD is known to drop this field of a status. Its published schema tells, which unlike the
    /// CRD anyone may read.
    pub async fn drops_from_policy_status(&self, field: &str) -> bool {
        let call = Call::get("get /openapi", "/openapi/v3/apis/vacate.dev/v1alpha1");
        let Ok(Reply::Ok(schemas)) = self.call::<Value>(Lane::Patient.into(), call).await else { return false };
        let status = &schemas["components"]["schemas"]["dev.vacate.v1alpha1.DisruptionPolicy"]["properties"]["status"];
        status["x-kubernetes-preserve-unknown-fields"] != true
            && status["properties"].as_object().is_some_and(|fields| !fields.contains_key(field))
    }
}
