//! How full nodes and pools are.

use std::collections::{BTreeMap, BTreeSet};

use saihai_engine::plugins::dynamic_resources::BackedResource;
use saihai_engine::{Cluster, NodeId};
use saihai_extensions::elastic::is_virtual;
use saihai_extensions::gpu_share::{GPU, cards_of};
use saihai_objects::{DeviceClass, Node, Text};
use serde::Serialize;

use crate::placing::is_tied_to_node;

/// The labels that name a node's pool, the likeliest first.
const POOL_LABELS: [&str; 10] = [
    "karpenter.sh/nodepool",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "kubernetes.azure.com/agentpool",
    "alibabacloud.com/nodepool-id",
    "kops.k8s.io/instancegroup",
    "agentpool",
    "nodepool",
    "node-pool",
    "pool",
];

/// With less than this share of its CPU or memory free, a node's other resources are out of pods' reach.
const EXHAUSTED_BELOW: f64 = 0.05;

pub fn named_pool(node: &Node) -> Option<&Text> {
    POOL_LABELS.iter().find_map(|key| node.meta.labels.get(key))
}

/// Its pool's name, or failing that its instance type.
pub fn pool_of(node: &Node) -> Text {
    named_pool(node)
        .or_else(|| node.meta.labels.get("node.kubernetes.io/instance-type"))
        .cloned()
        .unwrap_or("(no pool)".into())
}

pub fn is_accelerator(resource: &str) -> bool {
    let Some((_, name)) = resource.split_once('/') else { return false };
    ["gpu", "tpu", "neuron", "gaudi", "npu", "mig-", "vgpu"].iter().any(|word| name.starts_with(word))
}

/// CPU in cores, memory in GiB and GPUs in physical cards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Amounts {
    pub cpu: f64,
    pub memory: f64,
    pub gpu: f64,
}

impl Amounts {
    fn zip(self, other: Self, join: impl Fn(f64, f64) -> f64) -> Self {
        Self { cpu: join(self.cpu, other.cpu), memory: join(self.memory, other.memory), gpu: join(self.gpu, other.gpu) }
    }

    fn plus(self, other: Self) -> Self {
        self.zip(other, |a, b| a + b)
    }

    fn rounded(self) -> Self {
        self.zip(self, |amount, _| (amount * 100.0).round() / 100.0)
    }

    pub fn percent_of(self, whole: Self) -> Self {
        self.zip(whole, |part, whole| if whole > 0.0 { (1000.0 * part / whole).round() / 10.0 } else { 0.0 })
    }
}

/// The GPUs that a DeviceClass offers under an extended resource's name, on a node that has no device plugin for it.
pub fn gpus_of_device_classes(cluster: &mut Cluster, id: NodeId) -> f64 {
    count_gpus_of_device_classes(cluster, id).0
}

/// All of them, and those that are allocated.
fn count_gpus_of_device_classes(cluster: &mut Cluster, id: NodeId) -> (f64, f64) {
    let node = cluster.node(id).node.clone();
    let names = cluster.all::<DeviceClass>().map(|class| class.spec.extended_resource_name.clone());
    let names = BTreeSet::from_iter(names.filter(|name| name.ends_with("/gpu") && node.allocatable.get(name) == 0));
    let count = |name| Some(BackedResource::new(name, cluster)?.count_on(&node, cluster));
    names.iter().filter_map(count).fold((0.0, 0.0), |(all, used), own| (all + own.0 as f64, used + own.1 as f64))
}

/// What a node has, and what its pods request.
pub fn of_node(cluster: &mut Cluster, id: NodeId) -> (Amounts, Amounts) {
    let (gpus, allocated) = count_gpus_of_device_classes(cluster, id);
    let of_classes = Amounts { gpu: gpus, ..Amounts::default() };
    let (cards, info) = (cards_of(cluster, id), cluster.node(id));
    // No pod can have an unhealthy card, so it is neither there nor free.
    let healthy = Vec::from_iter(cards.iter().filter(|(card, _)| card.is_healthy).map(|(_, taken)| taken));
    let amounts = |resources: &saihai_objects::Resources, shared: f64| Amounts {
        cpu: resources.cpu as f64 / 1000.0,
        memory: resources.memory as f64 / f64::from(1 << 30),
        gpu: if cards.is_empty() {
            resources
                .scalars()
                .filter(|(name, _)| *name == GPU || name.ends_with("/gpu"))
                .fold(0.0, |sum, (_, n)| sum + n as f64)
        } else {
            shared
        },
    };
    let requested = amounts(&info.used.requests, healthy.iter().copied().sum());
    // A pod that has its GPU by a claim requests none.
    let requested = Amounts { gpu: requested.gpu.max(allocated), ..requested };
    (amounts(&info.node.allocatable, healthy.len() as f64).plus(of_classes), requested)
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub nodes: usize,
    /// Those with a pod that is not a DaemonSet's.
    pub nodes_used: usize,
    pub pods: usize,
    pub allocatable: Amounts,
    pub requested: Amounts,
    pub idle: Amounts,
    /// The part of `idle` on nodes that have run out of something else.
    pub stranded: Amounts,
    /// What is requested on the used nodes, in percent of what those have.
    pub utilization: Amounts,
}

/// Usage by some property of the nodes. Virtual nodes count for their pods alone.
pub fn by<K: Ord>(cluster: &mut Cluster, key: impl Fn(&Node) -> K) -> BTreeMap<K, Usage> {
    let mut groups: BTreeMap<K, (Usage, [Amounts; 2])> = BTreeMap::new();
    for id in cluster.all_nodes().clone().iter() {
        let (size, requested) =
            if is_virtual(&cluster.node(id).node) { Default::default() } else { of_node(cluster, id) };
        let info = cluster.node(id);
        let (usage, of_used) = groups.entry(key(&info.node)).or_default();
        let idle = size.zip(requested, |size, requested| (size - requested).max(0.0));
        let is_exhausted = idle.cpu < EXHAUSTED_BELOW * size.cpu
            || idle.memory < EXHAUSTED_BELOW * size.memory
            || info.residents.len() as i64 >= info.node.max_pods;
        (usage.nodes, usage.pods) = (usage.nodes + 1, usage.pods + info.residents.len());
        (usage.allocatable, usage.requested, usage.idle) =
            (usage.allocatable.plus(size), usage.requested.plus(requested), usage.idle.plus(idle));
        if is_exhausted {
            usage.stranded = usage.stranded.plus(idle);
        }
        if info.pods().any(|pod| !is_tied_to_node(pod)) {
            usage.nodes_used += 1;
            *of_used = [of_used[0].plus(size), of_used[1].plus(requested)];
        }
    }
    let finish = |(mut usage, [size, requested]): (Usage, [Amounts; 2])| {
        for amounts in [&mut usage.allocatable, &mut usage.requested, &mut usage.idle, &mut usage.stranded] {
            *amounts = amounts.rounded();
        }
        Usage { utilization: requested.percent_of(size), ..usage }
    };
    groups.into_iter().map(|(key, sums)| (key, finish(sums))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::world;

    #[test]
    fn an_unhealthy_card_is_not_idle() {
        let card =
            |id: &str, health: bool| json!({"id": id, "count": 10, "devmem": 1000, "devcore": 100, "health": health});
        let cards = json!([card("a", true), card("b", false)]).to_string();
        let node = saihai_testbed::node("n").annotation("hami.io/node-nvidia-register", &cards).build();
        let pools = world(&[node]).audit(None, &[]).unwrap().pools;
        assert_eq!(pools["(no pool)"].idle.gpu, 1.0);
    }
}
