//! The preemptions under way: from the first eviction being queued to the last victim having gone.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use saihai_engine::gangs::GangId;
use saihai_engine::plugins::default_preemption::PREEMPTION_BY_SCHEDULER;
use saihai_engine::queue::Instant;
use saihai_objects::{Condition, DISRUPTION_TARGET, Key, Pod, Text, Time};

use super::Attempt;
use super::scheduling::Scheduling;
use crate::jobs::{Event, EventReason, EvictionOutcome, Job};
use crate::outbox::Outbox;

const MAX_RETRIES: u8 = 10;

#[derive(Default)]
pub(super) struct Preemptions {
    /// For each preemptor, how many of its evictions the API server has yet to answer.
    evictions_left: HashMap<Key, usize>,
    /// Preemptors that the queue woke before those answers had come.
    waiting: HashMap<Key, Attempt>,
    /// The uids of the pods that we have deleted, until the watch shows that they have gone.
    evicted: HashSet<Text>,
    /// By uid, how often the eviction of a gang's member has been sent again.
    retries: HashMap<Text, u8>,
}

impl Preemptions {
    pub fn start(&mut self, preemptor: &Arc<Pod>, victims: impl Iterator<Item = Arc<Pod>>, outbox: &mut Outbox) {
        for victim in victims {
            *self.evictions_left.entry(preemptor.meta.key()).or_insert(0) += 1;
            outbox.push_job(Job::Preempt { victim, preemptor: preemptor.clone() });
        }
    }

    pub fn is_evicting_for(&self, pod: &Pod) -> bool {
        !self.evictions_left.is_empty() && self.evictions_left.contains_key(&pod.meta.key())
    }

    /// Keeps a preemptor out of the queue until its evictions have been answered.
    pub fn hold(&mut self, attempt: Attempt) {
        self.waiting.insert(attempt.ticket.pod.meta.key(), attempt);
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.waiting.keys()
    }

    pub fn attempt_mut(&mut self, key: &Key) -> Option<&mut Attempt> {
        self.waiting.get_mut(key)
    }

    pub fn take_attempt(&mut self, key: &Key) -> Option<Attempt> {
        if self.waiting.is_empty() { None } else { self.waiting.remove(key) }
    }

    /// A watch that lags may show a victim as it was before its eviction. This returns it as it is.
    pub fn with_known_eviction(&self, pod: Arc<Pod>, wall_time: Time) -> Arc<Pod> {
        if self.evicted.contains(&pod.meta.uid) { as_evicted(&pod, wall_time) } else { pod }
    }

    /// Whether a failed eviction is to be sent again. A gang's other members are going, so this one must go too.
    pub fn must_try_again(&mut self, victim: &Pod) -> bool {
        GangId::of(victim).is_some() && {
            let retries = self.retries.entry(victim.meta.uid.clone()).or_insert(0);
            *retries += 1;
            *retries <= MAX_RETRIES
        }
    }

    /// To be called when a pod is taken off its node.
    pub fn forget_victim(&mut self, pod: &Pod) {
        self.evicted.remove(&pod.meta.uid);
    }

    pub fn on_eviction(
        &mut self,
        victim: &Pod,
        preemptor: &Arc<Pod>,
        outcome: EvictionOutcome,
        scheduling: &mut Scheduling,
        outbox: &mut Outbox,
        now: Instant,
    ) {
        let key = preemptor.meta.key();
        self.retries.remove(&victim.meta.uid);
        if outcome == EvictionOutcome::Failed {
            // Without its nomination the pod may preempt afresh, even though other victims are on their way out.
            scheduling.withdraw_nomination(&key);
        } else {
            self.mark_evicted(victim, scheduling);
        }
        if outcome == EvictionOutcome::Deleted {
            let reason = EventReason::Preempted {
                preemptor: preemptor.clone(),
                node: victim.node_name.clone(),
                is_requeued: false,
            };
            outbox.record(Event { profile: preemptor.scheduler_name().into(), ..Event::of(victim, reason, now) });
        }
        let Some(left) = self.evictions_left.get_mut(&key) else { return };
        *left -= 1;
        if *left == 0 {
            self.evictions_left.remove(&key);
            if let Some(attempt) = self.take_attempt(&key) {
                scheduling.queue.requeue(attempt.ticket, now);
            }
            self.hurry_nominees(&victim.node_name, scheduling);
        }
    }

    /// Once a node's victims have all gone, the pods nominated to it go first among those of their priority.
    pub fn hurry_nominees(&self, node: &str, scheduling: &mut Scheduling) {
        let Some(info) = scheduling.scheduler.cluster.node_named(node) else { return };
        if info.nominees.is_empty() || info.pods().any(|pod| self.evicted.contains(&pod.meta.uid)) {
            return;
        }
        for nominee in info.nominees.iter().filter(|nominee| !self.is_evicting_for(&nominee.pod)) {
            scheduling.queue.hurry(&nominee.pod.meta.key());
        }
    }

    /// Until the watch shows the eviction, the preemptor could take the victim for unharmed and pick others.
    fn mark_evicted(&mut self, victim: &Pod, scheduling: &mut Scheduling) {
        let cluster = scheduling.cluster();
        if let Some(current) = cluster.placed_pod(&victim.meta.key()).filter(|pod| pod.meta.uid == victim.meta.uid) {
            self.evicted.insert(victim.meta.uid.clone());
            let marked = as_evicted(current, cluster.now);
            scheduling.apply(marked.into());
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.evictions_left.is_empty() && self.waiting.is_empty() && self.evicted.is_empty()
    }
}

/// The pod as the watch will show it after its eviction.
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

#[cfg(test)]
mod tests {
    use saihai_testbed::{node, pod};

    use super::*;
    use crate::testing::Leader;

    #[test]
    fn a_preemptor_waits_for_its_victim_to_go_and_picks_no_other() {
        let mut leader = Leader::new([
            node("n1").cpu("4").build(),
            pod("a").cpu("2").on("n1").build(),
            pod("b").cpu("2").on("n1").build(),
            pod("urgent").cpu("2").set("spec.priority", 10).build(),
        ]);
        let eviction = leader.jobs_until(0).remove(0);
        let Job::Preempt { victim, .. } = &eviction else { panic!("unexpected {eviction:?}") };
        let victim = victim.meta.name.clone();
        leader.complete(eviction, Ok(None));
        // A lagging watch shows the victim unharmed, and a change to the node wakes the preemptor.
        leader.observe(pod(&victim).cpu("2").on("n1").build());
        leader.observe(node("n1").cpu("4500m").build());
        assert!(leader.jobs_until(15).is_empty());

        leader.delete_pod(&victim);
        assert!(matches!(leader.jobs_until(16)[..], [Job::Bind { .. }]));
    }
}
