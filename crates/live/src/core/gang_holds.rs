//! Keeping a large gang from starving behind small pods, which take each bit of room as it comes free.
//!
//! The gang that has waited longest is nominated to the nodes where it will fit once some pods have ended. No one is
//! evicted, and nothing is written: a new leader starts the wait again.

use std::sync::Arc;
use std::time::Duration;

use saihai_engine::Scheduler;
use saihai_engine::gangs::{GangId, Removable};
use saihai_engine::queue::Instant;
use saihai_objects::Pod;

use super::Core;
use super::gangs::{Hold, Waiting};

/// A hold lasts so many times the wait before it. The pods that it waits for may never end, so then others get a turn.
/// Each further hold lasts twice as long, so that long jobs are outwaited too.
const FIRST_HOLD: u32 = 10;
const MAX_DOUBLINGS: u32 = 10;

/// Whether its room comes free by itself some day.
fn may_end(pod: &Pod) -> bool {
    let is_kept_running =
        |kind: &str| matches!(kind, "ReplicaSet" | "ReplicationController" | "StatefulSet" | "DaemonSet" | "Node");
    pod.meta.is_terminating() || !pod.meta.controller().is_some_and(|owner| is_kept_running(&owner.kind))
}

impl Core {
    /// Others may be waiting for a gang that has started to end, so their holds must not keep it from running.
    pub(super) fn despite_holds_if_started<T>(&mut self, id: &GangId, decide: impl FnOnce(&mut Scheduler) -> T) -> T {
        let (scheduler, gangs) = (&mut self.scheduling.scheduler, &self.scheduling.gangs);
        let checkpoint = scheduler.cluster.checkpoint();
        if scheduler.cluster.has_nominees() && scheduler.cluster.placed_member_count(id) > 0 {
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
        self.scheduling.gangs.get_mut(id)?.hold = if matches!(clearance, Some(None)) { Hold::Needless } else { hold };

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
        let Some(waiting) = self.scheduling.gangs.get_mut(id) else { return (Hold::Needless, None) };
        let Some((patience, since)) = patience.zip(waiting.short_since) else { return (Hold::Needless, None) };
        // A group of one is a pod like any other.
        if members.len() == 1 && !is_part_bound {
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
