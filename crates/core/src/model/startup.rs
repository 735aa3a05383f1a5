//! The taints that keep pods off a new node until an agent on it has started.

use crate::Node;

/// The keys of such taints. A `*` at the start or the end of one stands for any text.
#[derive(Clone, Debug, Default)]
pub struct StartupTaints(pub Vec<String>);

impl StartupTaints {
    /// The key of one that this Node has.
    pub(crate) fn on<'a>(&self, node: &'a Node) -> Option<&'a str> {
        let matches = |pattern: &str, key: &str| match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
            (Some(end), _) => key.ends_with(end),
            (_, Some(start)) => key.starts_with(start),
            _ => key == pattern,
        };
        let mut keys = node.taints.iter().filter(|it| it.effect != "PreferNoSchedule").map(|it| it.key.as_str());
        keys.find(|key| self.0.iter().any(|pattern| matches(pattern, key)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Taint;

    #[test]
    fn a_listed_taint_counts_if_it_keeps_pods_off() {
        let listed = StartupTaints(["*/agent-not-ready", "boot.example.com/*", "cold"].map(String::from).into());
        for (key, effect, counts) in [
            ("ebs.csi.aws.com/agent-not-ready", "NoExecute", true),
            ("boot.example.com/disks", "NoSchedule", true),
            ("cold", "NoSchedule", true),
            ("cold", "PreferNoSchedule", false),
            ("colder", "NoSchedule", false),
        ] {
            let taints = vec![Taint { key: key.into(), effect: effect.into(), ..Taint::default() }];
            assert_eq!(listed.on(&Node { taints, ..Node::default() }).is_some(), counts, "{key}:{effect}");
        }
    }
}
