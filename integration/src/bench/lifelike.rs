//! Nodes and pods as large as those of a real cluster.

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use crate::{
    Health,
    aws::{Instance, REGION},
    uuid,
};

/// A Node as a kubelet on EC2 reports it, about 10 KiB of JSON.
pub fn node(instance: &Instance) -> Result<Node> {
    let Instance { id, zone, kind, private_ip, private_dns_name: name, .. } = instance;
    let conditions = ["MemoryPressure", "DiskPressure", "PIDPressure"].map(|kind| {
        let mut condition = Health::NotReady.condition();
        condition["type"] = kind.into();
        condition["reason"] = format!("KubeletHasNo{kind}").into();
        condition["message"] = format!("the kubelet sees no sign of {kind}").into();
        condition
    });
    let images = (0..30).map(|at| {
        let repository = format!("registry.example.invalid/platform/services/workload-{at}");
        json!({"names": [format!("{repository}@sha256:{at:064x}"), format!("{repository}:v1.{at}.0")], "sizeBytes": 1 << 27})
    });
    let resources = json!({"cpu": "2", "memory": "7934440Ki", "ephemeral-storage": "83873772Ki", "pods": "110"});
    Ok(serde_json::from_value(json!({
        "metadata": {
            "name": name,
            "labels": {
                "beta.kubernetes.io/arch": "amd64",
                "beta.kubernetes.io/instance-type": kind,
                "beta.kubernetes.io/os": "linux",
                "alpha.eksctl.io/cluster-name": "production",
                "alpha.eksctl.io/nodegroup-name": "workers",
                "alpha.eksctl.io/instance-id": id,
                "failure-domain.beta.kubernetes.io/region": REGION,
                "failure-domain.beta.kubernetes.io/zone": zone,
                "kubernetes.io/arch": "amd64",
                "kubernetes.io/hostname": name,
                "kubernetes.io/os": "linux",
                "node.kubernetes.io/instance-type": kind,
                "topology.ebs.csi.aws.com/zone": zone,
                "topology.kubernetes.io/region": REGION,
                "topology.kubernetes.io/zone": zone,
            },
            "annotations": {
                "alpha.kubernetes.io/provided-node-ip": private_ip,
                "csi.volume.kubernetes.io/nodeid": json!({"ebs.csi.aws.com": id}).to_string(),
                "node.alpha.kubernetes.io/ttl": "0",
                "volumes.kubernetes.io/controller-managed-attach-detach": "true",
            },
        },
        "spec": {"providerID": format!("aws:///{zone}/{id}")},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": conditions.into_iter().chain([Health::Ready.condition()]).collect::<Value>(),
            "addresses": [
                {"type": "InternalIP", "address": private_ip},
                {"type": "InternalDNS", "address": name},
                {"type": "Hostname", "address": name},
            ],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            "images": images.collect::<Value>(),
            "nodeInfo": {
                "architecture": "amd64",
                "bootID": uuid(),
                "containerRuntimeVersion": "containerd://2.1.4",
                "kernelVersion": "6.12.53-69.119.amzn2023.x86_64",
                "kubeletVersion": "v1.34.1",
                "machineID": uuid(),
                "operatingSystem": "linux",
                "osImage": "Amazon Linux 2023",
                "systemUUID": uuid(),
            },
        },
    }))?)
}

/// A service's pod, with so many environment variables, and with requests and rules that go by its number.
pub fn pod_spec(app: &str, number: usize, variables: usize) -> Value {
    let variable =
        |at| json!({"name": format!("SETTING_{at}"), "value": format!("https://service-{at}.example.invalid")});
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}});
    let resources = json!({"cpu": format!("{}m", [100, 250, 250, 500, 750][number % 5]), "memory": "1Gi"});
    let token = json!([
        {"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
    ]);
    let mut spec = json!({
        "containers": [{
            "name": "app",
            "image": format!("registry.example.invalid/platform/{app}:v1.42.0"),
            "env": (0..variables).map(variable).collect::<Value>(),
            "ports": [{"name": "http", "containerPort": 8080}],
            "resources": {"requests": resources, "limits": {"memory": "1Gi"}},
            "readinessProbe": probe,
            "livenessProbe": probe,
            "volumeMounts": [
                {"name": "data", "mountPath": "/data"},
                {"name": "token", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": true},
            ],
        }],
        "volumes": [{"name": "data", "emptyDir": {}}, {"name": "token", "projected": {"sources": token}}],
        "serviceAccountName": "default",
        "terminationGracePeriodSeconds": if number.is_multiple_of(23) { 600 } else { 30 },
    });
    let own = json!({"matchLabels": {"app": app}});
    if number % 4 == 1 {
        let term = json!({"labelSelector": own, "topologyKey": "kubernetes.io/hostname"});
        spec["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    } else if number % 4 == 2 {
        spec["topologySpreadConstraints"] = json!([{
            "labelSelector": own, "topologyKey": "topology.kubernetes.io/zone",
            "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule",
        }]);
    }
    spec
}
