//! The `DrainReport` resource. Its calls go behind all others, and none of them counts as a failure of the controller's.

use http::Method;
use jiff::Timestamp;
use kube::api::ListParams;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use vacate_core::{
    CallResult, Failure, FailureKind,
    case::{Lane, Priority},
    history::DrainReport,
};

use crate::{
    Cluster,
    client::{Call, Reply},
    wire::Metadata,
};

const COLLECTION: &str = "/apis/vacate.dev/v1alpha1/drainreports";
const LAST: Priority = Priority { lane: Lane::Background, deadline: Timestamp::MAX, since: Timestamp::MAX };
/// A report can be 100 KiB, and a page is held whole while it is parsed.
const PAGE: u32 = 50;

/// A `DrainReport` object.
#[derive(Deserialize)]
pub struct StoredReport {
    metadata: Metadata,
    /// None if it cannot be read.
    #[serde(default, deserialize_with = "readable")]
    pub report: Option<DrainReport>,
}

/// One object that cannot be read must not hide the others.
fn readable<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<DrainReport>, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(deserializer)?).ok())
}

impl StoredReport {
    /// The object's name.
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// When its report last changed.
    pub fn updated(&self) -> Timestamp {
        self.report.as_ref().map(|report| report.updated).or(self.metadata.creation_timestamp).unwrap_or_default()
    }
}

impl Cluster {
    /// Whether the resource's CRD is installed.
    pub async fn serves_drain_reports(&self) -> CallResult<bool> {
        self.serves("drainreports").await
    }

    /// Shows each report to `visit`.
    pub async fn visit_drain_reports(&self, visit: impl FnMut(StoredReport)) -> CallResult<()> {
        let list = Call::get("list drainreports", COLLECTION).optional();
        self.visit_all(LAST, list, ListParams::default().limit(PAGE), visit).await
    }

    /// The object of this name.
    pub async fn drain_report(&self, name: &str) -> CallResult<Option<StoredReport>> {
        Ok(self.optional_call(Call::get("get drainreports", &format!("{COLLECTION}/{name}"))).await?.found())
    }

    /// Writes a report over the object that was read, or as a new one. It fails if someone else has written since.
    pub async fn write_drain_report(&self, report: &DrainReport, read: Option<&StoredReport>) -> CallResult<()> {
        let (name, version) = (report.name(), read.map(|read| &read.metadata.resource_version));
        let (path, metadata) = (format!("{COLLECTION}/{name}"), json!({"name": name, "resourceVersion": version}));
        let body =
            json!({"apiVersion": "vacate.dev/v1alpha1", "kind": "DrainReport", "metadata": metadata, "report": report});
        let call = match read {
            // A merge patch keeps the fields that only a later release knows.
            Some(_) => Call::write("patch drainreports", Method::PATCH, &path, body),
            None => Call::write("create drainreports", Method::POST, COLLECTION, body),
        };
        let written = self.optional_call::<IgnoredAny>(call).await?.found();
        written.map(drop).ok_or_else(|| Failure::new(FailureKind::Busy, "someone else has written the report"))
    }

    /// Deletes the object of this name, if it is still there.
    pub async fn delete_drain_report(&self, name: &str) -> CallResult<()> {
        let path = format!("{COLLECTION}/{name}");
        let call = Call::write("delete drainreports", Method::DELETE, &path, json!({}));
        self.optional_call::<IgnoredAny>(call).await.map(drop)
    }

    async fn optional_call<T: DeserializeOwned>(&self, call: Call<'_>) -> CallResult<Reply<T>> {
        self.call(LAST, call.optional()).await
    }
}
