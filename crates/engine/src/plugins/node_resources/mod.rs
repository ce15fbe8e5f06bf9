//! The plugins that weigh what pods request against what nodes have.

pub mod allocation;
pub(super) mod balanced;
mod devices;
pub(super) mod fit;
pub(super) mod shape;

use saihai_objects::{CPU, MEMORY, Resources, is_scalar_resource};

use super::prelude::*;
use crate::cluster::GaugeId;
use crate::kernels::KernelInput;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ResourceWeight {
    name: Text,
    #[serde(default)]
    weight: i64,
}

/// Fills in upstream's defaults: CPU and memory, and a weight of 1.
fn with_defaults(mut resources: Vec<ResourceWeight>) -> Vec<ResourceWeight> {
    if resources.is_empty() {
        resources.extend([CPU, MEMORY].map(|name| ResourceWeight { name: name.into(), weight: 1 }));
    }
    resources.iter_mut().filter(|resource| resource.weight == 0).for_each(|resource| resource.weight = 1);
    resources
}

/// How much of one resource the pod adds to a score.
struct ScoredResource {
    name: Text,
    gauge: GaugeId,
    amount: i64,
    weight: i64,
}

impl ScoredResource {
    /// Scalar resources that the pod does not request are left out.
    fn all(resources: &[ResourceWeight], requests: &Resources, cluster: &mut Cluster) -> SmallVec<[Self; 2]> {
        let amounts = resources.iter().map(|resource| (resource, requests.get(&resource.name)));
        (amounts.filter(|(resource, amount)| *amount != 0 || !is_scalar_resource(&resource.name)))
            .map(|(ResourceWeight { name, weight }, amount)| Self {
                name: name.clone(),
                gauge: cluster.gauge(name),
                amount,
                weight: *weight,
            })
            .collect()
    }

    fn kernel_input<'a>(&self, cluster: &'a Cluster) -> KernelInput<'a> {
        KernelInput { gauge: cluster.gauges.get(self.gauge), amount: self.amount as f64, weight: self.weight as f64 }
    }
}
