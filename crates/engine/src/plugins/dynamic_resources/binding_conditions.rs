//! Some devices must be attached before their pod is bound. Their drivers say so with conditions on the claim.

use std::time::Duration;

use saihai_objects::{AllocatedDevice, Condition, ResourceClaim, Time};

use super::super::prelude::*;
use crate::{Preparation, Step};

fn results(claim: &ResourceClaim) -> impl Iterator<Item = &AllocatedDevice> {
    claim.status.allocation.iter().flat_map(|allocation| &allocation.devices.results)
}

fn true_condition<'a>(claim: &'a ResourceClaim, result: &AllocatedDevice, kind: &Text) -> Option<&'a Condition> {
    let statuses = claim.status.devices.iter().filter(|own| [&own.device, &own.driver, &own.pool] == result.id());
    statuses.flat_map(|own| &own.conditions).find(|condition| condition.kind == *kind && condition.is_true())
}

fn failure(claim: &ResourceClaim) -> Option<&Condition> {
    results(claim).find_map(|result| {
        result.binding_failure_conditions.iter().find_map(|kind| true_condition(claim, result, kind))
    })
}

pub fn is_ready(claim: &ResourceClaim) -> bool {
    results(claim)
        .all(|result| result.binding_conditions.iter().all(|kind| true_condition(claim, result, kind).is_some()))
}

/// Whether its devices have failed to attach, or have taken too long. It has to be allocated anew then.
pub fn is_stalled(claim: &ResourceClaim, timeout: Duration, now: Time) -> bool {
    let allocated_at = claim.status.allocation.as_ref().and_then(|allocation| allocation.allocation_timestamp);
    let is_late = allocated_at.is_some_and(|since| now.0.saturating_sub(since.0) as f64 >= timeout.as_secs_f64());
    failure(claim).is_some() || is_late && !is_ready(claim)
}

pub struct AwaitDevices {
    pub claim: Key,
    pub node: Text,
    pub timeout: Duration,
}

impl Preparation for AwaitDevices {
    fn plugin(&self) -> &'static str {
        super::NAME
    }

    fn timeout(&self) -> (Duration, &'static str) {
        (self.timeout, "device binding timeout")
    }

    fn notice(&self) -> Option<(&'static str, String)> {
        Some(("BindingConditionsPending", format!("waiting for binding conditions for device on node {}", self.node)))
    }

    fn next(&self, cluster: &Cluster) -> Step {
        let Some(claim) =
            cluster.stored::<ResourceClaim>(&self.claim).filter(|claim| claim.status.allocation.is_some())
        else {
            return Step::Fail(format!("claim {} lost its devices in the meantime", self.claim));
        };
        match failure(claim) {
            Some(Condition { reason, message, .. }) => Step::Fail(format!(
                "device binding failed: claim={}, reason={reason}, message={message:?}",
                claim.meta.name
            )),
            None if is_ready(claim) => Step::Done,
            None if is_stalled(claim, self.timeout, cluster.now) => Step::Fail(self.timeout().1.into()),
            None => Step::Wait,
        }
    }
}
