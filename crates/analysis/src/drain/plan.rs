//! An upgrade: the nodes are drained in waves, and each comes back or is replaced before the next wave.

mod obstacles;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};

use foldhash::{HashMap, HashSet};
use saihai_engine::NodeId;
use saihai_objects::{Key, Text};
use serde::Serialize;

pub use self::obstacles::Obstacle;
use super::{Drain, Fate};
use crate::{Error, NodeQuery, Preamble, Progress, Result, Warning, World};

/// One new node takes an old one's pods, and spreading may call for one in each zone. More hardly helps.
pub const MOST_SURGE_TRIED: usize = 4;
/// Each is tried again after every eviction.
const MAX_WAITING_PODS: usize = 500;

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// How many nodes there may be beside today's. `None` for the least that works.
    pub surge: Option<usize>,
    /// How many may be drained that have no replacement yet.
    pub max_unavailable: usize,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    #[serde(flatten)]
    pub preamble: Preamble,
    /// Whether every node is in a wave.
    pub complete: bool,
    pub surge: usize,
    pub max_unavailable: usize,
    /// The least surge with which no node is stuck for lack of room. `None` if none was found.
    pub least_surge: Option<usize>,
    pub waves: Vec<Wave>,
    /// The nodes that can't be drained even alone.
    pub stuck: Vec<Text>,
    pub obstacles: Vec<Obstacle>,
    /// The budgets that make evictions wait for replacements, and then allow them.
    pub slowing_budgets: Vec<SlowingBudget>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Wave {
    /// The nodes that get their replacements before the drain. Some may be drained in a later wave.
    pub replace: Vec<Text>,
    pub drain: Vec<Text>,
    /// Those of them that have a replacement, and so go for good. The others come back.
    pub remove: Vec<Text>,
    pub pods_moved: usize,
}

#[derive(Debug, Serialize)]
pub struct SlowingBudget {
    pub namespace: Text,
    pub name: Text,
    /// How many evictions had to wait.
    pub pods: usize,
}

/// One run through all the nodes.
#[derive(Default)]
struct Upgrade {
    waves: Vec<Wave>,
    /// Each of one node.
    stuck: Vec<Drain>,
    /// The nodes that are yet to be drained, and have their replacements.
    replaced: HashSet<NodeId>,
    delays: BTreeMap<Key, usize>,
    obstacles: Vec<Obstacle>,
}

impl Upgrade {
    /// A budget may block only because an earlier pod's replacement is Pending, and then that pod shows it.
    fn nodes_short_of_room(&self) -> usize {
        let lacks_room = |drain: &&Drain| {
            !drain.preempted.is_empty() || drain.pods.iter().any(|pod| pod.outcome == Fate::Unschedulable)
        };
        self.stuck.iter().filter(lacks_room).count()
    }
}

impl World {
    pub fn plan_upgrade(&mut self, queries: &[NodeQuery], Pace { surge, max_unavailable }: Pace) -> Result<Plan> {
        if surge == Some(0) && max_unavailable == 0 {
            return Err(Error::NoRoomForWaves);
        }
        let nodes = self.zones_in_turn(self.drainable(queries)?);
        let progress = self.prepare_for_drains();
        self.heed_pods_waiting_for_room();
        let mut run = |surge: usize| {
            let unavailable = if surge == 0 { max_unavailable.max(1) } else { max_unavailable };
            self.rehearse(|world| world.upgrade(&nodes, surge.min(nodes.len()), unavailable, &progress))
        };
        // Without a surge, at least one node must be allowed to be unavailable.
        let least_allowed = usize::from(surge.is_none() && max_unavailable == 0);
        let mut runs = BTreeMap::from_iter(surge.map(|given| (given, run(given))));
        let least_surge = (least_allowed..=MOST_SURGE_TRIED)
            .chain(surge)
            .find(|&tried| runs.entry(tried).or_insert_with(|| run(tried)).nodes_short_of_room() == 0);
        let best = runs.iter().min_by_key(|(_, upgrade)| upgrade.nodes_short_of_room()).map(|(surge, _)| *surge);
        let surge = surge.or(best).unwrap_or_default();
        let Upgrade { waves, stuck, delays, obstacles, .. } = runs.remove(&surge).unwrap_or_default();
        let slowing = |(Key { namespace, name }, pods)| SlowingBudget { namespace, name, pods };
        Ok(Plan {
            preamble: self.preamble(),
            complete: stuck.is_empty(),
            surge,
            max_unavailable,
            least_surge,
            waves,
            stuck: stuck.into_iter().flat_map(|drain| drain.nodes).collect(),
            obstacles,
            slowing_budgets: delays.into_iter().map(slowing).collect(),
        })
    }

    /// Unlike a single drain, an upgrade brings empty nodes, and the pods that wait are the first to take them.
    fn heed_pods_waiting_for_room(&mut self) {
        self.take_back(0);
        let mut waiting = HashSet::from_iter(self.pods_waiting_for_room().iter().map(|pod| pod.meta.key()));
        if waiting.len() > MAX_WAITING_PODS {
            self.warn(Warning::PendingLeftOutOfUpgrade(std::mem::take(&mut waiting).len()));
        }
        self.set_aside(|tried| !waiting.contains(&tried.pod.meta.key()));
    }

    /// Pods that are spread, or have zonal volumes, find room most easily if a wave takes little of each zone.
    fn zones_in_turn(&self, mut nodes: Vec<NodeId>) -> Vec<NodeId> {
        nodes.sort_by_key(|&node| self.cluster().node(node).name());
        let mut seen = HashMap::<Option<&Text>, usize>::default();
        let with_turn = |node: NodeId| {
            let zone = self.cluster().node(node).node.zone();
            (*seen.entry(zone).and_modify(|turn| *turn += 1).or_default(), zone, node)
        };
        let mut turns = Vec::from_iter(nodes.into_iter().map(with_turn));
        turns.sort_unstable();
        turns.into_iter().map(|(.., node)| node).collect()
    }

    fn upgrade(&mut self, nodes: &[NodeId], surge: usize, unavailable: usize, progress: &Progress) -> Upgrade {
        let (mut upgrade, mut queue) = (Upgrade::default(), VecDeque::from(nodes.to_vec()));
        // What sticks may go once the others have been replaced, so it gets one more try at the end.
        for is_last_try in [false, true] {
            let (waves_before, mut deferred) = (upgrade.waves.len(), Vec::new());
            while !queue.is_empty() {
                progress(nodes.len() - queue.len(), nodes.len());
                let widest = Vec::from_iter(queue.drain(..queue.len().min(surge.saturating_add(unavailable))));
                let (wave, stuck) = self.next_wave(&widest, surge, &mut upgrade);
                widest.into_iter().rev().filter(|node| !wave.contains(node)).for_each(|node| queue.push_front(node));
                deferred.extend(stuck.map(|drain| (wave[0], drain)));
            }
            if is_last_try || upgrade.waves.len() == waves_before {
                upgrade.stuck = deferred.into_iter().map(|(_, drain)| drain).collect();
                break;
            }
            queue.extend(deferred.into_iter().map(|(node, _)| node));
        }
        upgrade.obstacles = self.obstacles_in(&upgrade.stuck);
        upgrade
    }

    /// Carries out a wave of some of `widest`, and returns its nodes. If that is one node that is stuck, its drain comes
    /// with it, and nothing has changed. The first `surge` get replacements, unless they have them.
    fn next_wave(&mut self, widest: &[NodeId], surge: usize, upgrade: &mut Upgrade) -> (Vec<NodeId>, Option<Drain>) {
        let fresh = Vec::from_iter(widest.iter().take(surge).copied().filter(|node| !upgrade.replaced.contains(node)));
        let replace = self.names_of(&fresh);
        // A rehearsal would copy the DaemonSets' controllers for each wave, so these are taken away by hand if need be.
        let models = Vec::from_iter(replace.iter().flat_map(|name| self.node_model(name)));
        let replacements = Vec::from_iter(models.iter().map(|model| self.start_node(model, 1)));
        self.settle(true);
        let is_cordoned = |node: &&NodeId| self.cluster().node(**node).node.unschedulable;
        let cordoned_before = Vec::from_iter(widest.iter().filter(is_cordoned).copied());

        let mut wave = widest.to_vec();
        let drain = loop {
            let drain = self.rehearse_or_keep(|world| world.drain_nodes("", &wave), |drain| drain.safe);
            if drain.safe {
                break drain;
            } else if wave.len() > 1 {
                wave = self.narrowed(&wave, &drain);
            } else {
                let unused = Vec::from_iter(replacements.iter().filter_map(|name| self.cluster().node_id(name)));
                unused.into_iter().for_each(|node| self.take_away(node));
                return (wave, Some(drain));
            }
        };

        upgrade.replaced.extend(fresh);
        let (going, returning): (Vec<NodeId>, Vec<NodeId>) =
            wave.iter().partition(|node| upgrade.replaced.remove(node));
        let remove = self.names_of(&going);
        going.into_iter().for_each(|node| self.take_away(node));
        for node in returning.into_iter().filter(|node| !cordoned_before.contains(node)) {
            self.edit_node(node, |node| node.unschedulable = false);
        }
        self.settle(true);
        for budget in drain.pods.iter().filter_map(|pod| Some(Key::new(pod.namespace.clone(), pod.budget.clone()?))) {
            *upgrade.delays.entry(budget).or_default() += 1;
        }
        let pods_moved = drain.pods.iter().filter(|pod| pod.outcome == Fate::Moves).count();
        upgrade.waves.push(Wave { replace, drain: drain.nodes, remove, pods_moved });
        (wave, None)
    }

    /// A smaller wave to try. Its first node stays, so that it is soon drained or found to be stuck.
    fn narrowed(&self, wave: &[NodeId], drain: &Drain) -> Vec<NodeId> {
        let troubled =
            HashSet::from_iter(drain.pods.iter().filter(|pod| !pod.outcome.is_harmless()).map(|pod| &pod.from));
        let is_troubled = |node: NodeId| troubled.contains(self.cluster().node(node).name());
        let untroubled = Vec::from_iter(wave.iter().copied().filter(|&node| node == wave[0] || !is_troubled(node)));
        if untroubled.len() < wave.len() { untroubled } else { wave[..wave.len() / 2].to_vec() }
    }

    fn names_of(&self, nodes: &[NodeId]) -> Vec<Text> {
        nodes.iter().map(|&node| self.cluster().node(node).name().clone()).collect()
    }
}
