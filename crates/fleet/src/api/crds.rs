//! CustomResourceDefinitions, generated from the types.

use saihai_objects::schema::{column, definition, structural_schema, version};
use serde_json::{Value, json};

use super::standard::{self, ClusterProfile, PlacementDecision};
use super::{GROUP, MAX_NAME_LENGTH, Spec, Status, VERSION};

/// The definition of Placement.
pub fn placement() -> Value {
    let mut spec = structural_schema::<Spec>();
    spec["default"] = json!({});
    let schema = json!({
        "type": "object",
        "description": "Chooses clusters from the ClusterProfiles, and publishes them as PlacementDecisions.",
        "properties": {
            "metadata": {"type": "object", "properties": {"name": {"type": "string", "maxLength": MAX_NAME_LENGTH}}},
            "spec": spec,
            "status": structural_schema::<Status>(),
        },
    });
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
    let serve = |schema: Value| -> Vec<Value> {
        versions.iter().enumerate().map(|(index, name)| version(name, &schema, index == 0)).collect()
    };
    let mut profiles = serve(structural_schema::<ClusterProfile>());
    for version in &mut profiles {
        version["subresources"] = json!({"status": {}});
    }
    [("ClusterProfile", profiles), ("PlacementDecision", serve(structural_schema::<PlacementDecision>()))].map(
        |(kind, versions)| {
            let mut definition = definition(standard::GROUP, kind, versions);
            definition["metadata"]["annotations"] = json!({"api-approved.kubernetes.io": "unapproved, for tests"});
            definition
        },
    )
}
