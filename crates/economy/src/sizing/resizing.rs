//! New requests and limits for one container, within its QoS class and its namespace's LimitRange.

use saihai_manifests::Limit;
use saihai_objects::{CPU, Container, MEMORY, PodSpec, Quantity, ResourceList, format_amount};

use super::evidence::{Evidence, RiskKind};
use crate::MIB;

/// What a limit grows by when it has been hit.
const CPU_GROWTH: f64 = 1.5;
const MEMORY_GROWTH: f64 = 1.25;
/// A small container that was killed gains at least this.
const LEAST_MEMORY_GROWTH: f64 = 100.0 * MIB as f64;
/// How far above its request a limit is put, when the request has caught up with it.
const ROOM_TO_BURST: f64 = 1.25;

/// In millicores or bytes.
fn amount(list: &ResourceList, resource: &str) -> Option<i64> {
    list.get(resource).map(|quantity| if resource == CPU { quantity.millis() } else { quantity.units() })
}

fn quantity(resource: &str, amount: i64) -> Quantity {
    if resource == CPU { Quantity::from_millis(amount) } else { Quantity::from_units(amount) }
}

pub fn limit(container: &Container, resource: &str) -> Option<i64> {
    amount(&container.resources.limits, resource).filter(|&limit| limit > 0)
}

/// A limit stands in for a request that is left out.
pub fn request(container: &Container, resource: &str) -> i64 {
    amount(&container.resources.requests, resource).or(limit(container, resource)).unwrap_or(0)
}

pub fn is_guaranteed(spec: &PodSpec) -> bool {
    let is_fixed = |container, resource| limit(container, resource) == Some(request(container, resource));
    spec.all_containers().all(|container| is_fixed(container, CPU) && is_fixed(container, MEMORY))
}

/// Up to whole millicores or MiB.
fn rounded(resource: &str, amount: f64) -> i64 {
    let unit = if resource == CPU { 1 } else { MIB };
    // A rate's last digits are noise, which must not add a whole unit.
    ((amount / unit as f64 - 1e-6).ceil() as i64).saturating_mul(unit)
}

/// The bytes to give a container that was killed once it had `reached` so many.
pub fn memory_after_kill(reached: f64) -> i64 {
    rounded(MEMORY, (MEMORY_GROWTH * reached).max(reached + LEAST_MEMORY_GROWTH))
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Setting {
    request: i64,
    limit: Option<i64>,
}

pub struct Resizer<'a> {
    pub is_guaranteed: bool,
    pub limit_ranges: &'a [&'a Limit],
}

impl Resizer<'_> {
    /// Returns what kept the size from being that of the history.
    pub fn resize(&self, container: &mut Container, resource: &str, evidence: &Evidence) -> Vec<String> {
        let old = Setting { request: request(container, resource), limit: limit(container, resource) };
        // People make memory's two equal on purpose. A CPU limit comes down only where the QoS class demands it.
        let are_tied = self.is_guaranteed || (resource == MEMORY && old.limit == Some(old.request));
        let mut notes = Vec::new();
        let mut wanted = wanted(resource, old, are_tied, evidence);
        if are_tied
            && resource == CPU
            && wanted.request < old.request
            && evidence.cpu.is_some_and(|own| own.starts_hungry)
        {
            wanted = old;
            notes.push(
                "its CPU stays: it is hungry when it starts, and as a Guaranteed pod its limit would fall too".into(),
            );
        }
        if self.is_guaranteed && resource == CPU && old.request % 1000 == 0 && wanted.request % 1000 != 0 {
            wanted.request = (wanted.request / 1000 + 1).saturating_mul(1000);
            wanted.limit = Some(wanted.request);
            notes.push("its CPUs stay whole, since the kubelet may give it cores of its own".into());
        }
        if wanted == old {
            return notes;
        }
        let new = self.within_limit_ranges(resource, wanted, are_tied);
        if new != wanted {
            let wanted = format_amount(resource, wanted.request);
            notes.push(format!("a LimitRange bounds its {resource}; the history calls for a request of {wanted}"));
        }
        if resource == MEMORY && new.limit < old.limit {
            notes.push("its memory limit falls with the request; a JVM or Node.js sizes its heap by that".into());
        }
        let is_lowered_in_doubt = evidence.doubt.is_some() && (new.request < old.request || new.limit < old.limit);
        if !is_lowered_in_doubt {
            container.resources.requests.insert(resource, quantity(resource, new.request));
            new.limit
                .into_iter()
                .for_each(|limit| container.resources.limits.insert(resource, quantity(resource, limit)));
        }
        notes
    }

    fn within_limit_ranges(&self, resource: &str, mut setting: Setting, are_tied: bool) -> Setting {
        for range in self.limit_ranges.iter().filter(|range| range.r#type == "Container") {
            let (least, most) = (amount(&range.min, resource).unwrap_or(0), amount(&range.max, resource));
            let bounded = |amount: i64| amount.max(least).min(most.unwrap_or(i64::MAX));
            setting = Setting { request: bounded(setting.request), limit: setting.limit.map(bounded) };
            let ratio = range.max_limit_request_ratio.get(resource).filter(|ratio| ratio.millis() >= 1000);
            if let Some((limit, ratio)) = setting.limit.zip(ratio).filter(|_| !are_tied) {
                let least = rounded(resource, 1000.0 * limit as f64 / ratio.millis() as f64);
                setting.request = setting.request.max(least.min(limit));
            }
        }
        setting
    }
}

fn wanted(resource: &str, old: Setting, are_tied: bool, evidence: &Evidence) -> Setting {
    let need = if resource == CPU { evidence.cpu } else { evidence.memory };
    let mut request = match need {
        Some(need) if evidence.doubt.is_none() || need.used > old.request as f64 => {
            rounded(resource, need.size(are_tied))
        }
        _ => old.request,
    };
    let mut least_limit = 0;
    if resource == CPU && evidence.calls_for_more(RiskKind::Throttled) {
        least_limit = rounded(CPU, CPU_GROWTH * old.limit.unwrap_or(0) as f64);
    } else if resource == MEMORY && evidence.calls_for_more(RiskKind::OomKilled) {
        // A spike between two scrapes is never seen, so the kill says more than the peak does.
        let reached = need.map_or(0.0, |need| need.used).max(old.limit.unwrap_or(old.request) as f64);
        least_limit = memory_after_kill(reached);
        request = request.max(if old.limit.is_none() { least_limit } else { 0 });
    } else if resource == MEMORY && evidence.risk(RiskKind::NearMemoryLimit).is_some() {
        least_limit = need.map_or(0, |need| rounded(MEMORY, need.size(true)));
    }
    if are_tied {
        let both = request.max(least_limit);
        return Setting { request: both, limit: Some(both) };
    }
    // A limit that came to equal its request could make the pod Guaranteed.
    let above_request = |limit: i64| match request >= limit && request != old.request {
        true => rounded(resource, ROOM_TO_BURST * request as f64),
        false => limit,
    };
    Setting { request, limit: old.limit.map(|limit| above_request(limit.max(least_limit))) }
}
