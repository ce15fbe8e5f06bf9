//! kube-scheduler's plugins: one module for each, under its name.
//!
//! Each header names the file that the plugin must equal. Those paths start at `pkg/scheduler/framework/plugins` in
//! kubernetes/kubernetes.

mod columns;
pub mod default_preemption;
pub mod dynamic_resources;
mod image_locality;
mod inter_pod_affinity;
pub mod node_affinity;
mod node_declared_features;
mod node_ports;
pub mod node_resources;
mod node_unschedulable;
pub mod pod_topology_spread;
pub mod prelude;
mod scheduling_gates;
mod taint_toleration;
pub mod volumes;

use self::prelude::*;

pub const FILTERS: &[Point] = &[Point::PreFilter, Point::Filter];
pub const FILTERS_AND_SCORES: &[Point] = &[Point::PreFilter, Point::Filter, Point::PreScore, Point::Score];

/// In the order in which they run by default.
pub(crate) fn upstream(features: Features) -> Vec<Registration> {
    let mut plugins = vec![
        scheduling_gates::REGISTRATION,
        built_in("PrioritySort", &[Point::QueueSort]),
        node_unschedulable::REGISTRATION,
        built_in("NodeName", &[Point::Filter]),
        taint_toleration::REGISTRATION,
        node_affinity::REGISTRATION,
        node_ports::REGISTRATION,
        node_resources::fit::REGISTRATION,
        volumes::restrictions::REGISTRATION,
        volumes::limits::REGISTRATION,
        volumes::binding::REGISTRATION,
        volumes::zone::REGISTRATION,
        pod_topology_spread::REGISTRATION,
        inter_pod_affinity::REGISTRATION,
        dynamic_resources::registration(features),
        default_preemption::REGISTRATION,
        node_resources::balanced::REGISTRATION,
        image_locality::REGISTRATION,
        built_in("DefaultBinder", &[Point::Bind]),
    ];
    plugins.extend(features.has(Gate::NodeDeclaredFeatures).then_some(node_declared_features::REGISTRATION));
    plugins
}

/// A plugin that needs no code: the queue sorts, the driver binds, and a pod with a node name is never tried.
const fn built_in(name: &'static str, points: &'static [Point]) -> Registration {
    #[derive(Default)]
    struct BuiltIn;
    impl Plugin for BuiltIn {
        fn sign(&self, _: &Pod, _: &Cluster, _: &mut Signature) {}
    }
    Registration::upstream(name, points, plain::<BuiltIn>)
}
