//! The AMIs that launch templates name by an SSM parameter, and which so change under one version.

use jiff::Timestamp;
use vacate_core::{CallResult, Group, Image, Launch};

use crate::{Aws, session::TIMEOUT};

impl Aws {
    /// Whether any of a group's templates names its AMI by a parameter.
    pub async fn has_image_alias(&self, group: &Group) -> CallResult<bool> {
        Ok(!self.with_alias(group).await?.is_empty())
    }

    /// What those templates come to now.
    pub async fn images(&self, group: &Group) -> CallResult<Vec<Image>> {
        let mut images = Vec::new();
        for launch in self.with_alias(group).await? {
            // Launch times are cut to whole seconds.
            let asked = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
            let id = self.image_id(launch, true).await?.filter(|id| id.starts_with("ami-"));
            images.extend(id.map(|id| Image { launch: launch.clone(), id, asked }));
        }
        Ok(images)
    }

    async fn with_alias<'a>(&self, group: &'a Group) -> CallResult<Vec<&'a Launch>> {
        let (mut seen, mut found) = (Vec::new(), Vec::new());
        for launch in group.launch.iter().chain(group.overrides.iter().filter_map(|choice| choice.launch.as_ref())) {
            if !seen.contains(&launch)
                && self.image_id(launch, false).await?.is_some_and(|id| id.starts_with("resolve:"))
            {
                found.push(launch);
            }
            seen.push(launch);
        }
        Ok(found)
    }

    async fn image_id(&self, launch: &Launch, resolve: bool) -> CallResult<Option<String>> {
        let Launch::Template { id, version: Some(version) } = launch else { return Ok(None) };
        let output = self.call("ec2:DescribeLaunchTemplateVersions", TIMEOUT, |clients| {
            let request = clients.ec2.describe_launch_template_versions().launch_template_id(id);
            request.versions(version.to_string()).resolve_alias(resolve).send()
        });
        let version = output.await?.launch_template_versions.into_iter().flatten().next();
        Ok(version.and_then(|version| version.launch_template_data?.image_id))
    }
}
