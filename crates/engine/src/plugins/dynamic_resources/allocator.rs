//! A depth-first search for devices, over claims, requests, alternatives and devices. The first solution wins.
//!
//! Must equal `structured/internal/incubating/allocator_incubating.go` in k8s.io/dynamic-resource-allocation.

use std::ops::Range;

use saihai_cel::EvalError;

use super::super::prelude::*;
use super::device::SelectorError;
use super::offer::Offer;
use super::picks::{Assignment, MAX_DEVICES_PER_CLAIM, Obstacle, Picks, Refusal};
use super::requests::{Alternative, UnallocatedClaim};

pub enum AllocationError {
    /// The furthest request that was reached, and what ruled out a device that would have suited.
    Unmet {
        claim_index: usize,
        request: usize,
        obstacle: Option<String>,
    },
    /// The same, on a node where this pool had to be passed over.
    InvalidPool(Text),
    GaveUp,
    Error(String),
}

struct Search<'a, 's> {
    picks: Picks<'a>,
    steps: &'s mut u64,
    furthest: (usize, usize),
}

/// Each device that is tried takes one from `steps`.
pub fn allocate<'a>(
    claims: &'a [UnallocatedClaim],
    node: &Node,
    cluster: &'a Cluster,
    steps: &mut u64,
) -> Result<Picks<'a>, AllocationError> {
    for unallocated in claims {
        let fewest = |request: &Vec<Alternative>| request.iter().map(|a| a.count.unwrap_or(0)).min().unwrap_or(0);
        let count = unallocated.requests.iter().map(fewest).fold(0, usize::saturating_add);
        if count > MAX_DEVICES_PER_CLAIM {
            let limit = format!("exceeds the claim limit of {MAX_DEVICES_PER_CLAIM}");
            return Err(AllocationError::Error(format!(
                "claim {}: number of requested devices {count} {limit}",
                unallocated.claim.meta.key()
            )));
        }
    }
    let offer = if claims.is_empty() { Offer::default() } else { Offer::to(node, cluster) };
    let mut search = Search { picks: Picks::new(claims, offer, cluster.features()), steps, furthest: (0, 0) };
    if search.request(0, 0)? {
        return Ok(search.picks);
    }
    let Search { picks: Picks { offer, obstacle, .. }, furthest: (claim_index, request), .. } = search;
    let incomplete = || offer.incomplete_pool.map(|pool| format!("the pool {pool} lacks some of its slices"));
    let obstacle = obstacle.as_ref().map(Obstacle::to_string).or_else(incomplete);
    Err(match offer.invalid_pool {
        Some(pool) => AllocationError::InvalidPool(pool.clone()),
        None => AllocationError::Unmet { claim_index, request, obstacle },
    })
}

impl<'a> Search<'a, '_> {
    /// Meets this request and all that follow, or leaves the picks as they were.
    fn request(&mut self, claim_index: usize, request: usize) -> Result<bool, AllocationError> {
        let claims = self.picks.claims;
        match claims.get(claim_index) {
            None => return Ok(true),
            Some(UnallocatedClaim { requests, .. }) if request == requests.len() => {
                return self.request(claim_index + 1, 0);
            }
            Some(_) => {}
        }
        self.furthest = self.furthest.max((claim_index, request));
        let alternatives = &claims[claim_index].requests[request];
        for alternative in alternatives {
            let before = self.picks.assignments.len();
            // After one device of an `All` alternative, Kubernetes up to 1.35 goes on by the rules of the first one.
            let first = if self.picks.features.release < Release::V1_36 { &alternatives[0] } else { alternative };
            let is_met = match (alternative.count, first.count) {
                (Some(count), _) => {
                    self.count_devices(Assignment { claim_index, alternative, device: 0 }, count, request)?
                }
                (None, _) if !self.all_devices(claim_index, alternative, 0..1)? => false,
                (None, Some(count)) => self.count_devices(
                    Assignment { claim_index, alternative: first, device: 0 },
                    count.saturating_sub(1),
                    request,
                )?,
                (None, None) => {
                    self.all_devices(claim_index, first, 1..usize::MAX)? && self.request(claim_index, request + 1)?
                }
            };
            if is_met {
                return Ok(true);
            }
            self.picks.truncate(before);
        }
        Ok(false)
    }

    /// Picks `count` devices from `from.device` on, and goes on to the next request.
    fn count_devices(&mut self, from: Assignment<'a>, count: usize, request: usize) -> Result<bool, AllocationError> {
        if count == 0 {
            return self.request(from.claim_index, request + 1);
        }
        // Up to Kubernetes 1.35 one request can take a shared device again and again.
        let features = self.picks.features;
        let may_repeat = features.release < Release::V1_36 && features.has(Gate::DraConsumableCapacity);
        // Where a try can cost counters, the tries that can't succeed matter too. Up to 1.35 those include every order.
        let still_needed = if may_repeat || self.picks.may_lose_counters() { 0 } else { count - 1 };
        let first = if self.picks.has_lost_counters && features.release < Release::V1_36 { 0 } else { from.device };
        let before = self.picks.assignments.len();
        for device in first..self.picks.offer.devices.len().saturating_sub(still_needed) {
            let assignment = Assignment { device, ..from };
            *self.steps = self.steps.checked_sub(1).ok_or(AllocationError::GaveUp)?;
            if self.picks.is_free(assignment) && self.suits(assignment)? && self.take(assignment)? {
                let next = Assignment { device: device + usize::from(!may_repeat), ..from };
                if self.count_devices(next, count - 1, request)? {
                    return Ok(true);
                }
                self.picks.truncate(before);
            }
        }
        Ok(false)
    }

    /// Picks a range of the devices that match. There must be at least one match.
    fn all_devices(
        &mut self,
        claim_index: usize,
        alternative: &'a Alternative,
        range: Range<usize>,
    ) -> Result<bool, AllocationError> {
        let Offer { incomplete_pool, invalid_pool, .. } = self.picks.offer;
        let unsound =
            incomplete_pool.map(|pool| (pool, "being updated")).or(invalid_pool.map(|pool| (pool, "invalid")));
        if let Some((pool, state)) = unsound {
            let problem = format!("asks for all devices, but resource pool {pool} is currently {state}");
            return Err(self.error(claim_index, alternative, problem));
        }
        // Up to Kubernetes 1.36 a device that is short of capacity is left out, as if it did not match.
        let skips_the_short = self.picks.features.release < Release::V1_37;
        let mut matches = 0;
        for device in 0..self.picks.offer.devices.len() {
            let assignment = Assignment { claim_index, alternative, device };
            *self.steps = self.steps.checked_sub(1).ok_or(AllocationError::GaveUp)?;
            if self.suits(assignment)? && (!skips_the_short || self.picks.has_capacity(assignment, &[])) {
                if range.contains(&matches) && !(self.picks.is_free(assignment) && self.take(assignment)?) {
                    return Ok(false);
                }
                matches += 1;
            }
        }
        Ok(matches > 0)
    }

    fn suits(&self, Assignment { claim_index, alternative, device }: Assignment<'_>) -> Result<bool, AllocationError> {
        for (place, selector) in alternative.selectors.iter().enumerate() {
            let out_of_budget = || Err(SelectorError::Runtime(EvalError::CostLimit));
            let matches = match alternative.out_of_budget.get() {
                Some(spent) if spent == place => out_of_budget(),
                _ => self.picks.offer.devices[device].matches(selector),
            };
            if matches == out_of_budget() {
                alternative.out_of_budget.set(Some(place));
            }
            if !matches.map_err(|error| self.error(claim_index, alternative, format!("selector #{place}: {error}")))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn take(&mut self, assignment: Assignment<'a>) -> Result<bool, AllocationError> {
        let (device, devices) = (self.picks.device(assignment), &self.picks.offer.devices);
        // Later releases pass over such a pool before the search.
        if self.picks.features.release < Release::V1_35 && devices.iter().any(|other| other.is_duplicate_of(&device)) {
            let (pool, name) = (&device.slice.object.spec.pool.name, &device.spec().name);
            return Err(AllocationError::Error(format!("pool {pool} is invalid: duplicate device name {name}")));
        }
        match self.picks.push(assignment) {
            // A request for all devices can't do without one, and upstream takes that for the claim's fault.
            Err(Refusal::BreaksConstraint) if assignment.alternative.count.is_none() => {
                let claim = self.picks.claims[assignment.claim_index].claim.meta.key();
                let request = assignment.alternative.name.rsplit('/').next().unwrap_or_default();
                let [name, driver, pool] = device.id();
                Err(AllocationError::Error(format!(
                    "claim {claim}, request {request}: cannot add device {driver}/{pool}/{name} because a claim \
                     constraint would not be satisfied"
                )))
            }
            outcome => Ok(outcome.is_ok()),
        }
    }

    fn error(&self, claim_index: usize, alternative: &Alternative, problem: String) -> AllocationError {
        AllocationError::Error(format!(
            "claim {}, request {}: {problem}",
            self.picks.claims[claim_index].claim.meta.key(),
            alternative.name
        ))
    }
}
