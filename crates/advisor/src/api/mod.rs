//! The SizingPolicy.

mod spec;
mod status;
mod window;

use saihai_client::Resource;
use saihai_objects::schema::{self, column, structural_schema};
use saihai_objects::{Labels, Meta};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::spec::{Mode, Resource as ResourceName, Spec};
pub use self::status::{Condition, State, Status, WorkloadStatus};
pub use self::window::Window;

pub const POLICIES: Resource = Resource::new("saihai.dev", "v1alpha1", "sizingpolicies");

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub meta: Meta,
    pub spec: Spec,
    pub status: Status,
    /// Why nothing can be done by it.
    pub problem: Option<String>,
}

impl Policy {
    pub fn read(json: &[u8]) -> Option<Self> {
        let object: Value = serde_json::from_slice(json).ok()?;
        let meta = Meta::deserialize(&object["metadata"]).ok()?;
        let status = Status::deserialize(&object["status"]).unwrap_or_default();
        Some(match Spec::deserialize(&object["spec"]) {
            Ok(spec) => Self { meta, status, problem: spec.problem(), spec },
            Err(error) => Self { meta, status, problem: Some(error.to_string()), spec: Spec::default() },
        })
    }

    /// `labels` are those of a workload and its pod template.
    pub fn selects(&self, labels: &Labels) -> bool {
        self.spec.selector.matches(labels)
    }
}

/// The CustomResourceDefinition.
pub fn definition() -> Value {
    let mut spec = structural_schema::<Spec>();
    spec["default"] = json!({});
    let schema = json!({
        "type": "object",
        "description": "Has saihai's advisor size the Deployments, StatefulSets and DaemonSets of a namespace.",
        "properties": {"spec": spec, "status": structural_schema::<Status>()},
    });
    let mut version = schema::version(&POLICIES.version, &schema, true);
    version["subresources"] = json!({"status": {}});
    version["additionalPrinterColumns"] = json!([
        column("Mode", "string", ".spec.mode", 0),
        column("Selected", "integer", ".status.selected", 0),
        column("Recommended", "integer", ".status.recommended", 0),
        column("Changing", "integer", ".status.changing", 0),
        column("Resized", "integer", ".status.resized", 0),
        column("Held", "integer", ".status.heldBack", 0),
        column("Saving", "integer", ".status.savingPerMonth", 1),
        column("Forecast", "integer", ".status.forecast", 1),
        column("Message", "string", ".status.message", 0),
        column("Age", "date", ".metadata.creationTimestamp", 0),
    ]);
    schema::definition(&POLICIES.group, "SizingPolicy", vec![version])
}
