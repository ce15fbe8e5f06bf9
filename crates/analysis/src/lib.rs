//! Questions about a cluster that is not being changed: a question goes in, and a report comes out as a value.

pub mod audit;
pub mod capacity;
pub mod check;
mod control_plane;
pub mod drain;
mod error;
pub mod explain;
mod gangs;
mod likely_gates;
mod new_nodes;
mod omissions;
mod partial_view;
mod placing;
mod queueing;
pub mod resilience;
pub mod simulate;
#[cfg(test)]
mod testing;
pub mod usage;
mod what_if;
mod world;

pub use control_plane::{Alteration, Halt, Harm, NoRoom, RefusedPod, Resizing, StuckRollout, WorkloadProgress};
pub use error::{Error, Result, SyntaxError, Warning};
pub use new_nodes::NodeTemplate;
pub use partial_view::PartialView;
pub use placing::{
    Eviction, EvictionReason, ExtenderClient, ExtenderError, Outcome, Tried, is_tied_to_node, lift_off_node,
};
pub use saihai_engine::cluster::Checkpoint;
pub use what_if::{NodeQuery, Peak, Scale, Tainting, Target, WhatIf};
pub use world::{Preamble, Progress, World};

/// `count` and `noun`, in the plural unless there is one.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few items, and how many more there are.
pub fn abridged<T: std::fmt::Display>(items: &[T], most: usize) -> String {
    let shown = saihai_engine::join(items.iter().take(most));
    if items.len() > most { format!("{shown} and {} more", items.len() - most) } else { shown }
}

fn as_text<S: serde::Serializer>(value: &impl std::fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}
