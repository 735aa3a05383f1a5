//! What instances are launched from, and how they then boot.

use std::{collections::BTreeMap, time::Duration};

use super::{Aws, Fleet};
use crate::Health;

/// What a group launches from, or an instance was launched from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Launch {
    /// A launch configuration, by name. Its instances boot as the [default image](Image) does.
    Configuration(String),
    /// A launch template.
    Template {
        /// Its name.
        name: String,
        /// A number, `$Latest` or `$Default`.
        version: String,
    },
}

impl Launch {
    /// A version of a launch template.
    pub fn template(name: &str, version: &str) -> Self {
        Self::Template { name: name.to_owned(), version: version.to_owned() }
    }
}

/// How an instance boots. By default it joins at once as a Ready Node.
#[derive(Clone, Debug)]
pub struct Image {
    /// Its AMI.
    pub id: String,
    /// Whether its template names the AMI by an SSM parameter.
    pub by_parameter: bool,
    /// The keys of the `NoSchedule` taints that its Node registers with.
    pub taints: Vec<String>,
    /// The health that its Node starts with; `None` if it never joins.
    pub health: Option<Health>,
    /// Its Node's further labels.
    pub labels: BTreeMap<String, String>,
    /// The time from its launch until it joins.
    pub boots_in: Duration,
    /// Its template's instance type. With one, its Nodes have their own type's size less a reserve, and not `cpus`.
    pub kind: Option<&'static str>,
    /// Its Node's CPUs, 16 at first.
    pub cpus: usize,
    /// Its Node's memory in GiB, 64 at first.
    pub memory_gib: usize,
    /// The time from its joining until its `CSINode` lists the EBS driver; `None` if it has no `CSINode`.
    pub csi_after: Option<Duration>,
    /// Whether its Node outlives it until Kubernetes finds that not Ready, 40 to 55 s later, as with the real cloud
    /// controller manager. Otherwise the Node is deleted at once.
    pub node_lingers: bool,
}

impl Default for Image {
    fn default() -> Self {
        Self {
            id: "ami-00000001".to_owned(),
            by_parameter: false,
            taints: Vec::new(),
            health: Some(Health::Ready),
            labels: BTreeMap::new(),
            boots_in: Duration::ZERO,
            kind: None,
            cpus: 16,
            memory_gib: 64,
            csi_after: None,
            node_lingers: false,
        }
    }
}

impl Image {
    /// One for this instance type.
    pub fn of_type(kind: &'static str) -> Self {
        Self { kind: Some(kind), ..Self::default() }
    }

    /// One whose instances never join.
    pub fn never_joins() -> Self {
        Self { health: None, ..Self::default() }
    }

    /// One whose Nodes never become Ready.
    pub fn not_ready() -> Self {
        Self { health: Some(Health::NotReady), ..Self::default() }
    }

    /// Labels its Nodes.
    #[must_use]
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }
}

pub(super) struct Template {
    /// The first is version 1.
    pub versions: Vec<Image>,
    pub default_version: usize,
}

pub(super) fn template_id(name: &str) -> String {
    format!("lt-0{:.16}", format!("{:x}", md5::compute(name)))
}

impl Fleet {
    /// What a launch would use now, with its version as a number; `None` if there is no such template or version.
    pub(super) fn resolve(&self, launch: &Launch) -> Option<(Launch, Image)> {
        let Launch::Template { name, version } = launch else { return Some((launch.clone(), Image::default())) };
        let template = self.templates.get(name)?;
        let number = match version.as_str() {
            "$Latest" => template.versions.len(),
            "$Default" => template.default_version,
            number => number.parse().ok()?,
        };
        let image = template.versions.get(number.checked_sub(1)?)?;
        Some((Launch::template(name, &number.to_string()), image.clone()))
    }
}

impl Aws {
    /// Adds a version to a launch template, which is created if need be, and returns its number.
    pub fn add_template_version(&self, name: &str, image: Image) -> usize {
        let mut fleet = self.0.fleet.lock();
        let new = Template { versions: Vec::new(), default_version: 1 };
        let versions = &mut fleet.templates.entry(name.to_owned()).or_insert(new).versions;
        versions.push(image);
        self.0.journal.note(format!("the launch template {name} has version {}", versions.len()));
        versions.len()
    }

    /// What a live group would launch now.
    pub(crate) fn image_of(&self, group: &str) -> Image {
        let fleet = self.0.fleet.lock();
        let resolved = fleet.groups[group].launch.as_ref().and_then(|launch| fleet.resolve(launch));
        resolved.map(|(_, image)| image).unwrap_or_default()
    }

    /// Has every version of a template name its AMI by a parameter, which now has this value.
    pub fn set_image_parameter(&self, name: &str, id: &str) {
        self.0.journal.note(format!("the image parameter of {name} is {id}"));
        let mut fleet = self.0.fleet.lock();
        let template = fleet.templates.get_mut(name).unwrap_or_else(|| panic!("the stand-in has no template {name}"));
        for image in &mut template.versions {
            (image.id, image.by_parameter) = (id.to_owned(), true);
        }
    }

    /// Chooses what `$Default` stands for, which is 1 at first.
    pub fn set_default_version(&self, name: &str, version: usize) {
        let mut fleet = self.0.fleet.lock();
        let template = fleet.templates.get_mut(name).unwrap_or_else(|| panic!("the stand-in has no template {name}"));
        template.default_version = version;
    }
}
