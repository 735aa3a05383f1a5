//! The instance types that a group may launch, and what a node of each will be like.

use std::collections::{BTreeMap, BTreeSet};

use vacate_scheduling::{Amounts, NodeTemplate, Resize};

use crate::{
    CatalogEntry, CatalogKey, InstanceType, Launch,
    planner::{
        assess::{GroupView, MemberView, PolicyView},
        capacity::templates::{from_tags, is_typical},
    },
};

const TYPE_LABELS: [&str; 2] = ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"];
const ARCHITECTURE_LABELS: [&str; 2] = ["kubernetes.io/arch", "beta.kubernetes.io/arch"];
/// The thousandths of an instance's memory that its kubelet gets to see, as Karpenter reckons it.
const USABLE_MEMORY: u64 = 925;

/// Reads the catalog, and notes what was asked of it.
pub struct LaunchTypes<'a> {
    view: &'a PolicyView<'a>,
    /// One of the policy's nodes for each instance type that it has.
    examples: BTreeMap<&'a str, &'a MemberView<'a>>,
    pub wanted: BTreeSet<CatalogKey>,
}

impl<'a> LaunchTypes<'a> {
    pub fn new(view: &'a PolicyView<'a>) -> Self {
        let examples = view.paid().filter(|it| is_example(view, it)).map(|it| (it.instance_type.as_str(), it));
        Self { view, examples: examples.collect(), wanted: BTreeSet::new() }
    }

    fn look_up(&mut self, key: CatalogKey) -> Result<&'a CatalogEntry, String> {
        let catalog = self.view.input.catalog;
        let entry = catalog.entries.get(&key).ok_or_else(|| catalog.lack(&key));
        self.wanted.insert(key);
        entry
    }

    fn size(&mut self, instance_type: &str) -> Result<&'a InstanceType, String> {
        match self.look_up(CatalogKey::InstanceType(instance_type.to_owned()))? {
            CatalogEntry::InstanceType(size) => Ok(size),
            _ => Err(format!("the size of {instance_type} is not known")),
        }
    }

    /// A group's instance types, and whether it launches them as spot instances.
    pub fn of(&mut self, group: &'a GroupView<'a>) -> Result<(Vec<&'a str>, bool), String> {
        let by_attributes = || "it chooses its instance types by their attributes".to_owned();
        if let Some(spot) = group.spot.filter(|_| !group.overrides.is_empty()) {
            let types = group.overrides.iter().map(|choice| choice.instance_type.as_deref());
            return Ok((types.collect::<Option<_>>().ok_or_else(by_attributes)?, spot));
        }
        let Some(Launch::Template { id, version: Some(version) }) = &group.launch else {
            return Err("the version of its launch template is not known".to_owned());
        };
        match self.look_up(CatalogKey::Template(id.clone(), *version))? {
            CatalogEntry::Template { instance_type: Some(name), spot } => Ok((vec![name], group.spot.unwrap_or(*spot))),
            _ => Err(by_attributes()),
        }
    }

    /// A node of the group that has this type and is up to date tells all. Failing that, the group's tags and the
    /// type's size correct what another node tells. The zone is left to the caller.
    pub fn template(&mut self, group: &'a GroupView<'a>, instance_type: &str) -> Result<NodeTemplate, String> {
        let siblings = group.members.iter().filter(|it| is_example(self.view, it));
        let sibling = siblings.max_by_key(|it| (!group.has_drifted(it), it.instance_type == instance_type));
        if let Some(twin) = sibling.filter(|it| it.instance_type == instance_type && !group.has_drifted(it)) {
            return Ok(NodeTemplate { like: Some(twin.name().to_owned()), ..NodeTemplate::default() });
        }
        let new = self.size(instance_type)?;
        let like = sibling.map_or_else(|| self.nearest(new), Ok)?;
        let resize = Resize { old: capacity(self.size(&like.instance_type)?), new: capacity(new) };
        let mut template = from_tags(group);
        let architecture = if new.is_arm { "arm64" } else { "amd64" };
        let labels = [TYPE_LABELS.map(|key| (key, instance_type)), ARCHITECTURE_LABELS.map(|key| (key, architecture))];
        template.labels.extend(labels.into_iter().flatten().map(|(key, value)| (key.to_owned(), value.to_owned())));
        let (like, resize) = (Some(like.name().to_owned()), Some(resize));
        Ok(NodeTemplate { like, resize, is_unrelated: sibling.is_none(), ..template })
    }

    /// The smallest node that is at least as large, or else the largest: a kubelet reserves more of a larger one.
    fn nearest(&mut self, to: &InstanceType) -> Result<&'a MemberView<'a>, String> {
        let sizes: Vec<_> = self.examples.clone().into_iter().map(|(name, it)| Ok((self.size(name)?, it))).collect();
        let distance = |size: &InstanceType| (size.memory_mib < to.memory_mib, size.memory_mib.abs_diff(to.memory_mib));
        match sizes.iter().flatten().min_by_key(|(size, _)| distance(size)) {
            Some((_, member)) => Ok(member),
            None => {
                Err(sizes.into_iter().find_map(Result::err).unwrap_or_else(|| "there is no node to go by".to_owned()))
            }
        }
    }
}

/// One that is starting may lack some of its `DaemonSet` pods.
fn is_example(view: &PolicyView<'_>, member: &MemberView<'_>) -> bool {
    is_typical(member) && member.serving && !member.is_starting(view.terms.ready_timeout.0, view.now)
}

fn capacity(size: &InstanceType) -> Amounts {
    let memory = size.memory_mib.saturating_mul(USABLE_MEMORY << 20) / 1000;
    // Each interface keeps one address, and two pods use the node's own.
    let pods = size.network_interfaces.saturating_mul(size.addresses_per_interface.saturating_sub(1)).saturating_add(2);
    vec![("cpu".to_owned(), size.vcpus.saturating_mul(1000)), ("memory".to_owned(), memory), ("pods".to_owned(), pods)]
}
