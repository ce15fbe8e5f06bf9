//! Every test that runs the `saihai` binary. They share one test binary, because each further one costs a link.

// A failed `unwrap` in a test's helper is a failed test.
#![allow(clippy::unwrap_used)]

pub mod support;

mod advisor;
mod architecture;
mod claims;
mod connecting;
mod console;
mod deciding;
mod devices_in_the_model;
mod elastic;
mod examples;
mod explaining;
mod extenders;
mod faults;
mod first_release;
mod fleet;
mod fleet_plan;
mod gangs;
mod generated;
mod hami;
mod history;
mod input;
mod kubeadm;
mod kubeconfigs;
mod operating;
mod platform;
mod progress;
mod questions;
mod releases;
mod rights;
mod saving;
mod scheduling;
mod shadow;
mod standing_in;
mod testbed;
