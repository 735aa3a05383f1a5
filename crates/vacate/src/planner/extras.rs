//! What a group's description leaves out. That takes calls for each group, so it is not read at the busy pace.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use vacate_aws::Aws;
use vacate_core::{CallResult, Group, Image, planner::GroupQuery};

/// By group.
#[derive(Default)]
pub struct Extras(HashMap<String, Known>);

struct Known {
    asked: Instant,
    wanted: Wanted,
    refreshing: bool,
    has_scaling_policy: Option<bool>,
    images: Vec<Image>,
    launch_failure: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Wanted {
    scaling_policies: bool,
    images: bool,
    launch_failure: bool,
}

impl Extras {
    /// Fills the groups in, and asks anew where what is known is older than `life`.
    pub async fn add_to(
        &mut self,
        groups: &mut [Group],
        aws: &Aws,
        query: &GroupQuery,
        life: Duration,
    ) -> CallResult<()> {
        self.0.retain(|name, _| groups.iter().any(|group| group.name == *name));
        for group in groups {
            let launch_failure = query.launch_failures && group.is_short();
            let wanted = Wanted { scaling_policies: query.scaling_policies, images: query.images, launch_failure };
            if self.0.get(&group.name).is_none_or(|known| known.asked.elapsed() >= life || known.wanted != wanted) {
                let earlier = self.0.get(&group.name).map(|known| known.images.clone()).unwrap_or_default();
                self.0.insert(group.name.clone(), Known::read(aws, group, wanted, earlier).await?);
            }
            let known = &self.0[&group.name];
            (group.refreshing, group.has_scaling_policy) = (known.refreshing, known.has_scaling_policy);
            group.images.clone_from(&known.images);
            group.launch_failure.clone_from(&known.launch_failure);
        }
        Ok(())
    }
}

impl Known {
    async fn read(aws: &Aws, group: &Group, wanted: Wanted, earlier_images: Vec<Image>) -> CallResult<Self> {
        let Wanted { scaling_policies, images, launch_failure } = wanted;
        let refreshing = unless_refused(aws.is_refreshing(&group.name).await)?.unwrap_or_default();
        let has_scaling_policy =
            if scaling_policies { unless_refused(aws.has_scaling_policy(&group.name).await)? } else { None };
        // A failure only leaves a new AMI unseen, and is no reason to stop any policy.
        let images = if images { aws.images(group).await.unwrap_or(earlier_images) } else { Vec::new() };
        // This only explains, and decides nothing.
        let launch_failure = if launch_failure { aws.launch_failure(&group.name).await.ok().flatten() } else { None };
        Ok(Self { asked: Instant::now(), wanted, refreshing, has_scaling_policy, images, launch_failure })
    }
}

fn unless_refused<T>(answer: CallResult<T>) -> CallResult<Option<T>> {
    answer.map(Some).or_else(|failure| if failure.is_refusal() { Ok(None) } else { Err(failure) })
}
