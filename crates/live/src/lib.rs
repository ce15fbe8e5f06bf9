//! The scheduler in a cluster: watches in, writes out.
//!
//! [`core`] holds all the state and makes all the choices, without I/O or a clock. [`driver`] feeds it from the API
//! server and carries out its jobs.

mod core;
mod driver;
pub mod extenders;
mod metrics;
mod mirror;
mod reading;
mod shadow;

pub use driver::{Options, prepare};
pub use reading::read_cluster;
