//! Reading Auto Scaling groups whole.

use std::collections::BTreeMap;

use aws_sdk_autoscaling::types::{
    AutoScalingGroup, Filter, InstanceRefreshStatus, LaunchTemplateSpecification, MixedInstancesPolicy,
};
use vacate_core::{CallResult, Group, InstanceId, Launch, Lifecycle, Member, TypeOverride, policy::GroupSelector};

use crate::{Aws, instances::CLUSTER_TAG, session::TIMEOUT};

/// A template's id, and its default and latest versions, by the id or name that a group calls it.
type Templates = BTreeMap<String, Option<(String, Option<u64>, Option<u64>)>>;

impl Aws {
    /// The groups that any of the selectors may match. Members come without their Nodes and facts.
    pub async fn groups(&self, selectors: &[GroupSelector], cluster_name: Option<&str>) -> CallResult<Vec<Group>> {
        let mut found = BTreeMap::new();
        let names: Vec<_> = selectors.iter().flat_map(|selector| selector.names.clone()).collect();
        for names in names.chunks(50) {
            self.describe_groups(Some(names.to_vec()), None, &mut found).await?;
        }
        for selector in selectors.iter().filter(|selector| !selector.tags.is_empty()) {
            // A call takes few filters, and all tags are checked again when groups are matched.
            let filters = selector
                .tags
                .iter()
                .take(5)
                .map(|(key, value)| Filter::builder().name(format!("tag:{key}")).values(value).build());
            self.describe_groups(None, Some(filters.collect()), &mut found).await?;
        }
        let (mut groups, mut templates) = (Vec::new(), Templates::new());
        for group in found.into_values() {
            groups.push(self.group(&group, cluster_name, &mut templates).await?);
        }
        Ok(groups)
    }

    /// Whether an instance refresh is under way.
    pub async fn is_refreshing(&self, group: &str) -> CallResult<bool> {
        use InstanceRefreshStatus::{Baking, Cancelling, InProgress, Pending, RollbackInProgress};
        let output = self.call("autoscaling:DescribeInstanceRefreshes", TIMEOUT, |clients| {
            clients.autoscaling.describe_instance_refreshes().auto_scaling_group_name(group).max_records(1).send()
        });
        // They come newest first, and only one can be active.
        let newest = output.await?.instance_refreshes.into_iter().flatten().next().and_then(|refresh| refresh.status);
        Ok(matches!(newest, Some(Pending | InProgress | Baking | Cancelling | RollbackInProgress)))
    }

    /// Whether a group has a scaling policy that is enabled.
    pub async fn has_scaling_policy(&self, group: &str) -> CallResult<bool> {
        // A group can have 50, which is one page.
        let output = self.call("autoscaling:DescribePolicies", TIMEOUT, |clients| {
            clients.autoscaling.describe_policies().auto_scaling_group_name(group).max_records(50).send()
        });
        Ok(output.await?.scaling_policies().iter().any(|policy| policy.enabled != Some(false)))
    }

    async fn describe_groups(
        &self,
        names: Option<Vec<String>>,
        filters: Option<Vec<Filter>>,
        found: &mut BTreeMap<String, AutoScalingGroup>,
    ) -> CallResult<()> {
        let mut token = None;
        loop {
            let page = self.call("autoscaling:DescribeAutoScalingGroups", TIMEOUT * 4, |clients| {
                let request =
                    clients.autoscaling.describe_auto_scaling_groups().set_auto_scaling_group_names(names.clone());
                request.set_filters(filters.clone()).set_next_token(token).send()
            });
            let page = page.await?;
            let groups = page.auto_scaling_groups.into_iter().flatten();
            found.extend(groups.filter_map(|group| Some((group.auto_scaling_group_name.clone()?, group))));
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(());
            }
        }
    }

    async fn group(
        &self,
        group: &AutoScalingGroup,
        cluster_name: Option<&str>,
        templates: &mut Templates,
    ) -> CallResult<Group> {
        let mixed = group.mixed_instances_policy().and_then(|policy| policy.launch_template());
        let template = group.launch_template().or_else(|| mixed?.launch_template_specification());
        let launch = self.resolve(template, templates).await?;
        let mut overrides = Vec::new();
        for choice in mixed.iter().flat_map(|mixed| mixed.overrides()) {
            let launch = self.resolve(choice.launch_template_specification(), templates).await?;
            overrides.push(TypeOverride {
                instance_type: choice.instance_type.clone(),
                launch,
                has_image: choice.image_id.is_some(),
            });
        }
        let tags: BTreeMap<_, _> = group
            .tags()
            .iter()
            .filter_map(|tag| Some((tag.key.clone()?, tag.value.clone().unwrap_or_default())))
            .collect();
        let suspended = |name| group.suspended_processes().iter().any(|process| process.process_name() == Some(name));
        Ok(Group {
            name: group.auto_scaling_group_name.clone().unwrap_or_default(),
            tagged_ours: cluster_name.is_some_and(|name| tags.contains_key(&format!("{CLUSTER_TAG}{name}"))),
            tags,
            desired: group.desired_capacity.and_then(|desired| desired.try_into().ok()).unwrap_or_default(),
            launch: launch.or_else(|| group.launch_configuration_name.clone().map(Launch::Configuration)),
            overrides,
            min: group.min_size.and_then(|min| min.try_into().ok()).unwrap_or_default(),
            max: group.max_size.and_then(|max| max.try_into().ok()).unwrap_or_default(),
            zones: group.availability_zones().to_vec(),
            mixes_markets: mixes_markets(group),
            spot: group.mixed_instances_policy().map(is_all_spot),
            weighted: mixed
                .iter()
                .flat_map(|it| it.overrides())
                .any(|it| it.weighted_capacity().is_some_and(|it| it != "1")),
            launch_failure: None,
            images: Vec::new(),
            operated: group.operator.is_some(),
            capacity_rebalance: group.capacity_rebalance == Some(true),
            protects_new_instances: group.new_instances_protected_from_scale_in == Some(true),
            warm_pool: group.warm_pool_configuration.is_some(),
            launch_suspended: suspended("Launch"),
            rebalance_suspended: suspended("AZRebalance"),
            has_scaling_policy: None,
            refreshing: false,
            balanced: !(group.load_balancer_names().is_empty()
                && group.target_group_arns().is_empty()
                && group.traffic_sources().is_empty()),
            members: group.instances().iter().filter_map(member).collect(),
        })
    }

    /// What a group's reference to a template comes to now.
    async fn resolve(
        &self,
        template: Option<&LaunchTemplateSpecification>,
        known: &mut Templates,
    ) -> CallResult<Option<Launch>> {
        let Some(template) = template else { return Ok(None) };
        let version = template.version().unwrap_or("$Default");
        if let (Some(id), Ok(number)) = (template.launch_template_id(), version.parse()) {
            return Ok(Some(Launch::Template { id: id.to_owned(), version: Some(number) }));
        }
        let key = template.launch_template_id().or(template.launch_template_name()).unwrap_or_default();
        if !known.contains_key(key) {
            // One at a time, since one that was deleted would fail the call for all.
            let output =
                self.call("ec2:DescribeLaunchTemplates", TIMEOUT, |clients| match template.launch_template_id() {
                    Some(id) => clients.ec2.describe_launch_templates().launch_template_ids(id).send(),
                    None => clients.ec2.describe_launch_templates().launch_template_names(key).send(),
                });
            let found = match output.await {
                Err(failure) if failure.is_refusal() => None,
                output => output?.launch_templates.into_iter().flatten().next(),
            };
            let number = |version: Option<i64>| version?.try_into().ok();
            let found = found.and_then(|found| {
                Some((
                    found.launch_template_id?,
                    number(found.default_version_number),
                    number(found.latest_version_number),
                ))
            });
            known.insert(key.to_owned(), found);
        }
        let (id, version) = match (known.get(key).cloned().flatten(), version) {
            (Some((id, default, _)), "$Default") => (id, default),
            (Some((id, _, latest)), "$Latest") => (id, latest),
            (Some((id, _, _)), number) => (id, number.parse().ok()),
            (None, _) => (key.to_owned(), None),
        };
        Ok(Some(Launch::Template { id, version }))
    }
}

fn mixes_markets(group: &AutoScalingGroup) -> bool {
    group.mixed_instances_policy().and_then(|policy| policy.instances_distribution()).is_some_and(|shares| {
        let on_demand_share = shares.on_demand_percentage_above_base_capacity.unwrap_or(100);
        on_demand_share < 100 && (on_demand_share > 0 || shares.on_demand_base_capacity > Some(0))
    })
}

fn is_all_spot(policy: &MixedInstancesPolicy) -> bool {
    policy.instances_distribution().is_some_and(|shares| {
        shares.on_demand_percentage_above_base_capacity == Some(0) && shares.on_demand_base_capacity <= Some(0)
    })
}

fn member(instance: &aws_sdk_autoscaling::types::Instance) -> Option<Member> {
    let template = instance.launch_template().map(|template| Launch::Template {
        id: template.launch_template_id.clone().unwrap_or_default(),
        version: template.version().and_then(|version| version.parse().ok()),
    });
    Some(Member {
        instance: InstanceId::parse(instance.instance_id()?)?,
        lifecycle: Lifecycle::parse(instance.lifecycle_state()?.as_str()),
        zone: instance.availability_zone.clone().unwrap_or_default(),
        instance_type: instance.instance_type.clone().unwrap_or_default(),
        weight: instance.weighted_capacity().and_then(|weight| weight.parse().ok()).unwrap_or(1),
        launch: template.or_else(|| instance.launch_configuration_name.clone().map(Launch::Configuration)),
        protected: instance.protected_from_scale_in.unwrap_or_default(),
        arrived: None,
        node_lost: None,
        node: None,
        facts: None,
    })
}
