//! Carrying out a preemption, off the path of decisions.

use std::sync::Arc;

use saihai_engine::Preemption;
use saihai_engine::plugins::default_preemption::PREEMPTION_BY_SCHEDULER;
use saihai_engine::queue::Instant;
use saihai_objects::{Condition, DISRUPTION_TARGET, Key, Pod, Text, Time};

use super::jobs::Pending;
use super::{Attempt, Core, Event, Happening, Job, Setback, Stage, TICK, Timer};

/// The pod as the watch will soon show it. Until then, its preemptor could take it for unharmed and pick others.
pub(super) fn as_evicted(pod: &Pod, now: Time) -> Arc<Pod> {
    let mut pod = pod.clone();
    pod.meta.deletion_timestamp.get_or_insert(now);
    if pod.status.condition(DISRUPTION_TARGET).is_none() {
        let mark = Condition {
            kind: DISRUPTION_TARGET.into(),
            status: "True".into(),
            reason: PREEMPTION_BY_SCHEDULER.into(),
            ..Condition::default()
        };
        pod.status.conditions = pod.status.conditions.iter().cloned().chain([mark]).collect();
    }
    Arc::new(pod)
}

impl Core {
    /// Whether the node is still there, with the victims on it.
    pub(super) fn is_still_apt(&self, Preemption { node, victims, .. }: &Preemption) -> bool {
        let is_there = |victim: &Arc<Pod>| {
            self.scheduler.cluster.placed_pod(&victim.meta.key()).is_some_and(|pod| pod.meta.uid == victim.meta.uid)
        };
        self.scheduler.cluster.node_id(node).is_some() && victims.iter().all(is_there)
    }

    /// Holds the room for the pod, and starts to evict its victims. Returns the node.
    pub(super) fn preempt(
        &mut self,
        pod: &Arc<Pod>,
        Preemption { node, victims, .. }: Preemption,
        message: &str,
    ) -> Text {
        let Some(id) = self.scheduler.cluster.node_id(&node) else { return node };
        tracing::debug!(pod = %pod.meta.key(), %node, victims = victims.len(), "Preempting");
        self.metrics.preemption_victims.observe(victims.len() as f64);
        let outranked =
            self.scheduler.cluster.node(id).nominees.iter().filter(|nominee| nominee.priority < pod.priority());
        for nominee in outranked.map(|nominee| nominee.pod.clone()).collect::<Vec<_>>() {
            self.withdraw_nomination(&nominee.meta.key());
            self.report_lost_nomination(&nominee);
            self.queue.wake(&nominee.meta.key());
        }
        self.withdraw_nomination(&pod.meta.key());
        self.scheduler.cluster.nominate(pod.clone(), id);
        self.report(pod, "Unschedulable", message.into(), Some(node.clone()));
        *self.evicting.entry(pod.meta.key()).or_insert(0) += victims.len();
        let evictions = victims.into_iter().map(|victim| Job::Evict { victim, preemptor: Some(pod.clone()) });
        self.outbox.urgent.extend(evictions.map(Pending::Ready));
        node
    }

    pub(super) fn withdraw_nomination(&mut self, key: &Key) {
        if self.scheduler.cluster.has_nominees()
            && let Some(held) = self.scheduler.cluster.withdraw_nomination(key)
        {
            self.announce(Some(&held.into()), None);
        }
    }

    pub(super) fn on_eviction(
        &mut self,
        victim: Arc<Pod>,
        preemptor: Option<Arc<Pod>>,
        outcome: Result<(), Setback>,
        now: Instant,
    ) {
        // A conflict, or a patch that is invalid, means that the name is another pod's by now.
        let is_gone = matches!(outcome, Err(Setback { code: Some(404 | 409 | 422), .. }));
        if let (Err(setback), false) = (&outcome, is_gone) {
            tracing::warn!(pod = %victim.meta.key(), error = setback.message, "Cannot evict a pod");
        }
        let Some(preemptor) = preemptor else {
            if outcome.is_err() && !is_gone {
                self.taint_deadlines.insert(victim.meta.key(), now + 2 * TICK);
                self.set_timer(now + 2 * TICK, Timer::Taint(victim.meta.key()));
            }
            return;
        };
        let current =
            self.scheduler.cluster.placed_pod(&victim.meta.key()).filter(|pod| pod.meta.uid == victim.meta.uid);
        if let Some(current) = current.filter(|_| outcome.is_ok() || is_gone).cloned() {
            self.evicted.insert(victim.meta.uid.clone());
            let marked = as_evicted(&current, self.scheduler.cluster.now);
            self.scheduler.cluster.apply(marked.clone());
            self.announce(Some(&current.into()), Some(&marked.into()));
        }
        let key = preemptor.meta.key();
        if outcome.is_ok() {
            let profile = preemptor.scheduler_name().into();
            self.record(Event {
                profile,
                ..Event::of(&victim, Happening::Preempted(preemptor.clone(), victim.node_name.clone()))
            });
        } else if !is_gone {
            // Without its nomination it may preempt afresh, though other victims are on their way out.
            self.withdraw_nomination(&key);
            self.set_timer(now + self.settings.config.backoff.initial, Timer::Wake(key.clone()));
        }
        if self.evicting.get_mut(&key).is_some_and(|left| std::mem::replace(left, *left - 1) == 1) {
            self.evicting.remove(&key);
            if self.attempts.get(&key).is_some_and(|attempt| matches!(attempt.stage, Stage::AwaitingEvictions))
                && let Some(Attempt { ticket, .. }) = self.attempts.remove(&key)
            {
                self.queue.requeue(ticket, now);
            }
            self.hurry_nominees(&victim.node_name);
        }
    }

    /// Once a node's victims have all gone, the pods that hold room there go first among their priority.
    pub(super) fn hurry_nominees(&mut self, node: &str) {
        let Some(info) = self.scheduler.cluster.node_named(node).filter(|info| !info.nominees.is_empty()) else {
            return;
        };
        if !info.pods().any(|pod| self.evicted.contains(&pod.meta.uid)) {
            let keys = info.nominees.iter().map(|nominee| nominee.pod.meta.key());
            keys.filter(|key| !self.evicting.contains_key(key)).for_each(|key| self.queue.hurry(&key));
        }
    }
}
