//! A claim's requests, with their classes looked up and their selectors compiled.

use std::cell::Cell;

use saihai_objects::{DeviceClass, DeviceDemand, DeviceToleration, ResourceClaim};

use super::super::prelude::*;
use super::capacity::Amounts;
use super::device::CompiledSelector;
use super::inventory::Inventory;

/// A claim that has no devices yet.
#[derive(Clone)]
pub struct UnallocatedClaim {
    pub claim: Arc<ResourceClaim>,
    /// For each request, its alternatives.
    pub requests: Vec<Vec<Alternative>>,
}

/// One of the claim's constraints: its devices must all have an attribute, with equal or with distinct values.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Constraint {
    /// Its place in the claim.
    pub place: usize,
    pub attribute: Text,
    pub wants_distinct: bool,
}

#[derive(Clone)]
pub struct Alternative {
    /// The place of its request in the claim, and its own among that request's alternatives.
    pub request: usize,
    pub choice: usize,
    /// `request`, or `request/subrequest`.
    pub name: Text,
    pub class: Arc<DeviceClass>,
    /// The class's, then the request's own.
    pub selectors: Vec<Arc<CompiledSelector>>,
    /// `None` for all that match.
    pub count: Option<usize>,
    pub admin_access: bool,
    /// The claim's constraints that apply.
    pub constraints: Vec<Constraint>,
    pub tolerations: Vec<DeviceToleration>,
    pub capacity: Amounts,
    /// The place of a selector that ran out of budget on some device. It is not run again for this pod.
    pub out_of_budget: Cell<Option<usize>>,
}

impl UnallocatedClaim {
    pub fn new(claim: Arc<ResourceClaim>, cluster: &mut Cluster) -> Result<Self, PreFilterFailure> {
        let mut requests = Vec::new();
        for (place, request) in claim.spec.devices.requests.iter().enumerate() {
            if !request.first_available.is_empty() && !cluster.features().has(Gate::DraPrioritizedList) {
                return Err(PreFilterFailure::Unresolvable(format!(
                    "resource claim {}, request {}: has subrequests, but the DRAPrioritizedList feature is disabled",
                    claim.meta.key(),
                    request.name
                )));
            }
            let specs = request.exactly.iter().chain(&request.first_available);
            let alternatives =
                specs.enumerate().map(|(choice, spec)| Alternative::new(&claim, (place, choice), spec, cluster));
            requests.push(alternatives.collect::<Result<Vec<_>, _>>()?);
        }
        Ok(Self { claim, requests })
    }
}

impl Alternative {
    fn new(
        claim: &ResourceClaim,
        (request_place, choice): (usize, usize),
        spec: &DeviceDemand,
        cluster: &mut Cluster,
    ) -> Result<Self, PreFilterFailure> {
        let request = &claim.spec.devices.requests[request_place].name;
        let name =
            if spec.name.is_empty() { request.clone() } else { smol_str::format_smolstr!("{request}/{}", spec.name) };
        let unsupported = |what: &str| {
            PreFilterFailure::Unresolvable(format!(
                "claim {}, request {name}: saihai does not implement {what}",
                claim.meta.key()
            ))
        };
        let class = cluster.named::<DeviceClass>(&spec.device_class_name).cloned().ok_or_else(|| {
            PreFilterFailure::Unresolvable(format!(
                "request {name}: device class {} does not exist",
                spec.device_class_name
            ))
        })?;
        let may_share = cluster.features().has(Gate::DraConsumableCapacity);
        let count = match spec.allocation_mode.as_str() {
            _ if !may_share && !spec.capacity.requests.is_empty() => {
                return Err(unsupported("consumable capacity while the gate DRAConsumableCapacity is off"));
            }
            "" | "ExactCount" => Some(spec.count.unwrap_or(1)),
            "All" => None,
            other => return Err(unsupported(&format!("the allocation mode {other}"))),
        };
        let mut constraints = Vec::new();
        for (place, constraint) in claim.spec.devices.constraints.iter().enumerate() {
            if constraint.requests.is_empty()
                || constraint.requests.iter().any(|named| named == request || *named == name)
            {
                let (attribute, wants_distinct) = match (&constraint.match_attribute, &constraint.distinct_attribute) {
                    (Some(attribute), _) => (attribute.clone(), false),
                    (None, Some(attribute)) if may_share => (attribute.clone(), true),
                    (None, Some(_)) => {
                        return Err(unsupported("distinctAttribute while the gate DRAConsumableCapacity is off"));
                    }
                    (None, None) => {
                        return Err(unsupported("constraints other than matchAttribute and distinctAttribute"));
                    }
                };
                constraints.push(Constraint { place, attribute, wants_distinct });
            }
        }
        let inventory = cluster.index_mut::<Inventory>();
        let sources = class.spec.selectors.iter().chain(&spec.selectors);
        let selectors = sources.map(|selector| inventory.compile(&selector.cel.expression)).collect();
        Ok(Self {
            request: request_place,
            choice,
            tolerations: spec.tolerations.clone(),
            capacity: spec.capacity.requests.clone(),
            name,
            class,
            selectors,
            count,
            admin_access: spec.admin_access,
            constraints,
            out_of_budget: Cell::default(),
        })
    }
}
