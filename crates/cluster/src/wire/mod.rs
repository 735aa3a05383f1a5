//! Objects as the API server sends them, reading only the fields that vacate uses.
//!
//! Most of a real object is managed fields, image lists and container specs. Skipping those while parsing is what
//! keeps a list of thousands small.

pub mod node;
pub mod pod;

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, ObjectMeta, OwnerReference};
use serde::{Deserialize, de::IgnoredAny};
use vacate_core::{Owner, Protection};

pub(crate) const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

/// One page of a list.
#[derive(Deserialize)]
pub(crate) struct List<T> {
    pub metadata: ListMeta,
    #[serde(default = "Vec::new")]
    pub items: Vec<T>,
}

/// An object's version, as a number. Those of one resource are ordered.
pub(crate) fn version(text: Option<&str>) -> u64 {
    text.and_then(|text| text.parse().ok()).unwrap_or_default()
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Object<Spec = IgnoredAny, Status = IgnoredAny> {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub generation: i64,
    pub resource_version: Option<String>,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    owner_references: Vec<OwnerReference>,
    pub managed_fields: Vec<ManagedFields>,
}

impl Metadata {
    /// As `namespace/name`.
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn controller(&self) -> Option<Owner> {
        let owner = self.owner_references.iter().find(|owner| owner.controller == Some(true))?;
        let group = owner.api_version.split_once('/').map(|(group, _)| group.to_owned()).unwrap_or_default();
        Some(Owner { group, kind: owner.kind.clone(), name: owner.name.clone(), uid: owner.uid.clone() })
    }

    /// The protection that a pod asks for. It lapses for one that [is `waiting`](pod::is_waiting) for long.
    pub fn protection(
        &self,
        started: Option<Timestamp>,
        waiting: bool,
        conditions: &[Condition],
    ) -> Option<Protection> {
        let daemon = self.annotations.contains_key(MIRROR_ANNOTATION)
            || self.owner_references.iter().any(|owner| owner.controller == Some(true) && owner.kind == "DaemonSet");
        let read = if daemon { Protection::of_daemon } else { Protection::of };
        let ready = conditions.iter().find(|condition| condition.r#type == "Ready");
        let unready =
            ready.map_or(self.creation_timestamp, |it| it.last_transition_time.filter(|_| it.status != "True"));
        Some(read(&self.annotations, started)?.unless_stalled(unready.filter(|_| waiting)))
    }
}

/// An entry of `managedFields`: who wrote what.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ManagedFields {
    #[serde(rename = "fieldsV1")]
    pub fields: Fields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Fields {
    #[serde(rename = "f:metadata")]
    pub metadata: Written,
    #[serde(rename = "f:spec")]
    pub spec: Written,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Written {
    #[serde(rename = "f:ownerReferences")]
    pub owner: Option<IgnoredAny>,
    #[serde(rename = "f:nodeName")]
    pub node_name: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    pub r#type: String,
    pub status: String,
    pub last_transition_time: Option<Timestamp>,
    pub last_heartbeat_time: Option<Timestamp>,
}

pub(crate) fn has_condition(conditions: &[Condition], kind: &str, status: &str) -> bool {
    conditions.iter().any(|condition| condition.r#type == kind && condition.status == status)
}

/// A slimmed object, with the metadata that kube's watcher needs to keep its place.
#[derive(Clone, Debug)]
pub(crate) struct Slim<T> {
    pub meta: ObjectMeta,
    pub object: T,
}

macro_rules! resource {
    ($slim:ty, $full:ty, $convert:expr) => {
        impl kube::Resource for $crate::wire::Slim<$slim> {
            type DynamicType = ();
            type Scope = <$full as kube::Resource>::Scope;

            fn kind((): &()) -> std::borrow::Cow<'_, str> {
                <$full>::kind(&())
            }
            fn group((): &()) -> std::borrow::Cow<'_, str> {
                <$full>::group(&())
            }
            fn version((): &()) -> std::borrow::Cow<'_, str> {
                <$full>::version(&())
            }
            fn plural((): &()) -> std::borrow::Cow<'_, str> {
                <$full>::plural(&())
            }
            fn meta(&self) -> &kube::api::ObjectMeta {
                &self.meta
            }
            fn meta_mut(&mut self) -> &mut kube::api::ObjectMeta {
                &mut self.meta
            }
        }

        impl<'de> Deserialize<'de> for $crate::wire::Slim<$slim> {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let object = Object::deserialize(deserializer)?;
                let resource_version = object.metadata.resource_version.clone();
                let meta = kube::api::ObjectMeta { resource_version, ..Default::default() };
                Ok(Self { meta, object: $convert(object) })
            }
        }
    };
}

pub(crate) use resource;
