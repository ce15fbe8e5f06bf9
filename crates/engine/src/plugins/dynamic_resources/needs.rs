//! The devices that a pod needs, which may differ from node to node.

use std::cell::Cell;
use std::time::Duration;

use saihai_objects::ResourceClaim;

use super::super::prelude::*;
use super::allocator::{AllocationError, allocate};
use super::binding_conditions::is_stalled;
use super::claims::claims_of;
use super::extended::{BackedResource, MadeUpClaim};
use super::inventory::Inventory;
use super::picks::Picks;
use super::requests::UnallocatedClaim;
use crate::kernels;

/// The search on a node may try this many devices, and draw on a reserve that all nodes share for more. Counting steps
/// in place of upstream's `filterTimeout` keeps the answer the same on every machine.
const STEPS_PER_NODE: u64 = 2_000;
const SPARE_STEPS: u64 = 5_000_000;
pub const MOST_SPARE_STEPS_PER_NODE: u64 = 500_000;

/// What has to be allocated on some of the nodes.
pub struct Demand {
    pub nodes: NodeSet,
    /// The pod's own claims, and then the one that is made up.
    pub claims: Vec<UnallocatedClaim>,
    /// For the extended resources that no device plugin offers on these nodes.
    pub made_up: Option<MadeUpClaim>,
}

pub struct Needs {
    pub pod: Arc<Pod>,
    pub allocated: Vec<Arc<ResourceClaim>>,
    /// The nodes that can't use the devices of one of those.
    pub elsewhere: NodeSet,
    /// There is at least one, and each node is in one.
    pub demands: Vec<Demand>,
    /// A claim for its extended resources from an earlier attempt, which has to go first.
    pub left_over: Option<Arc<ResourceClaim>>,
    pub binding_timeout: Duration,
    pub spare_steps: Cell<u64>,
}

impl Needs {
    /// `None` if it needs no device.
    pub fn of(
        resident: &Resident,
        binding_timeout: Duration,
        cluster: &mut Cluster,
    ) -> Result<Option<Self>, PreFilterFailure> {
        let pod = &resident.pod;
        let claims = claims_of(pod, cluster).map_err(PreFilterFailure::Unresolvable)?;
        let scalars = resident.shape.requests.scalars();
        let backed = Vec::from_iter(scalars.filter_map(|(name, _)| BackedResource::new(name, cluster)));
        if claims.is_empty() && backed.is_empty() {
            return Ok(None);
        }
        cluster.index_mut::<Inventory>();
        let (allocated, unallocated): (Vec<_>, Vec<_>) =
            claims.into_iter().partition(|c| c.status.allocation.is_some());
        let own: Vec<_> =
            unallocated.into_iter().map(|claim| UnallocatedClaim::new(claim, cluster)).collect::<Result<_, _>>()?;
        let mut demands = Vec::new();
        for (nodes, resources) in nodes_by_missing_resources(&backed, cluster) {
            let made_up = (!resources.is_empty())
                .then(|| MadeUpClaim::new(pod, &resources, cluster.features().release))
                .flatten();
            let more =
                made_up.as_ref().map(|made_up| UnallocatedClaim::new(made_up.claim.clone(), cluster)).transpose()?;
            demands.push(Demand { nodes, claims: own.iter().cloned().chain(more).collect(), made_up });
        }
        let mut elsewhere = NodeSet::default();
        for claim in &allocated {
            if is_stalled(claim, binding_timeout, cluster.now) {
                elsewhere = cluster.all_nodes().clone();
            } else if let Some(selector) = claim.status.allocation.as_ref().and_then(|own| own.node_selector.as_ref()) {
                let within_reach = cluster.nodes_matching(&selector.terms);
                elsewhere.unite(&cluster.all_nodes().difference(&within_reach));
            }
        }
        let (left_over, spare_steps) = (left_over_claim(pod, cluster), Cell::new(SPARE_STEPS));
        Ok(Some(Self { pod: pod.clone(), allocated, elsewhere, demands, left_over, binding_timeout, spare_steps }))
    }

    pub fn demand_on(&self, node: NodeId) -> &Demand {
        self.demands.iter().find(|demand| demand.nodes.contains(node)).unwrap_or(&self.demands[0])
    }

    /// `spare` is how many steps it may draw from the reserve.
    pub fn search<'a>(
        &self,
        demand: &'a Demand,
        node: &NodeView<'a>,
        spare: u64,
    ) -> Result<Picks<'a>, AllocationError> {
        let mut steps = STEPS_PER_NODE + spare;
        let outcome = allocate(&demand.claims, node.node(), node.cluster, &mut steps);
        self.spare_steps.set(self.spare_steps.get().saturating_sub(spare.saturating_sub(steps)));
        outcome
    }
}

/// The cluster's [`Inventory`] must exist.
pub fn left_over_claim(pod: &Pod, cluster: &Cluster) -> Option<Arc<ResourceClaim>> {
    let is_own = |claim: &&Arc<ResourceClaim>| claim.meta.controller().is_some_and(|owner| owner.uid == pod.meta.uid);
    cluster.index::<Inventory>().extended_claims.get(&pod.meta.key())?.iter().find(is_own).cloned()
}

/// Splits the nodes by which of the resources they have none of in their allocatable.
fn nodes_by_missing_resources<'a>(
    resources: &'a [BackedResource],
    cluster: &mut Cluster,
) -> Vec<(NodeSet, Vec<&'a BackedResource>)> {
    let mut parts = vec![(cluster.all_nodes().clone(), Vec::new())];
    for resource in resources {
        let gauge = cluster.gauge(&resource.name);
        let without = kernels::smaller_than(cluster.gauges.get(gauge), 1);
        for (nodes, missing) in std::mem::take(&mut parts) {
            let (lacking, having) = (nodes.intersection(&without), nodes.difference(&without));
            if !lacking.is_empty() {
                parts.push((lacking, [&missing[..], &[resource]].concat()));
            }
            if !having.is_empty() || nodes.is_empty() {
                parts.push((having, missing));
            }
        }
    }
    parts
}
