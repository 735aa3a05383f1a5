//! Calls that the commands make, and the controller never does. None of them stores anything.

use std::{fmt, str::FromStr};

use http::Method;
use kube::api::ListParams;
use serde_json::{Value, json};
use vacate_core::{CallResult, Pod, case::Lane};

use crate::{
    Cluster,
    client::{Call, list_path},
    pods::on_node,
    wire::{List, Slim},
};

/// Something that RBAC can allow.
#[derive(Clone, Copy, Debug)]
pub struct Access<'a> {
    /// The verb.
    pub verb: &'a str,
    /// The resource as kubectl spells it, such as `pods/eviction` or `daemonsets.apps`.
    pub resource: &'a str,
    /// The namespace; none for all of them.
    pub namespace: Option<&'a str>,
    /// The object; none for all of them.
    pub name: Option<&'a str>,
}

/// A `ServiceAccount`, written `NAMESPACE/NAME`.
#[derive(Clone, Debug)]
pub struct ServiceAccount {
    /// Its namespace.
    pub namespace: String,
    name: String,
}

impl FromStr for ServiceAccount {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split('/').collect::<Vec<_>>()[..] {
            [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
                Ok(Self { namespace: namespace.to_owned(), name: name.to_owned() })
            }
            _ => Err("it must be NAMESPACE/NAME, such as kube-system/vacate"),
        }
    }
}

/// Its user name.
impl fmt::Display for ServiceAccount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "system:serviceaccount:{}:{}", self.namespace, self.name)
    }
}

impl Cluster {
    /// The user that the API server takes this process for.
    pub async fn user(&self) -> CallResult<String> {
        let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
        let status = self.review("create selfsubjectreviews", path, json!({})).await?;
        Ok(status["userInfo"]["username"].as_str().unwrap_or_default().to_owned())
    }

    /// Whether an account, or else this process, has some access.
    pub async fn allows(&self, account: Option<&ServiceAccount>, access: Access<'_>) -> CallResult<bool> {
        let Access { verb, resource, namespace, name } = access;
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let mut spec = json!({"resourceAttributes": {
            "verb": verb, "group": group, "resource": resource, "subresource": subresource,
            "namespace": namespace, "name": name,
        }});
        let (action, path) = if let Some(account) = account {
            let namespace_group = format!("system:serviceaccounts:{}", account.namespace);
            spec["user"] = account.to_string().into();
            spec["groups"] = json!(["system:authenticated", "system:serviceaccounts", namespace_group]);
            ("create subjectaccessreviews", "/apis/authorization.k8s.io/v1/subjectaccessreviews")
        } else {
            ("create selfsubjectaccessreviews", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
        };
        Ok(self.review(action, path, json!({"spec": spec})).await?["allowed"] == true)
    }

    /// A node's pods from the API server's cache, which is cheap however often it is asked, and may lag a little.
    pub async fn cached_pods(&self, node: &str) -> CallResult<Vec<Pod>> {
        let params = ListParams::default().fields(&on_node(node)).match_any();
        let path = list_path("/api/v1/pods", &params)?;
        let list: List<Slim<Pod>> = self.call(Lane::Urgent.into(), Call::get("list pods", &path)).await?.required()?;
        Ok(list.items.into_iter().map(|pod| pod.object).collect())
    }

    /// Submits a review, and returns its status.
    async fn review(&self, action: &'static str, path: &str, body: Value) -> CallResult<Value> {
        let reply = self.call::<Value>(Lane::Urgent.into(), Call::write(action, Method::POST, path, body)).await?;
        Ok(reply.required()?.get("status").cloned().unwrap_or_default())
    }
}
