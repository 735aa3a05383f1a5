//! The rules. Each returns what breaks it, in words.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::source::{Module, Source};

/// Clients without state of their own, whose calls are filed by resource.
const STATELESS_CLIENTS: [&str; 2] = ["Cluster", "Aws"];

/// Names that were given up for familiar ones. Those that have another meaning too, such as `Event`, the
/// variant `Held` and the verb `shrink`, are left out.
const RETIRED: &str = "Answer Attempt Census Conditions Crowd Crowds Departure Facts Hold Inquiry Layout \
    LayoutCache LayoutReader Machine Mandate Neighbours Occupancy Seen Survey Tenant Tenants Terrain Turn Why World \
    holds_back settle_messages sick";

/// By file or folder, the siblings that it uses, and the names that it takes from each.
type Graph = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

pub fn all(source: &Source) -> Vec<String> {
    [circles(source), scattered_types(source), retired_names(source)].concat()
}

/// Files and folders that lead back to themselves through their siblings.
fn circles(source: &Source) -> Vec<String> {
    let mut graph = Graph::new();
    for (scope, user) in &source.0 {
        for (definer, name) in user.uses.iter().filter_map(|path| source.definition(scope, path)) {
            let shared = user.owner.iter().zip(&definer.owner).take_while(|(a, b)| a == b).count();
            let sibling = |module: &Module| {
                let is_folder = module.owner.len() > shared + 1 || module.file.ends_with("/mod.rs");
                match module.owner.get(..=shared) {
                    Some(folder) if is_folder => folder.join("/") + "/",
                    _ => module.file.clone(),
                }
            };
            if user.owner != definer.owner {
                graph.entry(sibling(user)).or_default().entry(sibling(definer)).or_default().insert(name);
            }
        }
    }
    let step = |from: &str, to: &str| {
        let names: Vec<_> = graph[from][to].iter().map(String::as_str).collect();
        format!("\n    {from} uses {to}: {}", names.join(", "))
    };
    let circles: BTreeSet<_> = graph.keys().filter_map(|start| shortest_circle(&graph, start)).collect();
    let steps = |circle: &[&str]| {
        circle.iter().zip(circle.iter().cycle().skip(1)).map(|(from, to)| step(from, to)).collect::<String>()
    };
    circles.iter().map(|circle| format!("import circle:{}", steps(circle))).collect()
}

/// It begins with its least member, so that it is the same from whichever it was found.
fn shortest_circle<'a>(graph: &'a Graph, start: &'a str) -> Option<Vec<&'a str>> {
    let (mut trails, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(mut trail) = trails.pop_front() {
        for next in graph.get(*trail.last()?).into_iter().flat_map(BTreeMap::keys) {
            if next == start {
                let least = (0..trail.len()).min_by_key(|index| trail[*index])?;
                trail.rotate_left(least);
                return Some(trail);
            }
            if seen.insert(next) {
                trails.push_back([&trail[..], &[next]].concat());
            }
        }
    }
    None
}

/// Types whose inherent methods are in several files.
fn scattered_types(source: &Source) -> Vec<String> {
    let mut files = BTreeMap::<_, BTreeSet<_>>::new();
    for (scope, module) in &source.0 {
        for (definer, name) in module.impls.iter().filter_map(|path| source.definition(scope, path)) {
            files.entry((name, &definer.file)).or_default().insert(&module.file);
        }
    }
    files.retain(|(name, _), files| files.len() > 1 && !STATELESS_CLIENTS.contains(&name.as_str()));
    files.iter().map(|((name, _), files)| format!("{name} has methods in {files:?}")).collect()
}

fn retired_names(source: &Source) -> Vec<String> {
    let in_module = |module: &Module| {
        let names = RETIRED.split_whitespace().filter(|name| module.identifiers.contains(*name));
        names.map(|name| format!("{} has the retired name {name}", module.file)).collect::<Vec<_>>()
    };
    source.0.values().flat_map(in_module).collect()
}
