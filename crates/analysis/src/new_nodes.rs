//! Nodes that are added in the likeness of one that exists.

use std::sync::Arc;

use saihai_engine::plugins::node_affinity::RequiredNodeAffinity;
use saihai_engine::{Cluster, NodeId};
use saihai_manifests::{Blueprint, WorkloadKind, WorkloadName};
use saihai_objects::{
    CsiNode, CsiStorageCapacity, HOSTNAME_LABEL, Kind, Meta, Node, Pod, Reach, Requirement, ResourceSlice, Selector,
    Taint, Text,
};

use crate::placing::is_tied_to_node;
use crate::what_if::names_node;
use crate::{Error, Result, World};

/// Taints whose keys start with one of these tell of a node's state, not of its kind.
const PASSING_TAINTS: [&str; 15] = [
    "node.kubernetes.io/",
    "node.alpha.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "karpenter.sh/disrupt",
    "karpenter.sh/unregistered",
    "aws-node-termination-handler/",
    "cloud.google.com/impending-node-termination",
    "weave.works/kured-node-reboot",
    "UpdateInProgress",
];

/// Network and storage agents lift a taint of their own once they run.
pub(crate) fn is_passing(taint: &Taint) -> bool {
    PASSING_TAINTS.iter().any(|start| taint.key.starts_with(start)) || taint.key.ends_with("/agent-not-ready")
}

/// Whether the labels and the lasting taints of the node let the pod in.
pub(crate) fn is_open_to(node: &Node, pod: &Pod) -> bool {
    let bars =
        |taint: &Taint| taint.effect.is_hard() && !is_passing(taint) && !taint.is_tolerated_by(&pod.spec.tolerations);
    !node.taints.iter().any(bars) && RequiredNodeAffinity::of_pod(&pod.spec).is_none_or(|wanted| wanted.matches(node))
}

/// A node as it would be if it were new, with its volume limits and devices.
#[derive(Clone)]
pub struct NodeTemplate {
    pub node: Node,
    limits: Option<Arc<CsiNode>>,
    slices: Vec<Arc<ResourceSlice>>,
}

impl NodeTemplate {
    pub fn like(original: &Node, cluster: &Cluster) -> Self {
        let name = &original.meta.name;
        let mut node = Node { unschedulable: false, ready: Some(true), ..original.clone() };
        node.meta.deletion_timestamp = None;
        node.taints.retain(|taint| !is_passing(taint));
        let has_own = |slice: &&Arc<ResourceSlice>| {
            slice.spec.reach.node_name == *name || slice.spec.devices.iter().any(|own| own.reach.node_name == *name)
        };
        let own = Vec::from_iter(cluster.all::<ResourceSlice>().filter(has_own));
        // The counters of a pool whose devices each name their node are in slices of their own.
        let has_their_counters = |slice: &&Arc<ResourceSlice>| {
            let is_of_pool = |own: &&Arc<ResourceSlice>| {
                (&own.spec.driver, &own.spec.pool) == (&slice.spec.driver, &slice.spec.pool)
            };
            slice.spec.devices.is_empty() && slice.spec.reach.node_name.is_empty() && own.iter().any(is_of_pool)
        };
        let counters = cluster.all::<ResourceSlice>().filter(has_their_counters);
        let slices = own.iter().copied().chain(counters).cloned().collect();
        Self { node, limits: cluster.named(name).cloned(), slices }
    }

    pub fn has_devices(&self) -> bool {
        !self.slices.is_empty()
    }

    pub fn named(&self, name: &Text) -> Node {
        let Meta { name: original, labels, .. } = &self.node.meta;
        let mut node = self.node.clone();
        node.meta.name = name.clone();
        let renamed = |(key, value): (&Text, &Text)| {
            (key.clone(), if key == HOSTNAME_LABEL || value == original { name } else { value }.clone())
        };
        node.meta.labels = labels.iter().map(renamed).collect();
        node
    }

    /// Adds a copy that is called `name`.
    pub fn add_to(&self, cluster: &mut Cluster, name: &Text) -> Arc<Node> {
        if let Some(mut limits) = self.limits.as_deref().cloned() {
            limits.meta.name = name.clone();
            cluster.apply(limits);
        }
        for mut slice in self.slices.iter().map(|slice| ResourceSlice::clone(slice)) {
            slice.meta.name = format!("{}-{name}", slice.meta.name).into();
            let is_of_pool = |other: &&Arc<ResourceSlice>| other.spec.pool == slice.spec.pool;
            if slice.spec.per_device_node_selection || slice.spec.reach.node_name.is_empty() {
                slice.spec.pool.resource_slice_count = self.slices.iter().filter(is_of_pool).count();
                slice.spec.devices.retain(|device| device.reach.node_name == self.node.meta.name);
                slice.spec.devices.iter_mut().for_each(|device| device.reach = Reach::default());
            }
            slice.spec.pool.name = format!("{}-{name}", slice.spec.pool.name).into();
            slice.spec.per_device_node_selection = false;
            slice.spec.reach = Reach { node_name: name.clone(), ..Reach::default() };
            cluster.apply(slice);
        }
        let node = Arc::new(self.named(name));
        cluster.apply(node.clone());
        node
    }
}

/// A node to copy, with the pods that belong to it.
pub(crate) struct NodeModel {
    pub template: NodeTemplate,
    /// Each with the start of its pods' names. Only those of DaemonSets that the input lacks: the others act themselves.
    daemons: Vec<(Text, Blueprint)>,
    static_pods: Vec<Arc<Pod>>,
    storage: Vec<CsiStorageCapacity>,
}

impl World {
    pub(crate) fn node_model(&self, name: &str) -> Result<NodeModel> {
        let info = self.cluster().node_named(name).ok_or_else(|| Error::NodeNotFound(name.into()))?;
        let (mut daemons, mut static_pods) = (Vec::new(), Vec::new());
        for pod in info.pods().filter(|pod| is_tied_to_node(pod)) {
            let owner = WorkloadName::of(pod);
            let is_listed = self.workloads.iter().any(|set| set.kind == WorkloadKind::DaemonSet && set.name() == owner);
            if owner.kind != "DaemonSet" {
                static_pods.push(pod.clone());
            } else if !is_listed {
                daemons.push((owner.name, self.blueprint_like(pod)));
            }
        }
        let storage = self.storage_of_empty(&info.node);
        Ok(NodeModel { template: NodeTemplate::like(&info.node, self.cluster()), daemons, static_pods, storage })
    }

    /// Removes a node with the pods that are tied to it. Any others are pending again.
    pub(crate) fn take_away(&mut self, id: NodeId) {
        let (info, node) = (self.cluster().node(id), self.cluster().node(id).node.clone());
        let waiting = self.pending.iter().filter(|pod| is_tied_to_node(pod) && names_node(pod, &node.meta.name));
        for pod in Vec::from_iter(info.pods().chain(waiting).cloned()) {
            if is_tied_to_node(&pod) || pod.meta.is_terminating() {
                self.withdraw(&pod);
            } else {
                let again = self.unplace(&pod);
                self.pending.push(again);
            }
        }
        self.scheduler.cluster.remove(Kind::Node, &node.meta.key());
        self.plane.note_node_removed(&node);
    }

    /// Adds a node, and places its DaemonSet pods before any pod that waits.
    pub(crate) fn start_node(&mut self, model: &NodeModel, number: usize) -> Text {
        let waiting = std::mem::take(&mut self.pending);
        let name = self.add_node(model, number);
        self.settle(false);
        self.pending.splice(0..0, waiting);
        name
    }

    /// Adds a node like the model, with its static pods, and returns its name. Its DaemonSet pods are yet to come.
    pub(crate) fn add_node(&mut self, model: &NodeModel, number: usize) -> Text {
        let original = &model.template.node.meta.name;
        let mut name: Text = format!("{original}-new-{number}").into();
        while self.cluster().node_id(&name).is_some() {
            name = format!("{name}x").into();
        }
        let cluster = &mut self.scheduler.cluster;
        let node = model.template.add_to(cluster, &name);
        self.plane.note_node_added(&node);
        let labels = &node.meta.labels;
        for mut room in model.storage.iter().cloned() {
            // That of a zone serves the new node as it is.
            let Some(reach) = room.node_topology.take().filter(|reach| !reach.matches(labels)) else { continue };
            let of_copy = |own: &Requirement| Some(Requirement::equals(own.key.clone(), labels.get(&own.key)?.clone()));
            room.node_topology = Some(Selector::default().and(reach.requirements().iter().filter_map(of_copy)));
            room.meta.name = format!("{}-{name}", room.meta.name).into();
            cluster.apply(room);
        }
        for pod in &model.static_pods {
            let mut copy = pod.on_node(name.clone());
            copy.meta.name = format!("{}-{name}", pod.meta.name.trim_end_matches(&format!("-{original}"))).into();
            cluster.apply(copy);
        }
        for (set, blueprint) in &model.daemons {
            self.add_daemon(blueprint.daemon(format!("{set}-{name}"), &name));
        }
        name
    }
}
