//! The scheduler in a cluster: watches in, writes out.

pub mod extenders;
mod reading;

pub use reading::read_cluster;
