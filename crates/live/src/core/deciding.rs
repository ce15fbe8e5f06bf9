//! Taking pods from the queue, and acting on the answers of the engine and the extenders.

use std::sync::Arc;
use std::time::Duration;

use saihai_engine::queue::{Instant, Parking, Ticket, is_same_request};
use saihai_engine::{
    Admission, Cluster, Decision, ExtenderAdvice, FitError, FollowUp, Nomination, Preemption, Release, Remedy,
};
use saihai_objects::{Pod, Text};

use super::consultations::{Consulting, is_outdated};
use super::{Attempt, AttemptError, Core, ExtenderAnswer, Timer};
use crate::jobs::{Event, EventReason, Job};
use crate::metrics::AttemptResult;
use crate::{decision_log, extenders};

/// After this many decisions the driver gets a turn, however they came out.
const MAX_BATCH: usize = 256;

/// The reasons of a PodScheduled condition.
pub(super) const UNSCHEDULABLE: &str = "Unschedulable";
pub(super) const SCHEDULER_ERROR: &str = "SchedulerError";

impl Core {
    /// Returns whether there is more to decide at once.
    pub(super) fn decide_some(&mut self, now: Instant) -> bool {
        // Deciding in runs, and not one pod for each binding sent, keeps the index in the processor's cache.
        if self.outbox.urgent_count() > self.settings.lookahead / 2 {
            return false;
        }
        for _ in 0..MAX_BATCH {
            if self.outbox.urgent_count() >= self.settings.lookahead {
                return false;
            }
            let Some(ticket) = self.scheduling.queue.pop(now) else { return false };
            self.begin(Attempt { ticket, started: now }, now);
        }
        true
    }

    fn begin(&mut self, attempt: Attempt, now: Instant) {
        let pod = &attempt.ticket.pod;
        match self.scheduling.scheduler.admit(pod) {
            Admission::OtherScheduler => {}
            Admission::Held(_, rejectors) => self.scheduling.park(attempt.ticket, Parking::Held(rejectors), now),
            Admission::Admitted if let Some(id) = self.scheduling.scheduler.gang_of(pod) => {
                self.begin_gang(&id, attempt.ticket, now)
            }
            Admission::Admitted if self.preemptions.is_evicting_for(pod) => self.preemptions.hold(attempt),
            Admission::Admitted if self.consultations.is_needed_for(pod) => self.consultations.ask_about_nodes(attempt),
            Admission::Admitted => self.decide(attempt, None, now),
        }
    }

    fn decide(&mut self, mut attempt: Attempt, advice: Option<Arc<ExtenderAdvice>>, now: Instant) {
        let pod = &attempt.ticket.pod;
        let profile = &self.metrics.profiles[self.scheduling.profile_index(pod)];
        // This is the only clock that the core reads. It feeds metrics, and no choice.
        let stopwatch = std::time::Instant::now();
        let record_time = |fits: bool| {
            let elapsed = stopwatch.elapsed();
            self.metrics.algorithm.observe(elapsed.as_secs_f64());
            profile.decided(fits, elapsed);
            elapsed
        };
        let decision = self.scheduling.scheduler.decide(pod, advice.as_ref());
        self.metrics.report_mismatch(self.scheduling.scheduler.take_mismatch());
        self.has_decided_since_draw = true;
        if tracing::enabled!(tracing::Level::TRACE) {
            decision_log::write(&mut self.scheduling.scheduler, pod, advice.as_ref(), &decision);
        }
        match decision {
            Decision::Fits(placement) => {
                let assumed = self.scheduling.assume(pod, &placement);
                record_time(true);
                self.scheduling.queue.wake_next_peer(&mut attempt.ticket);
                self.reports.cancel(&assumed.meta.key());
                self.scheduling.announce(None, Some(&assumed.clone().into()));
                self.bindings.start(attempt, assumed, placement.reservation, &mut self.outbox, now);
            }
            Decision::Unschedulable(failure) => {
                let elapsed = record_time(false);
                profile.attempt(AttemptResult::Unschedulable, now - attempt.started + elapsed);
                self.on_unschedulable(attempt.ticket, failure, advice.as_deref(), now);
            }
            Decision::Unsupported(unsupported) => {
                record_time(false);
                self.reports.report(pod, SCHEDULER_ERROR, unsupported.to_string(), None, &mut self.outbox, now);
                self.scheduling.park(attempt.ticket, Parking::Unsupported, now);
            }
            Decision::Error(error) => {
                record_time(false);
                self.fail(attempt, AttemptError::Engine(error), now);
            }
        }
    }

    /// Ends an attempt in an error. The pod is tried again after its backoff.
    pub(super) fn fail(&mut self, Attempt { ticket, started }: Attempt, error: AttemptError, now: Instant) {
        let pod = &ticket.pod;
        let message = error.to_string();
        tracing::warn!(pod = %pod.meta.key(), error = message, "Cannot schedule a pod; will try again");
        self.metrics.profiles[self.scheduling.profile_index(pod)].attempt(AttemptResult::Error, now - started);
        self.metrics.queued("backoff", "ScheduleAttemptFailure", 1);
        self.scheduling.withdraw_nomination(&pod.meta.key());
        self.reports.report(pod, SCHEDULER_ERROR, message, Some(Text::default()), &mut self.outbox, now);
        self.scheduling.queue.retry(ticket, now);
        // The fault may lie with the node, so the next attempt must have a fair chance of another.
        self.redraw_ties();
    }

    fn on_unschedulable(
        &mut self,
        mut ticket: Ticket,
        mut failure: FitError,
        advice: Option<&ExtenderAdvice>,
        now: Instant,
    ) {
        let key = ticket.pod.meta.key();
        tracing::debug!(pod = %key, reasons = failure.message, "A pod fits nowhere");
        if failure.tried_preemption {
            self.metrics.preemption_attempts.inc();
        }
        let nominated_node = match std::mem::take(&mut failure.remedy) {
            Remedy::Preempt(candidates) if advice.is_some_and(|advice| advice.wants_all_preemptions) => {
                let attempt = Attempt { ticket, started: now };
                return self.consultations.ask_about_preemption(
                    attempt,
                    failure,
                    candidates,
                    self.scheduling.cluster(),
                );
            }
            remedy => self.apply_remedy(&mut ticket, remedy, &failure.message, now),
        };
        // A nominated pod was told why it waits when it was nominated.
        let is_nominated = match &nominated_node {
            Some(node) => !node.is_empty(),
            None => self.cluster().nominated_node(&key).is_some(),
        };
        if !is_nominated {
            self.reports.report(&ticket.pod, UNSCHEDULABLE, failure.message, nominated_node, &mut self.outbox, now);
        }
        self.metrics.queued("unschedulable", "ScheduleAttemptFailure", 1);
        let parking = match failure.retry_at {
            Some(at) => {
                let seconds = at.0.saturating_sub(self.cluster().now.0).max(1);
                Parking::RejectedUntil(failure.rejectors, now + Duration::from_secs(seconds as u64))
            }
            None => Parking::Rejected(failure.rejectors),
        };
        self.scheduling.park(ticket, parking, now);
    }

    /// Returns the pod's new nominated node: an empty name if it has lost it, and `None` if nothing has changed.
    fn apply_remedy(&mut self, ticket: &mut Ticket, remedy: Remedy, message: &str, now: Instant) -> Option<Text> {
        let pod = ticket.pod.clone();
        let FollowUp { nomination, victims, outranked, withdrawn, deallocation } =
            self.scheduling.scheduler.act_on(&pod, remedy);
        for nominee in withdrawn {
            self.scheduling.announce(Some(&nominee.into()), None);
        }
        self.turn_out(outranked);
        if let Some(deallocation) = deallocation {
            self.outbox.push_job(Job::Patch(deallocation.patch));
        }
        match nomination {
            Nomination::Unchanged => None,
            Nomination::Cleared => Some(Text::default()),
            Nomination::Set(node) => {
                tracing::debug!(pod = %pod.meta.key(), %node, victims = victims.len(), "Preempting");
                self.scheduling.queue.wake_next_peer(ticket);
                self.reports.report(&pod, UNSCHEDULABLE, message.into(), Some(node.clone()), &mut self.outbox, now);
                self.evict_for(&pod, victims, now);
                Some(node)
            }
        }
    }

    /// Has nominees that lost their room tried again.
    pub(super) fn turn_out(&mut self, outranked: Vec<Arc<Pod>>) {
        for nominee in outranked {
            if self.scheduling.gangs.vacancies.iter().any(|vacancy| Arc::ptr_eq(&vacancy.stand_in, &nominee)) {
                continue;
            }
            self.reports.report_lost_nomination(&nominee, &mut self.outbox);
            self.scheduling.queue.wake(&nominee.meta.key());
        }
    }

    pub(super) fn evict_for(&mut self, preemptor: &Arc<Pod>, victims: Vec<Arc<Pod>>, now: Instant) {
        self.metrics.preemption_victims.observe(victims.len() as f64);
        let victims = Vec::from_iter(victims.into_iter().filter(|victim| !self.spare(victim, preemptor, now)));
        self.preemptions.start(preemptor, victims.into_iter(), &mut self.outbox);
    }

    /// Whether the victim needs no deletion. From Kubernetes 1.35 one that is terminating is left alone, and from 1.36
    /// one that is not bound yet goes back to the queue.
    fn spare(&mut self, victim: &Pod, preemptor: &Arc<Pod>, now: Instant) -> bool {
        let release = self.cluster().features().release;
        if release >= Release::V1_36
            && let Some(aborted) = self.bindings.interrupt(victim, &mut self.scheduling, &mut self.outbox)
        {
            let (preemptor, node) = (preemptor.clone(), victim.node_name.clone());
            // The preemptor is not parked yet, so the room that comes free would not wake it.
            self.timers.set(now, Timer::WakePod(preemptor.meta.key()));
            let profile = preemptor.scheduler_name().into();
            let reason = EventReason::Preempted { preemptor, node, is_requeued: true };
            self.outbox.record(Event { profile, ..Event::of(victim, reason, now) });
            self.return_to_queue(aborted, now);
            return true;
        }
        release >= Release::V1_35 && victim.meta.is_terminating()
    }

    /// `sent` is the pod as it was when the extenders were called.
    pub fn on_extender_answer(&mut self, sent: &Pod, answer: Result<ExtenderAnswer, extenders::Error>, now: Instant) {
        if let Some(consulting) = self.consultations.finish_call(sent) {
            let is_usable = is_same_request(sent, &consulting.attempt.ticket.pod) && self.role.may_act();
            match answer {
                Err(error) => self.fail(consulting.attempt, AttemptError::Extender(error), now),
                Ok(_) if !is_usable => self.scheduling.queue.requeue(consulting.attempt.ticket, now),
                Ok(ExtenderAnswer::Advice(advice)) => self.on_advice(consulting.attempt, advice, now),
                Ok(ExtenderAnswer::Candidates(candidates)) => self.on_candidates(consulting, candidates, now),
            }
        }
    }

    fn on_advice(&mut self, attempt: Attempt, advice: ExtenderAdvice, now: Instant) {
        let feasible = self.scheduling.scheduler.shortlist(&attempt.ticket.pod);
        if is_outdated(&advice, &feasible) {
            self.scheduling.queue.requeue(attempt.ticket, now);
        } else {
            self.decide(attempt, Some(Arc::new(advice)), now);
        }
    }

    fn on_candidates(&mut self, consulting: Consulting, mut candidates: Vec<Preemption>, now: Instant) {
        let ticket = consulting.attempt.ticket;
        let Some(failure) = consulting.failure else { return self.scheduling.queue.requeue(ticket, now) };
        candidates.retain(|candidate| is_still_possible(candidate, self.cluster()));
        let remedy = if candidates.is_empty() { Remedy::WithdrawNomination } else { Remedy::Preempt(candidates) };
        // The queue did not see the changes that came while the pod was with the extenders, so it is tried again.
        self.timers.set(now + self.settings.config.backoff.max, Timer::WakePod(ticket.pod.meta.key()));
        // Its attempt at preemption was counted before the extenders were asked.
        self.on_unschedulable(ticket, FitError { remedy, tried_preemption: false, ..failure }, None, now);
    }
}

/// Whether the node is still there, and the victims too.
fn is_still_possible(Preemption { node, victims, .. }: &Preemption, cluster: &Cluster) -> bool {
    let is_there =
        |victim: &Arc<Pod>| cluster.placed_pod(&victim.meta.key()).is_some_and(|pod| pod.meta.uid == victim.meta.uid);
    cluster.node_id(node).is_some() && victims.iter().all(is_there)
}
