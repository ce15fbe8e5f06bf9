//! The cluster as the scheduler knows it, indexed for deciding.
//!
//! Nodes, pods and other objects are the facts. Columns, topologies, tallies and gauges are caches over them: made
//! when a plugin first asks, patched at each change, and the older half dropped when there are too many.

mod census;
mod changes;
mod cohorts;
mod column;
mod facet;
mod fork;
mod gauge;
mod index;
mod journal;
mod label_index;
mod levels;
mod limits;
mod namespaces;
mod node_labels;
mod nodes;
mod resident;
mod selector_index;
mod signed;
mod store;
mod tally;
mod topology;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use saihai_objects::{Key, Kind, Labels, Namespace, Object, Pod, Resource, Shared, Text, Time};

pub use self::column::{ColumnId, Measure, Outline};
pub use self::facet::Facet;
pub(crate) use self::facet::{Partition, Parts};
pub use self::fork::Fork;
pub use self::gauge::GaugeId;
pub(crate) use self::gauge::{EXACT_BELOW, Gauge};
pub use self::index::{Direction, Index};
pub use self::journal::Checkpoint;
pub use self::label_index::LabelIndex;
use self::limits::older_half;
pub use self::namespaces::Namespaces;
pub(crate) use self::node_labels::NodesBy;
pub use self::nodes::NodeInfo;
pub(crate) use self::nodes::TIE_BITS;
use self::resident::position_of;
pub use self::resident::{Resident, Shape, Term, TermKind};
pub use self::selector_index::{Scope, SelectorIndex};
pub use self::signed::signed_parts;
pub use self::tally::{Counted, PodMatcher, Tally, TallyId, TallyKey};
pub use self::topology::{BY_NODE_NAME, Domain, Topology, TopologyId};
pub use self::view::NodeView;
use crate::{Features, NodeId, NodeSet};

#[derive(Default)]
pub struct Cluster {
    /// The time, for the rules that wait. The driver sets it.
    pub now: Time,
    seed: u64,
    features: Features,
    pub(crate) nodes: nodes::Nodes,
    node_of_pod: HashMap<Key, Text>,
    /// By node name. They count for nothing until their node appears.
    pods_on_unknown_nodes: HashMap<Text, Vec<Resident>>,
    nominations: HashMap<Key, NodeId>,
    /// How many pods on nodes have each priority.
    priorities: BTreeMap<i32, usize>,
    store: store::Store,
    shapes: resident::Shapes,
    pub(crate) columns: column::Columns,
    pub(crate) gauges: gauge::Gauges,
    census: census::Census,
    indexes: Vec<Box<dyn Index>>,
    /// Counts the changes to Node objects.
    node_epoch: u64,
    /// Counts the decisions, by which the caches tell how lately they were used.
    decisions: u64,
    /// Counts the times that caches were dropped, which ends the life of their ids.
    cache_epoch: u64,
    journal: Option<Vec<journal::Undo>>,
}

/// Facts.
impl Cluster {
    /// `seed` decides between nodes with equal scores.
    pub fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    /// For any other draw among equals. It changes when the ties are drawn anew.
    pub fn seed(&self) -> u64 {
        self.seed.wrapping_add(self.nodes.draws())
    }

    /// The release and gates of the profiles that schedule on it.
    pub fn features(&self) -> Features {
        self.features
    }

    pub(crate) fn set_features(&mut self, features: Features) {
        self.features = features;
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn all_nodes(&self) -> &NodeSet {
        &self.nodes.all
    }

    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &NodeInfo)> {
        self.nodes.iter()
    }

    pub fn node(&self, id: NodeId) -> &NodeInfo {
        &self.nodes[id]
    }

    pub fn node_id(&self, name: &str) -> Option<NodeId> {
        self.nodes.id(name)
    }

    pub fn node_named(&self, name: &str) -> Option<&NodeInfo> {
        self.node_id(name).map(|id| self.node(id))
    }

    /// A pod that is bound, or assumed to be.
    pub fn placed_pod(&self, key: &Key) -> Option<&Arc<Pod>> {
        let node_name = self.node_of_pod.get(key)?;
        let residents = self
            .node_named(node_name)
            .map(|info| &info.residents)
            .or_else(|| self.pods_on_unknown_nodes.get(node_name))?;
        Some(&residents[position_of(key, residents)?].pod)
    }

    pub fn placed_pod_count(&self) -> usize {
        self.node_of_pod.len()
    }

    /// Every placed pod, even those whose node is unknown, in no order.
    pub fn placed_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let pods_on_unknown_nodes = self.pods_on_unknown_nodes.values().flatten().map(|resident| &resident.pod);
        self.nodes().flat_map(|(_, info)| info.pods()).chain(pods_on_unknown_nodes)
    }

    pub fn nominated_node(&self, pod: &Key) -> Option<NodeId> {
        self.nominations.get(pod).copied()
    }

    pub fn has_nominees(&self) -> bool {
        !self.nominations.is_empty()
    }

    pub fn lowest_priority(&self) -> Option<i32> {
        self.priorities.keys().next().copied()
    }

    /// The lowest priority of a placed pod that is not below `priority`. The same pods are below both.
    pub(crate) fn priority_level(&self, priority: i32) -> Option<i32> {
        self.priorities.range(priority..).next().map(|(level, _)| *level)
    }

    /// An object other than a node or a pod, as it will be once the pods that reserved it have it.
    pub fn get<T: Resource>(&self, key: &Key) -> Option<&Arc<T>> {
        self.store.get(T::KIND, key)?.current().get()
    }

    /// As [`Self::get`], for a kind without namespaces.
    pub fn named<T: Resource>(&self, name: &Text) -> Option<&Arc<T>> {
        self.get(&Key::cluster_scoped(name.clone()))
    }

    /// An object as the API server last showed it.
    pub fn stored<T: Resource>(&self, key: &Key) -> Option<&Arc<T>> {
        self.store.get(T::KIND, key).filter(|entry| !entry.is_planned)?.stored.get()
    }

    /// As [`Self::stored`], for any kind.
    pub fn object(&self, kind: Kind, key: &Key) -> Option<Object> {
        match kind {
            Kind::Node => self.node_named(&key.name).map(|info| info.node.clone().into()),
            Kind::Pod => self.placed_pod(key).cloned().map(Object::from),
            _ => self.store.get(kind, key).filter(|entry| !entry.is_planned).map(|entry| entry.stored.clone()),
        }
    }

    /// The keys of all objects of a kind, in no order.
    pub fn keys(&self, kind: Kind) -> Vec<Key> {
        match kind {
            Kind::Node => self.nodes().map(|(_, info)| info.node.meta.key()).collect(),
            Kind::Pod => self.node_of_pod.keys().cloned().collect(),
            _ => self.store.from(kind, Key::default()).map(|object| object.meta().key()).collect(),
        }
    }

    pub fn all<T: Resource>(&self) -> impl Iterator<Item = &Arc<T>> {
        self.store.from(T::KIND, Key::default()).filter_map(Object::get)
    }

    pub fn in_namespace<T: Resource>(&self, namespace: &Text) -> impl Iterator<Item = &Arc<T>> {
        let rest = self.store.from(T::KIND, Key::new(namespace.clone(), ""));
        rest.take_while(move |object| object.meta().namespace == *namespace).filter_map(Object::get)
    }

    pub fn namespace_labels(&self, name: &Text) -> Labels {
        self.named::<Namespace>(name).map(|namespace| namespace.meta.labels.clone()).unwrap_or_default()
    }
}

/// Caches. Their ids hold until the next decision starts.
impl Cluster {
    pub fn resident(&mut self, pod: Arc<Pod>) -> Resident {
        self.shapes.resident(pod, self.features)
    }

    /// Whether every node has `value` in the column.
    pub fn is_uniform(&self, column: ColumnId, value: u32) -> bool {
        self.columns.get(column).sets().is_some_and(|sets| sets.iter().all(|(known, _)| *known == value))
    }

    /// The nodes that have `value` in the column.
    pub fn nodes_with(&self, column: ColumnId, value: u32) -> NodeSet {
        let column = self.columns.get(column);
        match column.sets() {
            Some(sets) => sets.iter().find(|(known, _)| *known == value).map(|(_, s)| s.clone()).unwrap_or_default(),
            None => self.all_nodes().iter().filter(|&node| column.get(node) == value).collect(),
        }
    }

    pub fn gauge(&mut self, resource: &str) -> GaugeId {
        self.gauges.find_or_fill(resource, &self.nodes, self.decisions)
    }

    pub fn topology_of(&mut self, key: &Text) -> TopologyId {
        let id = self.census.topology(key, &self.nodes);
        self.census.topologies[id.0].last_used = self.decisions;
        id
    }

    pub fn topology(&self, id: TopologyId) -> &Topology {
        &self.census.topologies[id.0]
    }

    /// The tally of the pods that `matcher` picks, by the label `key`, on the nodes where `eligible` is 1.
    pub fn tally_of(&mut self, matcher: Shared<PodMatcher>, key: &Text, eligible: Option<ColumnId>) -> TallyId {
        let topology = self.topology_of(key);
        let id = self.census.tally(matcher, topology, eligible, &self.columns);
        self.census.tallies[id.0].last_used = self.decisions;
        id
    }

    pub fn tally(&self, id: TallyId) -> &Tally {
        &self.census.tallies[id.0]
    }

    /// The placed pods that `matcher` picks, on the nodes where `eligible` is 1, by node.
    pub fn matching_pods(
        &mut self,
        matcher: Shared<PodMatcher>,
        eligible: Option<ColumnId>,
    ) -> Vec<(NodeId, &Resident)> {
        let (mut nodes, digests) = self.census.whereabouts(&matcher);
        nodes.retain(|&node| eligible.is_none_or(|column| self.columns.get(column).get(node) == 1));
        let residents =
            nodes.into_iter().flat_map(|node| self.nodes[node].residents.iter().map(move |resident| (node, resident)));
        let matches = |resident: &Resident| {
            digests.binary_search(&resident.labels_digest).is_ok() && matcher.matches(&resident.pod)
        };
        residents.filter(|(_, resident)| matches(resident)).collect()
    }

    /// The domains that have a node on which the tally counts.
    pub fn eligible_domains(&self, id: TallyId) -> Vec<Domain> {
        let key = &self.tally(id).key;
        let nodes = key.eligible.map_or_else(|| self.all_nodes().clone(), |column| self.nodes_with(column, 1));
        self.topology(key.topology).domains_among(&nodes)
    }

    pub fn eligible_domain_count(&self, id: TallyId) -> usize {
        let memo = &self.tally(id).eligible_domains;
        let known = memo.get().filter(|(epoch, _)| *epoch == self.node_epoch);
        let count = known.map_or_else(|| self.eligible_domains(id).len(), |(_, count)| count);
        memo.set(Some((self.node_epoch, count)));
        count
    }

    /// The terms of placed pods that match `pod`, each with the tally of the pods that carry it.
    pub fn terms_matching(&self, pod: &Pod, mut visit: impl FnMut(TallyId, &Term)) {
        if self.census.has_carried_terms() {
            let namespace_labels = self.namespace_labels(&pod.meta.namespace);
            self.census.terms_matching(pod, &namespace_labels).for_each(|(id, term)| visit(id, term));
        }
    }
}
