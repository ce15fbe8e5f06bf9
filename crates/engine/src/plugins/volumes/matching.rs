//! A claim that waits for its first pod: which volume it would take on a node, or whether one can be made there.

use saihai_objects::{
    CsiDriver, Operator, PersistentVolume, PersistentVolumeClaim, Quantity, Requirement, SELECTED_NODE, StorageClass,
    TopologyRequirement,
};

use super::super::prelude::*;
use super::stock::{self, Volumes};
use super::supply::Supply;

const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
/// Each claim of a pod that competes for the same volumes takes a table by node. Past these, it goes node by node.
const MAX_RIVALS: usize = 16;

pub struct UnboundClaim {
    pub claim: Arc<PersistentVolumeClaim>,
    pub class: Arc<StorageClass>,
    pub size: Quantity,
    /// The volumes that suit the claim, wherever they are and however large.
    volumes: Arc<Volumes>,
    /// Whether another claim could take them too.
    is_contested: bool,
    /// The nodes on which the class may make a volume.
    pub provisionable: NodeSet,
    /// Where there is room to make a volume, if the driver says.
    capacities: Option<Arc<Supply<Quantity>>>,
}

impl UnboundClaim {
    /// `siblings` is how many such claims the pod has in all.
    pub fn new(
        claim: Arc<PersistentVolumeClaim>,
        class: Arc<StorageClass>,
        siblings: usize,
        cluster: &mut Cluster,
    ) -> Self {
        let is_being_made = claim.meta.annotations.contains_key(SELECTED_NODE);
        let own = if is_being_made { Some(Arc::default()) } else { stock::set_aside_for(&claim, cluster) };
        let is_free_to_choose = own.is_none();
        let volumes = own.unwrap_or_else(|| stock::free_for(&claim, siblings.min(MAX_RIVALS), cluster));
        let tracks_capacity = cluster.named::<CsiDriver>(&class.provisioner).is_some_and(|d| d.spec.storage_capacity);
        Self {
            size: claim.size().unwrap_or(Quantity::ZERO),
            is_contested: is_free_to_choose && !volumes.is_empty(),
            provisionable: provisionable(&class, cluster),
            capacities: (tracks_capacity && claim.size().is_some())
                .then(|| stock::capacities_of(&class.meta.name, cluster)),
            volumes,
            claim,
            class,
        }
    }

    pub fn selected_node(&self) -> Option<&Text> {
        self.claim.meta.annotations.get(SELECTED_NODE)
    }

    /// The smallest volume that the node can reach.
    pub fn volume_on(
        &self,
        node: &Node,
        is_taken: impl Fn(&PersistentVolume) -> bool,
    ) -> Option<&Arc<PersistentVolume>> {
        self.volumes.smallest_on(node, self.size, |volume| is_taken(volume))
    }

    /// The nodes where it gets a volume after the claims `before` it, which are no larger, have taken theirs.
    /// `None` if that can be told only node by node.
    pub fn nodes_with_volume(&self, before: &[Self]) -> Option<NodeSet> {
        let mut nodes = self.volumes.nodes_with(1, self.size);
        let is_rival =
            |other: &&Self| self.is_contested && other.is_contested && other.class.meta.name == self.class.meta.name;
        // Counted from this claim back, the nth rival and those after it need n + 1 volumes of the rival's size.
        for (count, rival) in (2..).zip(before.iter().rev().filter(is_rival)) {
            let is_countable = count <= MAX_RIVALS && Arc::ptr_eq(&rival.volumes, &self.volumes);
            nodes = is_countable.then(|| nodes.intersection(&self.volumes.nodes_with(count, rival.size)))?;
        }
        Some(nodes)
    }

    pub fn has_provisioner(&self) -> bool {
        has_provisioner(&self.class)
    }

    pub fn can_provision_on(&self, node: &Node) -> bool {
        let holds =
            |r: &TopologyRequirement| node.meta.labels.get(&r.key).is_some_and(|value| r.values.contains(value));
        let mut terms = self.class.allowed_topologies.iter().map(|term| &term.match_label_expressions);
        self.has_provisioner()
            && (self.class.allowed_topologies.is_empty()
                || terms.any(|term| !term.is_empty() && term.iter().all(holds)))
    }

    pub fn has_capacity_on(&self, node: &Node) -> bool {
        self.capacities.is_none() || self.capacity_on(node).is_some()
    }

    /// The room in which its volume would be made, if the driver says.
    pub fn capacity_on(&self, node: &Node) -> Option<Quantity> {
        self.capacities.as_ref()?.smallest_on(node, self.size, |_| false).copied()
    }

    /// Whether it can fill a volume or a capacity to different degrees on different nodes.
    pub fn has_sizes_to_compare(&self) -> bool {
        self.capacities.is_some() || !self.volumes.is_empty()
    }

    /// `None` if every node has it.
    pub fn nodes_with_capacity(&self) -> Option<NodeSet> {
        Some(self.capacities.as_ref()?.nodes_with(1, self.size))
    }
}

fn has_provisioner(class: &StorageClass) -> bool {
    !matches!(class.provisioner.as_str(), "" | NO_PROVISIONER)
}

fn provisionable(class: &StorageClass, cluster: &mut Cluster) -> NodeSet {
    if !has_provisioner(class) {
        return NodeSet::default();
    } else if class.allowed_topologies.is_empty() {
        return cluster.all_nodes().clone();
    }
    let requirement = |TopologyRequirement { key, values }: &TopologyRequirement| Requirement {
        key: key.clone(),
        operator: Operator::In,
        values: values.clone(),
    };
    let mut nodes = NodeSet::default();
    for term in class.allowed_topologies.iter().filter(|term| !term.match_label_expressions.is_empty()) {
        nodes.unite(&cluster.nodes_labelled(&Vec::from_iter(term.match_label_expressions.iter().map(requirement))));
    }
    nodes
}
