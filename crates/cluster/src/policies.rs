//! The `DisruptionPolicy` resource.

use std::collections::BTreeMap;

use http::Method;
use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::{
    CustomResource, CustomResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
    runtime::watcher::{Config, Event},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};
use vacate_core::{
    CallResult, Failure, FailureKind, InstanceId,
    case::Lane,
    policy::{PausedUntil, Policy, PolicySpec, PolicyStatus, REPLACE_BEFORE_ANNOTATION, ReplaceRequest},
};

use crate::{
    Cluster,
    client::{Call, Reply, list_path},
    watch::Watch,
    wire::{List, Object},
};

const COLLECTION: &str = "/apis/vacate.dev/v1alpha1/disruptionpolicies";
const STATUS_ATTEMPTS: usize = 3;

#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "vacate.dev",
    version = "v1alpha1",
    kind = "DisruptionPolicy",
    plural = "disruptionpolicies",
    status = "PolicyStatus",
    doc = "Which nodes of some Auto Scaling groups vacate may retire, why, and how fast.",
    printcolumn = r#"{"name": "Mode", "type": "string", "jsonPath": ".spec.mode"}"#,
    printcolumn = r#"{"name": "Nodes", "type": "integer", "jsonPath": ".status.nodes"}"#,
    printcolumn = r#"{"name": "Unhealthy", "type": "integer", "jsonPath": ".status.unhealthy"}"#,
    printcolumn = r#"{"name": "Outdated", "type": "integer", "jsonPath": ".status.outdated"}"#,
    printcolumn = r#"{"name": "Allowed", "type": "integer", "jsonPath": ".status.allowedDisruptions"}"#,
    printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Progressing\")].reason"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Progressing\")].message"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Paused-Until", "type": "string", "jsonPath": ".metadata.annotations.vacate\\.dev/paused-until"}"#
)]
struct Spec {
    #[serde(flatten)]
    spec: PolicySpec,
}

/// The resource's definition, from which the chart's copy is generated.
pub fn policy_crd() -> CustomResourceDefinition {
    let mut crd = DisruptionPolicy::crd();
    let schemas = crd.spec.versions.iter_mut().filter_map(|it| it.schema.as_mut()?.open_api_v3_schema.as_mut());
    schemas.filter_map(|schema| schema.properties.as_mut()?.get_mut("status")).for_each(admit_unknown);
    crd
}

/// Keeps the API server from pruning or refusing what a later release writes. Helm never upgrades a CRD, so any
/// release may run under this one.
fn admit_unknown(schema: &mut JSONSchemaProps) {
    (schema.enum_, schema.required) = (None, None);
    if let Some(fields) = &mut schema.properties {
        schema.x_kubernetes_preserve_unknown_fields = Some(true);
        fields.values_mut().for_each(admit_unknown);
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        admit_unknown(item);
    }
}

impl Cluster {
    /// Follows all policies for ever. `tell` gets them after each change, or none while they cannot be watched.
    pub async fn follow_policies(&self, mut tell: impl FnMut(Option<Vec<Policy>>)) {
        // Untyped, so that one policy that cannot be read does not hide the others.
        let kind = ApiResource::erase::<DisruptionPolicy>(&());
        // Starting over after an error costs one short list, and says when the watch works again.
        loop {
            let mut watch = Watch::<DynamicObject>::new(self, "watch disruptionpolicies", &kind, Config::default());
            let mut policies = BTreeMap::new();
            while let Some(event) = watch.next(|| tell(None)).await {
                let complete = !matches!(event, Event::Init | Event::InitApply(_));
                match event {
                    Event::Init => policies.clear(),
                    Event::InitApply(object) | Event::Apply(object) => {
                        policies.insert(object.metadata.name.clone(), Policy::read(&json!(object)));
                    }
                    Event::Delete(object) => drop(policies.remove(&object.metadata.name)),
                    Event::InitDone => {}
                }
                if complete {
                    tell(Some(policies.values().cloned().collect()));
                }
            }
        }
    }

    /// The policy of this name.
    pub async fn policy(&self, name: &str) -> CallResult<Option<Policy>> {
        let found = self.get_named(Lane::Patient.into(), "get disruptionpolicies", COLLECTION, name).await?;
        Ok(found.as_ref().map(Policy::read))
    }

    /// All policies; none if the resource is not installed.
    pub async fn policies(&self) -> CallResult<Option<Vec<Policy>>> {
        if !self.serves("disruptionpolicies").await? {
            return Ok(None);
        }
        let list: List<Value> =
            self.call(Lane::Patient.into(), Call::get("list disruptionpolicies", COLLECTION)).await?.required()?;
        Ok(Some(list.items.iter().map(Policy::read).collect()))
    }

    /// Replaces a policy's status, unless it is gone or another has taken its name.
    pub async fn write_status(&self, policy: &Policy, status: &PolicyStatus) -> CallResult<()> {
        let (priority, path) = (Lane::Patient.into(), format!("{COLLECTION}/{}/status", policy.name));
        // The server ignores a UID in a patch of the status, so the guard is the version at which the UID was read.
        // The controller's role may list policies, but not get them.
        let named = list_path(COLLECTION, &ListParams::default().fields(&format!("metadata.name={}", policy.name)))?;
        let mut fields = json!(status);
        // A merge patch keeps what it leaves out, and these are left out when they are empty.
        for field in ["blocked", "launches", "wouldLaunch", "moves", "cost", "requests"] {
            fields[field] = fields[field].take();
        }
        for _ in 0..STATUS_ATTEMPTS {
            let list = self.call::<List<Object>>(priority, Call::get("list disruptionpolicies", &named)).await?.found();
            let current = list.into_iter().flat_map(|list| list.items).find(|it| it.metadata.uid == policy.uid);
            let Some(current) = current else { return Ok(()) };
            let body = json!({"metadata": {"resourceVersion": current.metadata.resource_version}, "status": fields});
            let call = Call::write("patch disruptionpolicies/status", Method::PATCH, &path, body);
            if !matches!(self.call::<IgnoredAny>(priority, call).await?, Reply::Conflict) {
                return Ok(());
            }
        }
        Err(Failure::new(FailureKind::Unavailable, "the policy keeps changing"))
    }

    /// Asks for all of a policy's nodes that are older than `time` to be replaced.
    pub async fn request_roll(&self, policy: &Policy, time: Timestamp) -> CallResult<()> {
        self.annotate_policy(policy, REPLACE_BEFORE_ANNOTATION, Some(time.to_string())).await
    }

    /// Pauses a policy, or with none resumes it.
    pub async fn set_pause(&self, policy: &Policy, until: Option<PausedUntil>) -> CallResult<()> {
        self.annotate_policy(policy, PausedUntil::ANNOTATION, until.map(|until| until.to_string())).await
    }

    /// Asks for one instance to be replaced, or with none withdraws that.
    pub async fn set_request(
        &self,
        policy: &Policy,
        instance: &InstanceId,
        request: Option<&ReplaceRequest>,
    ) -> CallResult<()> {
        self.annotate_policy(policy, &ReplaceRequest::annotation(instance), request.map(|it| json!(it).to_string()))
            .await
    }

    /// Removes the requests for these instances, unless the policy has changed: someone may have made one anew.
    pub async fn remove_requests(&self, policy: &Policy, instances: &[&InstanceId]) -> CallResult<()> {
        let removed: BTreeMap<_, _> =
            instances.iter().map(|it| (ReplaceRequest::annotation(it), Value::Null)).collect();
        self.patch_metadata(policy, json!({"resourceVersion": policy.version, "annotations": removed})).await.map(drop)
    }

    async fn annotate_policy(&self, policy: &Policy, key: &str, value: Option<String>) -> CallResult<()> {
        self.patch_metadata(policy, json!({"annotations": {key: value}})).await?.required().map(drop)
    }

    async fn patch_metadata(&self, policy: &Policy, metadata: Value) -> CallResult<Reply<IgnoredAny>> {
        let path = format!("{COLLECTION}/{}", policy.name);
        let call = Call::write("patch disruptionpolicies", Method::PATCH, &path, json!({"metadata": metadata}));
        self.call(Lane::Patient.into(), call).await
    }
}
