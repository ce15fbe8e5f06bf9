//! Chooses clusters for Placements, and publishes the choice as standard PlacementDecisions.
//!
//! The [`planner`] is pure, and all that it remembers is in a Placement's status. [`slices`] gets from any published
//! state to the planned one by writes that are each safe alone. The [`controller`] does the I/O.

pub mod api;
pub mod capacity;
pub mod controller;
pub mod member;
pub mod planner;
pub mod slices;
#[cfg(test)]
mod tests;
