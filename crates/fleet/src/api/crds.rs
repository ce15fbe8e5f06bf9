//! CustomResourceDefinitions, generated from the types.

use serde_json::{Value, json};

use super::schema::{Described, Schema};
use super::standard::{self, ClusterProfile, PlacementDecision};
use super::{GROUP, MAX_NAME_LENGTH, Spec, Status, VERSION};

/// The definition of Placement.
pub fn placement() -> Value {
    let name = String::schema().with("maxLength", MAX_NAME_LENGTH);
    let schema = Schema::of("object")
        .describe(&["Chooses clusters from the ClusterProfiles, and publishes them as PlacementDecisions."])
        .field("metadata", Schema::of("object").field("name", name))
        .field("spec", Spec::schema().defaults_to(json!({})))
        .field("status", Status::schema());
    let column = |name: &str, kind: &str, path: &str, priority: u8| json!({"name": name, "type": kind, "jsonPath": path, "priority": priority});
    let satisfied = |field: &str| format!(".status.conditions[?(@.type==\"Satisfied\")].{field}");
    let mut version = version(VERSION, &schema, true);
    version["subresources"] = json!({"status": {}});
    version["additionalPrinterColumns"] = json!([
        column("Clusters", "integer", ".status.numberOfClusters", 0),
        column("Replicas", "integer", ".status.replicas", 0),
        column("Satisfied", "string", &satisfied("status"), 0),
        column("Reason", "string", &satisfied("reason"), 0),
        column("Holding", "string", ".status.conditions[?(@.type==\"Holding\")].status", 0),
        column("Rollout", "string", ".status.rollout.phase", 0),
        column("Step", "string", ".status.rollout.step", 1),
        column("Message", "string", &satisfied("message"), 1),
        column("Age", "date", ".metadata.creationTimestamp", 0),
    ]);
    definition(GROUP, "Placement", vec![version])
}

/// Stand-ins for the definitions of ClusterProfile and PlacementDecision that serve `versions`, for tests. A real hub
/// takes them from SIG Multicluster.
pub fn standard(versions: &[&str]) -> [Value; 2] {
    let serve = |schema: Schema| -> Vec<Value> {
        versions.iter().enumerate().map(|(index, name)| version(name, &schema, index == 0)).collect()
    };
    let mut profiles = serve(ClusterProfile::schema());
    for version in &mut profiles {
        version["subresources"] = json!({"status": {}});
    }
    [("ClusterProfile", profiles), ("PlacementDecision", serve(PlacementDecision::schema()))].map(|(kind, versions)| {
        let mut definition = definition(standard::GROUP, kind, versions);
        definition["metadata"]["annotations"] = json!({"api-approved.kubernetes.io": "unapproved, for tests"});
        definition
    })
}

fn version(name: &str, schema: &Schema, storage: bool) -> Value {
    json!({"name": name, "served": true, "storage": storage, "schema": {"openAPIV3Schema": schema.to_json()}})
}

fn definition(group: &str, kind: &str, versions: Vec<Value>) -> Value {
    let singular = kind.to_lowercase();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{singular}s.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "listKind": format!("{kind}List"), "plural": format!("{singular}s"), "singular": singular},
            "versions": versions,
        },
    })
}
