//! What the controller may do in the cluster.

use futures::future::try_join_all;
use vacate_cluster::{Access, Cluster, ServiceAccount};

use super::{
    finding::{Finding, Topic},
    needs::{Need, Permission},
};
use crate::{commands::retried, settings::Settings};

pub const RBAC: Topic = Topic("rbac");
const LEASES: &str = "leases.coordination.k8s.io";

/// Asks about `account`, or else about `caller`, who runs this command.
pub async fn check(
    cluster: &Cluster,
    settings: &Settings,
    needs: &[Need],
    caller: &str,
    account: Option<&ServiceAccount>,
) -> Vec<Finding> {
    // A person's rights say nothing about the controller's.
    if account.is_none() && !caller.starts_with("system:serviceaccount:") {
        let advice = "pass --service-account NAMESPACE/NAME, or run this in the controller's pod";
        return vec![RBAC.unknown(format!("{caller} is not a ServiceAccount: {advice}"))];
    }
    let user = account.map_or_else(|| caller.to_owned(), ToString::to_string);
    let home = settings.namespace.as_deref().or(account.map(|account| account.namespace.as_str()));
    let home = home.unwrap_or_else(|| cluster.default_namespace());

    let asked: Vec<_> =
        needs.iter().flat_map(|need| accesses(need, settings, home).map(move |it| (need, it))).collect();
    let answers = try_join_all(asked.iter().map(|&(_, access)| retried(move || cluster.allows(account, access))));
    let answers = match answers.await {
        Ok(answers) => answers,
        Err(failure) => return vec![RBAC.unknown(failure.message)],
    };
    let lacking = asked.iter().zip(answers).filter(|(_, allowed)| !allowed).map(|((need, access), _)| {
        let Access { verb, resource, namespace, .. } = access;
        let role = namespace.map_or_else(|| "a ClusterRole".to_owned(), |namespace| format!("a Role in {namespace}"));
        let detail = format!("may not {verb} {resource}, needed for {}", need.feature);
        RBAC.problem(need.severity, detail, format!("Grant it in {role} bound to {user}."))
    });
    let mut findings: Vec<_> = lacking.collect();
    if findings.is_empty() {
        findings.push(RBAC.ok(format!("{user} has all that these settings take")));
    }
    findings
}

fn accesses<'a>(need: &Need, settings: &'a Settings, home: &'a str) -> impl Iterator<Item = Access<'a>> + use<'a> {
    let (verbs, resource, namespace, name) = match need.permission {
        Permission::Rbac(verbs, resource) => (verbs, resource, None, None),
        Permission::Lease(verbs) => (verbs, LEASES, Some(home), settings.lease.as_deref()),
        Permission::StatusLease(verbs) => (verbs, LEASES, Some(home), settings.status_lease.as_deref()),
        Permission::Iam(_) => Default::default(),
    };
    // An object that is yet to be created has no name that a rule could match, unless it is applied.
    let is_applied = matches!(need.permission, Permission::StatusLease(_));
    let name = move |verb| name.filter(|_| is_applied || verb != "create");
    verbs.iter().map(move |&verb| Access { verb, resource, namespace, name: name(verb) })
}
