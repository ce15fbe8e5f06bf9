//! Acting on the API server's answers.

use std::sync::Arc;

use saihai_engine::Patch;
use saihai_engine::queue::Instant;
use saihai_objects::Pod;

use super::bindings::{Aborted, Verified};
use super::{AttemptError, Core, TICK, Timer};
use crate::jobs::{EvictionOutcome, Job, Outcome, Report};

impl Core {
    pub fn on_bind(&mut self, pod: &Pod, outcome: Outcome, now: Instant) {
        match outcome {
            Ok(_) => self.bindings.note_bound(pod, self.scheduling.profile_index(pod), &mut self.outbox, now),
            Err(failure) => self.bindings.on_bind_failure(pod, failure, now),
        }
    }

    pub fn on_verify(&mut self, pod: &Pod, outcome: Outcome, now: Instant) {
        match self.bindings.on_verify(pod, outcome, &mut self.scheduling, &mut self.outbox, now) {
            Verified::Bound(current) => self.observe_pod(current, now),
            Verified::NotBound(aborted) => self.return_to_queue(aborted, now),
            Verified::Undecided => {}
        }
    }

    pub fn on_pre_bind(&mut self, pod: &Pod, outcome: Outcome, now: Instant) {
        let aborted = self.bindings.on_pre_bind(pod, outcome, &mut self.scheduling, &mut self.outbox, now);
        if let Some(aborted) = aborted {
            self.return_to_queue(aborted, now);
        }
    }

    pub fn on_patch(&mut self, patch: Patch, outcome: Outcome, now: Instant) {
        let Err(failure) = outcome else { return };
        if failure.is_transient {
            self.timers.set(now + TICK, Timer::RetryPatch(patch));
        } else if failure.is_conflict() || failure.is_not_found() {
            tracing::debug!(kind = %patch.kind, object = %patch.key, "The object has changed, so a write is dropped");
        } else {
            tracing::warn!(kind = %patch.kind, object = %patch.key, error = failure.message, "Cannot write");
        }
    }

    pub fn on_report(&mut self, report: Report, outcome: Outcome) {
        let queued = self.scheduling.queue.get(&report.pod.meta.key());
        let is_pod_queued = queued.is_some_and(|pod| pod.meta.uid == report.pod.meta.uid);
        self.reports.finish_writing(report, outcome, is_pod_queued, &mut self.outbox);
    }

    pub fn on_preemption(&mut self, victim: &Pod, preemptor: &Arc<Pod>, outcome: EvictionOutcome, now: Instant) {
        if outcome == EvictionOutcome::Failed && self.preemptions.must_try_again(victim) {
            let job = Job::Preempt { victim: Arc::new(victim.clone()), preemptor: preemptor.clone() };
            return self.timers.set(now + TICK, Timer::RetryEviction(job));
        }
        if outcome == EvictionOutcome::Failed {
            self.timers.set(now + self.settings.config.backoff.initial, Timer::WakePod(preemptor.meta.key()));
            self.redraw_ties();
        }
        self.preemptions.on_eviction(victim, preemptor, outcome, &mut self.scheduling, &mut self.outbox, now);
    }

    pub(super) fn return_to_queue(&mut self, Aborted { attempt, node, error }: Aborted, now: Instant) {
        self.preemptions.forget_victim(&attempt.ticket.pod);
        let pod = attempt.ticket.pod.clone();
        let gang = self.scheduling.scheduler.gang_of(&pod).filter(|_| !matches!(error, Some(AttemptError::Preempted)));
        match error {
            Some(error) => self.fail(attempt, error, now),
            None => self.scheduling.queue.requeue(attempt.ticket, now),
        }
        if let Some(id) = gang {
            self.keep_seat(&id, pod, &node);
        }
    }
}
