//! Gangs in each dialect, and the definitions that a cluster needs for them.

use serde_json::{Value, json};

use crate::{PodBuilder, parse_yaml};

pub const RACK: &str = "example.com/rack";
const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";
const COSCHEDULING: &str = "scheduling.x-k8s.io/v1alpha1";
const TOPOLOGY: &str = "topology.volcano.sh/v1alpha1";
/// Names a folder that holds the projects' own definitions, to be used in place of ours.
const DEFINITIONS_VARIABLE: &str = "SAIHAI_GROUP_CRDS";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Native,
    Volcano,
    Coscheduling,
    Labels,
}

/// Those of the plugin Gangs.
pub const OF_THE_PLUGIN: [Dialect; 3] = [Dialect::Volcano, Dialect::Coscheduling, Dialect::Labels];

/// A gang in the namespace `default`.
#[derive(Clone)]
pub struct Group {
    dialect: Dialect,
    name: String,
    min_members: usize,
    spec: Value,
}

impl Dialect {
    pub fn group(self, name: &str, min_members: usize) -> Group {
        let spec = match self {
            Self::Native => json!({"schedulingPolicy": {"gang": {"minCount": min_members}}}),
            _ => json!({"minMember": min_members}),
        };
        Group { dialect: self, name: name.into(), min_members, spec }
    }
}

impl Group {
    /// Sets a field of its spec.
    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.spec[field] = value;
        self
    }

    /// `None` in the dialect that has only labels.
    pub fn object(&self) -> Option<Value> {
        let api_version = match self.dialect {
            Dialect::Native => "scheduling.k8s.io/v1beta1",
            Dialect::Volcano => VOLCANO,
            Dialect::Coscheduling => COSCHEDULING,
            Dialect::Labels => return None,
        };
        let metadata = json!({"namespace": "default", "name": self.name});
        Some(json!({"apiVersion": api_version, "kind": "PodGroup", "metadata": metadata, "spec": self.spec}))
    }

    pub fn member(&self, pod: PodBuilder) -> PodBuilder {
        match self.dialect {
            Dialect::Native => pod.set("spec.schedulingGroup.podGroupName", &*self.name),
            Dialect::Volcano => pod.annotation("scheduling.k8s.io/group-name", &self.name),
            Dialect::Coscheduling => pod.label("scheduling.x-k8s.io/pod-group", &self.name),
            Dialect::Labels => pod
                .label("pod-group.scheduling.sigs.k8s.io/name", &self.name)
                .label("pod-group.scheduling.sigs.k8s.io/min-available", &self.min_members.to_string()),
        }
    }

    /// The member with this number: `NAME-0` is the first.
    pub fn pod(&self, number: usize) -> PodBuilder {
        self.member(crate::pod(&format!("{}-{number}", self.name)))
    }

    /// Its object, and as many members as it needs.
    pub fn whole(&self, shape: impl Fn(PodBuilder) -> PodBuilder) -> Vec<Value> {
        self.object().into_iter().chain((0..self.min_members).map(|number| shape(self.pod(number)).build())).collect()
    }
}

pub fn queue(name: &str, capability: Value, state: &str) -> Value {
    let (metadata, spec) = (json!({"name": name}), json!({"capability": capability}));
    json!({"apiVersion": VOLCANO, "kind": "Queue", "metadata": metadata, "spec": spec, "status": {"state": state}})
}

/// The selector picks nodes in the first tier, and HyperNodes above it.
pub fn hyper_node(name: &str, tier: u32, selector: Value) -> Value {
    let member = json!({"type": if tier == 1 { "Node" } else { "HyperNode" }, "selector": selector});
    let spec = json!({"tier": tier, "tierName": format!("tier-{tier}"), "members": [member]});
    json!({"apiVersion": TOPOLOGY, "kind": "HyperNode", "metadata": {"name": name}, "spec": spec})
}

/// They have the names, scopes and subresources of the projects' own, and take any fields.
pub fn definitions() -> Vec<Value> {
    let kinds = [
        (VOLCANO, "PodGroup", "Namespaced", false),
        (VOLCANO, "Queue", "Cluster", true),
        (COSCHEDULING, "PodGroup", "Namespaced", true),
        (TOPOLOGY, "HyperNode", "Cluster", true),
    ];
    let definition = |(api_version, kind, scope, has_status): (&str, &str, &str, bool)| {
        let (group, version) = api_version.split_once('/').expect("a group");
        let plural = format!("{}s", kind.to_lowercase());
        if let Some(folder) = std::env::var_os(DEFINITIONS_VARIABLE) {
            let file = std::path::Path::new(&folder).join(format!("{group}_{plural}.yaml"));
            return parse_yaml(&std::fs::read_to_string(file).expect("a definition")).remove(0);
        }
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [{
                "name": version, "served": true, "storage": true,
                "subresources": if has_status { json!({"status": {}}) } else { json!({}) },
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            }]},
        })
    };
    kinds.map(definition).into()
}
