//! The fields of Kubernetes objects that scheduling reads.
//!
//! Every type reads the JSON that the API server stores and skips the rest. Applying defaults and validating is the
//! API server's job, or for files that of `saihai-manifests`.

mod affinity;
mod custom;
mod decode;
mod device;
mod device_taint;
mod kinds;
mod labels;
mod meta;
mod node;
mod pod;
mod pod_group;
mod pod_status;
mod quantity;
mod requests;
mod resources;
pub mod schema;
mod selector;
mod shared;
mod storage;
mod taint;
mod time;
mod version;
mod volume;
mod workload;

pub use affinity::*;
pub use custom::*;
pub use decode::*;
pub use device::*;
pub use device_taint::*;
pub use kinds::*;
pub use labels::*;
pub use meta::*;
pub use node::*;
pub use pod::*;
pub use pod_group::*;
pub use pod_status::*;
pub use quantity::*;
pub use requests::*;
pub use resources::*;
pub use selector::*;
pub use shared::*;
pub use storage::*;
pub use taint::*;
pub use time::*;
pub use version::*;
pub use volume::*;
pub use workload::*;

/// A string that is cheap to clone. As in the Go types, an absent string is an empty one.
pub type Text = smol_str::SmolStr;
