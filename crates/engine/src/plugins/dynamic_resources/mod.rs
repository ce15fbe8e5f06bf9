//! DynamicResources: finds devices for the pod's ResourceClaims.
//!
//! Must equal `dynamicresources/dynamicresources.go`.

mod allocation;
mod allocator;
mod binding_conditions;
mod capacity;
mod claims;
mod device;
mod extended;
mod filter;
mod inventory;
mod looks;
mod needs;
mod offer;
mod outcomes;
mod picks;
mod requests;
mod score;
mod writes;

use std::time::Duration;

use saihai_objects::{ResourceClaim, parse_duration};

use self::binding_conditions::is_stalled;
use self::claims::{claims_of, is_elsewhere};
pub use self::extended::{BackedResource, class_behind, made_for};
use self::filter::ELSEWHERE;
use self::needs::{Needs, left_over_claim};
pub use self::offer::{applies_taint_rules, gates_of_taint_rules};
use self::score::{EarliestChoices, has_alternatives};
pub use self::writes::deallocation;
use super::prelude::*;
use crate::{FailedAttempt, PostFilterResult, Remedy};

const NAME: &str = "DynamicResources";

/// The last is there from Kubernetes 1.35.
const POINTS: &[Point] = &[
    Point::PreEnqueue,
    Point::PreFilter,
    Point::Filter,
    Point::PostFilter,
    Point::Reserve,
    Point::PreBind,
    Point::Score,
];

pub fn registration(features: Features) -> Registration {
    if features.release >= Release::V1_35 {
        Registration::upstream(NAME, POINTS, build).with_default_weight(2)
    } else {
        Registration::upstream(NAME, &POINTS[..POINTS.len() - 1], build)
    }
}

const DEFAULT_BINDING_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Args {
    filter_timeout: Option<String>,
    binding_timeout: Option<String>,
}

struct DynamicResources {
    binding_timeout: Duration,
}

fn build(args: &Value, features: Features) -> Built {
    let Args { filter_timeout, binding_timeout } = arguments(args)?;
    let duration = |field, text: Option<String>| {
        text.as_deref().map(parse_duration).transpose().map_err(|error| ArgumentError::new(field, error))
    };
    duration("filterTimeout", filter_timeout)?;
    let is_off = format!("belongs to DRADeviceBindingConditions, which is off in Kubernetes {}", features.release);
    require(binding_timeout.is_none() || features.has(Gate::DraDeviceBindingConditions), "bindingTimeout", &is_off)?;
    let binding_timeout = duration("bindingTimeout", binding_timeout)?.unwrap_or(DEFAULT_BINDING_TIMEOUT);
    require(binding_timeout >= Duration::from_secs(1), "bindingTimeout", "must be at least 1s")?;
    Ok(Box::new(DynamicResources { binding_timeout }))
}

/// Whether a container asks for an extended resource that a DeviceClass provides.
pub fn needs_a_made_up_claim(pod: &Pod, cluster: &Cluster) -> bool {
    let mut requests = pod.spec.all_containers().flat_map(|container| container.resources.requests.iter());
    cluster.features().has(Gate::DraExtendedResource)
        && requests.any(|(name, amount)| amount.units() > 0 && class_behind(name, cluster).is_some())
}

impl Plugin for DynamicResources {
    fn sign(&self, pod: &Pod, cluster: &Cluster, signature: &mut Signature) {
        // Claims are made for one pod, and reserved for it by its uid.
        if !pod.spec.resource_claims.is_empty() || needs_a_made_up_claim(pod, cluster) {
            signature.add_whole_pod(pod);
        }
    }

    fn hold(&self, pod: &Pod, cluster: &Cluster) -> Option<String> {
        claims_of(pod, cluster).err()
    }

    fn pre_filter(&self, pod: &Resident, cluster: &mut Cluster, rules: &mut Rules) -> Result<(), PreFilterFailure> {
        Needs::of(pod, self.binding_timeout, cluster)?.into_iter().for_each(|needs| rules.filter(needs));
        Ok(())
    }

    fn pre_score(&self, pod: &Resident, cluster: &mut Cluster, rules: &mut Rules) -> Result<(), PluginError> {
        if claims_of(&pod.pod, cluster).is_ok_and(|claims| claims.iter().any(|claim| has_alternatives(claim)))
            && let Ok(Some(needs)) = Needs::of(pod, self.binding_timeout, cluster)
        {
            rules.score(EarliestChoices(needs));
        }
        Ok(())
    }

    fn post_filter(&self, &FailedAttempt { cluster, plan, diagnosis }: &FailedAttempt<'_>) -> PostFilterResult {
        let turn = |plugin: usize| plan.profile.filtering.iter().position(|turn| turn.plugin == plugin);
        let own_turn = plan.profile.filtering.iter().position(|turn| plan.profile.plugin_name(turn.plugin) == NAME);
        let features = cluster.features();
        let is_on = features.has(Gate::DynamicResourceAllocation);
        if own_turn.is_none() || plan.refusal.as_ref().is_some_and(|(plugin, _)| turn(*plugin) < own_turn) {
            if !is_on {
                return PostFilterResult::Stuck(String::new(), Remedy::None);
            }
            // Upstream fails to find the state that its preFilter never wrote, and preemption does not run.
            return PostFilterResult::Failed("not found".into());
        }
        let pod = &plan.pod.pod;
        let claims = claims_of(pod, cluster).ok().filter(|_| plan.refusal.is_none()).unwrap_or_default();
        let makes_up_a_claim = plan.refusal.is_none() && needs_a_made_up_claim(pod, cluster);
        if let Some(claim) = makes_up_a_claim.then(|| left_over_claim(pod, cluster)).flatten() {
            return PostFilterResult::Stuck("deletion of ResourceClaim completed".into(), Remedy::Deallocate(claim));
        }
        let stranded_on: Vec<&NodeSet> = (diagnosis.rejected.iter())
            .filter(|entry| plan.profile.plugin_name(entry.plugin(plan)) == NAME)
            .filter_map(|entry| entry.rejection.reasons().eq([ELSEWHERE]).then_some(&entry.nodes))
            .collect();
        let is_in_the_way = |claim: &&Arc<ResourceClaim>| {
            let is_unusable_on = |node| {
                is_stalled(claim, self.binding_timeout, cluster.now) || is_elsewhere(claim, &cluster.node(node).node)
            };
            claim.status.reserved_for.iter().all(|consumer| consumer.uid == pod.meta.uid)
                && stranded_on.iter().flat_map(|nodes| nodes.iter()).any(is_unusable_on)
        };
        let (text, remedy) = match claims.iter().find(is_in_the_way) {
            Some(claim) => ("deallocation of ResourceClaim completed", Remedy::Deallocate(claim.clone())),
            None if !is_on || features.release >= Release::V1_37 => ("", Remedy::None),
            None if claims.is_empty() && !makes_up_a_claim => ("no new claims to deallocate", Remedy::None),
            None => ("still not schedulable", Remedy::None),
        };
        PostFilterResult::Stuck(text.into(), remedy)
    }

    fn wakes_on(&self) -> Changes {
        Changes::NODE
            | Changes::to_any(&[Kind::ResourceClaim, Kind::ResourceSlice, Kind::DeviceClass, Kind::DeviceTaintRule])
    }
}

#[cfg(test)]
mod tests;
