//! A random node to put in the place of others: as a template for the simulation, and as the real thing.

use serde_json::{Value, json};
use vacate_scheduling::{NodeTemplate, Resize, Simulation, Snapshot};

use super::random::{Dice, HOST, ZONE};

const TEMPLATES: usize = 8;
/// The thousandths of a CPU and the bytes that every kubelet here keeps for itself.
const RESERVED: [u64; 2] = [100, 1 << 29];

pub struct Replacement {
    pub old: Vec<String>,
    pub name: String,
    pub like: String,
    template: NodeTemplate,
    /// What the simulation says, going by the template.
    pub verdict: Result<(), String>,
    /// It says no without the new node.
    pub is_needed: bool,
}

impl Replacement {
    /// A yes that rests on the new node is what needs judging, so mostly one of those. All the templates are in the
    /// simulation, as in a real search, and all but one must count for nothing.
    pub fn choose(dice: &mut Dice, snapshot: &Snapshot) -> Option<Self> {
        let mut imagined = snapshot.clone();
        let templates: Vec<_> = (0..TEMPLATES).map(|_| template(dice, snapshot)).collect();
        let names: Vec<_> = templates.iter().map(|it| it.add_to(&mut imagined, snapshot)).collect();
        let simulation = Simulation::new(&imagined, &[]);
        let mut nodes: Vec<_> = snapshot.pods.keys().map(|it| &**it).filter(|it| *it != Snapshot::PENDING).collect();
        dice.rng.shuffle(&mut nodes);
        let (name, mut choices) = (format!("new-{:x}", dice.rng.u64(..)), Vec::new());
        for old in nodes.windows(dice.pick(&[1, 1, 2, 3])) {
            choices.extend(templates.iter().zip(&names).map(|(template, imagined)| Self {
                old: old.iter().map(ToString::to_string).collect(),
                name: name.clone(),
                like: template.like.clone().unwrap_or_default(),
                template: template.clone(),
                verdict: simulation.replacing(old, Some(imagined)),
                is_needed: simulation.replacing(old, None).is_err(),
            }));
        }
        if !dice.one_in(4) {
            choices.sort_by_key(|it| (it.verdict.is_err(), !it.is_needed));
        }
        choices.into_iter().next()
    }

    /// Its Node and `CSINode`, from those of the node that it is like.
    pub fn objects(&self, like: &Value, csi_node: &Value) -> (Value, Value) {
        let NodeTemplate { is_unrelated, resize, zone, labels: more, .. } = &self.template;
        let (mut labels, mut taints) = (like["metadata"]["labels"].clone(), like["spec"]["taints"].as_array().cloned());
        let mut resources = like["status"]["allocatable"].clone();
        taints.get_or_insert_default().retain(|taint| taint["key"] == "team");
        if *is_unrelated {
            (labels, taints) = (json!(more), None);
        }
        if let Some(Resize { new, .. }) = resize {
            let (cpu, memory) = (format!("{}m", new[0].1 - RESERVED[0]), (new[1].1 - RESERVED[1]).to_string());
            resources = json!({"cpu": cpu, "memory": memory, "pods": resources["pods"]});
        }
        (labels[HOST], labels[ZONE]) = (json!(self.name), json!(zone));
        let status = json!({"allocatable": resources, "capacity": resources, "conditions": [{"type": "Ready", "status": "True"}]});
        (
            json!({"metadata": {"name": self.name, "labels": labels}, "spec": {"taints": taints}, "status": status}),
            json!({"metadata": {"name": self.name}, "spec": csi_node["spec"]}),
        )
    }
}

fn template(dice: &mut Dice, snapshot: &Snapshot) -> NodeTemplate {
    let (like, node) = dice.pick(&snapshot.nodes.iter().collect::<Vec<_>>());
    let offered = |resource| node.allocatable.iter().find(|(it, _)| it == resource).map_or(0, |(_, amount)| *amount);
    let capacity =
        |cpu, memory| vec![("cpu".to_owned(), cpu + RESERVED[0]), ("memory".to_owned(), memory + RESERVED[1])];
    let new = capacity(dice.pick(&[1000, 2000, 4000, 8000]), dice.pick(&[2, 4, 8, 16]) << 30);
    let is_unrelated = dice.one_in(3);
    NodeTemplate {
        like: Some(like.to_string()),
        is_unrelated,
        resize: (is_unrelated || dice.one_in(2))
            .then(|| Resize { old: capacity(offered("cpu"), offered("memory")), new }),
        // Also a zone that has no node yet.
        zone: dice.pick(&["a", "b", "c"]).to_owned(),
        labels: (is_unrelated && dice.one_in(2)).then(|| ("pool".to_owned(), "x".to_owned())).into_iter().collect(),
        ..NodeTemplate::default()
    }
}
