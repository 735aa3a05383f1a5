//! Which nodes other pods open or close to a moving pod: those that stay for certain, and those that move at worst.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{
    Needs, PodInfo, Spread,
    crowds::{Crowds, Family},
    memo::Memo,
    pressure::Rivals,
    terrain::{Key, Nodes, Terrain, Topology},
};

/// Looking at domains one by one suits zones, and would take too long for hosts.
const FEW_DOMAINS: usize = 16;

/// How many of a crowd each domain has.
type Counts = FxHashMap<usize, usize>;

/// How the removal of some nodes changes the crowds.
#[derive(Default)]
pub(super) struct Upheaval {
    pub nodes: Vec<usize>,
    /// By crowd, the node of each member that goes with them, and whether it is terminating.
    departed: FxHashMap<usize, Vec<(usize, bool)>>,
    /// By crowd, how many of those may turn up anywhere.
    roaming: FxHashMap<usize, usize>,
}

/// Which pods a rule counts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Counted {
    All,
    /// Those that are not terminating.
    Lasting,
    /// The same, on the nodes of the [`Ground`] at this address.
    On(usize),
}

/// The nodes over which a spread constraint counts.
struct Ground {
    nodes: Nodes,
    /// By domain, how many of them are not leaving.
    staying: Counts,
    /// A domain has only nodes that are leaving.
    has_fading_domain: bool,
}

/// All that a [`Ground`] depends on: the addresses of the sets that its nodes are in, and its key.
type GroundKey<'a> = (Vec<usize>, Vec<&'a str>, &'a str);

pub(super) struct Neighbours<'a> {
    pub crowds: Crowds<'a>,
    /// By crowd, how many may turn up anywhere even if no further node goes.
    roaming: Vec<usize>,
    leaving: Nodes,
    counts: Memo<(usize, Key<'a>, Counted), Counts>,
    grounds: Memo<GroundKey<'a>, Ground>,
}

/// The members of a crowd that stay, by domain.
struct Tally<'a> {
    topology: Rc<Topology<'a>>,
    before: Rc<Counts>,
    departed: Counts,
}

/// A spread constraint, as it stands once the moving pods have left.
struct Skew<'a> {
    tally: Tally<'a>,
    /// A domain is closed once it has this many more than the emptiest.
    reach: usize,
    /// The emptiest has at least this many.
    floor: usize,
    /// How many others may yet arrive.
    arrivals: usize,
    /// The domains, if they are few and the emptiest of them is what sets the floor.
    domains: Vec<usize>,
}

/// What the other pods mean for one that moves.
pub(super) struct Outlook<'a> {
    avoided: Vec<(Tally<'a>, usize)>,
    /// Each with whether a domain will do without one of the crowd.
    joined: Vec<(Tally<'a>, bool)>,
    skews: Vec<Skew<'a>>,
    /// Stands for nodes that go, if it is not known which.
    pub loss: Option<Rivals<'a>>,
}

impl Upheaval {
    /// The crowds that it changes.
    pub fn crowds(&self) -> impl Iterator<Item = usize> {
        self.departed.keys().copied()
    }

    /// Adds a pod of one of its nodes. One that does not move counts as roaming too, since it outlasts the drain.
    pub fn add(&mut self, family: &Family<'_>, node: usize, pod: &PodInfo) {
        for &crowd in &family.crowds {
            self.departed.entry(crowd).or_default().push((node, pod.is_terminating()));
            *self.roaming.entry(crowd).or_default() += usize::from(pod.comes_back() || !pod.is_terminating());
        }
    }
}

impl<'a> Neighbours<'a> {
    pub fn new(crowds: Crowds<'a>, leaving: Nodes) -> Self {
        let roaming = vec![0; crowds.members.len()];
        Self { crowds, roaming, leaving, counts: Memo::default(), grounds: Memo::default() }
    }

    /// Notes that one more pod of a family may turn up anywhere.
    pub fn set_roaming(&mut self, family: usize) {
        self.crowds.families[family].crowds.iter().for_each(|crowd| self.roaming[*crowd] += 1);
    }

    pub fn outlook(&self, terrain: &Terrain<'a>, family: &Family<'a>, upheaval: &Upheaval) -> Outlook<'a> {
        let is_in = |crowd: usize| family.crowds.contains(&crowd);
        let others = |crowd: usize| {
            let roaming = self.roaming[crowd] + upheaval.roaming.get(&crowd).unwrap_or(&0);
            roaming.saturating_sub(is_in(crowd).into())
        };
        let tally =
            |crowd, key, counted, ground| self.tally(terrain.topology(key), (crowd, key, counted), ground, upheaval);
        let avoided = family.avoids.iter().map(|&(crowd, key)| (tally(crowd, key, Counted::All, None), others(crowd)));
        let joined = family.joins.iter().map(|&(crowd, key)| {
            // A pod that wants to be with its like may go anywhere if there are no others.
            (tally(crowd, key, Counted::Lasting, None), is_in(crowd) && self.crowds.pods(crowd).nth(1).is_none())
        });
        let skews = family.spreads.iter().map(|&(crowd, spread)| {
            let needs = &*family.sample.needs;
            let (ground, key) = (self.ground(terrain, needs, spread), Key::Label(&spread.term.topology_key));
            let counted = Counted::On(Rc::as_ptr(&ground).addr());
            let tally = self.tally(terrain.topology(key), (crowd, key, counted), Some(&ground.nodes), upheaval);
            let (floor, domains) = ground.floor(&tally, needs, spread, &upheaval.nodes);
            Skew { tally, reach: spread.max_skew + usize::from(!is_in(crowd)), floor, arrivals: others(crowd), domains }
        });
        Outlook { avoided: avoided.collect(), joined: joined.collect(), skews: skews.collect(), loss: None }
    }

    fn tally(
        &self,
        topology: Rc<Topology<'a>>,
        key @ (crowd, _, counted): (usize, Key<'a>, Counted),
        ground: Option<&Nodes>,
        upheaval: &Upheaval,
    ) -> Tally<'a> {
        let domain = |(node, is_terminating): (usize, bool)| {
            let counts =
                (counted == Counted::All || !is_terminating) && ground.is_none_or(|nodes| nodes.contains(node));
            topology.domain_of[node].filter(|_| counts)
        };
        let before = self.counts.get(&key, || {
            count(self.crowds.pods(crowd).filter_map(|(node, is_terminating)| domain((node?, is_terminating))))
        });
        let departed = count(upheaval.departed.get(&crowd).into_iter().flatten().copied().filter_map(domain));
        Tally { topology, before, departed }
    }

    fn ground(&self, terrain: &Terrain<'a>, needs: &'a Needs, spread: &'a Spread) -> Rc<Ground> {
        let selectors = needs.placement.selectors.iter().filter(|_| spread.honors_affinity);
        let tolerated = spread.honors_taints.then(|| terrain.tolerated(&needs.placement));
        let sets: Vec<_> = selectors.map(|selector| terrain.selected(selector)).chain(tolerated).collect();
        // A node counts only if it has the keys of all the pod's constraints.
        let keys = needs.spreads.iter().map(|spread| spread.term.topology_key.as_str());
        let addresses = sets.iter().map(|set| Rc::as_ptr(set).addr());
        self.grounds.get(&(addresses.collect(), keys.clone().collect(), &spread.term.topology_key), || {
            let topologies: Vec<_> = keys.map(|key| terrain.topology(Key::Label(key))).collect();
            let nodes = terrain.filter(|node| {
                sets.iter().all(|set| set.contains(node)) && topologies.iter().all(|it| it.domain_of[node].is_some())
            });
            let topology = terrain.topology(Key::Label(&spread.term.topology_key));
            let domain = |node: usize| topology.domain_of[node];
            let staying = count(nodes.difference(&self.leaving).filter_map(domain));
            let has_fading_domain = nodes.ones().filter_map(domain).any(|domain| !staying.contains_key(&domain));
            Ground { nodes, staying, has_fading_domain }
        })
    }
}

impl Ground {
    /// The least that the emptiest domain has, from when the `removed` nodes are cordoned until after they are gone,
    /// and the domains for [`Skew::domains`].
    fn floor(&self, tally: &Tally<'_>, needs: &Needs, spread: &Spread, removed: &[usize]) -> (usize, Vec<usize>) {
        let removed = removed.iter().filter(|node| self.nodes.contains(**node));
        let removed = count(removed.filter_map(|node| tally.topology.domain_of[*node]));
        let fades = |domain: &usize| removed.get(domain) == self.staying.get(domain);
        let fading = removed.keys().filter(|domain| fades(domain)).count();
        let lasting = self.staying.len() - fading;
        // A drained node still makes an empty domain, unless its cordon takes it out of the count.
        let counts_cordoned = !spread.honors_taints || needs.placement.tolerates_cordon();
        if (counts_cordoned && (self.has_fading_domain || fading > 0)) || lasting < spread.min_domains {
            return (0, Vec::new());
        }
        let domains = self.staying.keys().copied().filter(|domain| !fades(domain));
        let has_empty_domain = tally.before.len() < lasting;
        let floor = if has_empty_domain { None } else { domains.clone().map(|domain| tally.in_domain(domain)).min() };
        (floor.unwrap_or_default(), if lasting <= FEW_DOMAINS { domains.collect() } else { Vec::new() })
    }
}

impl Tally<'_> {
    fn in_domain(&self, domain: usize) -> usize {
        self.before.get(&domain).map_or(0, |before| before - self.departed.get(&domain).unwrap_or(&0))
    }

    /// None if the node is in no domain.
    fn around(&self, node: usize) -> Option<usize> {
        self.topology.domain_of[node].map(|domain| self.in_domain(domain))
    }
}

impl<'a> Skew<'a> {
    /// How many more a node's domain is sure to take.
    fn headroom(&self, node: usize) -> usize {
        self.tally.around(node).map_or(0, |count| (self.floor + self.reach).saturating_sub(count))
    }

    fn rivals(&self) -> Rivals<'a> {
        let limit = self.floor + self.reach;
        let counts = self.tally.before.keys().map(|domain| self.tally.in_domain(*domain));
        // Closing a domain takes as many pods as it has headroom, which is more than one only if `reach` is.
        let is_worth_a_look = self.reach > 1 && self.arrivals > 0;
        let fullest = if is_worth_a_look {
            counts.filter(|count| *count < limit).max().unwrap_or(0)
        } else {
            limit.saturating_sub(1)
        };
        Rivals { topology: Rc::clone(&self.tally.topology), closures: self.arrivals / (limit - fullest).max(1) }
    }

    /// Whether some domain that `has_room` stays open. Arrivals raise the floor as well, so they can close those
    /// domains only by filling them beyond the emptiest of the rest.
    fn leaves_open(&self, mut has_room: impl FnMut(usize) -> bool) -> bool {
        let mut domains: Vec<_> = self.domains.iter().map(|domain| (self.tally.in_domain(*domain), *domain)).collect();
        domains.sort_unstable();
        let (mut roomy, mut emptiest_full) = (Vec::new(), None);
        for (index, &(count, domain)) in domains.iter().enumerate() {
            if has_room(domain) {
                roomy.push(count);
            } else {
                emptiest_full.get_or_insert(count);
            }
            let Some(floor) = emptiest_full.or(domains.get(index + 1).map(|(count, _)| *count)) else { return true };
            if roomy.iter().map(|count| (floor + self.reach).saturating_sub(*count)).sum::<usize>() > self.arrivals {
                return true;
            }
        }
        false
    }
}

impl<'a> Outlook<'a> {
    /// Whether the pods that stay let the pod onto a node.
    pub fn admits(&self, node: usize) -> bool {
        self.admits_but_for(None, node)
    }

    fn admits_but_for(&self, skew: Option<usize>, node: usize) -> bool {
        self.avoided.iter().all(|(tally, _)| tally.around(node).is_none_or(|count| count == 0))
            && self
                .joined
                .iter()
                .all(|(tally, is_first)| tally.around(node).is_some_and(|count| count > 0 || *is_first))
            && self.skews.iter().enumerate().all(|(index, it)| Some(index) == skew || it.headroom(node) > 0)
    }

    fn rivals_but_for(&self, skew: Option<usize>) -> Vec<Rivals<'a>> {
        let avoided =
            self.avoided.iter().map(|(it, others)| Rivals { topology: Rc::clone(&it.topology), closures: *others });
        let skews = self.skews.iter().enumerate().filter(|(index, _)| Some(*index) != skew).map(|(_, it)| it.rivals());
        avoided.chain(skews).chain(self.loss.clone()).filter(|rivals| rivals.closures > 0).collect()
    }

    /// Whether the pod is sure of one of `nodes`, given a test of whether the other moving pods spare one of a list.
    pub fn is_sure_of(
        &self,
        nodes: &Nodes,
        spares: impl Fn(&mut dyn Iterator<Item = usize>, &[Rivals<'a>]) -> bool,
    ) -> bool {
        let by_domain = |(index, skew): (usize, &Skew<'a>)| {
            let rivals = self.rivals_but_for(Some(index));
            skew.leaves_open(|domain| {
                let members = skew.tally.topology.members[domain].iter().copied();
                spares(&mut members.filter(|it| nodes.contains(*it) && self.admits_but_for(Some(index), *it)), &rivals)
            })
        };
        self.skews.iter().enumerate().filter(|(_, skew)| skew.arrivals > 0).any(by_domain)
            || spares(&mut nodes.ones().filter(|node| self.admits(*node)), &self.rivals_but_for(None))
    }
}

fn count(domains: impl Iterator<Item = usize>) -> Counts {
    let mut counts = Counts::default();
    domains.for_each(|domain| *counts.entry(domain).or_default() += 1);
    counts
}
