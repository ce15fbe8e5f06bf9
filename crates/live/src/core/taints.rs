//! Evicting pods for NoExecute taints, where kube-controller-manager does not.

use std::sync::Arc;
use std::time::Duration;

use saihai_engine::queue::Instant;
use saihai_objects::{Key, Pod, seconds_until_eviction};

use super::jobs::Pending;
use super::{Core, Event, Happening, Job, TICK, Timer};

/// A toleration for longer than this, some ten years, counts as one for ever.
const MAX_SECONDS: i64 = 300_000_000;

impl Core {
    fn seconds_left(&self, pod: &Pod) -> Option<i64> {
        let node = &self.scheduler.cluster.node_named(&pod.node_name)?.node;
        seconds_until_eviction(&node.taints, &pod.spec.tolerations)
            .filter(|seconds| *seconds < MAX_SECONDS && !pod.meta.is_terminating())
    }

    pub(super) fn review_taints_of(&mut self, node: &str, now: Instant) {
        let info = self.scheduler.cluster.node_named(node).filter(|_| self.settings.evicts_for_taints);
        let is_bound = |pod: &&Arc<Pod>| !self.attempts.contains_key(&pod.meta.key());
        let pods: Vec<Arc<Pod>> = info.into_iter().flat_map(|info| info.pods()).filter(is_bound).cloned().collect();
        pods.iter().for_each(|pod| self.review_taints(pod, now));
    }

    /// As upstream, a running timer is neither shortened nor extended, except by a taint that is not tolerated at all.
    pub(super) fn review_taints(&mut self, pod: &Pod, now: Instant) {
        if !self.settings.evicts_for_taints {
            return;
        }
        let key = pod.meta.key();
        match (self.seconds_left(pod), self.taint_deadlines.get(&key)) {
            (None, Some(_)) => {
                self.taint_deadlines.remove(&key);
                if self.is_leading && !pod.meta.is_terminating() {
                    self.record(Event::of(pod, Happening::TaintEviction { is_cancelled: true }));
                }
            }
            (Some(seconds), running) if running.is_none_or(|at| seconds == 0 && *at > now) => {
                let at = now + Duration::from_secs(seconds.unsigned_abs());
                self.taint_deadlines.insert(key.clone(), at);
                self.set_timer(at, Timer::Taint(key));
            }
            _ => {}
        }
    }

    pub(super) fn on_taint_deadline(&mut self, key: &Key, now: Instant) {
        if self.taint_deadlines.get(key).is_none_or(|at| *at > now) {
            return;
        }
        if !(self.is_leading && self.is_synced) {
            return self.set_timer(now + TICK, Timer::Taint(key.clone()));
        }
        match self.scheduler.cluster.placed_pod(key).filter(|pod| self.seconds_left(pod).is_some()).cloned() {
            Some(victim) => {
                self.record(Event::of(&victim, Happening::TaintEviction { is_cancelled: false }));
                self.outbox.urgent.push_back(Pending::Ready(Job::Evict { victim, preemptor: None }));
            }
            None => drop(self.taint_deadlines.remove(key)),
        }
    }
}
