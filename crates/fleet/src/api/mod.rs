//! Our Placement, and the standard objects around it.

pub mod crds;
mod schema;
mod spec;
pub mod standard;
mod status;

use std::sync::LazyLock;

use saihai_objects::Meta;
pub use saihai_objects::{Key as ClusterId, Time};
use serde::Deserialize;
use serde_json::{Value, json};

use self::schema::{Described, Schema};
pub use self::spec::*;
pub use self::status::*;

pub const GROUP: &str = "saihai.dev";
pub const VERSION: &str = "v1alpha1";
/// Leaves room for a slice's index.
const MAX_NAME_LENGTH: u32 = 247;

#[derive(Clone, Debug)]
pub struct Placement {
    pub meta: Meta,
    pub spec: Spec,
    pub status: Status,
}

impl Placement {
    /// A manifest gets the defaults and the checks that the API server would apply.
    pub fn read(object: &Value) -> Result<Self, String> {
        static SCHEMA: LazyLock<Schema> = LazyLock::new(Spec::schema);
        let meta = read_meta(object)?;
        let (mut spec, mut problems) =
            (if object["spec"].is_null() { json!({}) } else { object["spec"].clone() }, Vec::new());
        if meta.uid.is_empty() {
            SCHEMA.admit(&mut spec, "spec", &mut problems);
        }
        let fault = |problem: String| format!("Placement {}: {problem}", meta.key());
        if !problems.is_empty() {
            return Err(fault(problems.join("; ")));
        }
        let spec = Spec::deserialize(&spec).map_err(|error| fault(error.to_string()))?;
        let status = Option::deserialize(&object["status"]).map_err(|error| fault(error.to_string()))?;
        Ok(Self { spec, status: status.unwrap_or_default(), meta })
    }
}

pub(crate) fn read_meta(object: &Value) -> Result<Meta, String> {
    let mut meta = Meta::deserialize(&object["metadata"])
        .map_err(|error| format!("a {}'s metadata: {error}", object["kind"].as_str().unwrap_or("object")))?;
    if meta.namespace.is_empty() {
        meta.namespace = "default".into();
    }
    Ok(meta)
}
