//! What the API server refuses in a manifest, in the fields that scheduling reads.

use saihai_objects::{Quantity, is_extended_resource, is_label_value};
use serde::Deserialize;
use serde_json::Value;

use crate::problem::Findings;
use crate::spelling;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const EFFECTS: &[&str] = &["NoSchedule", "PreferNoSchedule", "NoExecute"];

/// A value, with the way to it.
#[derive(Clone)]
pub struct Field<'a> {
    pub value: &'a Value,
    pub path: String,
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, path: String::new() }
    }

    pub fn get(&self, key: &str) -> Self {
        Self {
            value: &self.value[key],
            path: if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) },
        }
    }

    /// Follows a path with dots in it.
    pub fn at(&self, path: &str) -> Self {
        path.split('.').filter(|key| !key.is_empty()).fold(self.clone(), |field, key| field.get(key))
    }

    pub fn items(&self) -> Vec<Self> {
        let items = self.value.as_array().into_iter().flatten().enumerate();
        items.map(|(index, value)| Self { value, path: format!("{}[{index}]", self.path) }).collect()
    }

    pub fn entries(&self) -> impl Iterator<Item = (&'a str, Self)> {
        self.value.as_object().into_iter().flatten().map(|(key, _)| (key.as_str(), self.get(key)))
    }

    pub fn text(&self) -> &'a str {
        self.value.as_str().unwrap_or_default()
    }

    fn is_set(&self) -> bool {
        !self.value.is_null() && self.value != ""
    }
}

fn is_subdomain(name: &str) -> bool {
    let is_part = |part: &str| {
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        !part.is_empty() && part.bytes().all(is_plain) && !part.starts_with('-') && !part.ends_with('-')
    };
    name.len() <= 253 && name.split('.').all(is_part)
}

fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_subdomain) && !name.is_empty() && is_label_value(name)
}

impl Findings {
    fn require(&mut self, holds: bool, field: &Field<'_>, message: impl Into<String>) {
        if !holds {
            self.error(&field.path, message);
        }
    }

    fn one_of(&mut self, field: &Field<'_>, choices: &[&str]) {
        let found = if field.is_set() { format!(", not {}", field.value) } else { String::new() };
        self.require(choices.contains(&field.text()), field, format!("must be one of {}{found}", choices.join(", ")));
    }

    fn optional_one_of(&mut self, field: &Field<'_>, choices: &[&str]) {
        if field.is_set() {
            self.one_of(field, choices);
        }
    }

    fn within(&mut self, field: &Field<'_>, least: i64, most: i64) {
        let holds = field.value.as_i64().is_some_and(|number| (least..=most).contains(&number));
        let range =
            if most == i64::from(i32::MAX) { format!("of {least} or more") } else { format!("from {least} to {most}") };
        self.require(holds, field, format!("must be a whole number {range}"));
    }

    /// Whether it is a string or absent.
    fn string(&mut self, field: &Field<'_>) -> bool {
        let hint = match field.value {
            Value::String(_) | Value::Null => return true,
            Value::Bool(_) => "; YAML reads yes, no, on, off, true and false as booleans unless they are in quotes",
            Value::Number(_) => "; put the number in quotes",
            _ => "",
        };
        self.error(&field.path, format!("must be a string{hint}"));
        false
    }

    fn label_key(&mut self, key: &str, field: &Field<'_>) {
        self.require(
            is_label_key(key),
            field,
            format!("{key:?} is not a valid label key, such as app or example.com/team"),
        );
    }

    fn label_value(&mut self, field: &Field<'_>) {
        let rule = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
        if self.string(field) && !is_label_value(field.text()) {
            self.error(&field.path, format!("{} is not a valid label value: {rule}", field.value));
        }
    }

    fn labels(&mut self, labels: &Field<'_>) {
        for (key, value) in labels.entries() {
            self.label_key(key, &value);
            self.label_value(&value);
        }
    }

    fn metadata(&mut self, metadata: &Field<'_>) {
        self.labels(&metadata.get("labels"));
        for (_, value) in metadata.get("annotations").entries() {
            self.string(&value);
        }
        spelling::check(self, metadata, spelling::METADATA);
    }

    fn quantities<'a>(&mut self, list: &Field<'a>) -> Vec<(&'a str, Quantity, Field<'a>)> {
        let mut quantities = Vec::new();
        for (name, field) in list.entries().filter(|(_, field)| !field.value.is_null()) {
            match Quantity::deserialize(field.value) {
                Ok(quantity) if quantity < Quantity::ZERO => self.error(&field.path, "must not be negative"),
                Ok(quantity) => quantities.push((name, quantity, field)),
                Err(error) => self.error(&field.path, error.to_string()),
            }
        }
        for (name, _, field) in &quantities {
            if matches!(*name, "memory" | "ephemeral-storage" | "storage") && field.text().ends_with('m') {
                let meant = format!("{}Mi", field.text().trim_end_matches('m'));
                self.warn(&field.path, format!("{} means thousandths of a byte; did you mean {meant}?", field.text()));
            }
        }
        quantities
    }

    fn resources(&mut self, resources: &Field<'_>) {
        spelling::check(self, resources, "requests limits claims");
        let (requests, limits) =
            (self.quantities(&resources.get("requests")), self.quantities(&resources.get("limits")));
        for (name, quantity, field) in requests.iter().chain(&limits) {
            let is_known = matches!(*name, "cpu" | "memory" | "ephemeral-storage") || name.starts_with("hugepages-");
            let names = "cpu, memory, ephemeral-storage, hugepages-* or a name with a domain, such as nvidia.com/gpu";
            self.require(is_known || name.contains('/'), field, format!("is not a resource: use {names}"));
            let is_whole = Quantity::from_units(quantity.units()) == *quantity;
            self.require(is_whole || !is_extended_resource(name), field, "must be a whole number");
        }
        for (name, request, field) in &requests {
            let limit = limits.iter().find(|(limited, ..)| limited == name).map(|(_, limit, _)| limit);
            if is_extended_resource(name) || name.starts_with("hugepages-") {
                self.require(
                    limit == Some(request),
                    field,
                    "must have an equal limit, since it can't be overcommitted",
                );
            } else if let Some(limit) = limit {
                self.require(
                    !crate::limit_range::is_above(*request, *limit),
                    field,
                    format!("must not be above the limit of {limit}"),
                );
            }
        }
    }

    fn container(&mut self, container: &Field<'_>, uses_host_network: bool) {
        spelling::check(self, container, spelling::CONTAINER);
        self.resources(&container.get("resources"));
        for port in container.get("ports").items() {
            let host_port = port.get("hostPort");
            if host_port.is_set() && host_port.value != 0 {
                self.within(&host_port, 1, 65535);
                let agrees = !uses_host_network || port.value["containerPort"] == *host_port.value;
                self.require(agrees, &host_port, "must equal containerPort when hostNetwork is true");
            }
            self.optional_one_of(&port.get("protocol"), &["TCP", "UDP", "SCTP"]);
        }
    }

    fn toleration(&mut self, toleration: &Field<'_>) {
        spelling::check(self, toleration, "key operator value effect tolerationSeconds");
        let [key, operator, value, effect] = ["key", "operator", "value", "effect"].map(|name| toleration.get(name));
        // Gt and Lt are from a later release. Such a pod is read, and reported as unsupported.
        if !matches!(operator.text(), "Gt" | "Lt") {
            self.optional_one_of(&operator, &["Equal", "Exists"]);
        }
        self.optional_one_of(&effect, EFFECTS);
        self.label_value(&value);
        if key.is_set() && self.string(&key) {
            self.label_key(key.text(), &key);
        }
        let exists = operator.text() == "Exists";
        self.require(exists || key.is_set(), &operator, "must be Exists when there is no key");
        self.require(!(exists && value.is_set()), &value, "must be empty when the operator is Exists");
        let is_timed = toleration.get("tolerationSeconds").is_set();
        self.require(
            !is_timed || effect.text() == "NoExecute",
            &effect,
            "must be NoExecute when tolerationSeconds is set",
        );
    }

    fn requirement(&mut self, requirement: &Field<'_>, operators: &[&str]) {
        spelling::check(self, requirement, "key operator values");
        let [key, operator, values] = ["key", "operator", "values"].map(|name| requirement.get(name));
        self.label_key(key.text(), &key);
        self.one_of(&operator, operators);
        let items = values.items();
        for value in &items {
            self.string(value);
        }
        match operator.text() {
            name @ ("In" | "NotIn") => {
                self.require(!items.is_empty(), &values, format!("{name} needs at least one value"))
            }
            name @ ("Exists" | "DoesNotExist") => {
                self.require(items.is_empty(), &values, format!("{name} takes no values"))
            }
            name @ ("Gt" | "Lt") => self.require(items.len() == 1, &values, format!("{name} takes exactly one value")),
            _ => {}
        }
    }

    fn selector(&mut self, selector: &Field<'_>) {
        for (key, field) in selector.entries().filter(|(key, _)| !matches!(*key, "matchLabels" | "matchExpressions")) {
            self.ignore(
                field.path,
                format!("a selector has only matchLabels and matchExpressions, so {key} is ignored"),
            );
        }
        self.labels(&selector.get("matchLabels"));
        for requirement in selector.get("matchExpressions").items() {
            self.requirement(&requirement, &["In", "NotIn", "Exists", "DoesNotExist"]);
        }
    }

    fn node_term(&mut self, term: &Field<'_>) {
        spelling::check(self, term, "matchExpressions matchFields");
        for requirement in term.get("matchExpressions").items() {
            self.requirement(&requirement, &["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]);
        }
        for requirement in term.get("matchFields").items() {
            self.one_of(&requirement.get("key"), &["metadata.name"]);
            self.one_of(&requirement.get("operator"), &["In", "NotIn"]);
            self.require(
                requirement.get("values").items().len() == 1,
                &requirement.get("values"),
                "takes exactly one name",
            );
        }
    }

    fn pod_term(&mut self, term: &Field<'_>) {
        spelling::check(
            self,
            term,
            "labelSelector namespaces namespaceSelector topologyKey matchLabelKeys mismatchLabelKeys",
        );
        self.selector(&term.get("labelSelector"));
        self.selector(&term.get("namespaceSelector"));
        self.require(term.get("topologyKey").is_set(), &term.get("topologyKey"), "is required");
    }

    fn affinity(&mut self, affinity: &Field<'_>) {
        spelling::check(self, affinity, "nodeAffinity podAffinity podAntiAffinity");
        for (kind, rules) in affinity.entries() {
            spelling::check(self, &rules, &format!("{REQUIRED} {PREFERRED}"));
            let (required, preferred) = (rules.get(REQUIRED), rules.get(PREFERRED).items());
            preferred.iter().for_each(|preference| self.within(&preference.get("weight"), 1, 100));
            if kind == "nodeAffinity" {
                let terms = required.get("nodeSelectorTerms");
                self.require(!required.is_set() || !terms.items().is_empty(), &terms, "needs at least one term");
                let preferences = preferred.iter().map(|preference| preference.get("preference"));
                terms.items().into_iter().chain(preferences).for_each(|term| self.node_term(&term));
            } else {
                let preferences = preferred.iter().map(|preference| preference.get("podAffinityTerm"));
                required.items().into_iter().chain(preferences).for_each(|term| self.pod_term(&term));
            }
        }
    }

    fn spread(&mut self, constraints: &[Field<'_>]) {
        for (index, constraint) in constraints.iter().enumerate() {
            spelling::check(self, constraint, spelling::SPREAD);
            let [key, when, min_domains] =
                ["topologyKey", "whenUnsatisfiable", "minDomains"].map(|name| constraint.get(name));
            self.within(&constraint.get("maxSkew"), 1, i32::MAX.into());
            self.require(key.is_set(), &key, "is required");
            self.one_of(&when, &["DoNotSchedule", "ScheduleAnyway"]);
            self.selector(&constraint.get("labelSelector"));
            let is_same =
                |c: &Field<'_>| (&c.value["topologyKey"], &c.value["whenUnsatisfiable"]) == (key.value, when.value);
            self.require(
                !constraints[..index].iter().any(is_same),
                &key,
                "is listed twice with the same whenUnsatisfiable",
            );
            if min_domains.is_set() {
                self.within(&min_domains, 1, i32::MAX.into());
                self.require(when.text() == "DoNotSchedule", &min_domains, "needs whenUnsatisfiable: DoNotSchedule");
            }
            for policy in ["nodeAffinityPolicy", "nodeTaintsPolicy"] {
                self.optional_one_of(&constraint.get(policy), &["Honor", "Ignore"]);
            }
        }
    }

    /// A pod, or a workload's template.
    pub fn pod(&mut self, pod: &Field<'_>) {
        if !pod.path.is_empty() {
            self.metadata(&pod.get("metadata"));
            spelling::check(self, pod, "metadata spec");
        }
        let spec = pod.get("spec");
        spelling::check(self, &spec, spelling::POD_SPEC);
        let containers = spec.get("containers").items();
        self.require(!containers.is_empty(), &spec.get("containers"), "needs at least one container");
        for container in containers.into_iter().chain(spec.get("initContainers").items()) {
            self.container(&container, spec.value["hostNetwork"] == true);
        }
        self.resources(&spec.get("resources"));
        self.quantities(&spec.get("overhead"));
        self.labels(&spec.get("nodeSelector"));
        self.affinity(&spec.get("affinity"));
        spec.get("tolerations").items().iter().for_each(|toleration| self.toleration(toleration));
        self.spread(&spec.get("topologySpreadConstraints").items());
    }

    /// Any manifest, but for the pod in it.
    pub fn object(&mut self, kind: &str, object: &Field<'_>) {
        let (metadata, spec) = (object.get("metadata"), object.get("spec"));
        self.metadata(&metadata);
        spelling::check(self, object, "apiVersion kind metadata spec status overhead scheduling preemptionPolicy");
        let rule = "lower-case letters, digits, '-' and '.', with a letter or digit at each end";
        for field in [metadata.get("name"), metadata.get("namespace")] {
            if field.is_set() && self.string(&field) && kind != "CSIDriver" {
                self.require(
                    is_subdomain(field.text()),
                    &field,
                    format!("{} is not a valid name: {rule}", field.value),
                );
            }
        }
        self.require(metadata.get("name").is_set(), &metadata.get("name"), "is required");
        match kind {
            "Node" => {
                for taint in spec.get("taints").items() {
                    self.label_key(taint.get("key").text(), &taint.get("key"));
                    self.label_value(&taint.get("value"));
                    self.one_of(&taint.get("effect"), EFFECTS);
                }
                self.quantities(&object.at("status.capacity"));
                self.quantities(&object.at("status.allocatable"));
            }
            "ResourceQuota" => {
                self.quantities(&spec.get("hard"));
            }
            "Service" | "ReplicationController" => self.labels(&spec.get("selector")),
            "PersistentVolumeClaim" => {
                self.quantities(&spec.at("resources.requests"));
            }
            "PodDisruptionBudget" => {
                self.selector(&spec.get("selector"));
                let has_both = spec.get("minAvailable").is_set() && spec.get("maxUnavailable").is_set();
                self.require(!has_both, &spec, "can't have both minAvailable and maxUnavailable");
            }
            "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" | "Job" | "Rollout" => {
                self.selector(&spec.get("selector"));
                spelling::check(self, &spec, "replicas selector template");
                for count in [spec.get("replicas"), spec.get("parallelism")].iter().filter(|count| count.is_set()) {
                    self.within(count, 0, i32::MAX.into());
                }
            }
            _ => {}
        }
    }
}
