//! Small random clusters, with every kind of constraint that the simulation models.

use fastrand::Rng;
use serde_json::{Value, json};

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const HOST: &str = "kubernetes.io/hostname";
const GPU: &str = "example.com/gpu";
const DRIVER: &str = "ebs.csi.aws.com";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const APPS: [&str; 6] = ["ant", "bee", "cat", "dog", "elk", "fox"];

/// The objects of one cluster. Its pods are left to the scheduler.
#[derive(Default)]
pub struct Scene {
    pub nodes: Vec<Value>,
    pub csi_nodes: Vec<Value>,
    pub volumes: Vec<Value>,
    pub claims: Vec<Value>,
    pub pods: Vec<Value>,
}

pub struct Dice {
    pub rng: Rng,
    /// Keeps names apart from those of the last cluster on the same control plane.
    seed: u64,
    zones: &'static [&'static str],
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let zones = &["a", "b", "c"][..rng.usize(2..=3)];
        Self { rng, seed, zones }
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    pub fn scene(&mut self) -> Scene {
        let mut scene = Scene::default();
        for number in 0..self.rng.usize(5..=8) {
            let name = format!("node-{}-{number}", self.seed);
            let driver = json!({"name": DRIVER, "nodeID": name, "allocatable": {"count": self.rng.u8(1..=2)}});
            scene.csi_nodes.push(json!({"metadata": {"name": name}, "spec": {"drivers": [driver]}}));
            scene.nodes.push(self.node(&name, number));
        }
        for app in &APPS[..self.rng.usize(4..=APPS.len())] {
            let (template, has_volume) = (self.template(app), self.one_in(5));
            for number in 0..self.rng.usize(1..=4) {
                let (mut pod, name) = (template.clone(), format!("{app}-{}-{number}", self.seed));
                pod["metadata"]["name"] = json!(name);
                pod["metadata"]["labels"]["track"] = json!(self.pick(&["stable", "stable", "canary"]));
                if has_volume {
                    pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
                    self.add_volume(&mut scene, &name, &pod["metadata"]["namespace"]);
                }
                scene.pods.push(pod);
            }
        }
        self.rng.shuffle(&mut scene.pods);
        scene
    }

    fn node(&mut self, name: &str, number: usize) -> Value {
        let resources = json!({
            "cpu": self.pick(&["2", "3500m", "4", "6"]),
            "memory": self.pick(&["4Gi", "8Gi", "12Gi"]),
            "pods": self.pick(&["4", "7", "110", "110"]),
            GPU: self.pick(&["0", "1", "2"]),
        });
        let zone = self.zones[number % self.zones.len()];
        let labels = json!({HOST: name, ZONE: zone, "pool": self.pick(&["x", "x", "y"]), "rank": number.to_string()});
        let taint = json!({"key": "team", "value": "red", "effect": self.pick(&["NoSchedule", "PreferNoSchedule"])});
        let mut node = json!({
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": self.one_in(5).then_some([taint]), "unschedulable": self.one_in(20)},
            "status": {"allocatable": resources, "capacity": resources, "conditions": [{"type": "Ready", "status": "True"}]},
        });
        if self.one_in(20) {
            node["metadata"]["labels"] = json!({HOST: name});
        }
        node
    }

    fn add_volume(&mut self, scene: &mut Scene, name: &str, namespace: &Value) {
        let (size, modes, zone) = (json!({"storage": "1Gi"}), ["ReadWriteOnce"], self.pick(self.zones));
        let mut volume = json!({
            "metadata": {"name": name},
            "spec": {"capacity": size, "accessModes": modes, "csi": {"driver": DRIVER, "volumeHandle": name}},
        });
        if self.one_in(3) {
            volume["metadata"]["labels"] = json!({ZONE: zone});
        } else {
            volume["spec"]["nodeAffinity"]["required"] = selector(&[expression(ZONE, "In", &[zone])]);
        }
        scene.volumes.push(volume);
        scene.claims.push(json!({
            "metadata": {"name": name, "namespace": namespace, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"volumeName": name, "accessModes": modes, "resources": {"requests": size}},
        }));
    }

    fn container(&mut self, name: &str) -> Value {
        let requests = json!({
            "cpu": self.pick(&["0", "100m", "250m", "500m", "500m", "1", "1500m"]),
            "memory": self.pick(&["0", "256Mi", "512Mi", "1Gi", "2G"]),
        });
        json!({"name": name, "image": "app", "resources": {"requests": requests}})
    }

    fn template(&mut self, app: &str) -> Value {
        let mut spec = json!({"containers": [self.container("main")]});
        if self.one_in(5) {
            spec["initContainers"] = json!([self.container("first"), self.container("second")]);
            spec["initContainers"][self.rng.usize(..2)]["restartPolicy"] = json!("Always");
        }
        if self.one_in(8) {
            spec["runtimeClassName"] = json!("heavy");
        }
        if self.one_in(10) {
            spec["containers"][0]["resources"]["limits"] = json!({GPU: "1"});
        }
        if self.one_in(7) {
            let port = json!({"containerPort": 80, "hostPort": 80, "protocol": self.pick(&["TCP", "TCP", "UDP"])});
            spec["containers"][0]["ports"] = json!([port]);
        }
        self.constrain_nodes(&mut spec);
        self.constrain_neighbours(&mut spec, app);
        // No such controller exists, so the judge is alone in replacing pods.
        let owner = json!({"apiVersion": "example.com/v1", "kind": "App", "name": app, "uid": app, "controller": true});
        let namespace = self.pick(&["default", "default", "default", "kube-public"]);
        let metadata = json!({
            "namespace": namespace,
            "labels": {"app": app},
            "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"},
            "ownerReferences": [owner],
        });
        json!({"metadata": metadata, "spec": spec})
    }

    fn constrain_nodes(&mut self, spec: &mut Value) {
        if self.one_in(2) {
            spec["tolerations"] = json!([{"key": "team", "value": self.pick(&["red", "red", "blue"])}]);
        }
        if self.one_in(8) {
            spec["nodeSelector"] = json!({"pool": "x"});
        }
        if self.one_in(5) {
            let choices = [
                expression(ZONE, "In", &["a", "c"]),
                expression("pool", "NotIn", &["y"]),
                expression("pool", "Exists", &[]),
                expression("pool", "DoesNotExist", &[]),
                expression("rank", "Gt", &["1"]),
                expression("rank", "Lt", &["3"]),
            ];
            let terms: Vec<_> = (0..self.rng.usize(1..=2)).map(|_| self.pick(&choices)).collect();
            spec["affinity"]["nodeAffinity"][REQUIRED] = selector(&terms);
        }
    }

    fn constrain_neighbours(&mut self, spec: &mut Value, app: &str) {
        if self.one_in(4) {
            spec["affinity"]["podAntiAffinity"][REQUIRED] = json!([self.term(app, &[HOST, HOST, ZONE])]);
        }
        if self.one_in(6) {
            let terms: Vec<_> = (0..self.pick(&[1, 1, 2])).map(|_| self.term(app, &[HOST, ZONE, ZONE])).collect();
            spec["affinity"]["podAffinity"][REQUIRED] = json!(terms);
        }
        if self.one_in(3) {
            let keys = self.pick(&[&[ZONE][..], &[ZONE], &[HOST], &[ZONE, HOST]]);
            spec["topologySpreadConstraints"] = keys.iter().map(|key| self.spread(app, key)).collect();
        }
    }

    /// Mostly the pod's own app.
    fn apps(&mut self, own: &str) -> Value {
        let other = self.pick(&APPS[..4]);
        let apps = self.pick(&[&[own][..], &[own], &[other], &[own, other]]).to_vec();
        json!({"matchExpressions": [expression("app", "In", &apps)]})
    }

    fn term(&mut self, app: &str, keys: &[&str]) -> Value {
        let mut term = json!({"labelSelector": self.apps(app), "topologyKey": self.pick(keys)});
        match self.rng.u8(..8) {
            0 => term["namespaces"] = json!(["default", "kube-public"]),
            1 => term["namespaceSelector"] = json!({}),
            2 => term["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": "default"}}),
            3 => term["matchLabelKeys"] = json!(["track"]),
            _ => {}
        }
        term
    }

    fn spread(&mut self, app: &str, key: &str) -> Value {
        json!({
            "topologyKey": key,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": self.apps(app),
            "maxSkew": self.pick(&[1, 1, 2]),
            "minDomains": self.pick(&[1, 1, 1, 3]),
            "matchLabelKeys": self.one_in(5).then_some(["track"]),
            "nodeAffinityPolicy": self.pick(&["Honor", "Honor", "Ignore"]),
            "nodeTaintsPolicy": self.pick(&["Honor", "Ignore"]),
        })
    }

    /// Gives a pod a favourite node, so that the scheduler does not always choose the emptiest.
    pub fn bias(&mut self, pod: &mut Value) {
        let favourite = expression("rank", "In", &[&self.rng.u8(..8).to_string()]);
        pod["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] =
            json!([{"weight": 100, "preference": {"matchExpressions": [favourite]}}]);
    }
}

fn expression(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": operator, "values": values})
}

/// Selects the nodes that meet any one of these.
fn selector(expressions: &[Value]) -> Value {
    json!({"nodeSelectorTerms": expressions.iter().map(|it| json!({"matchExpressions": [it]})).collect::<Value>()})
}
