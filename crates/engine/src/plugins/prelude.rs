//! What nearly every plugin uses.

pub use std::borrow::Cow;
pub use std::sync::Arc;

pub use saihai_objects::{Custom, CustomSpec, Key, Kind, Labels, Node, Pod, Resource, Text};
pub use serde::Deserialize;
pub use serde_json::Value;
pub use smallvec::SmallVec;

pub use super::columns::{ColumnReader, NodeTest};
pub use super::{FILTERS, FILTERS_AND_SCORES};
pub use crate::cluster::{ColumnId, Direction, Facet, Index, Measure, NodeView, Outline, Resident};
pub use crate::plugin::{arguments, from_arguments, plain, require};
pub use crate::rules::*;
pub use crate::{
    ArgumentError, Built, Cause, Change, Changes, Cluster, Features, Gate, NodeId, NodeSet, Plugin, PluginError, Point,
    PreFilterFailure, Registration, Release, Signature, join, report_validity,
};
