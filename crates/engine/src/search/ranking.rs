//! When many alike pods come in a row, the nodes are kept in order of their scores, and only those that changed since
//! the last pod are scored again.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use dary_heap::QuaternaryHeap;
use foldhash::HashMap;
use foldhash::fast::FixedState;
use smallvec::SmallVec;

use super::Facets;
use crate::cluster::Facet;
use crate::plan::Plan;
use crate::{Cluster, Code, Group, NodeId, NodeSet, PluginSet, Reads, Signature};

/// A ranking costs about this many sweeps to build, so one is built only after that many alike pods in a row.
const STREAK_TO_BUILD: u32 = 12;
/// Keeping up with one change costs about as much as sweeping this many nodes.
const NODES_PER_CHANGE: usize = 64;
/// Looking at one class costs about as much as sweeping this many nodes.
const NODES_PER_CLASS: usize = 16;
const MAX_RANKINGS: usize = 16;
const STREAK_SLOTS: usize = 256;

/// What pods must have in common to share a ranking.
#[derive(PartialEq, Eq, Hash)]
struct RankingKey {
    /// The plugins whose answers the ranking keeps for each node: filters that read the node, and node scorers.
    filtering: PluginSet,
    scoring: PluginSet,
    /// The pod as those plugins see it.
    signature: Signature,
    /// What the other rules read. They are applied afresh for each pod, to one node of each class.
    facets: Facets,
}

impl RankingKey {
    /// `None` if a rule reads something that a ranking can't follow.
    fn of(plan: &Plan<'_>, cluster: &Cluster) -> Option<Self> {
        let rules = &plan.rules;
        let filters = rules.filters.iter().map(|filter| filter.rule.reads()).filter(|r| !matches!(r, Reads::Node));
        let mut facets = super::facets(filters.chain(rules.scorers.iter().map(|scorer| scorer.rule.reads())))?;
        for facet in &mut facets {
            // Such a count also changes on nodes that did not change themselves, so each domain needs its own class.
            if let Facet::SharedCount(_, topology) = *facet {
                let is_worth_it = cluster.topology(topology).domain_count() * NODES_PER_CLASS <= cluster.node_count();
                *facet = is_worth_it.then_some(Facet::Domain(topology))?;
            }
        }

        let kept_filters = rules.filters.iter().filter(|filter| matches!(filter.rule.reads(), Reads::Node));
        let filtering: PluginSet = kept_filters.map(|filter| filter.plugin).collect();
        let scoring: PluginSet = rules.node_scorers.iter().map(|scorer| scorer.plugin).collect();
        let signature = plan.profile.signature(&plan.pod.pod, cluster, filtering.union(scoring).iter());
        Some(Self { filtering, scoring, signature, facets })
    }
}

#[derive(Clone, Copy, Default)]
struct Streak {
    key: u64,
    length: u32,
    version: u64,
}

#[derive(Default)]
pub(crate) struct Rankings {
    rankings: Vec<Ranking>,
    streaks: Vec<Streak>,
    cache_epoch: u64,
}

impl Rankings {
    /// The groups of feasible nodes, if the pod's shape has a ranking or has earned one.
    pub fn groups(&mut self, plan: &Plan<'_>, cluster: &Cluster, cache_epoch: u64) -> Option<Vec<Group>> {
        let rules = &plan.rules;
        if plan.refusal.is_some() || rules.only.is_some() || plan.confined_to.is_some() || !rules.narrowers.is_empty() {
            return None;
        }
        let key = RankingKey::of(plan, cluster)?;

        let patience = (cluster.node_count() / NODES_PER_CHANGE).max(4);
        let is_fresh = |r: &Ranking| cluster.nodes.changed_since(r.version).is_some_and(|c| c.len() <= 8 * patience);
        let same_epoch = std::mem::replace(&mut self.cache_epoch, cache_epoch) == cache_epoch;
        self.rankings.retain(|ranking| same_epoch && is_fresh(ranking));
        let place = match self.rankings.iter().position(|ranking| ranking.key == key) {
            Some(place) => place,
            None if self.has_earned_one(&key, cluster.nodes.version(), patience) => {
                self.rankings.push(Ranking::new(key, plan, cluster));
                self.rankings.len() - 1
            }
            None => return None,
        };
        self.rankings[place].groups(plan, cluster)
    }

    fn has_earned_one(&mut self, key: &RankingKey, version: u64, patience: usize) -> bool {
        let key = FixedState::default().hash_one(key);
        self.streaks.resize(STREAK_SLOTS, Streak::default());
        let streak = &mut self.streaks[key as usize % STREAK_SLOTS];
        let goes_on = streak.key == key && version - streak.version <= patience as u64;
        *streak = Streak { key, version, length: if goes_on { streak.length.saturating_add(1) } else { 1 } };
        streak.length >= STREAK_TO_BUILD && self.rankings.len() < MAX_RANKINGS
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.rankings.len()
    }
}

type FacetValues = SmallVec<[i64; 8]>;

/// Nodes that agree on every facet, and pass the filters that read only the node.
#[derive(Default)]
struct Class {
    values: FacetValues,
    size: usize,
    /// Entries that are out of date stay until they reach the top. Four of them fill a cache line.
    heap: QuaternaryHeap<(i64, Reverse<u32>)>,
}

struct Ranking {
    key: RankingKey,
    version: u64,
    /// Each node's rank and class.
    standings: Vec<Option<(i64, u32)>>,
    classes: Vec<Class>,
    class_ids: HashMap<FacetValues, u32>,
    /// Classes without members, to be used again.
    vacant: Vec<u32>,
}

impl Ranking {
    fn new(key: RankingKey, plan: &Plan<'_>, cluster: &Cluster) -> Self {
        let (standings, classes, class_ids, vacant) = Default::default();
        let mut ranking = Self { key, version: cluster.nodes.version(), standings, classes, class_ids, vacant };
        cluster.all_nodes().iter().for_each(|node| ranking.update(node, plan, cluster));
        ranking
    }

    fn update(&mut self, node: NodeId, plan: &Plan<'_>, cluster: &Cluster) {
        self.standings.resize(cluster.nodes.bound(), None);
        if let Some((_, id)) = self.standings[node].take() {
            let class = &mut self.classes[id as usize];
            class.size -= 1;
            if class.size == 0 {
                self.class_ids.remove(&std::mem::take(class).values);
                self.vacant.push(id);
            }
        }
        let mut own_filters = plan.rules.filters.iter().filter(|filter| matches!(filter.rule.reads(), Reads::Node));
        let is_ranked = cluster.nodes.get(node).is_some_and(|info| info.nominees.is_empty());
        if !is_ranked || own_filters.any(|f| f.rule.check(&cluster.view(node)).is_err()) {
            return;
        }
        let id = self.class(self.key.facets.iter().map(|&facet| cluster.facet_value(facet, node)).collect());
        let rank = plan.rank(cluster, node);
        self.standings[node] = Some((rank, id));
        let class = &mut self.classes[id as usize];
        class.size += 1;
        class.heap.push((rank, Reverse(node as u32)));
        if class.heap.len() > 2 * class.size + 16 {
            let mut entries = std::mem::take(&mut class.heap).into_vec();
            entries.retain(|(rank, node)| self.standings[node.0 as usize] == Some((*rank, id)));
            entries.sort_unstable();
            entries.dedup();
            class.heap = entries.into();
        }
    }

    fn class(&mut self, values: FacetValues) -> u32 {
        if let Some(id) = self.class_ids.get(&values) {
            return *id;
        }
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.classes.push(Class::default());
            self.classes.len() as u32 - 1
        });
        self.classes[id as usize].values = values.clone();
        self.class_ids.insert(values, id);
        id
    }

    /// `None` if a filter gives an error, which the sieve will then put into words.
    fn groups(&mut self, plan: &Plan<'_>, cluster: &Cluster) -> Option<Vec<Group>> {
        cluster.nodes.changed_since(self.version)?.iter().for_each(|&node| self.update(node, plan, cluster));
        self.version = cluster.nodes.version();
        let mut groups = Vec::with_capacity(self.class_ids.len());
        for (id, class) in self.classes.iter_mut().enumerate() {
            while let Some(&(rank, Reverse(node))) = class.heap.peek() {
                let node = node as NodeId;
                if self.standings[node] != Some((rank, id as u32)) {
                    class.heap.pop();
                    continue;
                }
                let mut others = plan.rules.filters.iter().filter(|filter| !matches!(filter.rule.reads(), Reads::Node));
                match others.try_for_each(|filter| filter.rule.check(&cluster.view(node))) {
                    Ok(()) => groups.push(Group { node, size: class.size, rank }),
                    Err(rejection) if rejection.code == Code::Error => return None,
                    Err(_) => {}
                }
                break;
            }
        }
        // Which nominees count depends on the pod, so their nodes are taken one by one.
        for node in cluster.has_nominees().then_some(&cluster.nodes.with_nominees).into_iter().flat_map(NodeSet::iter) {
            match plan.check(cluster.view(node)) {
                Ok(()) => groups.push(plan.group_of_one(cluster, node)),
                Err((_, rejection)) if rejection.code == Code::Error => return None,
                Err(_) => {}
            }
        }
        Some(groups)
    }
}
