//! What a node costs. No node is free: one that has no price gets an estimate.

mod by_pod;
mod catalog;

use std::collections::BTreeMap;

use saihai_analysis::capacity::Purchase;
use saihai_analysis::usage::named_pool;
use saihai_engine::Cluster;
use saihai_engine::cluster::NodeInfo;
use saihai_objects::{Node, Resources, Text};
use serde::Serialize;

pub(crate) use self::by_pod::PodBilling;
pub use self::catalog::{Catalog, MachineType, architecture};
use crate::GIB;

pub const HOURS_A_MONTH: f64 = 730.0;
pub(crate) const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub(crate) const BETA_INSTANCE_TYPE: &str = "beta.kubernetes.io/instance-type";

const SPOT_LABELS: [(&str, &str); 6] = [
    ("karpenter.sh/capacity-type", "spot"),
    ("eks.amazonaws.com/capacityType", "SPOT"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    ("node.kubernetes.io/lifecycle", "spot"),
];

/// In dollars an hour.
#[derive(Clone, Copy)]
pub(crate) struct UnitPrices {
    core: f64,
    gib: f64,
    gpu: f64,
}

impl UnitPrices {
    /// OpenCost's defaults.
    pub const ON_DEMAND: Self = Self { core: 0.031611, gib: 0.004237, gpu: 0.95 };
    const SPOT: Self = Self { core: 0.006655, gib: 0.000892, gpu: 0.95 };

    pub fn of(self, cores: f64, gib: f64, gpus: f64) -> f64 {
        self.core * cores + self.gib * gib + self.gpu * gpus
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum PriceSource {
    Catalog,
    OpenCost,
    Karpenter,
    /// Unit prices, times what the node offers.
    Estimate,
    /// List prices, times what its pods request.
    ByPod,
}

#[derive(Clone, Debug, Default)]
pub struct Prices {
    pub catalog: Catalog,
    /// OpenCost's, by the name of the node.
    pub of_nodes: BTreeMap<Text, f64>,
    /// Karpenter's, by the name of the type and whether it is spot.
    pub of_types: BTreeMap<(Text, bool), f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Price {
    pub per_hour: f64,
    pub per_month: f64,
}

impl Price {
    pub fn hourly(per_hour: f64) -> Self {
        Self { per_hour: (per_hour * 1e6).round() / 1e6 + 0.0, per_month: cents(per_hour * HOURS_A_MONTH) }
    }
}

/// Adding zero turns a negative zero into the ordinary one.
pub fn cents(dollars: f64) -> f64 {
    (dollars * 100.0).round() / 100.0 + 0.0
}

pub(crate) fn is_gpu(resource: &str) -> bool {
    resource.ends_with("/gpu")
}

pub(crate) fn gpus(resources: &Resources) -> f64 {
    resources.scalars().filter(|(name, _)| is_gpu(name)).map(|(_, count)| count as f64).sum()
}

/// Sharing makes a node offer more GPUs than it has cards.
pub(crate) fn cards(node: &Node) -> f64 {
    let labelled = node.meta.labels.get("nvidia.com/gpu.count").and_then(|count| count.parse::<u16>().ok());
    labelled.map_or(gpus(&node.allocatable), f64::from)
}

pub(crate) fn is_spot(node: &Node) -> bool {
    SPOT_LABELS.iter().any(|(key, value)| node.meta.labels.get(key).is_some_and(|own| own == value))
}

pub(crate) fn pool_of(node: &Node) -> Text {
    named_pool(node).cloned().unwrap_or("(no pool)".into())
}

/// A node without the label is named for its size.
pub(crate) fn type_of(node: &Node) -> Text {
    let labelled = [INSTANCE_TYPE, BETA_INSTANCE_TYPE].into_iter().find_map(|key| node.meta.labels.get(key));
    labelled.cloned().unwrap_or_else(|| {
        let (cores, gib) = (node.allocatable.cpu as f64 / 1000.0, node.allocatable.memory as f64 / GIB);
        format!("{cores:.0}cpu-{gib:.0}Gi").into()
    })
}

impl Prices {
    /// In dollars an hour.
    pub fn of_node(&self, info: &NodeInfo) -> (f64, PriceSource) {
        let node = &info.node;
        if let Some(billing) = PodBilling::of(node) {
            return (info.pods().map(|pod| billing.per_hour(pod)).sum(), PriceSource::ByPod);
        }
        let (name, is_spot) = (type_of(node), is_spot(node));
        let listed = |is_spot| self.catalog.get(&name)?.price(is_spot);
        let known = [
            (listed(is_spot), PriceSource::Catalog),
            (self.of_nodes.get(&node.meta.name).copied(), PriceSource::OpenCost),
            (self.of_types.get(&(name.clone(), is_spot)).copied(), PriceSource::Karpenter),
            // A spot node costs no more than this.
            (listed(false), PriceSource::Estimate),
        ];
        let is_a_price = |price: &f64| price.is_finite() && *price > 0.0;
        known.into_iter().find_map(|(price, source)| Some((price.filter(is_a_price)?, source))).unwrap_or_else(|| {
            let units = if is_spot { UnitPrices::SPOT } else { UnitPrices::ON_DEMAND };
            // A node that has not reported its size yet is billed all the same.
            let cores = (node.allocatable.cpu as f64 / 1000.0).max(1.0);
            (units.of(cores, node.allocatable.memory as f64 / GIB, cards(node)), PriceSource::Estimate)
        })
    }

    pub fn is_empty(&self) -> bool {
        self.catalog.types().next().is_none() && self.of_nodes.is_empty() && self.of_types.is_empty()
    }

    /// Gives each the price of the node that it copies. Returns whether any of those is an estimate.
    pub fn label<'a>(&self, purchases: impl Iterator<Item = &'a mut Purchase>, cluster: &Cluster) -> bool {
        let mut has_estimate = false;
        for purchase in purchases {
            let Some((per_hour, source)) = cluster.node_named(&purchase.like).map(|info| self.of_node(info)) else {
                continue;
            };
            purchase.per_month = Some(Price::hourly(per_hour * purchase.count as f64).per_month);
            has_estimate |= source == PriceSource::Estimate;
        }
        has_estimate
    }

    /// How many nodes have their price from each source.
    pub fn sources<'a>(&self, nodes: impl Iterator<Item = &'a NodeInfo>) -> BTreeMap<PriceSource, usize> {
        let mut counts = BTreeMap::new();
        nodes.for_each(|info| *counts.entry(self.of_node(info).1).or_default() += 1);
        counts
    }
}
