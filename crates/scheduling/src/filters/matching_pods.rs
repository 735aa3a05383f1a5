//! Which pods each rule about other pods refers to.
//!
//! Affinity, anti-affinity, spread and host ports all come down to counting some set of matching pods in some domain.
//! The sets are numbered, and worked out for each equivalence class instead of for each pod.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::topology::TopologyKey;
use crate::{LabelSelector, Labels, PodInfo, PodSelector, Snapshot, Spread, Term};

/// Pods with the same labels and needs.
pub struct EquivalenceClass<'a> {
    pub representative: &'a PodInfo,
    /// The node of each pod, if it has one that stays, and whether the pod is terminating.
    pub pods: Vec<(Option<usize>, bool)>,
    /// The sets that they are in.
    pub sets: Vec<usize>,
    /// They go to no domain that has one of the set.
    pub avoids: Vec<(usize, TopologyKey<'a>)>,
    /// They go only to a domain that has one of the set.
    pub joins: Vec<(usize, TopologyKey<'a>)>,
    /// They go only to a domain that has few of the set.
    pub spreads: Vec<(usize, &'a Spread)>,
}

impl EquivalenceClass<'_> {
    /// The sets that decide where they can go.
    pub fn concerns(&self) -> impl Iterator<Item = usize> {
        let by_key = self.avoids.iter().chain(&self.joins).map(|(set, _)| *set);
        by_key.chain(self.spreads.iter().map(|(set, _)| *set))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum MatchingPods<'a> {
    /// The pods that all of these select.
    Selected(Vec<&'a PodSelector>),
    /// The pods that have this term of anti-affinity.
    AntiAffinity(&'a Term),
    /// The pods that use this host port.
    HostPort(&'a (u16, String)),
}

#[derive(Default)]
pub struct PodIndex<'a> {
    pub classes: Vec<EquivalenceClass<'a>>,
    /// The classes in each set.
    pub members: Vec<Vec<usize>>,
    by_address: FxHashMap<(usize, usize), usize>,
    numbers: FxHashMap<MatchingPods<'a>, usize>,
}

impl<'a> PodIndex<'a> {
    /// Adds a pod, and returns its class.
    pub fn add(&mut self, pod: &'a PodInfo, node: Option<usize>) -> usize {
        let address = (Arc::as_ptr(&pod.identity).addr(), Arc::as_ptr(&pod.needs).addr());
        let class = *self.by_address.entry(address).or_insert(self.classes.len());
        if class == self.classes.len() {
            self.add_class(pod);
        }
        self.classes[class].pods.push((node, pod.is_terminating()));
        class
    }

    fn add_class(&mut self, representative: &'a PodInfo) {
        let (needs, class) = (&*representative.needs, self.classes.len());
        let (mut avoids, mut joins, mut spreads) = (Vec::new(), Vec::new(), Vec::new());
        for port in &needs.ports {
            let set = self.number(MatchingPods::HostPort(port));
            self.members[set].push(class);
            avoids.push((set, TopologyKey::Name));
        }
        for term in &needs.anti_affinity {
            let set = self.number(MatchingPods::AntiAffinity(term));
            self.members[set].push(class);
            avoids
                .push((self.number(MatchingPods::Selected(vec![&term.pods])), TopologyKey::Label(&term.topology_key)));
        }
        for term in &needs.affinity {
            // The scheduler counts only pods that match all the terms at once.
            let set = self.number(MatchingPods::Selected(needs.affinity.iter().map(|term| &term.pods).collect()));
            joins.push((set, TopologyKey::Label(&term.topology_key)));
        }
        for spread in &needs.spreads {
            spreads.push((self.number(MatchingPods::Selected(vec![&spread.term.pods])), spread));
        }
        self.classes.push(EquivalenceClass {
            representative,
            pods: Vec::new(),
            sets: Vec::new(),
            avoids,
            joins,
            spreads,
        });
    }

    fn number(&mut self, set: MatchingPods<'a>) -> usize {
        let number = *self.numbers.entry(set).or_insert(self.members.len());
        self.members.resize(self.numbers.len(), Vec::new());
        number
    }

    /// Works out which classes are in which set, once all pods have been added.
    pub fn match_classes(&mut self, snapshot: &Snapshot) {
        let mut by_value = FxHashMap::<&str, Vec<usize>>::default();
        for (number, class) in self.classes.iter().enumerate() {
            for value in class.representative.identity.labels.values() {
                by_value.entry(value).or_default().push(number);
            }
        }
        for (set, &number) in &self.numbers {
            if let MatchingPods::Selected(selectors) = set {
                self.members[number] = self.select(selectors, &by_value, snapshot);
            }
        }
        for (set, members) in self.members.iter_mut().enumerate() {
            members.sort_unstable();
            members.dedup();
            for class in members {
                self.classes[*class].sets.push(set);
            }
        }
        // Anti-affinity works both ways. Replicas that avoid each other avoid those very pods already.
        for (set, &owners) in &self.numbers {
            let MatchingPods::AntiAffinity(term) = set else { continue };
            let (selected, key) =
                (self.numbers[&MatchingPods::Selected(vec![&term.pods])], TopologyKey::Label(&term.topology_key));
            let is_mutual = self.members[owners].iter().all(|it| self.classes[*it].sets.contains(&selected));
            for &class in &self.members[selected] {
                let avoids = &mut self.classes[class].avoids;
                if !(is_mutual && avoids.contains(&(selected, key))) {
                    avoids.push((owners, key));
                }
            }
        }
    }

    fn select(
        &self,
        selectors: &[&PodSelector],
        by_value: &FxHashMap<&str, Vec<usize>>,
        snapshot: &Snapshot,
    ) -> Vec<usize> {
        let having = |value: &String| by_value.get(value.as_str()).map_or(&[][..], Vec::as_slice);
        let required = selectors.iter().flat_map(|it| &it.label_selector).flat_map(LabelSelector::required_values);
        let mut classes: Vec<_> =
            match required.min_by_key(|values| values.iter().map(|value| having(value).len()).sum::<usize>()) {
                Some(rarest) => rarest.iter().flat_map(having).copied().collect(),
                None => (0..self.classes.len()).collect(),
            };
        let unlabelled = Labels::new();
        classes.retain(|class| {
            let pod = &self.classes[*class].representative.identity;
            let namespace = snapshot.namespaces.get(pod.namespace.as_str()).map_or(&unlabelled, Arc::as_ref);
            selectors.iter().all(|selector| selector.matches(pod, namespace))
        });
        classes
    }

    /// The node of each pod in a set, if it has one that stays, and whether the pod is terminating.
    pub fn pods(&self, set: usize) -> impl Iterator<Item = (Option<usize>, bool)> {
        self.members[set].iter().flat_map(|class| &self.classes[*class].pods).copied()
    }
}
