//! Taking a whole gang from the queue, and acting on the engine's answer.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use saihai_engine::gangs::{Clearance, Dialect, GangDecision, GangId, NotTried, Seat};
use saihai_engine::queue::{Instant, Parking, Ticket};
use saihai_engine::{Admission, Changes, Decision, FollowUp};
use saihai_objects::{Key, Kind, Pod, Text};

use super::deciding::{SCHEDULER_ERROR, UNSCHEDULABLE};
use super::gangs::{Hold, Problem};
use super::{Attempt, Core};
use crate::jobs::Job;
use crate::metrics::AttemptResult;

/// A gang that waits is tried at least this often, since time alone can make it complete or let it hold room.
const MAX_REST: Duration = Duration::from_secs(60);
/// Controllers make a gang's pods within moments. Only if they don't are those that exist told what they wait for.
const TIME_TO_COMPLETE: Duration = Duration::from_secs(5);
/// Members that come or are woken one by one don't each cause an attempt at a large gang.
const PAUSE_FOR_EACH_MEMBER: Duration = Duration::from_millis(1);
/// After so many failed bindings the members choose their nodes anew, in case the fault lies with a node.
const BINDINGS_ON_ONE_NODE: u32 = 4;

const PATCH_AGAIN_AFTER: Duration = Duration::from_secs(20);

/// The changes that can help any gang: room, domains and the objects that describe it.
fn always_of_interest() -> Changes {
    Changes::NODE | Changes::ROOM | to_groups()
}

fn to_groups() -> Changes {
    Changes::to_any(&Vec::from_iter(Dialect::ALL.into_iter().filter_map(Dialect::kind)))
}

impl Core {
    /// The gang's pods that are in the queue and not gated, in the order in which they are seated.
    pub(super) fn queued_members(&self, id: &GangId) -> Vec<Arc<Pod>> {
        let queued = self.scheduling.gangs.members(id).filter_map(|key| self.scheduling.queue.get(key));
        let is_admitted = |pod: &&Arc<Pod>| self.scheduling.scheduler.admit(pod) == Admission::Admitted;
        let mut members = Vec::from_iter(queued.filter(is_admitted).cloned());
        members.sort_by_key(|pod| (Reverse(pod.priority()), pod.meta.creation_timestamp));
        members
    }

    pub(super) fn wake_due_gangs(&mut self, now: Instant) {
        for id in self.scheduling.gangs.take_due(now) {
            let members = self.queued_members(&id);
            match members.first().map(|first| first.meta.key()) {
                Some(first) if self.scheduling.scheduler.is_part_bound(&id, &members) => {
                    self.scheduling.queue.hurry(&first)
                }
                Some(first) => self.scheduling.queue.wake(&first),
                None => {}
            }
        }
    }

    /// A gang that has only some of its pods on nodes wastes those, so it goes before the others of its priority.
    pub(super) fn hurry_if_part_bound(&mut self, pod: &Arc<Pod>, id: &GangId) {
        if self.scheduling.scheduler.is_part_bound(id, std::slice::from_ref(pod)) {
            self.scheduling.queue.hurry(&pod.meta.key());
        }
    }

    /// For a new leader, whose predecessor may have stopped in the middle of a gang's bindings.
    pub(super) fn hurry_part_bound_gangs(&mut self) {
        for id in Vec::from_iter(self.scheduling.gangs.iter().map(|(id, _)| id.clone())) {
            self.queued_members(&id).first().inspect(|first| self.hurry_if_part_bound(first, &id));
        }
    }

    /// Holds the room of a member whose binding failed, since the others may be bound.
    pub(super) fn keep_seat(&mut self, id: &GangId, pod: Arc<Pod>, node: &Text) {
        if let Some((node, waiting)) = self.cluster().node_id(node).zip(self.scheduling.gangs.get_mut(id)) {
            waiting.failed_bindings += 1;
            self.scheduling.scheduler.cluster.nominate(pod, node);
        }
    }

    /// `ticket` is the member that the queue gave.
    pub(super) fn begin_gang(&mut self, id: &GangId, mut ticket: Ticket, now: Instant) {
        // The attempt is counted once it is known to be one.
        ticket.attempts -= 1;
        self.scheduling.park(ticket, Parking::WithGang, now);
        let Some(waiting) = self.scheduling.gangs.get_mut(id) else { return };
        let pause = PAUSE_FOR_EACH_MEMBER * waiting.members.len().min(1000) as u32;
        if let Some(earliest) = waiting.last_tried.map(|last| last + pause).filter(|earliest| *earliest > now) {
            return self.scheduling.gangs.try_by(id, earliest);
        }
        waiting.last_tried = Some(now);
        let chooses_anew = waiting.failed_bindings >= BINDINGS_ON_ONE_NODE;
        waiting.failed_bindings %= BINDINGS_ON_ONE_NODE;
        let members = self.queued_members(id);
        if members.iter().any(|pod| self.preemptions.is_evicting_for(pod)) {
            return self.scheduling.gangs.try_by(id, now + super::TICK);
        }
        if chooses_anew {
            members.iter().for_each(|pod| self.scheduling.withdraw_nomination(&pod.meta.key()));
        }
        self.scheduling.gangs.has_news_for_statuses = true;
        let stopwatch = std::time::Instant::now();
        match self.decide_gang(id, &members) {
            Ok(decision) => {
                let elapsed = stopwatch.elapsed();
                self.metrics.algorithm.observe(elapsed.as_secs_f64());
                self.carry_out(decision, &members, elapsed / members.len().max(1) as u32, now);
            }
            Err(not_tried) => self.put_off(id, &members, not_tried, now),
        }
        self.review_holds(now);
    }

    fn decide_gang(&mut self, id: &GangId, members: &[Arc<Pod>]) -> Result<GangDecision, NotTried> {
        if members.iter().any(|pod| self.consultations.is_needed_for(pod)) {
            return Err(NotTried::Invalid("saihai can't ask extenders about the pods of a group".into()));
        }
        let decision = self.despite_holds_if_started(id, |scheduler| scheduler.decide_gang(id, members, true));
        self.metrics.report_mismatch(self.scheduling.scheduler.take_mismatch());
        self.has_decided_since_draw = true;
        decision
    }

    fn put_off(&mut self, id: &GangId, members: &[Arc<Pod>], why: NotTried, now: Instant) {
        let (is_error, message) = (matches!(why, NotTried::Invalid(_)), why.to_string());
        // As upstream, the pods of a native group wait for each other in silence.
        let is_silent = id.dialect == Dialect::Native && !is_error;
        let Some(waiting) = self.scheduling.gangs.get_mut(id) else { return };
        let is_late = is_error || now >= *waiting.incomplete_since.get_or_insert(now) + TIME_TO_COMPLETE;
        let is_told = is_late && !is_silent;
        waiting.problem = is_told.then(|| Problem { message: message.clone(), is_error });
        (waiting.short_since, waiting.hold) = (None, Hold::Needless);
        for pod in members {
            self.scheduling.withdraw_nomination(&pod.meta.key());
            if is_told {
                let reason = if is_error { SCHEDULER_ERROR } else { UNSCHEDULABLE };
                self.reports.report(pod, reason, message.clone(), Some(Text::default()), &mut self.outbox, now);
            }
        }
        let (wakes_on, backoff) = if is_error {
            (always_of_interest(), self.settings.config.backoff.max)
        } else {
            (to_groups(), Duration::ZERO)
        };
        self.scheduling.gangs.rest(id, wakes_on, (backoff, if is_late { MAX_REST } else { TIME_TO_COMPLETE }), now);
    }

    fn carry_out(&mut self, decision: GangDecision, members: &[Arc<Pod>], time_for_each: Duration, now: Instant) {
        let GangDecision { gang, seats, left, shortfall, clearance, .. } = decision;
        let Some(waiting) = self.scheduling.gangs.get_mut(&gang.id) else { return };
        waiting.failures = if seats.is_empty() { waiting.failures + 1 } else { 0 };
        waiting.incomplete_since = None;
        waiting.short_since = shortfall.is_some().then(|| waiting.short_since.unwrap_or(now));
        waiting.problem = shortfall.map(|shortfall| Problem { message: shortfall.message, is_error: false });
        let backoff = self.settings.config.backoff.after(waiting.failures);

        self.give_up_vacancies(|vacancy| vacancy.gang == gang.id);
        for seat in seats {
            self.bind_member(seat, time_for_each, now);
        }
        let left_pods = Vec::from_iter(left.iter().map(|(pod, _)| pod.clone()));
        let nominations = clearance.iter().flat_map(|clearance| &clearance.nominations);
        let nominations: HashMap<Key, Text> = nominations.map(|(pod, node)| (pod.meta.key(), node.clone())).collect();
        let mut wakes_on = always_of_interest();
        for (pod, decision) in left {
            let node = nominations.get(&pod.meta.key()).cloned().unwrap_or_default();
            wakes_on = wakes_on | self.turn_member_away(&pod, decision, node, time_for_each, now);
        }
        let at_most = match clearance {
            Some(clearance) => {
                self.stop_holding(&gang.id);
                self.preempt_for_gang(members, &clearance, now);
                MAX_REST
            }
            None => self.hold_room_if_due(&gang.id, &left_pods, now).map_or(MAX_REST, |wait| wait.min(MAX_REST)),
        };
        self.scheduling.gangs.rest(&gang.id, wakes_on, (backoff, at_most), now);
    }

    fn bind_member(&mut self, Seat { pod, placement, .. }: Seat, elapsed: Duration, now: Instant) {
        let Some(ticket) = self.scheduling.queue.take_out(&pod.meta.key(), now) else { return };
        self.metrics.profiles[self.scheduling.profile_index(&pod)].decided(true, elapsed);
        let assumed = self.scheduling.assume(&pod, &placement);
        self.reports.cancel(&pod.meta.key());
        self.scheduling.announce(None, Some(&assumed.clone().into()));
        self.bindings.start(Attempt { ticket, started: now }, assumed, placement.reservation, &mut self.outbox, now);
    }

    /// `node` is the one that it is nominated to, or empty. Returns the changes that may help it.
    fn turn_member_away(
        &mut self,
        pod: &Arc<Pod>,
        decision: Decision,
        node: Text,
        elapsed: Duration,
        now: Instant,
    ) -> Changes {
        let (mut wakes_on, mut result) = (Changes::ALL, AttemptResult::Error);
        let (reason, message) = match decision {
            Decision::Fits(_) => return wakes_on,
            Decision::Unschedulable(failure) => {
                let scheduler = &mut self.scheduling.scheduler;
                let profile = scheduler.profile_of(pod).filter(|_| !failure.rejectors.is_empty());
                wakes_on = profile.map_or(Changes::NONE, |profile| profile.wakes_on(failure.rejectors));
                result = AttemptResult::Unschedulable;
                if let Some(deallocation) = scheduler.act_on(pod, failure.remedy).deallocation {
                    self.outbox.push_job(Job::Patch(deallocation.patch));
                }
                (UNSCHEDULABLE, failure.message)
            }
            Decision::Unsupported(unsupported) => (SCHEDULER_ERROR, unsupported.to_string()),
            Decision::Error(error) => (SCHEDULER_ERROR, error.to_string()),
        };
        let profile = &self.metrics.profiles[self.scheduling.profile_index(pod)];
        profile.decided(false, elapsed);
        profile.attempt(result, elapsed);
        self.reports.report(pod, reason, message, Some(node), &mut self.outbox, now);
        if let Some(ticket) = self.scheduling.queue.take_out(&pod.meta.key(), now) {
            self.scheduling.park(ticket, Parking::WithGang, now);
        }
        wakes_on
    }

    fn preempt_for_gang(&mut self, members: &[Arc<Pod>], clearance: &Clearance, now: Instant) {
        let FollowUp { victims, outranked, withdrawn, .. } =
            self.scheduling.scheduler.act_on_clearance(members, clearance);
        self.announce_moved_nominees(withdrawn);
        self.turn_out(outranked);
        let Some((preemptor, _)) = clearance.nominations.first() else { return };
        // Those that an earlier attempt has evicted are only waited for.
        let victims = Vec::from_iter(victims.into_iter().filter(|victim| !victim.meta.is_terminating()));
        if !victims.is_empty() {
            self.metrics.preemption_attempts.inc();
            self.evict_for(preemptor, victims, now);
        }
    }

    /// `withdrawn` are pods as if on the nodes where they held room. Those that hold the same room again are no news.
    pub(super) fn announce_moved_nominees(&mut self, withdrawn: Vec<Arc<Pod>>) {
        for nominee in withdrawn {
            if self.cluster().nominated_node(&nominee.meta.key()) != self.cluster().node_id(&nominee.node_name) {
                self.scheduling.announce(Some(&nominee.into()), None);
            }
        }
    }

    /// Each patch is for one version of its group. It is sent again only if that version is still there much later.
    pub(super) fn write_group_statuses(&mut self, now: Instant) {
        let is_overdue = |sent_at: &Instant| now >= *sent_at + PATCH_AGAIN_AFTER;
        self.scheduling.gangs.has_news_for_statuses |= self.group_versions_patched.values().any(is_overdue);
        let (scheduler, gangs) = (&mut self.scheduling.scheduler, &mut self.scheduling.gangs);
        if !std::mem::take(&mut gangs.has_news_for_statuses) {
            return;
        }
        let sent = std::mem::take(&mut self.group_versions_patched);
        for patch in scheduler.group_statuses(|id| gangs.backlog(id)) {
            let version: GroupVersion =
                (patch.kind, patch.key.clone(), patch.body["metadata"]["resourceVersion"].to_string());
            let sent_at = sent.get(&version).copied().filter(|sent_at| !is_overdue(sent_at));
            if sent_at.is_none() {
                self.outbox.push_job(Job::Patch(patch));
            }
            self.group_versions_patched.insert(version, sent_at.unwrap_or(now));
        }
    }
}

pub(super) type GroupVersion = (Kind, Key, String);
