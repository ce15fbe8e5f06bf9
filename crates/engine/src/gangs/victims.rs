//! The pods that could leave for a gang, in units that go or stay together.
//!
//! Their order must equal that of `../preemption/podgrouppreemption.go`.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashSet;
use saihai_objects::{Key, Pod, Time};

use super::gang::{Gang, GangId};
use crate::cluster::Resident;
use crate::plugins::default_preemption::Budgets;
use crate::{Cluster, NodeId};

/// Which pods may be taken off their nodes.
#[derive(Clone, Copy)]
pub struct Removable<'a> {
    pub up_to_priority: i32,
    pub test: &'a dyn Fn(&Pod) -> bool,
}

pub(super) struct Unit {
    pub pods: Vec<Arc<Pod>>,
    pub violates_budget: bool,
    priority: i32,
}

/// The gang of a placed pod, with all its placed pods, if those go together.
pub(super) fn whole_gang_of(pod: &Pod, cluster: &Cluster) -> Option<(Gang, Vec<Arc<Pod>>)> {
    cluster.ledger()?;
    let id = GangId::of(pod).filter(|_| !pod.meta.is_terminating())?;
    let gang = Gang::read(&id, &[Arc::new(pod.clone())], cluster).ok().filter(|gang| gang.goes_whole)?;
    Some((gang, cluster.placed_members(&id).cloned().collect()))
}

/// The victims, and after them the rest of each gang that goes whole.
pub(crate) fn with_whole_gangs(mut victims: Vec<Arc<Pod>>, cluster: &Cluster) -> Vec<Arc<Pod>> {
    let mut known: HashSet<Key> = victims.iter().map(|victim| victim.meta.key()).collect();
    let gangs = Vec::from_iter(victims.iter().filter_map(|victim| whole_gang_of(victim, cluster)));
    victims.extend(gangs.into_iter().flat_map(|(_, pods)| pods).filter(|pod| known.insert(pod.meta.key())));
    victims
}

/// The units that have a pod on one of the nodes, in the order in which they are to be spared.
pub(super) fn units_on(nodes: &[NodeId], removable: Removable<'_>, own: &GangId, cluster: &Cluster) -> Vec<Unit> {
    let (mut units, mut gangs_seen) = (Vec::new(), HashSet::default());
    for pod in nodes.iter().flat_map(|&node| cluster.node(node).pods()) {
        let id = GangId::of(pod).filter(|_| !pod.meta.is_terminating());
        if id.as_ref().is_some_and(|id| id == own || gangs_seen.contains(id)) {
            continue;
        }
        let (priority, pods) = match whole_gang_of(pod, cluster) {
            Some((gang, pods)) => {
                gangs_seen.insert(gang.id);
                (gang.priority.or_else(|| pods.iter().map(|pod| pod.priority()).max()).unwrap_or(0), pods)
            }
            None => (pod.priority(), vec![pod.clone()]),
        };
        if priority <= removable.up_to_priority && pods.iter().all(|pod| (removable.test)(pod)) {
            units.push(Unit { pods, priority, violates_budget: false });
        }
    }
    let is_leaving = |unit: &Unit| unit.pods.iter().all(|pod| pod.meta.is_terminating());
    units.sort_by_cached_key(|unit| {
        let is_in_group = unit.pods.iter().any(|pod| GangId::of(pod).is_some());
        let start = unit.pods.iter().map(|pod| pod.status.start_time.unwrap_or(Time(i64::MAX))).min();
        (is_leaving(unit), Reverse((unit.priority, is_in_group, unit.pods.len())), start)
    });
    mark_violations(&mut units, cluster);
    units.sort_by_key(|unit| !unit.violates_budget);
    units
}

fn mark_violations(units: &mut [Unit], cluster: &Cluster) {
    let Some(budgets) = cluster.find_index::<Budgets>() else { return };
    let resident = |pod: &Arc<Pod>| -> Option<&Resident> {
        cluster.node_named(&pod.node_name)?.residents.iter().find(|own| Arc::ptr_eq(&own.pod, pod))
    };
    let staying = units.iter().flat_map(|unit| &unit.pods).filter(|pod| !pod.meta.is_terminating());
    let mut residents = staying.filter_map(resident).collect();
    let count = budgets.move_protected_first(&mut residents);
    let protected: HashSet<Key> = residents[..count].iter().map(|resident| resident.pod.meta.key()).collect();
    for unit in units {
        unit.violates_budget = unit.pods.iter().any(|pod| protected.contains(&pod.meta.key()));
    }
}
