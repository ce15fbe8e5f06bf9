//! The filter for a pod with claims: a node must reach the allocated ones, and have devices for the others.

use saihai_objects::{Consumer, ResourceClaim};

use super::super::prelude::*;
use super::allocator::AllocationError;
use super::binding_conditions::{AwaitDevices, is_ready, is_stalled};
use super::claims::is_elsewhere;
use super::inventory::Inventory;
use super::needs::{Demand, MOST_SPARE_STEPS_PER_NODE, Needs};
use super::writes::{AnnounceClaim, ReserveClaim};
use crate::{Preparation, Reservation};

const CANNOT_ALLOCATE: Reason = 0;
pub const ELSEWHERE: Reason = 1;
const GAVE_UP: Reason = 2;
const INVALID_POOL: Reason = 3;
const LEFT_OVER: Reason = 4;

impl Needs {
    fn unmet(&self, demand: &Demand, cluster: &Cluster) -> Option<NodeSet> {
        let search = |node| match self.search(demand, &cluster.view(node), 0) {
            Ok(_) => Some(true),
            Err(AllocationError::Unmet { .. }) => Some(false),
            Err(_) => None,
        };
        let unmet = cluster.index::<Inventory>().outcomes.unmet(&demand.claims, cluster, search);
        // Errors and long searches count only on the nodes that earlier filters leave, so those go one by one.
        let alternatives = demand.claims.iter().flat_map(|claim| claim.requests.iter().flatten());
        alternatives.for_each(|alternative| alternative.out_of_budget.set(None));
        Some(unmet?.intersection(&demand.nodes))
    }

    fn why_not_available(&self, claim: &ResourceClaim, node: &NodeView<'_>) -> Option<Cause> {
        let problem = if is_stalled(claim, self.binding_timeout, node.cluster.now) {
            "its devices failed to attach"
        } else {
            is_elsewhere(claim, node.node()).then_some("its devices are allocated elsewhere")?
        };
        Some(Cause::Claim { claim: claim.meta.key(), problem: problem.into() })
    }

    fn why_unmet(&self, node: &NodeView<'_>, spare_steps: u64) -> Cause {
        let demand = self.demand_on(node.id);
        match self.search(demand, node, spare_steps) {
            Err(AllocationError::Error(error)) => Cause::Other(error),
            Err(AllocationError::InvalidPool(pool)) => Cause::Other(format!(
                "the slices of the pool {pool} repeat a name, or draw on a counter that they lack"
            )),
            Err(AllocationError::Unmet { claim_index, request, obstacle }) => {
                let (unallocated, obstacle) = (&demand.claims[claim_index], obstacle.map(|why| format!("; {why}")));
                let (claim, obstacle) = (&unallocated.claim, obstacle.unwrap_or_default());
                if demand.made_up.is_some() && claim_index + 1 == demand.claims.len() {
                    let class = &unallocated.requests[request][0].class.meta.name;
                    return Cause::Other(format!("it has too few free devices of the class {class}{obstacle}"));
                }
                let request = &claim.spec.devices.requests[request].name;
                let problem = format!("too few free devices suit the request {request}{obstacle}");
                Cause::Claim { claim: claim.meta.key(), problem }
            }
            _ => Cause::Other("the search for devices reached its limit".into()),
        }
    }
}

impl Filter for Needs {
    fn reads(&self) -> Reads<'_> {
        Reads::Anything
    }

    fn check(&self, node: &NodeView<'_>) -> Verdict {
        pass_if(self.left_over.is_none(), LEFT_OVER, Code::Unresolvable)?;
        let spare = self.spare_steps.get().min(MOST_SPARE_STEPS_PER_NODE);
        self.search(self.demand_on(node.id), node, spare).map_err(|failure| match failure {
            AllocationError::Unmet { .. } => Rejection::new(CANNOT_ALLOCATE, Code::Unresolvable),
            AllocationError::InvalidPool(_) => Rejection::new(INVALID_POOL, Code::Unresolvable),
            AllocationError::GaveUp => Rejection::new(GAVE_UP, Code::Unresolvable),
            AllocationError::Error(_) => Rejection::new(CANNOT_ALLOCATE, Code::Error),
        })?;
        pass_if(!self.elsewhere.contains(node.id), ELSEWHERE, Code::Unresolvable)
    }

    fn failing(&self, cluster: &Cluster, _: bool) -> Option<Vec<NodeSet>> {
        if self.left_over.is_some() {
            return Some(vec![cluster.all_nodes().clone()]);
        }
        let unmet = self.demands.iter().map(|demand| self.unmet(demand, cluster));
        unmet.chain([Some(self.elsewhere.clone())]).collect()
    }

    fn reason(&self, reason: Reason) -> Cow<'static, str> {
        Cow::Borrowed(match reason {
            CANNOT_ALLOCATE => "cannot allocate all claims",
            ELSEWHERE => "resourceclaim not available on the node",
            INVALID_POOL => "invalid resource pools were encountered",
            LEFT_OVER => "cannot schedule extended resource claim",
            _ => "timed out trying to allocate devices",
        })
    }

    fn cause(&self, node: &NodeView<'_>, reason: Reason) -> Cause {
        if let Some(claim) = &self.left_over {
            let problem = "it is left from an earlier attempt, and is deleted first".into();
            return Cause::Claim { claim: claim.meta.key(), problem };
        }
        let mut allocated = self.allocated.iter().filter(|_| reason == ELSEWHERE);
        (allocated.find_map(|claim| self.why_not_available(claim, node)))
            .unwrap_or_else(|| self.why_unmet(node, if reason == GAVE_UP { 0 } else { MOST_SPARE_STEPS_PER_NODE }))
    }

    fn reserve(&self, node: &NodeView<'_>, reservation: &mut Reservation) {
        let demand = self.demand_on(node.id);
        let picks = self.search(demand, node, MOST_SPARE_STEPS_PER_NODE);
        let made = picks.map(|picks| picks.allocations(node.node(), node.cluster.now)).unwrap_or_default();
        let fresh = demand.claims.iter().map(|unallocated| &unallocated.claim).zip(made);
        let kept = self.allocated.iter().filter_map(|claim| Some((claim, claim.status.allocation.clone()?)));
        let meta = &self.pod.meta;
        let consumer =
            Consumer { resource: "pods".into(), name: meta.name.clone(), uid: meta.uid.clone(), ..Consumer::default() };
        // All claims get their devices before the wait for any of them begins.
        let mut afterwards: Vec<Box<dyn Preparation>> = Vec::new();
        for (claim, allocation) in fresh.chain(kept) {
            let mut reserved = ResourceClaim::clone(claim);
            reserved.status.allocation = Some(allocation.clone());
            if !reserved.status.reserved_for.contains(&consumer) {
                reserved.status.reserved_for.push(consumer.clone());
            }
            let made_up = demand.made_up.as_ref().filter(|made_up| Arc::ptr_eq(&made_up.claim, claim));
            if let Some(made_up) = made_up {
                afterwards.push(Box::new(AnnounceClaim::new(&self.pod, made_up)));
            }
            if !is_ready(&reserved) {
                let node = node.info.name().clone();
                afterwards.push(Box::new(AwaitDevices {
                    claim: claim.meta.key(),
                    node,
                    timeout: self.binding_timeout,
                }));
            }
            reservation.objects.push(reserved.into());
            reservation.preparations.push(Box::new(ReserveClaim {
                claim: claim.clone(),
                manifest: made_up.map(|made_up| made_up.manifest.clone()),
                allocation,
                consumer: consumer.clone(),
            }));
        }
        reservation.preparations.append(&mut afterwards);
    }
}
