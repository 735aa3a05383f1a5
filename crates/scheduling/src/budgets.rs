//! Finding a pod's disruption budgets. Trying each on every pod would take longer than all the rest of a pass.

use rustc_hash::FxHashMap;

use crate::{DisruptionBudget, Identity, LabelSelector};

/// `PodDisruptionBudgets`, indexed once a pass.
#[derive(Default)]
pub struct Budgets<'a> {
    all: &'a [DisruptionBudget],
    /// By namespace, and by a label value that their pods must have, if there is one.
    index: FxHashMap<(&'a str, Option<&'a str>), Vec<usize>>,
}

impl<'a> Budgets<'a> {
    /// Indexes them.
    pub fn new(all: &'a [DisruptionBudget]) -> Self {
        let mut index = FxHashMap::<_, Vec<_>>::default();
        for (number, budget) in all.iter().enumerate() {
            let mut file = |value| index.entry((budget.namespace.as_str(), value)).or_default().push(number);
            match budget.selector.iter().flat_map(LabelSelector::required_values).next() {
                Some(values) => values.iter().map(|value| Some(value.as_str())).for_each(file),
                None => file(None),
            }
        }
        Self { all, index }
    }

    /// Those that cover a pod.
    pub fn covering(&self, pod: &Identity) -> Vec<&'a DisruptionBudget> {
        let values = pod.labels.values().map(|value| Some(value.as_str())).chain([None]);
        let filed = values.filter_map(|value| self.index.get(&(pod.namespace.as_str(), value)));
        let mut numbers: Vec<_> = filed.flatten().copied().collect();
        numbers.sort_unstable();
        numbers.dedup();
        let budgets = numbers.into_iter().map(|number| &self.all[number]);
        budgets.filter(|budget| budget.covers(&pod.namespace, &pod.labels)).collect()
    }
}
