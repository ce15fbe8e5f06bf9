//! Volcano's tree of HyperNodes, as sets of nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use regex::Regex;
use saihai_objects::{Kind, Meta, Node, Object, Resource, Text};

use super::dialects::{HyperNode, MemberSelector, MemberType};
use crate::cluster::{Direction, Index};
use crate::{Cluster, NodeId, NodeSet};

pub(super) struct Branch {
    pub name: Text,
    pub tier: u32,
    pub nodes: NodeSet,
}

/// The branches, until a node or a HyperNode changes.
#[derive(Default)]
struct Tree(Option<Arc<[Branch]>>);

impl Index for Tree {
    fn kinds(&self) -> &'static [Kind] {
        &[HyperNode::KIND]
    }

    fn object(&mut self, _: &Object, _: Direction) {
        self.0 = None;
    }

    fn node(&mut self, _: NodeId, _: &Node, _: Direction) {
        self.0 = None;
    }
}

pub(super) fn tiers(cluster: &Cluster) -> BTreeSet<u32> {
    cluster.all::<HyperNode>().map(|own| own.spec.tier).collect()
}

pub(super) fn tier_named(name: &Text, cluster: &Cluster) -> Option<u32> {
    cluster.all::<HyperNode>().find(|own| own.spec.tier_name == *name).map(|own| own.spec.tier)
}

pub(super) fn branches(cluster: &mut Cluster) -> Arc<[Branch]> {
    let branches = cluster.index_mut::<Tree>().0.take().unwrap_or_else(|| grow(cluster));
    cluster.index_mut::<Tree>().0.insert(branches).clone()
}

/// From the lowest tier up. Only a HyperNode of a lower tier can be a member, so a cycle does no harm.
fn grow(cluster: &Cluster) -> Arc<[Branch]> {
    let mut rising = Vec::from_iter(cluster.all::<HyperNode>());
    rising.sort_by_key(|own| own.spec.tier);
    let mut grown: BTreeMap<&Text, (&Meta, Branch)> = BTreeMap::new();
    for HyperNode { meta, spec, .. } in rising.into_iter().map(Arc::as_ref) {
        let mut nodes = NodeSet::default();
        for member in &spec.members {
            let picks = picker(&member.selector);
            match (member.r#type, &member.selector.exact_match) {
                (MemberType::Node, Some(exact)) => {
                    cluster.node_id(&exact.name).into_iter().for_each(|id| nodes.insert(id))
                }
                (MemberType::Node, None) => {
                    cluster.nodes().filter(|(_, info)| picks(&info.node.meta)).for_each(|(id, _)| nodes.insert(id));
                }
                (MemberType::HyperNode, _) => {
                    let children = grown.values().filter(|(meta, child)| child.tier < spec.tier && picks(meta));
                    children.for_each(|(_, child)| nodes.unite(&child.nodes));
                }
            }
        }
        grown.insert(&meta.name, (meta, Branch { name: meta.name.clone(), tier: spec.tier, nodes }));
    }
    grown.into_values().map(|(_, branch)| branch).collect()
}

fn picker(selector: &MemberSelector) -> impl Fn(&Meta) -> bool {
    let pattern = selector.regex_match.as_ref().and_then(|own| Regex::new(&own.pattern).ok());
    move |meta| {
        selector.exact_match.as_ref().is_some_and(|exact| exact.name == meta.name)
            || pattern.as_ref().is_some_and(|pattern| pattern.is_match(&meta.name))
            || selector.label_match.as_ref().is_some_and(|labels| labels.matches(&meta.labels))
    }
}
