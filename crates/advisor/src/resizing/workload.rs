//! What the advisor needs to know of a Deployment, a StatefulSet or a DaemonSet.

use ring::digest::{SHA256, digest};
use saihai_client::Resource;
use saihai_economy::sizing::deployed_by;
use saihai_manifests::WorkloadName;
use saihai_objects::{Labels, Meta, Selector, Text};
use serde::Deserialize;
use serde_json::Value;

use super::pod::WireSpec;
use super::{ANNOTATION, Journal, Pod, Sizes};

pub const KINDS: [(&str, Resource); 3] = [
    ("Deployment", Resource::new("apps", "v1", "deployments")),
    ("StatefulSet", Resource::new("apps", "v1", "statefulsets")),
    ("DaemonSet", Resource::new("apps", "v1", "daemonsets")),
];

/// By the start of the name under which each writes.
const FIELD_MANAGERS: [(&str, &str); 3] =
    [("argocd-", "Argo CD"), ("kustomize-controller", "Flux"), ("helm-controller", "Flux")];

#[derive(Clone, Debug)]
pub struct Workload {
    pub name: WorkloadName,
    pub uid: Text,
    pub resource_version: Text,
    pub generation: i64,
    /// Its own, over those of its template.
    pub labels: Labels,
    pub selector: Selector,
    pub template: Sizes,
    pub sidecars: Vec<Text>,
    /// A digest of its template, apart from the sizes.
    pub release: Text,
    /// A Deployment's number for its template, which rises with a `kubectl rollout undo` too.
    pub revision: Option<Text>,
    /// Who would undo a change to its template.
    pub owner: Option<String>,
    /// Whether a changed template replaces all pods with nobody's help.
    pub rolls_out_by_itself: bool,
    /// Whether some of its pods are of an earlier template.
    pub is_rolling: bool,
    /// Whether its controller has seen the latest spec, and has all the pods that it wants.
    pub is_complete: bool,
    /// The error says why the annotation can't be read.
    pub journal: Result<Option<Journal>, String>,
}

fn owner(meta: &Meta, managed_fields: &Value) -> Option<String> {
    let of_reference = meta.owner_references.first().map(|owner| format!("{} {}", owner.kind, owner.name));
    let of_label =
        meta.labels.get("app.kubernetes.io/managed-by").filter(|tool| tool.to_lowercase().contains("operator"));
    let managers = managed_fields.as_array().into_iter().flatten().filter_map(|entry| entry["manager"].as_str());
    let mut writers = managers.flat_map(|name| FIELD_MANAGERS.into_iter().filter(|(start, _)| name.starts_with(start)));
    // Helm writes only when somebody runs it.
    let tool = deployed_by(meta).filter(|&tool| tool != "Helm").or(writers.next().map(|(_, tool)| tool));
    of_reference.or(tool.map(String::from)).or(of_label.map(Text::to_string))
}

fn release(mut template: Value) -> Text {
    for list in ["/spec/containers", "/spec/initContainers"] {
        let containers = template.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        containers.filter_map(Value::as_object_mut).for_each(|container| _ = container.remove("resources"));
    }
    let sum = digest(&SHA256, template.to_string().as_bytes());
    sum.as_ref().iter().take(8).map(|byte| format!("{byte:02x}")).collect::<String>().into()
}

impl Workload {
    /// `None` for one that is being deleted.
    pub fn read(kind: &str, json: &[u8]) -> Option<Self> {
        let object: Value = serde_json::from_slice(json).ok()?;
        let (meta, spec, status) = (Meta::deserialize(&object["metadata"]).ok()?, &object["spec"], &object["status"]);
        let pod_spec = WireSpec::deserialize(&spec["template"]["spec"]).ok()?;
        let mut labels = Labels::deserialize(&spec["template"]["metadata"]["labels"]).unwrap_or_default();
        meta.labels.iter().for_each(|(key, value)| labels.insert(key.clone(), value.clone()));
        let [wanted, existing, updated] = match kind {
            "DaemonSet" => ["desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled"]
                .map(|field| &status[field]),
            _ => [&spec["replicas"], &status["replicas"], &status["updatedReplicas"]],
        }
        .map(|count| count.as_i64().unwrap_or(0));
        let strategy = &spec["updateStrategy"];
        let is_partitioned = strategy["rollingUpdate"]["partition"].as_i64() > Some(0);
        let journal = meta.annotations.get(ANNOTATION).map(|text| Journal::read(text)).transpose();
        (!meta.is_terminating()).then_some(Self {
            name: WorkloadName { namespace: meta.namespace.clone(), kind: kind.into(), name: meta.name.clone() },
            selector: Selector::deserialize(&spec["selector"]).ok()?,
            labels,
            template: pod_spec.sizes(),
            sidecars: pod_spec.sidecars(),
            release: release(spec["template"].clone()),
            revision: meta.annotations.get("deployment.kubernetes.io/revision").cloned(),
            owner: owner(&meta, &object["metadata"]["managedFields"]),
            rolls_out_by_itself: spec["paused"] != true && strategy["type"] != "OnDelete" && !is_partitioned,
            is_rolling: updated < existing,
            is_complete: status["observedGeneration"].as_i64() >= Some(meta.generation)
                && updated >= wanted.max(existing),
            // A copy of a manifest brings the annotation along.
            journal: journal.map(|journal| journal.filter(|journal| journal.uid == meta.uid)),
            generation: meta.generation,
            uid: meta.uid,
            resource_version: meta.resource_version,
        })
    }

    pub fn owns(&self, pod: &Pod) -> bool {
        pod.workload == self.name && self.selector.matches(&pod.labels)
    }

    pub fn journal(&self) -> Option<&Journal> {
        self.journal.as_ref().ok()?.as_ref()
    }
}
