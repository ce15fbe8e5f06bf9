//! How many members could fit on some nodes at the very most. It spares the attempts that are sure to fail.

use std::sync::Arc;

use saihai_objects::{Pod, Resources};

use crate::cluster::Resident;
use crate::plan::Plan;
use crate::scheduler::make_plan;
use crate::{Cluster, NodeId, NodeSet, Profile, Room, search};

/// With members of more sizes than this, the bound would cost more than it saves.
const MAX_SIZES: usize = 16;
/// Their verdicts follow from what [`is_same_size`] compares.
const NODE_TESTS: [&str; 3] = ["NodeUnschedulable", "TaintToleration", "NodeAffinity"];

fn is_same_size(a: &Resident, b: &Resident) -> bool {
    let (one, other) = (&a.pod.spec, &b.pod.spec);
    one == other
        || (a.shape.requests == b.shape.requests
            && (&one.node_selector, &one.tolerations) == (&other.node_selector, &other.tolerations)
            && one.affinity.node_affinity == other.affinity.node_affinity)
}

/// Members with the same requests, which are meant for the same nodes.
struct Size<'a> {
    plan: Plan<'a>,
    count: usize,
    meant_for: NodeSet,
    /// Those of them that have room for one as they are.
    with_room: NodeSet,
}

impl Size<'_> {
    fn places_in(&self, mut room: Room) -> usize {
        let requests: &Resources = &self.plan.pod.shape.requests;
        for places in 0..self.count {
            if self
                .plan
                .rules
                .filters
                .iter()
                .any(|filter| filter.rule.check_room(&room).is_some_and(|own| own.is_err()))
            {
                return places;
            }
            room.pods -= 1;
            room.free.subtract(requests);
        }
        self.count
    }
}

/// It holds until the next decision, which may drop the caches that it reads.
pub(super) struct Reach<'a> {
    sizes: Vec<Size<'a>>,
    /// The members of which nothing is known.
    unknown: usize,
}

impl<'a> Reach<'a> {
    pub fn of(members: &[Arc<Pod>], profiles: &'a [Profile], cluster: &mut Cluster) -> Self {
        let mut reach = Self { sizes: Vec::new(), unknown: 0 };
        for pod in members {
            let member = cluster.resident(pod.clone());
            if let Some(size) = reach.sizes.iter_mut().find(|size| is_same_size(&size.plan.pod, &member)) {
                size.count += 1;
                continue;
            }
            let plan = (reach.sizes.len() < MAX_SIZES).then(|| make_plan(profiles, pod, cluster, None).ok()).flatten();
            // A plugin that amends pods may treat each member differently.
            match plan.filter(|plan| Arc::ptr_eq(&plan.pod.pod, pod)) {
                Some(plan) => reach.sizes.push(size_of(plan, cluster)),
                None => reach.unknown += 1,
            }
        }
        reach
    }

    /// On `nodes` as they are.
    pub fn within(&self, nodes: &NodeSet, cluster: &Cluster) -> usize {
        let of_size = |size: &Size<'_>| {
            let mut places = 0;
            for node in size.with_room.intersection(nodes).iter() {
                let info = cluster.node(node);
                let mut free = info.node.allocatable.clone();
                free.subtract(&info.used.requests);
                places += size.places_in(Room { pods: info.node.max_pods - info.residents.len() as i64, free });
                if places >= size.count {
                    return size.count;
                }
            }
            places
        };
        self.sizes.iter().map(of_size).sum::<usize>() + self.unknown
    }

    pub fn is_meant_for(&self, node: NodeId) -> bool {
        self.unknown > 0 || self.sizes.iter().any(|size| size.meant_for.contains(node))
    }

    /// On one node, if it had so much room.
    pub fn on(&self, node: NodeId, room: &Room) -> usize {
        let sizes = self.sizes.iter().filter(|size| size.meant_for.contains(node));
        sizes.map(|size| size.places_in(room.clone())).sum::<usize>() + self.unknown
    }
}

fn size_of<'a>(mut plan: Plan<'a>, cluster: &Cluster) -> Size<'a> {
    let profile = plan.profile;
    let is_node_test = |plugin| NODE_TESTS.contains(&profile.plugin_name(plugin));
    let (tests, others): (Vec<_>, Vec<_>) = plan.rules.filters.drain(..).partition(|own| is_node_test(own.plugin));
    plan.rules.filters = tests;
    plan.rules.only.take_if(|(_, plugin)| !is_node_test(*plugin));
    plan.refusal = None;
    let meant_for = search::feasible(&plan, cluster).unwrap_or_else(|_| cluster.all_nodes().clone());

    let no_room = Room { pods: 0, free: Resources::default() };
    plan.rules.filters = others.into_iter().filter(|filter| filter.rule.check_room(&no_room).is_some()).collect();
    let mut with_room = meant_for.clone();
    for short in plan.rules.filters.iter().filter_map(|filter| filter.rule.failing(cluster, false)).flatten() {
        with_room.subtract(&short);
    }
    Size { plan, count: 1, meant_for, with_room }
}
