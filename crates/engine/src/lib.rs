//! Decides where pods go, as kube-scheduler would if it scored every node.
//!
//! There is no I/O, clock or global randomness here: changes go into the [`Cluster`], and the [`Scheduler`] gives
//! decisions back as data. `docs/architecture.md` follows a pod through.

mod cause;
mod change;
mod choice;
pub mod cluster;
mod decision;
mod error;
mod extender_advice;
mod features;
pub mod gangs;
mod judgement;
mod kernels;
mod node_set;
mod plan;
mod plugin;
pub mod plugins;
mod profile;
pub mod queue;
mod recent;
mod registry;
mod remedy;
mod reservation;
mod rules;
mod scheduler;
mod search;
mod self_check;
mod signature;
mod status;
mod survey;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;

pub use cause::*;
pub use change::*;
pub use cluster::Cluster;
pub use decision::*;
pub use error::*;
pub use extender_advice::*;
pub use features::*;
pub use judgement::*;
pub use kernels::vector_instructions;
pub use node_set::{NodeId, NodeSet};
pub use plugin::*;
pub use profile::*;
pub use registry::*;
pub use remedy::*;
pub use reservation::*;
pub use rules::*;
pub use scheduler::*;
pub use self_check::Mismatch;
pub use signature::Signature;
pub use status::*;
pub use survey::{ScoredNode, Survey};
