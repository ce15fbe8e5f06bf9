//! One drain, as `kubectl drain --ignore-daemonsets --delete-emptydir-data` goes about it.
//!
//! All nodes are cordoned first, and then emptied one after another. An eviction that is refused is tried again once the
//! cluster has come to rest.

use std::sync::Arc;

use foldhash::HashSet;
use saihai_engine::NodeId;
use saihai_manifests::WorkloadName;
use saihai_objects::{Effect, Key, Pod, Taint, Text, UNSCHEDULABLE_TAINT};

use super::{Drain, DrainedPod, Fate};
use crate::control_plane::budgets::Corrections;
use crate::placing::is_tied_to_node;
use crate::{EvictionReason, Progress, Warning, World};

/// Of the workloads that are short before a drain, this many get a warning.
const MAX_NAMED: usize = 5;

/// Trying every stuck replacement again after each eviction takes quadratic time. Past this many, a drain is in a hurry.
const MAX_RETRIED: usize = 100;

/// What a drain knows besides the cluster.
struct Course {
    corrections: Corrections,
    /// The pods that waited before it began. They are tried again after each eviction, even in a hurry.
    waiting_before: HashSet<Key>,
    may_hurry: bool,
    /// Whether replacements that fit nowhere now wait until all nodes have had a turn.
    has_hurried: bool,
}

/// A pod that was on a node when its turn came.
struct Resident {
    pod: Arc<Pod>,
    /// Why it is still there.
    blocker: Option<String>,
    budget: Option<Text>,
}

impl Resident {
    fn new(pod: &Arc<Pod>) -> Self {
        Self { pod: pod.clone(), blocker: None, budget: None }
    }
}

impl World {
    /// Places what waits. Returns the progress bar, which from then on counts drains and not pods.
    pub(super) fn prepare_for_drains(&mut self) -> Progress {
        self.stands_in_for_other_schedulers = true;
        self.settle(true);
        self.warnings.extend(self.stuck_changes().into_iter().map(Warning::ShortAlready).take(MAX_NAMED));
        // A drain makes room only on cordoned nodes, so these need not be tried again in each.
        let cordon = Taint { key: UNSCHEDULABLE_TAINT.into(), value: Text::default(), effect: Effect::NoSchedule };
        self.set_aside(|tried| tried.is_rejected_node_by_node && !cordon.is_tolerated_by(&tried.pod.spec.tolerations));
        std::mem::replace(&mut self.progress, Box::new(|_, _| {}))
    }

    /// To be called in a rehearsal of its own.
    pub(super) fn drain_nodes(&mut self, name: &str, nodes: &[NodeId]) -> Drain {
        // A hurry can let pods fall otherwise, so it is never trusted to say that a drain is safe.
        let stands = |(drain, has_hurried): &(Drain, bool)| !(drain.safe && *has_hurried);
        let outcome = self.rehearse_or_keep(|world| world.drain_once(name, nodes, true), stands);
        if !stands(&outcome) {
            return self.drain_once(name, nodes, false).0;
        }
        let (drain, has_hurried) = outcome;
        if has_hurried {
            self.warn(Warning::HurriedDrain(MAX_RETRIED));
        }
        drain
    }

    /// Also returns whether it hurried.
    fn drain_once(&mut self, name: &str, nodes: &[NodeId], may_hurry: bool) -> (Drain, bool) {
        let earlier_evictions = self.evicted.len();
        let groups_short_before = self.cluster().groups_short_of_min_resources();
        let pods: Vec<Arc<Pod>> = nodes.iter().flat_map(|&node| self.cluster().node(node).pods().cloned()).collect();
        let waiting_before = self.pending.iter().map(|pod| pod.meta.key()).collect();
        let course =
            &mut Course { corrections: self.budget_corrections(&pods), waiting_before, may_hurry, has_hurried: false };
        nodes.iter().for_each(|&node| self.edit_node(node, |node| node.unschedulable = true));
        let mut residents = self.empty_nodes(nodes, course);

        // A pod that was evicted twice is listed once.
        let mut listed = HashSet::default();
        residents.retain(|resident| listed.insert(resident.pod.meta.key()));
        let names: Vec<Text> = nodes.iter().map(|&node| self.cluster().node(node).name().clone()).collect();
        let drained: HashSet<&Text> = names.iter().collect();
        let short = self.workloads_left_short(&drained);
        let mut pods: Vec<DrainedPod> = residents.into_iter().map(|own| self.fate_of(own, &drained, &short)).collect();
        pods.sort_by_key(|pod| pod.outcome);
        let mut preempted = self.evicted[earlier_evictions..].to_vec();
        preempted.retain(|eviction| eviction.reason == EvictionReason::Preempted);

        let groups_short = self.cluster().groups_short_of_min_resources();
        let groups_short = groups_short.difference(&groups_short_before).map(|id| format!("PodGroup {id}"));
        let short = Vec::from_iter(short.iter().map(ToString::to_string).chain(groups_short));
        let safe = preempted.is_empty() && short.is_empty() && pods.iter().all(|pod| pod.outcome.is_harmless());
        (Drain { name: name.into(), nodes: names, safe, pods, preempted, short }, course.has_hurried)
    }

    fn empty_nodes(&mut self, nodes: &[NodeId], course: &mut Course) -> Vec<Resident> {
        let set_aside_before = self.plane.set_aside.len();
        let mut by_node: Vec<Vec<Resident>> = Vec::new();
        for &node in nodes {
            let pods = self.cluster().node(node).pods();
            let residents = by_node.push_mut(pods.map(Resident::new).collect());
            self.evict_all(residents.iter_mut().filter(|own| !is_tied_to_node(&own.pod)).collect(), course);
        }
        // What was set aside may fit by now, and so let a budget allow more.
        while self.plane.set_aside.len() > set_aside_before {
            self.take_back(set_aside_before);
            self.settle(true);
            self.set_aside(|_| true);
            let evictions_before = self.evicted.len();
            for residents in &mut by_node {
                self.evict_all(residents.iter_mut().filter(|own| own.blocker.is_some()).collect(), course);
            }
            if self.evicted.len() == evictions_before {
                self.take_back(set_aside_before);
            }
        }
        let names = nodes.iter().map(|&node| self.cluster().node(node).name());
        let finished = names.filter_map(|name| self.plane.held_finished_pods.get(name)).flatten();
        let held =
            |pod: &Arc<Pod>| Resident { blocker: self.lingering(pod).map(|why| why.to_string()), ..Resident::new(pod) };
        by_node.into_iter().flatten().chain(finished.map(held)).collect()
    }

    /// Notes for each pod that does not go why it doesn't.
    fn evict_all(&mut self, mut left: Vec<&mut Resident>, course: &mut Course) {
        loop {
            let count_before = left.len();
            left.retain_mut(|resident| {
                resident.blocker = self.try_to_evict(resident, &course.corrections).err();
                resident.blocker.is_some()
            });
            if left.len() == count_before {
                return;
            }
            self.settle(true);
            course.has_hurried |= course.may_hurry && self.pending.len() > course.waiting_before.len() + MAX_RETRIED;
            if course.has_hurried {
                self.set_aside(|tried| !course.waiting_before.contains(&tried.pod.meta.key()));
            }
        }
    }

    /// The error is why kubectl would go on waiting for the pod.
    fn try_to_evict(
        &mut self,
        Resident { pod, budget, .. }: &mut Resident,
        corrections: &Corrections,
    ) -> Result<(), String> {
        // Its own controller may have deleted it meanwhile.
        if self.cluster().placed_pod(&pod.meta.key()).is_none_or(|current| current.node_name != pod.node_name) {
            return Ok(());
        }
        if let Err(refusal) = self.check_eviction(pod, corrections) {
            *budget = refusal.budget().cloned();
            return Err(refusal.to_string());
        }
        if let Some(why) = self.lingering(pod) {
            return Err(why.to_string());
        }
        self.evict(pod, EvictionReason::Drained, 0);
        Ok(())
    }

    fn fate_of(
        &self,
        Resident { pod, blocker, budget }: Resident,
        drained: &HashSet<&Text>,
        short: &[WorkloadName],
    ) -> DrainedPod {
        let key = pod.meta.key();
        let is_evicted = !is_tied_to_node(&pod) && blocker.is_none();
        let successor = self.cluster().placed_pod(&key).filter(|_| is_evicted && !pod.meta.is_terminating());
        let attempt = self.plane.last_attempt(&key);
        let (outcome, message) = match (successor, self.plane.owner_of(&pod)) {
            _ if is_tied_to_node(&pod) => (Fate::Stays, None),
            _ if blocker.is_some() => (Fate::Blocked, blocker),
            _ if pod.meta.is_terminating() => (Fate::Stays, Some("it is terminating already".into())),
            (_, None) => (Fate::NoController, Some("nothing would make it again".into())),
            (Some(successor), Some(owner)) if drained.contains(&successor.node_name) => {
                let why = if attempt.is_some() { "tolerates the cordon" } else { "names the node in its template" };
                (Fate::ComesBack, Some(format!("{owner} {why}")))
            }
            (Some(_), _) => {
                let gang = self.gang_around(&pod).filter(|gang| gang.min_members > 1);
                (Fate::Moves, gang.map(|gang| format!("the job of its pod group {} may have to start over", gang.id)))
            }
            (None, Some(owner)) if !short.contains(&owner) => {
                (Fate::Moves, Some(format!("{owner} has enough pods without it")))
            }
            (None, Some(_)) => match attempt {
                Some(tried) => (Fate::Unschedulable, tried.message.clone()),
                None => (Fate::NotReplaced, self.why_not_replaced(&pod)),
            },
        };
        DrainedPod {
            namespace: key.namespace,
            name: key.name,
            from: pod.node_name.clone(),
            outcome,
            node: successor.map(|successor| successor.node_name.clone()),
            message,
            workload: self.plane.owner_of(&pod).unwrap_or_else(|| WorkloadName::of(&pod)),
            budget,
            loses_empty_dir: pod.spec.has_empty_dir && outcome != Fate::Stays,
        }
    }
}
