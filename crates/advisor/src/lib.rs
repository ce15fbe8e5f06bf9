//! The advisor: `rightsize`, `optimize`, `audit` and `cost`, kept running in a cluster.
//!
//! - [`api`] is the SizingPolicy, by which a namespace opts in.
//! - [`resizing`] decides the next step for one workload. It has no I/O and no clock, so a test can replay any story.
//! - [`cluster`] reads a workload and makes those steps' writes, for the controller and for `advisor undo`.
//! - [`controller`] has the loops.

pub mod api;
pub mod cluster;
pub mod controller;
pub mod resizing;

// The benchmark shares its pretend cluster with the tests, and names this crate from outside.
#[cfg(test)]
extern crate self as saihai_advisor;
