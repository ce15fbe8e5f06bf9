//! The few facts about a node that a rule reads. Nodes that agree on them are judged once, through any one of them.

use super::{Cluster, ColumnId, TallyId, TopologyId};
use crate::{NodeId, NodeSet};

/// Splitting into more parts than this costs more than judging node by node.
const MAX_PARTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Facet {
    Column(ColumnId),
    Domain(TopologyId),
    /// The count on the node, where each node is a domain of its own.
    Count(TallyId, TopologyId),
}

impl Cluster {
    /// What to read in order to know a tally's count for a node, and whether the node has the label.
    pub fn facet_of(&self, tally: TallyId) -> Facet {
        let topology = self.tally(tally).key.topology;
        if self.topology(topology).is_per_node() { Facet::Count(tally, topology) } else { Facet::Domain(topology) }
    }

    pub(crate) fn facet_value(&self, facet: Facet, node: NodeId) -> i64 {
        match facet {
            Facet::Column(column) => self.columns.get(column).get(node).into(),
            Facet::Domain(topology) => self.topology(topology).column.get(node).into(),
            Facet::Count(tally, topology) => {
                self.topology(topology).domain_of(node).map_or(-1, |domain| self.tally(tally).count(domain))
            }
        }
    }

    /// Splits `nodes` into parts that agree on every facet, unless that makes too many.
    pub(crate) fn partition(&self, nodes: &NodeSet, facets: &[Facet]) -> Option<Vec<NodeSet>> {
        let mut parts = Parts::new(nodes);
        for &facet in facets {
            let column = match facet {
                Facet::Column(column) => self.columns.get(column),
                Facet::Domain(topology) => &self.topology(topology).column,
                Facet::Count(tally, topology) => {
                    parts.cut(self.topology(topology).labelled())?;
                    self.nodes_by_count(tally, topology)?.iter().try_for_each(|(_, set)| parts.cut(set))?;
                    continue;
                }
            };
            // What the other sets leave is the first one.
            column.sets()?.iter().skip(1).try_for_each(|(_, set)| parts.cut(set))?;
        }
        Some(parts.0)
    }

    fn nodes_by_count(&self, tally: TallyId, topology: TopologyId) -> Option<Vec<(i64, NodeSet)>> {
        let mut levels: Vec<(i64, NodeSet)> = Vec::new();
        for (domain, count) in self.tally(tally).occupied() {
            let level = levels.iter().position(|(known, _)| *known == count).unwrap_or_else(|| {
                levels.push((count, NodeSet::from_words(vec![0; self.all_nodes().words().len()])));
                levels.len() - 1
            });
            levels.get_mut(level).filter(|_| level < MAX_PARTS)?.1.insert(self.topology(topology).only_node(domain));
        }
        levels.sort_unstable_by_key(|(count, _)| *count);
        Some(levels)
    }
}

/// Sets that are not empty and share no node.
pub(crate) struct Parts(pub Vec<NodeSet>);

impl Parts {
    pub fn new(nodes: &NodeSet) -> Self {
        Self(if nodes.is_empty() { Vec::new() } else { vec![nodes.clone()] })
    }

    /// Splits each part that lies both inside and outside `set`. `None` once there are too many.
    pub fn cut(&mut self, set: &NodeSet) -> Option<()> {
        for index in 0..self.0.len() {
            if self.0[index].straddles(set) {
                let inside = self.0[index].intersection(set);
                self.0[index].subtract(set);
                self.0.push(inside);
            }
        }
        (self.0.len() <= MAX_PARTS).then_some(())
    }
}
