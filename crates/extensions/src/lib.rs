//! The plugins that kube-scheduler does not have. They use only the engine's public items.
//!
//! `docs/architecture.md` says how to add one.

pub mod elastic;
mod expression;
pub mod gpu_share;
mod legacy;

use saihai_engine::{Features, Registration, Registry};

const EXTENSIONS: &[Registration] = &[
    expression::REGISTRATION,
    saihai_engine::gangs::REGISTRATION,
    gpu_share::REGISTRATION,
    elastic::reserved_nodes::REGISTRATION,
    elastic::resource_policy::REGISTRATION,
    elastic::serverless::REGISTRATION,
    elastic::vswitch::REGISTRATION,
    elastic::zone_recommendation::REGISTRATION,
    legacy::allocation::LEAST_ALLOCATED,
    legacy::allocation::MOST_ALLOCATED,
    legacy::allocation::REQUESTED_TO_CAPACITY_RATIO,
    legacy::avoid_pods::REGISTRATION,
    legacy::node_label::REGISTRATION,
    legacy::service_affinity::REGISTRATION,
];

/// Every plugin of the binary: kube-scheduler's, and then these.
pub fn registry(features: Features) -> Registry {
    Registry::upstream(features).with(EXTENSIONS)
}

#[cfg(test)]
mod tests;
