//! The nodes and pods that a plan leaves as they are.

use std::collections::{BTreeMap, BTreeSet};

use saihai_manifests::Workload;
use saihai_objects::{Operator, Pod, Text};

use super::inventory::{CurrentNode, Inventory};
use super::load::Load;
use super::type_labels::describes_type;
use crate::prices::{gpus, pool_of};

const HEAVY_DAEMON_SHARE: f64 = 0.25;

/// The keys are places in the inventory, and the values reasons.
#[derive(Clone, Default)]
pub struct Exceptions {
    pub kept_nodes: BTreeMap<usize, String>,
    pub left_out_tenants: BTreeMap<usize, String>,
    /// Their groups get no new nodes.
    pub frozen_nodes: BTreeSet<usize>,
}

impl Exceptions {
    /// Those that show without a trial.
    pub fn evident_in(inventory: &Inventory) -> Self {
        let homes = inventory.tenants.iter().filter_map(|tenant| tenant.home);
        let inhabited: BTreeSet<Text> = homes.map(|home| pool_of(&inventory.nodes[home].node)).collect();
        let dedicated =
            Vec::from_iter(inventory.daemon_sets.iter().filter(|(set, _)| is_for_some_nodes(set, inventory)));
        let why_kept = |current: &CurrentNode| {
            let is_inhabited = inhabited.contains(&pool_of(&current.node));
            let purpose = dedicated
                .iter()
                .find(|(set, pod)| set.runs_on(&current.node) && is_there_for(current, pod, is_inhabited));
            let for_daemons =
                purpose.map(|(set, _)| format!("it is there for {}, which grows by its nodes", set.name()));
            let by_pod = current.billing.map(|_| "it is billed by its pods".to_owned());
            by_pod.or(current.why_protected.clone()).or(for_daemons)
        };
        let reasons = inventory.nodes.iter().map(why_kept).enumerate();
        let mut kept_nodes: BTreeMap<_, _> = reasons.filter_map(|(place, why)| Some((place, why?))).collect();

        for (tenant, home) in inventory.tenants.iter().filter_map(|tenant| Some((tenant, tenant.home?))) {
            if !inventory.nodes[home].could_spare(tenant) {
                let why = match tenant.pod.spec.resource_claims.is_empty() {
                    true => "could not run on a new node like it, for its selectors, tolerations or volumes",
                    false => "has device claims, and a plan moves no such pod",
                };
                kept_nodes.entry(home).or_insert_with(|| format!("{} {why}", tenant.pod.meta.key()));
            }
        }
        Self { kept_nodes, ..Self::default() }
    }
}

/// Whether the DaemonSet's pod is the node's work, and no mere agent beside it.
fn is_there_for(current: &CurrentNode, pod: &Pod, is_pool_inhabited: bool) -> bool {
    let is_heavy = Load::new(&pod.spec.requests(), 0, 0).size_among(current.offered()) >= HEAVY_DAEMON_SHARE;
    let serves_the_web = pod.spec.host_ports().any(|port| [80, 443].contains(&port.host_port));
    // An idle GPU pool has DaemonSets of its own too, but they only serve its pods.
    is_heavy || serves_the_web || (!is_pool_inhabited && gpus(&current.node.allocatable) == 0.0)
}

/// Whether it asks for nodes by a label that somebody gave to only some, as an ingress controller does.
fn is_for_some_nodes(set: &Workload, inventory: &Inventory) -> bool {
    let spec = &set.blueprint.pod.spec;
    let terms = spec.affinity.node_affinity.required.iter().flat_map(|selector| &selector.terms);
    let wanted = terms
        .flat_map(|term| &term.match_expressions)
        .filter(|own| matches!(own.operator, Operator::In | Operator::Exists));
    let mut keys = spec.node_selector.iter().map(|(key, _)| key).chain(wanted.map(|own| &own.key));
    let is_given_by_the_cloud = |key: &str| {
        describes_type(key)
            || ["/os", "/capacity-type", "/capacityType", "/cluster", "-ready"].iter().any(|end| key.ends_with(end))
    };
    keys.any(|key| !is_given_by_the_cloud(key))
        && inventory
            .nodes
            .iter()
            .any(|own| own.billing.is_none() && own.why_protected.is_none() && !set.runs_on(&own.template.node))
}
