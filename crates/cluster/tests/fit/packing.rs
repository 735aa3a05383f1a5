//! The simulation is never wrong about room, and not so careful that a cluster stays large.

use fastrand::Rng;
use serde_json::json;
use vacate_scheduling::Simulation;

use crate::{node, pod, snapshot};

/// Thousandths of a CPU, and mebibytes.
type Size = [u32; 2];
const NODE: Size = [4000, 8192];

fn free(pods: &[Size]) -> Size {
    [0, 1].map(|resource| NODE[resource] - pods.iter().map(|pod| pod[resource]).sum::<u32>())
}

fn has_room(pods: &[Size], pod: Size) -> bool {
    free(pods).iter().zip(pod).all(|(free, wanted)| *free >= wanted)
}

/// Whether the last node can go, while the first `leaving` do.
fn can_go(nodes: &[Vec<Size>], leaving: usize) -> bool {
    let names: Vec<_> = (0..nodes.len()).map(|number| format!("n{number}")).collect();
    let mut objects: Vec<_> = names.iter().map(|name| node(name)).collect();
    for (name, pods) in names.iter().zip(nodes) {
        for [cpu, memory] in pods {
            let requests = json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")});
            objects.push(pod(&format!("web{}", objects.len()), name).requests(requests));
        }
    }
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    Simulation::new(&snapshot(&objects), &names[..leaving]).without(&names[names.len() - 1..]).is_ok()
}

/// Whether every order of the pods and every choice of nodes places them all.
fn always_placed(pods: &[Size], nodes: &mut [Vec<Size>]) -> bool {
    (0..pods.len()).all(|next| {
        let rest = [&pods[..next], &pods[next + 1..]].concat();
        let choices: Vec<_> = (0..nodes.len()).filter(|node| has_room(&nodes[*node], pods[next])).collect();
        !choices.is_empty()
            && choices.into_iter().all(|node| {
                nodes[node].push(pods[next]);
                let placed = always_placed(&rest, nodes);
                nodes[node].pop();
                placed
            })
    })
}

#[test]
fn a_yes_holds_for_every_order_and_choice_and_few_are_missed() {
    let (mut rng, mut safe, mut found) = (Rng::with_seed(1), 0, 0);
    for _ in 0..1000 {
        let leaving = rng.usize(..2);
        let mut pods =
            |count, scale| (0..count).map(|_| [rng.u32(..=4) * 250 * scale, rng.u32(..=4) * 512 * scale]).collect();
        let mut nodes: Vec<Vec<Size>> = (0..leaving).map(|_| pods(2, 2)).collect();
        nodes.extend([pods(2, 2), pods(2, 2), pods(4, 1), pods(4 - 2 * leaving, 1)]);
        let moving = [&nodes[..leaving], &nodes[leaving + 3..]].concat().concat();
        let (says_yes, is_safe) =
            (can_go(&nodes, leaving), always_placed(&moving, &mut nodes.clone()[leaving..leaving + 3]));
        assert!(is_safe || !says_yes, "{nodes:?}");
        (safe, found) = (safe + u32::from(is_safe), found + u32::from(says_yes));
    }
    assert!((200..800).contains(&safe) && found * 10 >= safe * 8, "found {found} of {safe}");
}

#[test]
fn a_fragmented_cluster_shrinks_to_within_one_node_of_the_best() {
    for (sizes, seed) in
        [&[700][..], &[500, 1000], &[250, 500, 1000]].into_iter().flat_map(|it| (0..3).map(move |seed| (it, seed)))
    {
        let mut rng = Rng::with_seed(seed);
        let mut pods = || (0..rng.usize(1..=3)).map(|_| [sizes[rng.usize(..sizes.len())], 256]).collect();
        let mut nodes: Vec<Vec<Size>> = (0..20).map(|_| pods()).collect();
        let best = nodes.iter().flatten().map(|pod| pod[0]).sum::<u32>().div_ceil(NODE[0] / sizes[0] * sizes[0]);
        let mut refusals = 0;
        while refusals < nodes.len() {
            if can_go(&nodes, 0) {
                // As the scheduler does by default, which leaves the most fragments.
                for pod in nodes.pop().unwrap() {
                    nodes.iter_mut().max_by_key(|pods| free(pods)).unwrap().push(pod);
                }
                nodes.sort_by_key(|pods| std::cmp::Reverse(pods.len()));
                refusals = 0;
            } else {
                nodes.rotate_right(1);
                refusals += 1;
            }
        }
        assert!(nodes.len() <= best as usize + 1, "{best} would do: {nodes:?}");
    }
}
