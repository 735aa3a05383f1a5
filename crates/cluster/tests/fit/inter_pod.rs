//! Rules about other pods: host ports, affinity, anti-affinity and topology spread.

use serde_json::{Value, json};

use crate::{HOST, Object, REQUIRED, ZONE, fits, node, object, pod, stays};

const KEPT_OFF: &str = "keep it off every node";
const SPOILED: &str = "could take every place";

fn term(app: &str, key: &str) -> Object {
    Object(json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}))
}

impl Object {
    fn avoiding(self, term: Self) -> Self {
        self.with(&format!("spec affinity podAntiAffinity {REQUIRED}"), vec![term.0])
    }

    fn joining(self, term: Self) -> Self {
        self.with(&format!("spec affinity podAffinity {REQUIRED}"), vec![term.0])
    }

    fn spread(self, constraint: Self) -> Self {
        self.with("spec topologySpreadConstraints", vec![constraint.0])
    }
}

fn evenly(key: &str) -> Object {
    term("web", key).with("maxSkew", 1).with("whenUnsatisfiable", "DoNotSchedule")
}

/// A replica of `web` on each of these nodes, and the nodes.
fn replicas(constraint: &Object, nodes: &[&str]) -> Vec<Object> {
    let replica = |(index, name)| [node(name), pod(&format!("web{index}"), name).cpu("1").spread(constraint.clone())];
    nodes.iter().copied().enumerate().flat_map(replica).collect()
}

#[test]
fn a_host_port_serves_one_pod() {
    let listening = |name, node, protocol| {
        pod(name, node).with("spec containers", json!([{"ports": [{"hostPort": 53, "protocol": protocol}]}]))
    };
    fits(&[listening("web", "a", "TCP"), listening("dns", "b", "UDP")]);
    stays(KEPT_OFF, &[listening("web", "a", "TCP"), listening("dns", "b", "TCP")]);
    stays(SPOILED, &[listening("web", "a", "TCP"), listening("dns", "", "TCP")]);
    fits(&[listening("web", "a", "TCP"), listening("dns", "", "TCP"), node("c")]);
}

#[test]
fn anti_affinity_works_both_ways_and_by_domain() {
    stays(KEPT_OFF, &[pod("web", "a").avoiding(term("db", HOST)), pod("db", "b")]);
    stays(KEPT_OFF, &[pod("web", "a"), pod("db", "b").avoiding(term("web", HOST))]);
    fits(&[pod("web", "a").avoiding(term("db", HOST)), pod("db", "b"), node("b2")]);
    stays(KEPT_OFF, &[pod("web", "a").avoiding(term("db", ZONE)), pod("db", "b"), node("b2")]);
    fits(&[pod("web", "a").avoiding(term("db", "absent")), pod("db", "b")]);
}

#[test]
fn a_pod_is_not_in_the_way_of_its_replacement_but_other_moving_pods_are() {
    let web = |name, node| pod(name, node).avoiding(term("web", ZONE));
    fits(&[web("web1", "a"), web("web2", "b"), node("a2")]);
    stays(SPOILED, &[web("web1", "a"), web("web2", "a"), node("b2")]);
    fits(&[web("web1", "a"), web("web2", "a"), node("c")]);
}

#[test]
fn terms_look_in_the_namespaces_that_they_name() {
    let cluster = |term| {
        let db = pod("db", "b").with("metadata namespace", "data");
        [object("Namespace", "data").label("tier", "back"), db, pod("web", "a").avoiding(term)]
    };
    fits(&cluster(term("db", HOST)));
    fits(&cluster(term("db", HOST).with("namespaceSelector matchLabels tier", "front")));
    stays(KEPT_OFF, &cluster(term("db", HOST).with("namespaces", vec!["data"])));
    stays(KEPT_OFF, &cluster(term("db", HOST).with("namespaceSelector matchLabels tier", "back")));
    stays(KEPT_OFF, &cluster(term("db", HOST).with("namespaceSelector", json!({}))));
}

#[test]
fn affinity_relies_only_on_pods_that_stay() {
    let web = pod("web", "a").joining(term("db", ZONE));
    fits(&[web.clone(), pod("db", "b")]);
    stays(KEPT_OFF, &[web.clone(), pod("db", "a")]);
    stays(KEPT_OFF, &[web, pod("db", "b").terminating()]);
}

#[test]
fn only_the_sole_pod_of_its_kind_may_start_a_group() {
    let web = |name, node| pod(name, node).joining(term("web", ZONE));
    fits(&[web("web1", "a")]);
    stays(KEPT_OFF, &[web("web1", "a"), web("web2", "a")]);
}

#[test]
fn spread_keeps_a_pod_in_the_emptiest_zone() {
    let cluster =
        |spare| [replicas(&evenly(ZONE), &["a", "b"]), vec![node("a2"), pod("old", "a2").cpu(spare)]].concat();
    fits(&cluster("3"));
    stays(KEPT_OFF, &cluster("4"));
    fits(&replicas(&evenly(ZONE).with("whenUnsatisfiable", "ScheduleAnyway"), &["a", "b"]));
    stays(KEPT_OFF, &replicas(&evenly("absent"), &["a"]));
}

#[test]
fn a_drained_node_is_an_empty_domain_unless_taints_are_honoured() {
    stays(KEPT_OFF, &replicas(&evenly(HOST), &["a", "b"]));
    fits(&replicas(&evenly(HOST).with("maxSkew", 2), &["a", "b"]));
    let honouring = evenly(HOST).with("nodeTaintsPolicy", "Honor");
    fits(&replicas(&honouring, &["a", "b"]));
    stays(KEPT_OFF, &replicas(&honouring.with("minDomains", 2), &["a", "b"]));
}

#[test]
fn replicas_that_move_together_raise_the_floor_for_each_other() {
    let cluster = |taken| {
        [replicas(&evenly(ZONE), &["a", "a", "a", "b", "b", "b"]), vec![node("a2"), pod("old", "a2").cpu(taken)]]
            .concat()
    };
    fits(&cluster("1"));
    stays(SPOILED, &cluster("2"));
}

#[test]
fn spread_counts_only_the_nodes_and_pods_that_it_should() {
    // Zone c is empty, and takes no pods.
    let cluster = |constraint: Object, change: fn(Object) -> Object| {
        let web = |name, node| pod(name, node).spread(constraint.clone()).with("spec nodeSelector pool", "main");
        let nodes = ["a", "a2", "b"].map(|name| node(name).label("pool", "main"));
        [&nodes[..], &[node("c"), web("web1", "a").label("v", "2"), change(web("web2", "a2")), web("web3", "b")]]
            .concat()
    };
    let ignoring = || evenly(ZONE).with("nodeAffinityPolicy", "Ignore");
    fits(&cluster(evenly(ZONE), |pod| pod));
    stays(KEPT_OFF, &cluster(ignoring(), |pod| pod));
    fits(&cluster(ignoring(), Object::terminating));
    fits(&cluster(ignoring().with("matchLabelKeys", vec!["v"]), |pod| pod));
    fits(&cluster(ignoring().with("labelSelector", json!({})), |pod| pod));
    fits(&cluster(ignoring().with("labelSelector", Value::Null), |pod| pod));
}
