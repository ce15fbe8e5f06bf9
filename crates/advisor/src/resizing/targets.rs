//! How far to move towards a recommendation.

use saihai_economy::sizing::memory_after_kill;

use super::sizes::Part;
use super::{Setting, Sizes};
use crate::api::{ResourceName, Spec};

const MIB: i64 = 1 << 20;
/// A limit that is short kills or throttles, so it is raised for a smaller difference than a request is.
const LEAST_LIMIT_RISE: f64 = 1.1;
/// A leak would otherwise be fed until it had a node to itself.
const MOST_GROWTH: i64 = 4;

impl ResourceName {
    /// A smaller difference is noise, whatever its percentage.
    fn least_difference(self) -> i64 {
        if self == Self::Cpu { 25 } else { 32 * MIB }
    }

    fn rounded_up(self, amount: f64) -> i64 {
        let unit = if self == Self::Cpu { 1 } else { MIB };
        ((amount / unit as f64).ceil() as i64).saturating_mul(unit)
    }
}

pub struct Targets<'a> {
    pub policy: &'a Spec,
    pub size: &'a Sizes,
    pub original: &'a Sizes,
}

impl Targets<'_> {
    /// `wanted` within the policy's bounds, and without the differences that are too small to act on.
    pub fn goal(&self, wanted: &Sizes) -> Sizes {
        let least_share = f64::from(self.policy.min_change_percent) / 100.0;
        self.size.map(|part @ (_, resource), old| {
            let new = self.bounded(part, wanted.get(part));
            let (was, is) = (old.request.unwrap_or(0), new.request.unwrap_or(0));
            let moves_request =
                is.abs_diff(was) as f64 >= (least_share * was as f64).max(resource.least_difference() as f64);
            let raises_limit =
                old.limit.zip(new.limit).is_some_and(|(was, is)| is as f64 >= LEAST_LIMIT_RISE * was as f64);
            match (moves_request, raises_limit) {
                (true, _) => new,
                (false, true) => old.at_least(new),
                (false, false) => old,
            }
        })
    }

    /// One step down towards the goal, for the parts that may take one.
    pub fn shrunk(&self, goal: &Sizes, may_shrink: impl Fn(&Part) -> bool) -> Sizes {
        let share_kept = 1.0 - f64::from(self.policy.max_step_percent) / 100.0;
        self.size.map(|part @ (_, resource), old| {
            let goal = goal.get(part);
            let (Some(was), Some(wanted)) = (old.request, goal.request) else { return old };
            let lowers_limit = goal.limit < old.limit;
            let mut request = wanted.max(resource.rounded_up(share_kept * was as f64));
            // The kubelet gives whole cores to a container that asks for just those.
            if *resource == ResourceName::Cpu && lowers_limit && was % 1000 == 0 && wanted % 1000 == 0 {
                request = (request.unsigned_abs().div_ceil(1000) * 1000) as i64;
            }
            match request < was && may_shrink(part) {
                true => Setting { request: Some(request), limit: if lowers_limit { Some(request) } else { old.limit } },
                false => old,
            }
        })
    }

    /// With more memory for the containers that were killed.
    pub fn after_kills(&self, was_killed: impl Fn(&Part) -> bool) -> Sizes {
        self.size.map(|part @ (_, resource), old| {
            let reached = old.limit.or(old.request).filter(|_| *resource == ResourceName::Memory && was_killed(part));
            let Some(more) = reached.map(|reached| Some(memory_after_kill(reached as f64))) else { return old };
            let usual_most = self.original.get(part).request.map(|first| first.saturating_mul(MOST_GROWTH));
            let request = match old.limit {
                None => more.min(resource.amount_in(&self.policy.max_allowed).or(usual_most)),
                Some(_) if old.is_tied() => more,
                Some(_) => old.request,
            };
            old.at_least(self.bounded(part, Setting { request, limit: old.limit.and(more) }))
        })
    }

    /// A bound only stops a move, and never causes one. Nothing is added that could not be taken away again in place,
    /// and nothing changes the pod's QoS class.
    fn bounded(&self, part @ (_, resource): &Part, wanted: Setting) -> Setting {
        let old = self.size.get(part);
        let (Some(was), Some(request)) = (old.request.filter(|&was| was > 0), wanted.request) else { return old };
        if !self.policy.resources.contains(resource) {
            return old;
        }
        let least = resource.amount_in(&self.policy.min_allowed).unwrap_or(0);
        let usual_most = self.original.get(part).limit.map(|limit| limit.saturating_mul(MOST_GROWTH));
        let most = resource.amount_in(&self.policy.max_allowed).or(usual_most).unwrap_or(i64::MAX);
        let within = |was: i64, is: i64| is.max(least.min(was)).min(most.max(was));
        let request = within(was, request);
        if old.is_tied() && wanted.is_tied() {
            return Setting { request: Some(request), limit: Some(request) };
        }
        let limit = old.limit.map(|was| within(was, wanted.limit.unwrap_or(was).max(was)));
        let reaches_limit = limit.is_some_and(|limit| request >= limit);
        Setting { request: Some(if reaches_limit { was } else { request }), limit }
    }
}
