//! `NodeAffinity`, and the node affinity of volumes.

use super::topology::{NodeSet, Nodes, TopologyKey};
use crate::{
    NodeSelector,
    api::{NodeRequirement, Operator},
};

pub fn select<'a>(nodes: &Nodes<'a>, selector: &'a NodeSelector) -> NodeSet {
    let mut selected = NodeSet::with_capacity(nodes.all.len());
    for term in &selector.terms {
        let labels = term.match_expressions.iter().map(|it| matching(nodes, TopologyKey::Label(&it.key), it));
        let fields = term.match_fields.iter().map(|it| matching(nodes, TopologyKey::Name, it));
        // A term without requirements matches nothing.
        selected.union_with(&labels.chain(fields).reduce(|a, b| &a & &b).unwrap_or_default());
    }
    selected
}

fn matching<'a>(nodes: &Nodes<'a>, key: TopologyKey<'a>, requirement: &NodeRequirement) -> NodeSet {
    let topology = nodes.topology(key);
    let domains: Vec<_> = if requirement.operator == Operator::In {
        // Each local volume names a node of its own, so this must not take a look at all of them.
        requirement.values.iter().filter_map(|value| topology.by_value.get(value.as_str())).collect()
    } else {
        topology.by_value.iter().filter(|(value, _)| requirement.matches(Some(value))).map(|(_, it)| it).collect()
    };
    let mut matching = if requirement.matches(None) {
        nodes.filter(|node| topology.domain_of[node].is_none())
    } else {
        NodeSet::with_capacity(nodes.all.len())
    };
    matching.extend(domains.into_iter().flat_map(|domain| topology.members[*domain].iter().copied()));
    matching
}
