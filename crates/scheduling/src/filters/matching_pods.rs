//! Which pods each rule about other pods refers to.
//!
//! Affinity, anti-affinity, spread and host ports all come down to counting the members of some set of pods, a crowd,
//! in some domain. Crowds are numbered, and worked out for each family of like pods instead of for each pod.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Labels, PodInfo, PodSelector, Snapshot, Spread, Term, terrain::Key};
use crate::LabelSelector;

/// Pods with the same labels and needs.
pub(super) struct Family<'a> {
    pub sample: &'a PodInfo,
    /// The node of each pod, if it has one that stays, and whether the pod is terminating.
    pub pods: Vec<(Option<usize>, bool)>,
    /// The crowds that they are in.
    pub crowds: Vec<usize>,
    /// They go to no domain that has one of the crowd.
    pub avoids: Vec<(usize, Key<'a>)>,
    /// They go only to a domain that has one of the crowd.
    pub joins: Vec<(usize, Key<'a>)>,
    /// They go only to a domain that has few of the crowd.
    pub spreads: Vec<(usize, &'a Spread)>,
}

impl Family<'_> {
    /// The crowds that decide where they can go.
    pub fn concerns(&self) -> impl Iterator<Item = usize> {
        let by_key = self.avoids.iter().chain(&self.joins).map(|(crowd, _)| *crowd);
        by_key.chain(self.spreads.iter().map(|(crowd, _)| *crowd))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Crowd<'a> {
    /// The pods that all of these select.
    Selected(Vec<&'a PodSelector>),
    /// The pods that have this term of anti-affinity.
    Repelling(&'a Term),
    /// The pods that use this host port.
    Listening(&'a (u16, String)),
}

#[derive(Default)]
pub(super) struct Crowds<'a> {
    pub families: Vec<Family<'a>>,
    /// The families in each crowd.
    pub members: Vec<Vec<usize>>,
    by_address: FxHashMap<(usize, usize), usize>,
    numbers: FxHashMap<Crowd<'a>, usize>,
}

impl<'a> Crowds<'a> {
    /// Adds a pod, and returns its family.
    pub fn add(&mut self, pod: &'a PodInfo, node: Option<usize>) -> usize {
        let address = (Arc::as_ptr(&pod.identity).addr(), Arc::as_ptr(&pod.needs).addr());
        let family = *self.by_address.entry(address).or_insert(self.families.len());
        if family == self.families.len() {
            self.found_family(pod);
        }
        self.families[family].pods.push((node, pod.is_terminating()));
        family
    }

    fn found_family(&mut self, sample: &'a PodInfo) {
        let (needs, family) = (&*sample.needs, self.families.len());
        let (mut avoids, mut joins, mut spreads) = (Vec::new(), Vec::new(), Vec::new());
        for port in &needs.ports {
            let crowd = self.number(Crowd::Listening(port));
            self.members[crowd].push(family);
            avoids.push((crowd, Key::Name));
        }
        for term in &needs.anti_affinity {
            let crowd = self.number(Crowd::Repelling(term));
            self.members[crowd].push(family);
            avoids.push((self.number(Crowd::Selected(vec![&term.pods])), Key::Label(&term.topology_key)));
        }
        for term in &needs.affinity {
            // The scheduler counts only pods that match all the terms at once.
            let crowd = self.number(Crowd::Selected(needs.affinity.iter().map(|term| &term.pods).collect()));
            joins.push((crowd, Key::Label(&term.topology_key)));
        }
        for spread in &needs.spreads {
            spreads.push((self.number(Crowd::Selected(vec![&spread.term.pods])), spread));
        }
        self.families.push(Family { sample, pods: Vec::new(), crowds: Vec::new(), avoids, joins, spreads });
    }

    fn number(&mut self, crowd: Crowd<'a>) -> usize {
        let number = *self.numbers.entry(crowd).or_insert(self.members.len());
        self.members.resize(self.numbers.len(), Vec::new());
        number
    }

    /// Works out who is in which crowd, once all pods have been added.
    pub fn gather(&mut self, layout: &Snapshot) {
        let mut by_value = FxHashMap::<&str, Vec<usize>>::default();
        for (number, family) in self.families.iter().enumerate() {
            for value in family.sample.identity.labels.values() {
                by_value.entry(value).or_default().push(number);
            }
        }
        for (crowd, &number) in &self.numbers {
            if let Crowd::Selected(selectors) = crowd {
                self.members[number] = self.select(selectors, &by_value, layout);
            }
        }
        for (crowd, members) in self.members.iter_mut().enumerate() {
            members.sort_unstable();
            members.dedup();
            for family in members {
                self.families[*family].crowds.push(crowd);
            }
        }
        // Anti-affinity works both ways. Replicas that repel each other avoid those very pods already.
        for (crowd, &repelling) in &self.numbers {
            let Crowd::Repelling(term) = crowd else { continue };
            let (selected, key) = (self.numbers[&Crowd::Selected(vec![&term.pods])], Key::Label(&term.topology_key));
            let is_mutual = self.members[repelling].iter().all(|it| self.families[*it].crowds.contains(&selected));
            for &family in &self.members[selected] {
                let avoids = &mut self.families[family].avoids;
                if !(is_mutual && avoids.contains(&(selected, key))) {
                    avoids.push((repelling, key));
                }
            }
        }
    }

    fn select(
        &self,
        selectors: &[&PodSelector],
        by_value: &FxHashMap<&str, Vec<usize>>,
        layout: &Snapshot,
    ) -> Vec<usize> {
        let having = |value: &String| by_value.get(value.as_str()).map_or(&[][..], Vec::as_slice);
        let required = selectors.iter().flat_map(|it| &it.label_selector).flat_map(LabelSelector::required_values);
        let mut families: Vec<_> =
            match required.min_by_key(|values| values.iter().map(|value| having(value).len()).sum::<usize>()) {
                Some(rarest) => rarest.iter().flat_map(having).copied().collect(),
                None => (0..self.families.len()).collect(),
            };
        let unlabelled = Labels::new();
        families.retain(|family| {
            let pod = &self.families[*family].sample.identity;
            let namespace = layout.namespaces.get(pod.namespace.as_str()).map_or(&unlabelled, Arc::as_ref);
            selectors.iter().all(|selector| selector.matches(pod, namespace))
        });
        families
    }

    /// The node of each pod in a crowd, if it has one that stays, and whether the pod is terminating.
    pub fn pods(&self, crowd: usize) -> impl Iterator<Item = (Option<usize>, bool)> {
        self.members[crowd].iter().flat_map(|family| &self.families[*family].pods).copied()
    }
}
