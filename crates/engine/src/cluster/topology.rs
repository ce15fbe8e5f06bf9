//! The domains into which a node label divides the cluster.

use foldhash::HashMap;
use saihai_objects::{Node, Text};
use slab::Slab;

use super::column::Column;
use super::nodes::Nodes;
use crate::node_set::NodeList;
use crate::{NodeId, NodeSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TopologyId(pub(super) usize);

/// Stands for one value of the label.
pub type Domain = u32;

/// In place of a label's key: each node is a domain of its own.
pub const BY_NODE_NAME: &str = "(node name)";

const NO_DOMAIN: Domain = Domain::MAX;

struct Members {
    value: Text,
    nodes: NodeList,
}

pub struct Topology {
    key: Text,
    domains: Slab<Members>,
    ids: HashMap<Text, Domain>,
    pub(crate) column: Column,
    labelled: NodeSet,
    labelled_count: usize,
    /// How many tallies of carried terms need it.
    pub(super) carried: usize,
    pub(super) last_used: u64,
}

impl Topology {
    pub(super) fn new(key: Text, nodes: &Nodes) -> Self {
        let (domains, ids, column, labelled) = Default::default();
        let mut topology = Self { key, domains, ids, column, labelled, labelled_count: 0, carried: 0, last_used: 0 };
        nodes.iter().for_each(|(id, info)| topology.add_node(id, &info.node));
        topology
    }

    pub fn key(&self) -> &Text {
        &self.key
    }

    pub fn domain_of(&self, node: NodeId) -> Option<Domain> {
        Some(self.column.get(node)).filter(|&domain| domain != NO_DOMAIN)
    }

    pub fn value(&self, domain: Domain) -> &Text {
        &self.domains[domain as usize].value
    }

    /// The nodes that have the label.
    pub fn labelled(&self) -> &NodeSet {
        &self.labelled
    }

    /// Whether there are many domains, each of a single node, as with host names.
    pub fn is_per_node(&self) -> bool {
        self.column.sets().is_none() && !self.has_shared_domains()
    }

    pub fn has_shared_domains(&self) -> bool {
        self.labelled_count > self.domains.len()
    }

    pub fn domain_count(&self) -> usize {
        self.domains.len()
    }

    pub(crate) fn members(&self, domain: Domain) -> &NodeList {
        &self.domains[domain as usize].nodes
    }

    pub fn nodes_in(&self, domain: Domain) -> NodeSet {
        NodeSet::from_iter([self.members(domain)])
    }

    pub fn domains(&self) -> impl Iterator<Item = Domain> {
        self.domains.iter().map(|(domain, _)| domain as Domain)
    }

    /// The domains that have a node among `nodes`.
    pub fn domains_among(&self, nodes: &NodeSet) -> Vec<Domain> {
        let mut domains: Vec<Domain> = match self.column.sets() {
            Some(sets) => sets.iter().filter(|(_, set)| set.intersects(nodes)).map(|(domain, _)| *domain).collect(),
            None => nodes.iter().map(|node| self.column.get(node)).collect(),
        };
        domains.retain(|&domain| domain != NO_DOMAIN);
        domains.sort_unstable();
        domains.dedup();
        domains
    }

    pub(super) fn add_node(&mut self, id: NodeId, node: &Node) {
        let value = if self.key == BY_NODE_NAME { Some(&node.meta.name) } else { node.meta.labels.get(&self.key) };
        let Some(value) = value else {
            return self.column.insert(id, NO_DOMAIN);
        };
        let new = || self.domains.insert(Members { value: value.clone(), nodes: NodeList::default() }) as Domain;
        let domain = *self.ids.entry(value.clone()).or_insert_with(new);
        self.domains[domain as usize].nodes.insert(id);
        self.column.insert(id, domain);
        self.labelled.insert(id);
        self.labelled_count += 1;
    }

    pub(super) fn remove_node(&mut self, id: NodeId) {
        if let Some(domain) = self.domain_of(id) {
            let members = &mut self.domains[domain as usize].nodes;
            members.remove(id);
            if members.is_empty() {
                self.ids.remove(&self.domains.remove(domain as usize).value);
            }
            self.labelled.remove(id);
            self.labelled_count -= 1;
        }
        self.column.remove(id);
    }
}
