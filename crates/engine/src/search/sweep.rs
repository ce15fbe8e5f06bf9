//! Ranks all nodes with vector kernels, and picks the best of each group.

use crate::cluster::TIE_BITS;
use crate::node_set::{BLOCK, bits};
use crate::plan::Plan;
use crate::{Cluster, Group, NodeSet, kernels};

/// A kernel takes about as long over this many nodes as plain code over one.
const KERNEL_SPEEDUP: usize = 24;

/// Room to work in, kept between decisions.
#[derive(Default)]
pub(crate) struct Sweep {
    ranks: Vec<[i64; BLOCK]>,
    /// The highest rank in each block, feasible or not.
    peaks: Vec<i64>,
}

impl Sweep {
    pub fn groups(&mut self, plan: &Plan<'_>, cluster: &Cluster, feasible: &NodeSet) -> Vec<Group> {
        if feasible.len() * KERNEL_SPEEDUP < cluster.node_count() {
            return feasible.iter().map(|node| plan.group_of_one(cluster, node)).collect();
        }
        self.rank(plan, cluster, feasible);
        let facets = super::facets(plan.rules.scorers.iter().map(|scorer| scorer.rule.reads()));
        match facets.and_then(|facets| cluster.partition(feasible, &facets)) {
            Some(parts) => {
                kernels::peaks(&self.ranks, &mut self.peaks);
                parts.iter().map(|part| self.best_of(part)).collect()
            }
            None => {
                feasible.iter().map(|node| Group { node, size: 1, rank: self.ranks.as_flattened()[node] }).collect()
            }
        }
    }

    /// By node; right for the feasible ones.
    pub fn rank(&mut self, plan: &Plan<'_>, cluster: &Cluster, feasible: &NodeSet) -> &[i64] {
        kernels::widen(&cluster.nodes.ties, &mut self.ranks);
        for scorer in &plan.rules.node_scorers {
            if !scorer.rule.sweep(cluster, scorer.factor, &mut self.ranks) {
                let ranks = self.ranks.as_flattened_mut();
                let weighted = |node| (scorer.factor * scorer.rule.score(cluster.node(node))) << TIE_BITS;
                feasible.iter().for_each(|node| ranks[node] += weighted(node));
            }
        }
        for node in cluster.gauges.iter().flat_map(|gauge| gauge.oversized.iter()) {
            if feasible.contains(node) {
                self.ranks.as_flattened_mut()[node] = plan.rank(cluster, node);
            }
        }
        self.ranks.as_flattened()
    }

    fn best_of(&self, part: &NodeSet) -> Group {
        let mut best = Group { node: 0, size: part.len(), rank: i64::MIN };
        for (block, (&word, &peak)) in part.words().iter().zip(&self.peaks).enumerate() {
            if peak <= best.rank || word == 0 {
                continue;
            }
            let ranks = &self.ranks[block];
            let top = kernels::peak_among(ranks, word);
            if top > best.rank {
                (best.node, best.rank) =
                    (block * BLOCK + bits(word).find(|&lane| ranks[lane] == top).unwrap_or(0), top);
            }
        }
        best
    }
}
