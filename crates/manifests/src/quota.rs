//! ResourceQuotas, as far as they limit pods and workloads.

use saihai_objects::{
    CPU, EPHEMERAL_STORAGE, MEMORY, Meta, PersistentVolumeClaim, Pod, PodSpec, Quantity, ResourceList,
    ResourceRequirements, Text,
};
use serde::Deserialize;

use crate::WorkloadKind;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Quota {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    spec: QuotaSpec,
    status: QuotaStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct QuotaSpec {
    hard: ResourceList,
    scopes: Vec<Text>,
    scope_selector: ScopeSelector,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct QuotaStatus {
    used: ResourceList,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<Scope>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Scope {
    scope_name: Text,
    operator: Text,
    values: Vec<Text>,
}

impl Quota {
    /// Makes what is used no less than these pods come to. The stored figure may count pods that the input lacks.
    pub fn recount<'a>(&mut self, pods: impl Iterator<Item = &'a Pod>) {
        let stored = std::mem::take(&mut self.status.used);
        pods.for_each(|pod| self.charge(pod, 1));
        self.status.used.merge(&stored, Ord::max);
    }

    /// Counts a pod in with `times` 1, and out with -1.
    pub fn charge(&mut self, pod: &Pod, times: i128) {
        if !self.covers(&pod.spec) {
            return;
        }
        for (name, _) in self.spec.hard.iter() {
            let used = self.status.used.get(name).map_or(0, Quantity::nanos) + times * usage(name, &pod.spec).nanos();
            self.status.used.insert(name.clone(), Quantity::from_nanos(used.max(0)));
        }
    }

    /// Why the API server would not create the pod, in its words.
    pub fn refusal(&self, pod: &Pod) -> Option<String> {
        if !self.covers(&pod.spec) {
            return None;
        }
        let quota = &self.meta.name;
        if let Some((name, _)) = self.spec.hard.iter().find(|(name, _)| is_unspecified(name, &pod.spec)) {
            return Some(format!("failed quota: {quota}: must specify {name}"));
        }
        self.spec.hard.iter().find_map(|(name, hard)| {
            let (requested, used) = (usage(name, &pod.spec), self.status.used.get(name).unwrap_or(Quantity::ZERO));
            (requested > Quantity::ZERO && used + requested > hard).then(|| {
                format!("exceeded quota: {quota}, requested: {name}={requested}, used: {name}={used}, limited: {name}={hard}")
            })
        })
    }

    /// Whether it limits claims, which nothing here counts.
    pub fn limits_claims(&self) -> bool {
        let endings = ["requests.storage", "claims", "claims.resource.k8s.io", "/devices"];
        let is_of_claims = |name: &str| endings.iter().any(|ending| name.ends_with(ending));
        self.spec.hard.iter().any(|(name, _)| is_of_claims(name))
    }

    /// Counts a new claim in. Returns whether there was room for it.
    pub fn charge_claim(&mut self, claim: &PersistentVolumeClaim) -> bool {
        let of_class = format!("{}.storageclass.storage.k8s.io/", claim.class());
        let mut has_room = true;
        for (name, hard) in self.spec.hard.iter() {
            let amount = match name.strip_prefix(&of_class).unwrap_or(name) {
                "requests.storage" => claim.size().unwrap_or(Quantity::ZERO),
                "persistentvolumeclaims" | "count/persistentvolumeclaims" => Quantity::from_units(1),
                _ => continue,
            };
            let used = self.status.used.get(name).unwrap_or(Quantity::ZERO) + amount;
            self.status.used.insert(name.clone(), used);
            has_room &= used <= hard;
        }
        has_room
    }

    /// Whether it lets `new` more objects of a kind be made, beside the `stored` ones that the input has.
    pub fn has_room_for(&self, kind: WorkloadKind, stored: usize, new: usize) -> bool {
        let plural = format!("{}s", kind.name().to_lowercase());
        // The entry is `count/deployments.apps`, or for a kind of the core group its bare plural too.
        let is_of_kind = |name: &str| name.trim_start_matches("count/").split('.').next() == Some(&plural);
        let [stored, new] = [stored, new].map(|count| Quantity::from_units(count as i64));
        self.spec.hard.iter().filter(|(name, _)| is_of_kind(name)).all(|(name, hard)| {
            new == Quantity::ZERO || self.status.used.get(name).unwrap_or(stored).max(stored) + new <= hard
        })
    }

    fn covers(&self, spec: &PodSpec) -> bool {
        self.spec.scopes.iter().all(|scope| is_in_scope(scope, "Exists", &[], spec))
            && (self.spec.scope_selector.match_expressions.iter())
                .all(|scope| is_in_scope(&scope.scope_name, &scope.operator, &scope.values, spec))
    }
}

fn is_in_scope(scope: &str, operator: &str, values: &[Text], spec: &PodSpec) -> bool {
    let class = &spec.priority_class_name;
    match (scope, operator) {
        ("Terminating", _) => spec.active_deadline_seconds.is_some(),
        ("NotTerminating", _) => spec.active_deadline_seconds.is_none(),
        ("BestEffort", _) => is_best_effort(spec),
        ("NotBestEffort", _) => !is_best_effort(spec),
        ("PriorityClass", "In") => values.contains(class),
        ("PriorityClass", "NotIn") => !values.contains(class),
        ("PriorityClass", "DoesNotExist") => class.is_empty(),
        ("PriorityClass", _) => !class.is_empty(),
        ("CrossNamespacePodAffinity", _) => [&spec.affinity.pod_affinity, &spec.affinity.pod_anti_affinity]
            .into_iter()
            .flat_map(|affinity| {
                affinity.required.iter().chain(affinity.preferred.iter().map(|preferred| &preferred.term))
            })
            .any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some()),
        _ => false,
    }
}

/// Whether pods like this have the QoS class BestEffort.
pub fn is_best_effort(spec: &PodSpec) -> bool {
    let all = spec.all_containers().map(|container| &container.resources).chain([&spec.resources]);
    let mut lists = all.flat_map(|ResourceRequirements { requests, limits }| [requests, limits]);
    lists.all(|list| [CPU, MEMORY].iter().all(|name| list.get(name).is_none_or(|amount| amount == Quantity::ZERO)))
}

/// A quota on CPU or memory needs each container to state it, unless the pod has resources of its own.
fn is_unspecified(name: &str, spec: &PodSpec) -> bool {
    let (is_limit, resource) = split(name);
    let is_stated = |resources: &ResourceRequirements| {
        if is_limit { &resources.limits } else { &resources.requests }.get(resource).is_some()
    };
    matches!(resource, CPU | MEMORY)
        && spec.resources == ResourceRequirements::default()
        && !spec.all_containers().all(|container| is_stated(&container.resources))
}

/// Whether a quota's entry is about limits, and its resource.
fn split(name: &str) -> (bool, &str) {
    match name.strip_prefix("limits.") {
        Some(resource) => (true, resource),
        None => (false, name.strip_prefix("requests.").unwrap_or(name)),
    }
}

/// What one pod counts for under an entry.
fn usage(name: &str, spec: &PodSpec) -> Quantity {
    let (is_limit, resource) = split(name);
    let is_standard = matches!(resource, CPU | MEMORY | EPHEMERAL_STORAGE);
    let amount = match name {
        "pods" | "count/pods" => 1,
        _ if is_limit && is_standard => spec.limits().get(resource),
        _ if is_limit => 0,
        _ if is_standard || name.starts_with("hugepages-") || name.starts_with("requests.") => {
            spec.requests().get(resource)
        }
        _ => 0,
    };
    if resource == CPU { Quantity::from_millis(amount) } else { Quantity::from_units(amount) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_quota_refuses_what_it_covers_and_has_no_room_for() {
        let resources = json!({"requests": {"cpu": "600m"}});
        let pod: Pod = serde_json::from_value(json!({"spec": {"containers": [{"resources": resources}]}})).unwrap();
        let refusal = |spec: Value| {
            let mut quota: Quota = serde_json::from_value(json!({"metadata": {"name": "q"}, "spec": spec})).unwrap();
            quota.recount([&pod].into_iter());
            quota.refusal(&pod)
        };
        assert_eq!(refusal(json!({"hard": {"cpu": "1200m", "pods": 2, "services": 0}})), None);
        assert!(refusal(json!({"hard": {"requests.cpu": "1"}})).unwrap().starts_with("exceeded quota: q, requested"));
        assert_eq!(refusal(json!({"hard": {"limits.cpu": "9"}})).unwrap(), "failed quota: q: must specify limits.cpu");
        assert_eq!(refusal(json!({"hard": {"pods": 0}, "scopes": ["BestEffort"]})), None);
        assert!(refusal(json!({"hard": {"pods": 1}, "scopes": ["NotTerminating"]})).is_some());
    }
}
