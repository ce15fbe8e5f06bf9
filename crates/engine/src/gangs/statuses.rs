//! The statuses of groups that their scheduler writes. Coscheduling's are its own controller's.

use std::sync::Arc;

use saihai_objects::{Condition, Kind, Phase, PodGroup, Resource, Resources};
use serde_json::{Value, json};

use super::dialects::VolcanoGroup;
use super::gang::{Dialect, Gang, GangId};
use super::ledger::VOLCANO;
use super::plugin::queue_objection;
use crate::{Patch, Release, Scheduler};

/// The message of the Scheduled condition, by which a group is known to be ours once its pods have gone.
const PLACED_BY_US: &str = "placed by saihai";

/// What the driver knows of a gang's pods that wait.
#[derive(Clone, Copy, Default)]
pub struct Backlog<'a> {
    pub pods: usize,
    /// Why its last attempt failed.
    pub problem: Option<&'a str>,
    /// Whether that was an error, and not a lack of room.
    pub is_error: bool,
}

impl Scheduler {
    /// A patch for each group whose status is not what it should be.
    pub fn group_statuses<'a>(&mut self, backlog_of: impl Fn(&GangId) -> Backlog<'a>) -> Vec<Patch> {
        let id_of = |meta: &saihai_objects::Meta, dialect| GangId { key: meta.key(), dialect };
        let native = self.cluster.all::<PodGroup>().map(|group| (group, id_of(&group.meta, Dialect::Native)));
        let mut patches =
            Vec::from_iter(native.filter_map(|(group, id)| self.native_status(group, &id, backlog_of(&id))));

        let mut groups = Vec::from_iter(self.cluster.all::<VolcanoGroup>().cloned());
        groups.sort_by_key(|group| group.meta.creation_timestamp);
        let admits_empty_groups = self.gang_settings().admit_empty_groups && !self.is_beside_volcano();
        let checkpoint = self.cluster.checkpoint();
        for group in groups {
            let id = id_of(&group.meta, Dialect::Volcano);
            let backlog = backlog_of(&id);
            let is_empty = backlog.pods == 0 && self.cluster.placed_member_count(&id) == 0;
            let was_ours = group.status.conditions.iter().any(|own| own.message == PLACED_BY_US);
            let is_ours = if is_empty { admits_empty_groups || was_ours } else { self.is_ours(&id, backlog) };
            let Some(status) = is_ours.then(|| self.volcano_status(&group, &id, backlog)).flatten() else { continue };
            // What this one is promised is not there for the next.
            let mut written = Arc::unwrap_or_clone(group);
            written.status.phase = status["phase"].as_str().unwrap_or_default().into();
            // Volcano's PodGroup has no status subresource.
            patches.push(Patch {
                is_of_status: false,
                ..Patch::new(VolcanoGroup::KIND, &written.meta, json!({"status": status}))
            });
            self.cluster.apply(written);
        }
        self.cluster.roll_back(checkpoint);
        patches
    }

    /// Whether Volcano's own scheduler seems to run too, which admits groups by rules of its own.
    fn is_beside_volcano(&self) -> bool {
        self.cluster.ledger().is_some_and(|ledger| ledger.pods_of_volcano > 0)
            && self.profiles().iter().all(|profile| profile.name() != VOLCANO)
    }

    fn is_ours(&self, id: &GangId, backlog: Backlog<'_>) -> bool {
        backlog.pods > 0 || self.cluster.placed_members(id).next().is_some_and(|pod| self.gang_of(pod).is_some())
    }

    fn has_its_minimum(&self, id: &GangId) -> bool {
        Gang::read(id, &[], &self.cluster).is_ok_and(|gang| self.cluster.placed_member_count(id) >= gang.min_members)
    }

    fn native_status(&self, group: &PodGroup, id: &GangId, backlog: Backlog<'_>) -> Option<Patch> {
        let is_beta = self.cluster.features().release >= Release::V1_37;
        let kind = if is_beta { "PodGroupInitiallyScheduled" } else { "PodGroupScheduled" };
        let blank = Value::Null;
        let current = group.status.conditions.iter().find(|own| own["type"] == kind).unwrap_or(&blank);
        let (status, reason, message) = match backlog.problem {
            // It never goes back from True.
            _ if current["status"] == "True" || !self.is_ours(id, backlog) => return None,
            _ if self.has_its_minimum(id) => ("True", "Scheduled", ""),
            problem => ("False", if backlog.is_error { "SchedulerError" } else { "Unschedulable" }, problem?),
        };
        if current["reason"] == reason && current["message"] == message {
            return None;
        }
        let since =
            if current["status"] == status { current["lastTransitionTime"].clone() } else { json!(self.cluster.now) };
        let condition = json!({
            "type": kind, "status": status, "reason": reason, "message": message,
            "observedGeneration": group.meta.generation, "lastTransitionTime": since,
        });
        let others = group.status.conditions.iter().filter(|own| own["type"] != kind).cloned();
        let conditions = Value::from_iter(others.chain([condition]));
        Some(Patch::new(Kind::PodGroup, &group.meta, json!({"status": {"conditions": conditions}})))
    }

    /// `None` if it is right as it is.
    fn volcano_status(&self, group: &VolcanoGroup, id: &GangId, backlog: Backlog<'_>) -> Option<Value> {
        let (current, account) = (&group.status, self.cluster.ledger()?.account(id)?);
        let has_run = matches!(&*current.phase, "Running" | "Unknown" | "Completed");
        // A job that starts over is admitted again.
        let is_new = !account.has_started() && if has_run { backlog.pods > 0 } else { current.phase != "Inqueue" };
        let succeeded = account.seen_to_succeed(&[]);
        let by_queue = is_new.then(|| queue_objection(account, &Resources::default(), &self.cluster)).flatten();
        let has_its_minimum = self.has_its_minimum(id);
        let phase = match &*current.phase {
            _ if has_its_minimum => "Running",
            _ if is_new && by_queue.is_some() => "Pending",
            _ if is_new || !has_run => "Inqueue",
            _ if !account.has_started() && succeeded >= group.spec.min_member.max(1) as usize => "Completed",
            "Running" if !account.has_started() || backlog.problem.is_some() => "Unknown",
            unchanged => unchanged,
        };
        let condition = match by_queue.as_deref().or(backlog.problem) {
            _ if has_its_minimum => Some(("Scheduled", "tasks in gang are ready to be scheduled", PLACED_BY_US)),
            problem => problem.map(|problem| ("Unschedulable", "NotEnoughResources", problem)),
        };
        let running = self.cluster.placed_members(id).filter(|pod| pod.status.phase == Phase::Running).count();
        let is_written = |(kind, _, message): (&str, &str, &str)| matches!(&current.conditions[..], [Condition { kind: own, message: said, .. }] if own == kind && said == message);
        if current.phase == phase
            && (current.running as usize, current.succeeded as usize) == (running, succeeded)
            && condition.is_none_or(is_written)
        {
            return None;
        }
        let mut status = json!({"phase": phase, "running": running, "succeeded": succeeded});
        match condition {
            Some((kind, reason, message)) if !condition.is_some_and(is_written) => {
                let now = self.cluster.now;
                status["conditions"] = json!([{"type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": now}]);
            }
            // The queue's objection has been lifted.
            None if is_new => status["conditions"] = Value::Null,
            _ => {}
        }
        Some(status)
    }
}
