//! The answers behind each view, cut down to what a page can show.

pub mod nodes;
pub mod pending;
pub mod pods;
pub mod what_if;
pub mod workloads;

use saihai_objects::Text;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ObjectName {
    pub kind: Text,
    pub namespace: Text,
    pub name: Text,
}
