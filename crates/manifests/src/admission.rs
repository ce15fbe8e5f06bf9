//! The defaults and the admission plugins of the API server, as far as they bear on scheduling.

use std::collections::{BTreeMap, BTreeSet};

use saihai_objects::{
    CPU, Effect, Key, Labels, MEMORY, Operator, Pod, PodAffinity, PodSpec, PreemptionPolicy, Quantity, Requirement,
    ResourceList, ResourceRequirements, Text, Toleration, TolerationOperator, is_extended_resource,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::limit_range::{Limit, request_above_limit};
use crate::problem::Findings;
use crate::validate::Field;

const BUILT_IN_PRIORITIES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];
const DEFAULT_CLASS_MARKS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
/// On a namespace: labels that admission adds to the node selector of each of its pods.
const NODE_SELECTOR_MARKS: [&str; 2] = ["scheduler.alpha.kubernetes.io/node-selector", "openshift.io/node-selector"];
const DEFAULT_TOLERATION_SECONDS: i64 = 300;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PriorityClass {
    value: i32,
    global_default: bool,
    preemption_policy: Option<PreemptionPolicy>,
}

#[derive(Clone, Default)]
struct RuntimeClass {
    overhead: ResourceList,
    node_selector: Labels,
    tolerations: Vec<Toleration>,
}

/// The objects that admission reads.
#[derive(Clone, Default)]
pub struct Admission {
    pub tolerates_extended_resources: bool,
    /// Whether it has learnt of every PriorityClass and RuntimeClass that the cluster has.
    pub knows_all_classes: bool,
    priorities: BTreeMap<Text, PriorityClass>,
    pub limits: BTreeMap<Key, Vec<Limit>>,
    runtimes: BTreeMap<Text, RuntimeClass>,
    /// By namespace.
    node_selectors: BTreeMap<Text, Labels>,
    /// The namespaces whose node selector is OpenShift's, whose DaemonSet controller heeds it.
    of_openshift: BTreeSet<Text>,
    /// Whether the input has a stored namespace that only a list of all would bring.
    has_all_namespaces: bool,
    /// Whether it has any stored PriorityClass.
    has_all_priorities: bool,
    /// Those marked as the default. The newest stands.
    default_storage_classes: BTreeMap<Text, String>,
    pub claim_templates: BTreeMap<Key, Value>,
}

fn part<T: Default + for<'a> Deserialize<'a>>(field: Field<'_>) -> Result<T, (String, String)> {
    Option::<T>::deserialize(field.value)
        .map(Option::unwrap_or_default)
        .map_err(|error| (field.path, error.to_string()))
}

impl Admission {
    /// Takes note of an object, if it is of a kind that admission reads. An error is a field and a message.
    pub fn learn(&mut self, kind: &str, key: &Key, value: &Value) -> Result<(), (String, String)> {
        let (object, name) = (Field::root(value), key.name.clone());
        let is_stored = value["metadata"]["uid"].is_string();
        match kind {
            "PriorityClass" => {
                self.has_all_priorities |= is_stored;
                self.priorities.insert(name, part(object)?);
            }
            "LimitRange" => {
                self.limits.insert(key.clone(), part(object.at("spec.limits"))?);
            }
            "Namespace" => {
                self.has_all_namespaces |= is_stored && name == "kube-node-lease";
                if value["metadata"]["annotations"][NODE_SELECTOR_MARKS[1]].is_string() {
                    self.of_openshift.insert(name.clone());
                }
                let marks =
                    NODE_SELECTOR_MARKS.iter().filter_map(|mark| value["metadata"]["annotations"][mark].as_str());
                let pairs = marks.flat_map(|list| list.split(',')).filter_map(|pair| pair.split_once('='));
                self.node_selectors.insert(name, pairs.map(|(key, value)| (key.trim(), value.trim())).collect());
            }
            "ResourceClaimTemplate" => {
                self.claim_templates.insert(key.clone(), value["spec"].clone());
            }
            "RuntimeClass" => {
                let overhead = part(object.at("overhead.podFixed"))?;
                let (node_selector, tolerations) =
                    (part(object.at("scheduling.nodeSelector"))?, part(object.at("scheduling.tolerations"))?);
                self.runtimes.insert(name, RuntimeClass { overhead, node_selector, tolerations });
            }
            "StorageClass"
                if DEFAULT_CLASS_MARKS.iter().any(|mark| value["metadata"]["annotations"][mark] == "true") =>
            {
                self.default_storage_classes.insert(name, object.at("metadata.creationTimestamp").text().into());
            }
            "StorageClass" => {
                self.default_storage_classes.remove(&name);
            }
            _ => {}
        }
        Ok(())
    }

    /// Fills in a manifest other than a pod.
    pub fn complete(&self, kind: &str, object: &mut Value) {
        match kind {
            "Node" if object["status"]["allocatable"].is_null() => {
                set(object, &["status", "allocatable"], object["status"]["capacity"].clone());
            }
            "Namespace" => {
                set(object, &["metadata", "labels", "kubernetes.io/metadata.name"], object["metadata"]["name"].clone())
            }
            "ReplicationController" | "DeploymentConfig" if object["spec"]["selector"].is_null() => {
                set(object, &["spec", "selector"], object["spec"]["template"]["metadata"]["labels"].clone());
            }
            "PodGroup" if object["spec"]["priority"].is_null() => {
                let class = self.priorities.get(object["spec"]["priorityClassName"].as_str().unwrap_or_default());
                set(object, &["spec", "priority"], json!(class.map(|class| class.value)));
            }
            // The volume controller does this as soon as it sees the object.
            "PersistentVolume" if object["status"]["phase"].is_null() => {
                set(object, &["status", "phase"], json!("Available"))
            }
            "PersistentVolumeClaim" if object["spec"]["storageClassName"].is_null() => {
                let newest = self.default_storage_classes.iter().rev().max_by_key(|(_, created)| *created);
                set(object, &["spec", "storageClassName"], json!(newest.map(|(name, _)| name)));
            }
            _ => {}
        }
    }

    /// Admits a pod. `written` is the manifest or template that it was read from. Returns why it is refused, if it is.
    pub fn admit(&self, pod: &mut Pod, written: &Field<'_>, findings: &mut Findings) -> Option<String> {
        let (meta, written) = (&pod.meta, written.get("spec"));
        let mut refusal = None;
        pod.spec.edit(|spec| {
            for (key, value) in self.node_selectors.get(&meta.namespace).into_iter().flat_map(Labels::iter) {
                if spec.node_selector.get(key).is_some_and(|own| own != value) {
                    refusal =
                        Some(format!("its node selector conflicts with its namespace's, which has {key}={value}"));
                }
                spec.node_selector.insert(key.clone(), value.clone());
            }
            for container in spec.containers.iter_mut().chain(&mut spec.init_containers) {
                self.default_resources(&mut container.resources, &meta.namespace);
            }
            default_pod_level_requests(spec);
            refusal = refusal.take().or_else(|| self.missing_class(spec, &written));
            self.resolve_priority(spec, &written, findings);
            self.apply_runtime_class(spec, &written.get("runtimeClassName"), findings);
            for key in [NOT_READY, UNREACHABLE] {
                let covers = |t: &Toleration| {
                    (t.key == key || t.key.is_empty()) && matches!(t.effect, Effect::Any | Effect::NoExecute)
                };
                if !spec.tolerations.iter().any(covers) {
                    let toleration_seconds = Some(DEFAULT_TOLERATION_SECONDS);
                    spec.tolerations.push(Toleration { toleration_seconds, ..tolerating(key, Effect::NoExecute) });
                }
            }
            if self.tolerates_extended_resources {
                let requests = spec.requests();
                let extended = requests.scalars().filter(|(name, _)| is_extended_resource(name));
                extended.for_each(|(name, _)| add_toleration(spec, tolerating(name, Effect::NoSchedule)));
            }
            merge_label_keys(&mut spec.affinity.pod_affinity, &written.at("affinity.podAffinity"), &meta.labels);
            merge_label_keys(
                &mut spec.affinity.pod_anti_affinity,
                &written.at("affinity.podAntiAffinity"),
                &meta.labels,
            );
        });
        let mut limits = self.limits_in(&pod.meta.namespace);
        let breach =
            limits.find_map(|(key, limit)| Some(format!("the LimitRange {}: {}", key.name, limit.breach(&pod.spec)?)));
        refusal.or_else(|| request_above_limit(&pod.spec)).or(breach)
    }

    fn missing_class(&self, spec: &PodSpec, written: &Field<'_>) -> Option<String> {
        let (priority, runtime) = (&spec.priority_class_name, written.get("runtimeClassName").text());
        let is_built_in = BUILT_IN_PRIORITIES.iter().any(|(known, _)| known == priority);
        if self.knows_all_priorities()
            && !priority.is_empty()
            && !is_built_in
            && !self.priorities.contains_key(priority)
        {
            return Some(format!("no PriorityClass with name {priority} was found"));
        }
        let is_missing = self.knows_all_classes && !runtime.is_empty() && !self.runtimes.contains_key(runtime);
        is_missing.then(|| format!("pod rejected: RuntimeClass {runtime:?} not found"))
    }

    fn knows_all_priorities(&self) -> bool {
        self.knows_all_classes || self.has_all_priorities
    }

    pub fn lacks_namespace(&self, name: &str) -> bool {
        self.has_all_namespaces && !self.node_selectors.contains_key(name)
    }

    /// To be called before the pod is admitted.
    pub fn node_selector_for_daemons(&self, pod: &Pod) -> Labels {
        let mut selector = pod.spec.node_selector.clone();
        if let Some(of_namespace) =
            self.of_openshift.get(&pod.meta.namespace).and_then(|own| self.node_selectors.get(own))
        {
            selector.extend(of_namespace.iter().map(|(key, value)| (key.clone(), value.clone())));
        }
        selector
    }

    /// Why a LimitRange refuses a claim of this size.
    pub fn claim_refusal(&self, namespace: &Text, size: Quantity) -> Option<String> {
        let mut limits = self.limits_in(namespace).filter(|(_, limit)| limit.r#type == "PersistentVolumeClaim");
        let (range, _) = limits.find(|(_, Limit { min, max, .. })| {
            min.get("storage").is_some_and(|min| size < min) || max.get("storage").is_some_and(|max| size > max)
        })?;
        Some(format!("the LimitRange {} refuses a claim of {size}, which is taken to be made all the same", range.name))
    }

    fn limits_in<'a>(&'a self, namespace: &'a Text) -> impl Iterator<Item = (&'a Key, &'a Limit)> {
        let ranges = self.limits.range(Key::new(namespace.clone(), "")..);
        let ranges = ranges.take_while(move |(key, _)| key.namespace == *namespace);
        ranges.flat_map(|(key, limits)| limits.iter().map(move |limit| (key, limit)))
    }

    fn default_resources(&self, resources: &mut ResourceRequirements, namespace: &Text) {
        let keep = |own: Quantity, _| own;
        resources.requests.merge(&resources.limits, keep);
        for (_, limit) in self.limits_in(namespace).filter(|(_, limit)| limit.r#type == "Container") {
            [&limit.default, &limit.max].into_iter().for_each(|list| resources.limits.merge(list, keep));
            let for_requests = [&limit.default_request, &limit.default, &limit.max, &limit.min];
            for_requests.into_iter().for_each(|list| resources.requests.merge(list, keep));
        }
        if let Some(cpu) = resources.requests.get(CPU) {
            resources.requests.insert(CPU, Quantity::from_millis(cpu.millis()));
        }
    }

    fn resolve_priority(&self, spec: &mut PodSpec, written: &Field<'_>, findings: &mut Findings) {
        let name = &spec.priority_class_name;
        let built_in = BUILT_IN_PRIORITIES.iter().find(|(known, _)| known == name);
        let class = if name.is_empty() {
            let defaults = self.priorities.values().filter(|class| class.global_default);
            defaults.min_by_key(|class| class.value).cloned().unwrap_or_default()
        } else if let Some(class) = self.priorities.get(name) {
            class.clone()
        } else if let Some(&(_, value)) = built_in {
            PriorityClass { value, ..PriorityClass::default() }
        } else {
            let taken = spec.priority.get_or_insert(0);
            let message =
                format!("the PriorityClass {name} is not in the input, so the priority is taken to be {taken}");
            if !self.knows_all_priorities() {
                findings.gap(written.get("priorityClassName").path, message);
            }
            return;
        };
        if spec.priority.is_some_and(|given| given != class.value) {
            let message = format!("comes from priorityClassName, which gives {}; leave it out", class.value);
            findings.error(written.get("priority").path, message);
        }
        spec.priority = Some(class.value);
        spec.preemption_policy = class.preemption_policy.unwrap_or(spec.preemption_policy);
    }

    fn apply_runtime_class(&self, spec: &mut PodSpec, name: &Field<'_>, findings: &mut Findings) {
        let Some(class) = self.runtimes.get(name.text()) else {
            if !name.text().is_empty() && !self.knows_all_classes {
                let lost = "its overhead, node selector and tolerations are left out";
                findings.gap(&name.path, format!("the RuntimeClass {} is not in the input, so {lost}", name.text()));
            }
            return;
        };
        spec.overhead = class.overhead.clone();
        for (key, value) in class.node_selector.iter() {
            if spec.node_selector.get(key).is_some_and(|own| own != value) {
                findings
                    .error(&name.path, format!("its RuntimeClass needs {key}={value}, against the pod's nodeSelector"));
            }
            spec.node_selector.insert(key.clone(), value.clone());
        }
        class.tolerations.iter().for_each(|toleration| add_toleration(spec, toleration.clone()));
    }
}

pub fn tolerating(key: &str, effect: Effect) -> Toleration {
    Toleration { key: key.into(), operator: TolerationOperator::Exists, effect, ..Toleration::default() }
}

/// Adds a toleration in place of any for the same taint.
pub fn add_toleration(spec: &mut PodSpec, new: Toleration) {
    spec.tolerations.retain(|old| Toleration { toleration_seconds: new.toleration_seconds, ..old.clone() } != new);
    spec.tolerations.push(new);
}

/// Sets a field, making the objects around it. A value of the wrong type on the way is left for decoding to report.
pub fn set(object: &mut Value, path: &[&str], value: Value) {
    match path.split_first() {
        None => *object = value,
        Some((key, rest)) if object.is_object() || object.is_null() => set(&mut object[key], rest, value),
        Some(_) => {}
    }
}

/// On the host's network, a container's ports are the node's.
pub fn default_host_ports(spec: &mut Value) {
    if spec["hostNetwork"] != true {
        return;
    }
    for list in ["containers", "initContainers"] {
        let containers = spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for port in containers.filter_map(|container| container.get_mut("ports")?.as_array_mut()).flatten() {
            set(port, &["hostPort"], port["containerPort"].clone());
        }
    }
}

/// With a pod-level limit, a missing request is what the containers ask for, or failing that the limit.
fn default_pod_level_requests(spec: &mut PodSpec) {
    if spec.resources.limits.is_empty() {
        return;
    }
    let mut containers = spec.clone();
    (containers.resources, containers.overhead) = Default::default();
    let (total, mut defaults) = (containers.requests(), spec.resources.limits.clone());
    for (name, sum) in [(CPU, Quantity::from_millis(total.cpu)), (MEMORY, Quantity::from_units(total.memory))] {
        if spec.all_containers().any(|container| container.resources.requests.get(name).is_some()) {
            defaults.insert(name, sum);
        }
    }
    spec.resources.requests.merge(&defaults, |own, _| own);
}

fn merge_label_keys(affinity: &mut PodAffinity, written: &Field<'_>, labels: &Labels) {
    let required = written.get("requiredDuringSchedulingIgnoredDuringExecution").items();
    let preferred = written.get("preferredDuringSchedulingIgnoredDuringExecution").items();
    let written = required.into_iter().chain(preferred.iter().map(|preference| preference.get("podAffinityTerm")));
    let terms =
        affinity.required.iter_mut().chain(affinity.preferred.iter_mut().map(|preference| &mut preference.term));
    for (term, written) in terms.zip(written) {
        for (list, operator) in [("matchLabelKeys", Operator::In), ("mismatchLabelKeys", Operator::NotIn)] {
            let own = |key: Field<'_>| {
                Some(Requirement { operator, ..Requirement::equals(key.text(), labels.get(key.text())?.clone()) })
            };
            let more = written.get(list).items().into_iter().filter_map(own);
            term.label_selector = term.label_selector.take().map(|selector| selector.and(more));
        }
    }
}
