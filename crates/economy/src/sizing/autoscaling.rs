//! Requests under an autoscaler that divides use by them.

use saihai_manifests::{HorizontalAutoscaler, Quota, UtilizationTarget};
use saihai_objects::{CPU, MEMORY, Pod, PodSpec, Shared, Text};
use serde::Serialize;

use super::resizing::request;
use super::{Settings, Subject};

const MAX_REPLICAS_TRIED: usize = 10_000;

/// A utilisation target that, with the new requests, adds replicas at the same use as before.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MatchingTarget {
    /// `HorizontalPodAutoscaler` or `ScaledObject`.
    pub kind: &'static str,
    pub name: Text,
    pub resource: Text,
    pub current_percent: u64,
    pub recommended_percent: u64,
    /// A JSON pointer to the field.
    pub field: String,
}

fn kind(autoscaler: &HorizontalAutoscaler) -> &'static str {
    if autoscaler.is_keda { "ScaledObject" } else { "HorizontalPodAutoscaler" }
}

/// KEDA's own HPA only repeats its ScaledObject.
fn deciding(subject: &Subject) -> impl Iterator<Item = &HorizontalAutoscaler> {
    let is_known = |name: &Text| subject.autoscalers.iter().any(|other| other.is_keda && other.name == *name);
    subject.autoscalers.iter().filter(move |autoscaler| !autoscaler.made_by.as_ref().is_some_and(is_known))
}

fn applies(target: &UtilizationTarget, container: &Text, resource: &str) -> bool {
    target.resource == resource && target.container.as_ref().is_none_or(|name| name == container)
}

/// Why the limit must not fall: use could then never reach the level at which an autoscaler adds replicas.
pub fn why_limit_stays(subject: &Subject, container: &Text, resource: &str) -> Option<String> {
    let watches =
        |own: &&HorizontalAutoscaler| own.targets.iter().flatten().any(|target| applies(target, container, resource));
    let autoscaler = deciding(subject).find(watches)?;
    Some(format!(
        "its {resource} stays, since under a lower limit {} {} would never scale it up",
        kind(autoscaler),
        autoscaler.name
    ))
}

/// Why larger pods would stop an autoscaler sooner than today's do. `others` are the namespace's other pods.
pub fn why_quota_would_cap(subject: &Subject, resized: &PodSpec, quotas: &[Quota], others: &[&Pod]) -> Option<String> {
    let most = deciding(subject).map(|own| own.max_replicas).max()?.min(MAX_REPLICAS_TRIED);
    let as_pod = |spec: &PodSpec| Pod { spec: Shared::new(spec.clone()), ..Pod::default() };
    let (old, new) = (as_pod(&subject.spec), as_pod(resized));
    quotas.iter().filter(|quota| quota.meta.namespace == subject.name.namespace).find_map(|quota| {
        let mut without = quota.clone();
        without.charge(&old, -(subject.replicas as i128));
        without.recount(others.iter().copied());
        let admitted = |pod: &Pod| {
            let mut quota = without.clone();
            (0..most).take_while(|_| quota.refusal(pod).is_none().then(|| quota.charge(pod, 1)).is_some()).count()
        };
        let (before, after) = (admitted(&old), admitted(&new));
        (after < before).then(|| {
            format!("quota {} would stop its autoscaler at {after} replicas, and not {before}", quota.meta.name)
        })
    })
}

/// Why the request has to stay: an autoscaler goes by it, and can't be given a target to match.
pub fn why_frozen(subject: &Subject, container: &Text, resource: &str, settings: &Settings) -> Option<String> {
    deciding(subject).find_map(|autoscaler| {
        let who = format!("{} {}", kind(autoscaler), autoscaler.name);
        let Some(targets) = &autoscaler.targets else {
            return Some(format!("the input does not show the metrics of {who}; get it as autoscaling/v2"));
        };
        let target = targets.iter().find(|target| applies(target, container, resource))?;
        let why = match (&autoscaler.made_by, &target.field) {
            _ if !settings.edits_autoscalers => "its target would have to change too".into(),
            (Some(maker), _) => format!("the input lacks its ScaledObject {maker}"),
            (None, None) => "it names no target to change".into(),
            (None, Some(_)) if total(&subject.spec, target).is_none() => "a new request would set it going".into(),
            (None, Some(_)) => return None,
        };
        Some(format!("its {resource} stays, since {who} scales by that and {why}"))
    })
}

/// `None` if a container has no request, which stops the autoscaler.
fn total(spec: &PodSpec, target: &UtilizationTarget) -> Option<f64> {
    let counted =
        spec.lasting_containers().filter(|own| target.container.as_ref().is_none_or(|name| own.name == *name));
    let requests = counted.map(|container| Some(request(container, &target.resource) as f64).filter(|&own| own > 0.0));
    requests.sum::<Option<f64>>().filter(|&total| total > 0.0)
}

pub fn matching_targets(subject: &Subject, resized: &PodSpec) -> Vec<MatchingTarget> {
    let matching = |autoscaler: &HorizontalAutoscaler, target: &UtilizationTarget| {
        let ratio = total(&subject.spec, target)? / total(resized, target)?;
        // Rounding down makes it scale a little sooner, and never later.
        let percent = ((target.percent as f64 * ratio) as u64).clamp(1, i32::MAX as u64);
        Some(MatchingTarget {
            kind: kind(autoscaler),
            name: autoscaler.name.clone(),
            resource: target.resource.clone(),
            current_percent: target.percent,
            recommended_percent: percent,
            field: target.field.clone().filter(|_| percent != target.percent)?,
        })
    };
    let mut found = Vec::new();
    for autoscaler in deciding(subject) {
        found.extend(autoscaler.targets.iter().flatten().filter_map(|target| matching(autoscaler, target)));
    }
    found
}

/// For how many replicas a smaller request is a saving. Above its minimum, an autoscaler that goes by utilisation
/// reserves the demand over its target, whatever each pod requests.
pub fn replicas_that_save(subject: &Subject) -> usize {
    let goes_by_requests = |autoscaler: &&HorizontalAutoscaler| {
        autoscaler.targets.iter().flatten().any(|target| [CPU, MEMORY].contains(&&*target.resource))
    };
    deciding(subject).filter(goes_by_requests).map(|own| own.min_replicas).fold(subject.replicas, usize::min)
}
