//! Room that is held for gangs: for a member's replacement, and for a large gang behind small pods.
//!
//! Small pods take each bit of room as it comes free. So the gang that has waited longest is nominated to the nodes where it will fit once some pods have ended. No one is
//! evicted, and nothing is written: a new leader starts the wait again.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use saihai_engine::gangs::dialects::VolcanoGroup;
use saihai_engine::gangs::{GangId, Removable};
use saihai_engine::queue::Instant;
use saihai_engine::{Change, Scheduler};
use saihai_objects::{Pod, Resource, Resources};

use super::Core;
use super::gangs::{Gangs, Hold, Vacancy, Waiting};

/// A hold lasts so many times the wait before it. The pods that it waits for may never end, so then others get a turn.
/// Each further hold lasts twice as long, so that long jobs are outwaited too.
const FIRST_HOLD: u32 = 10;
const MAX_DOUBLINGS: u32 = 10;

/// How long a controller gets to replace a member that has gone.
const TIME_TO_REPLACE: Duration = Duration::from_secs(15);

/// Whether its room comes free by itself some day.
fn may_end(pod: &Pod) -> bool {
    let is_kept_running =
        |kind: &str| matches!(kind, "ReplicaSet" | "ReplicationController" | "StatefulSet" | "DaemonSet" | "Node");
    pod.meta.is_terminating() || !pod.meta.controller().is_some_and(|owner| is_kept_running(&owner.kind))
}

impl Core {
    /// Others may be waiting for a gang that has started to end, so their holds must not keep it from what it needs.
    /// Its own vacancies are out of its way too.
    pub(super) fn despite_holds_if_started<T>(&mut self, id: &GangId, decide: impl FnOnce(&mut Scheduler) -> T) -> T {
        let (scheduler, gangs) = (&mut self.scheduling.scheduler, &self.scheduling.gangs);
        let checkpoint = scheduler.cluster.checkpoint();
        for vacancy in gangs.vacancies.iter().filter(|vacancy| vacancy.gang == *id) {
            scheduler.cluster.withdraw_nomination(&vacancy.stand_in.meta.key());
        }
        let first = scheduler.cluster.placed_members(id).next().filter(|_| scheduler.cluster.has_nominees());
        let needs_more = |first| {
            scheduler.is_part_bound(id, std::slice::from_ref(first))
                || scheduler.cluster.unused_min_resources(id) != Resources::default()
        };
        if first.is_some_and(needs_more) {
            let holders =
                gangs.iter().filter(|(other, waiting)| *other != id && matches!(waiting.hold, Hold::Until(_)));
            for member in holders.flat_map(|(_, waiting)| &waiting.members) {
                scheduler.cluster.withdraw_nomination(member);
            }
        }
        let outcome = decide(scheduler);
        scheduler.cluster.roll_back(checkpoint);
        outcome
    }

    /// A pod that waits would take the room of a member that has gone, before its replacement is even made.
    pub(super) fn hold_vacancy(&mut self, gone: &Arc<Pod>, now: Instant) {
        let scheduler = &mut self.scheduling.scheduler;
        let Some(gang) = scheduler.gang_of(gone) else { return };
        let node = scheduler.cluster.node_id(&gone.node_name);
        match node.filter(|_| scheduler.is_part_bound(&gang, std::slice::from_ref(gone))) {
            Some(node) => {
                let mut stand_in = gone.on_node("");
                (stand_in.meta.name, stand_in.meta.deletion_timestamp) =
                    (format!("{} (replacement)", gone.meta.name).into(), None);
                let stand_in = Arc::new(stand_in);
                scheduler.cluster.nominate(stand_in.clone(), node);
                self.scheduling.gangs.vacancies.push(Vacancy { gang, stand_in, until: now + TIME_TO_REPLACE });
            }
            None => self.give_up_vacancies(|vacancy| vacancy.gang == gang),
        }
    }

    pub(super) fn give_up_vacancies(&mut self, is_over: impl Fn(&Vacancy) -> bool) {
        for vacancy in Vec::from_iter(self.scheduling.gangs.vacancies.extract_if(.., |vacancy| is_over(vacancy))) {
            self.scheduling.withdraw_nomination(&vacancy.stand_in.meta.key());
        }
    }

    /// Ends the holds whose reason has gone.
    pub(super) fn review_holds(&mut self, now: Instant) {
        let (scheduler, gangs) = (&self.scheduling.scheduler, &self.scheduling.gangs);
        let is_whole = |own: &&Vacancy| !scheduler.is_part_bound(&own.gang, std::slice::from_ref(&own.stand_in));
        let whole = BTreeSet::from_iter(gangs.vacancies.iter().filter(is_whole).map(|own| own.gang.clone()));
        self.give_up_vacancies(|vacancy| vacancy.until <= now || whole.contains(&vacancy.gang));

        let is_holding =
            |gangs: &mut Gangs, id: &GangId| gangs.get_mut(id).is_some_and(|own| matches!(own.hold, Hold::Until(_)));
        for id in std::mem::take(&mut self.scheduling.gangs.held_early) {
            if is_holding(&mut self.scheduling.gangs, &id) {
                self.scheduling.gangs.held_early.insert(id);
            } else {
                self.scheduling.scheduler.cluster.hold_min_resources(&id, None);
                self.scheduling.notice(&Change::Other(VolcanoGroup::KIND));
            }
        }
    }

    pub(super) fn stop_holding(&mut self, id: &GangId) {
        if let Some(waiting) = self.scheduling.gangs.get_mut(id) {
            waiting.hold = Hold::Needless;
        }
    }

    /// Sets the nominations of the `members` that found no node. Returns how soon time alone could change them.
    pub(super) fn hold_room_if_due(&mut self, id: &GangId, members: &[Arc<Pod>], now: Instant) -> Option<Duration> {
        let (hold, wait) = self.next_hold(id, members, now);
        let removable = Removable { up_to_priority: i32::MAX, test: &may_end };
        let clear = |scheduler: &mut Scheduler| scheduler.clear_room_for(id, members, removable);
        let clearance = matches!(hold, Hold::Until(_)).then(|| self.despite_holds_if_started(id, clear));
        let waiting = self.scheduling.gangs.get_mut(id)?;
        let was_holding = matches!(waiting.hold, Hold::Until(_));
        waiting.hold = if matches!(clearance, Some(None)) { Hold::Needless } else { hold };
        if matches!(waiting.hold, Hold::Until(_)) {
            if !was_holding {
                tracing::info!(group = %id, "Holding the room that comes free for a pod group");
            }
            waiting
                .problem
                .iter_mut()
                .for_each(|problem| problem.message += "; the room that comes free is held for it");
            self.scheduling.scheduler.cluster.hold_min_resources(id, Some(waiting.priority));
            self.scheduling.gangs.held_early.insert(id.clone());
        }

        let cluster = &mut self.scheduling.scheduler.cluster;
        let withdrawn = members.iter().filter_map(|pod| cluster.withdraw_nomination(&pod.meta.key())).collect();
        for (pod, node) in clearance.flatten().into_iter().flat_map(|clearance| clearance.nominations) {
            cluster.node_id(&node).into_iter().for_each(|node| cluster.nominate(pod.clone(), node));
        }
        self.announce_moved_nominees(withdrawn);
        wait
    }

    fn next_hold(&mut self, id: &GangId, members: &[Arc<Pod>], now: Instant) -> (Hold, Option<Duration>) {
        let patience = self.scheduling.scheduler.gang_settings().patience();
        let is_part_bound = self.scheduling.scheduler.is_part_bound(id, members);
        let has_min_resources = self.cluster().unused_min_resources(id) != Resources::default();
        let Some(waiting) = self.scheduling.gangs.get_mut(id) else { return (Hold::Needless, None) };
        let Some((patience, since)) = patience.zip(waiting.short_since) else { return (Hold::Needless, None) };
        // A group of one is a pod like any other, unless it is a driver.
        if members.len() == 1 && !is_part_bound && !has_min_resources {
            return (Hold::Needless, None);
        }
        let priority = members.iter().map(|pod| pod.priority()).min().unwrap_or(0);
        waiting.priority = priority;
        match waiting.hold {
            Hold::Until(end) if now < end => return (Hold::Until(end), Some(end - now)),
            Hold::Until(_) => {
                (waiting.short_since, waiting.holds_in_vain) = (Some(now), waiting.holds_in_vain + 1);
                return (Hold::Wanted, Some(patience));
            }
            _ => {}
        }
        let length = patience * (FIRST_HOLD << waiting.holds_in_vain.min(MAX_DOUBLINGS));
        let start = if is_part_bound && waiting.holds_in_vain == 0 { since } else { since + patience };
        let comes_first = |(other_id, other): (&GangId, &Waiting)| {
            let is_older = (other.short_since, other_id) < (Some(since), id);
            other.priority >= priority
                && (matches!(other.hold, Hold::Until(_)) || (other.hold == Hold::Wanted && is_older))
        };
        if now < start {
            (Hold::Wanted, Some(start - now))
        } else if !is_part_bound && self.scheduling.gangs.iter().any(comes_first) {
            (Hold::Wanted, None)
        } else {
            (Hold::Until(now + length), Some(length))
        }
    }
}
