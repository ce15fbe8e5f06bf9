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
use crate::{Error, NodeQuery, Preamble, Progress, Result, World};

/// One new node takes an old one's pods, and spreading may call for one in each zone. More hardly helps.
pub const MOST_SURGE_TRIED: usize = 4;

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
                // The nodes that have their replacements are at the front of the queue.
                let surging = Vec::from_iter(queue.iter().take(surge).copied());
                let mut wave = Vec::from_iter(queue.iter().take(surge.saturating_add(unavailable)).copied());
                let widest = wave.len();
                let outcome = loop {
                    match self.try_wave(&wave, &surging, &mut upgrade) {
                        Err(drain) if wave.len() > 1 => wave = self.narrowed(&wave, &drain, &queue),
                        outcome => break outcome,
                    }
                };
                let passed_over = Vec::from_iter(queue.drain(..widest).filter(|node| !wave.contains(node)));
                passed_over.into_iter().rev().for_each(|node| queue.push_front(node));
                deferred.extend(outcome.err().map(|drain| (wave[0], *drain)));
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

    /// A smaller wave to try. The first node of the queue stays in it, so that it is soon drained or found to be stuck.
    fn narrowed(&self, wave: &[NodeId], drain: &Drain, queue: &VecDeque<NodeId>) -> Vec<NodeId> {
        let troubled =
            HashSet::from_iter(drain.pods.iter().filter(|pod| !pod.outcome.is_harmless()).map(|pod| &pod.from));
        let is_kept =
            |node: &NodeId| queue.front() == Some(node) || !troubled.contains(self.cluster().node(*node).name());
        let untroubled = Vec::from_iter(wave.iter().copied().filter(is_kept));
        if untroubled.len() < wave.len() { untroubled } else { wave[..wave.len() / 2].to_vec() }
    }

    /// Carries the wave out if it is safe. Otherwise nothing changes.
    fn try_wave(&mut self, wave: &[NodeId], surging: &[NodeId], upgrade: &mut Upgrade) -> Result<(), Box<Drain>> {
        let names =
            |nodes: &[NodeId]| Vec::from_iter(nodes.iter().map(|&node| self.cluster().node(node).name().clone()));
        let fresh = Vec::from_iter(surging.iter().copied().filter(|node| !upgrade.replaced.contains(node)));
        let (going, returning): (Vec<NodeId>, Vec<NodeId>) =
            wave.iter().partition(|node| surging.contains(node) || upgrade.replaced.contains(node));
        let (replace, remove) = (names(&fresh), names(&going));
        let was_cordoned = Vec::from_iter(returning.iter().map(|&node| self.cluster().node(node).node.unschedulable));
        let attempt = |world: &mut Self| {
            for model in Vec::from_iter(replace.iter().flat_map(|name| world.node_model(name))) {
                world.start_node(&model, 1);
            }
            // The drain's own rehearsal tells which workloads it leaves short.
            world.rehearse_or_keep(|world| world.drain_nodes("", wave), |drain| drain.safe)
        };
        let drain = self.rehearse_or_keep(attempt, |drain| drain.safe);
        if !drain.safe {
            return Err(Box::new(drain));
        }
        upgrade.replaced.extend(fresh);
        for node in going {
            upgrade.replaced.remove(&node);
            self.take_away(node);
        }
        for (node, was_cordoned) in returning.into_iter().zip(was_cordoned) {
            self.edit_node(node, |node| node.unschedulable = was_cordoned);
        }
        self.settle(true);
        for pod in &drain.pods {
            let budget = pod.budget.clone().map(|name| Key::new(pod.namespace.clone(), name));
            budget.into_iter().for_each(|budget| *upgrade.delays.entry(budget).or_default() += 1);
        }
        let pods_moved = drain.pods.iter().filter(|pod| pod.outcome == Fate::Moves).count();
        upgrade.waves.push(Wave { replace, drain: drain.nodes, remove, pods_moved });
        Ok(())
    }
}
