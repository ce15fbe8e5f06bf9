//! From files and dumps to objects.
//!
//! An object with a `metadata.uid` is as the API server stored it, and is taken as it is. One without is a manifest: it
//! is validated, and gets the defaults and the admission that the API server would apply.

mod admission;
mod apply;
mod autoscalers;
mod blueprint;
mod dump;
mod immutable;
mod json;
mod limit_range;
mod loader;
mod logs;
mod plain;
mod problem;
mod provenance;
mod pruner;
mod quota;
mod snapshot;
mod source;
mod spelling;
mod strategy;
mod template_digest;
mod template_hash;
#[cfg(test)]
mod tests;
mod upgrade;
mod validate;
mod warning;
mod workload;
mod workload_kind;
mod yaml;

pub use autoscalers::{Autoscalers, HorizontalAutoscaler, NodePool, UtilizationTarget};
pub use blueprint::{Blueprint, Replica};
pub use dump::{Change, Dump, Location, MAX_PODS, TooManyPods};
pub use limit_range::Limit;
pub use loader::{KindInfo, Loader, Options};
pub use plain::read_objects;
pub use problem::{Problem, Problems, ReadError};
pub use quota::{Quota, is_best_effort};
pub use snapshot::{Snapshot, SnapshotItems};
pub use strategy::{Rollout, Strategy};
pub use warning::Warning;
pub use workload::Workload;
pub use workload_kind::{Revisions, UnknownWorkloadKind, WorkloadKind, WorkloadName};
pub use yaml::{Document, Lines};
