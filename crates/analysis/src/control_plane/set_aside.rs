//! Pending pods that the scheduler does not try for now.

use std::sync::Arc;

use saihai_engine::cluster::{LabelIndex, PodMatcher};
use saihai_objects::{Node, Pod};

use crate::new_nodes::is_open_to;
use crate::placing::is_tied_to_node;
use crate::{Outcome, Tried, World};

/// Budgets still count them, so they can be found by their labels.
#[derive(Default)]
pub struct SetAside {
    pods: Vec<Arc<Pod>>,
    by_label: LabelIndex,
}

impl SetAside {
    pub fn len(&self) -> usize {
        self.pods.len()
    }

    pub fn matching(&self, matcher: &PodMatcher) -> impl Iterator<Item = &Arc<Pod>> {
        let places = self.by_label.candidates(matcher.namespaces.as_deref(), &matcher.selector);
        let places = places.unwrap_or_else(|| (0..self.pods.len()).collect());
        places.into_iter().map(|place| &self.pods[place]).filter(|pod| matcher.matches(pod))
    }
}

impl World {
    /// Stops trying the pending pods of whose last attempt `is_chosen` says so.
    pub(crate) fn set_aside(&mut self, is_chosen: impl Fn(&Tried) -> bool) {
        for pod in std::mem::take(&mut self.pending) {
            if self.plane.last_attempt(&pod.meta.key()).is_some_and(&is_chosen) {
                let SetAside { pods, by_label } = &mut self.plane.set_aside;
                by_label.insert(pods.len(), &pod.meta.namespace, &pod.meta.labels);
                pods.push(pod);
            } else {
                self.pending.push(pod);
            }
        }
    }

    /// The pending pods that an empty copy of some node might take. They would take room on a node that is added.
    pub(crate) fn pods_waiting_for_room(&self) -> Vec<Arc<Pod>> {
        let mut answers = foldhash::HashMap::default();
        let could_use = |pod: &Pod, node: &Node| {
            let (requests, size) = (pod.spec.requests(), &node.allocatable);
            requests.cpu <= size.cpu && requests.memory <= size.memory && is_open_to(node, pod)
        };
        let waits = |pod: &&Arc<Pod>| {
            let is_rejected =
                self.plane.last_attempt(&pod.meta.key()).is_some_and(|own| own.outcome == Outcome::Unschedulable);
            let has_a_kind_of_node = || self.cluster().nodes().any(|(_, info)| could_use(pod, &info.node));
            is_rejected
                && !is_tied_to_node(pod)
                && *answers.entry(self.signature(pod)).or_insert_with(has_a_kind_of_node)
        };
        self.pending.iter().filter(waits).cloned().collect()
    }

    /// Makes all but the first `kept` pending again. A rehearsal must do so with those that it has set aside.
    pub(crate) fn take_back(&mut self, kept: usize) {
        let SetAside { pods, by_label } = &mut self.plane.set_aside;
        let mut taken = pods.split_off(kept);
        (kept..).zip(&taken).for_each(|(place, pod)| by_label.remove(place, &pod.meta.namespace, &pod.meta.labels));
        taken.retain(|pod| self.is_still_waiting(pod));
        self.pending.splice(0..0, taken);
    }

    /// Of a pod that has been tried: whether it has neither been placed since, nor deleted by its controller.
    pub(crate) fn is_still_waiting(&self, pod: &Arc<Pod>) -> bool {
        let attempt = self.plane.last_attempt(&pod.meta.key());
        attempt.is_some_and(|tried| tried.node.is_none() && Arc::ptr_eq(&tried.pod, pod))
    }
}
