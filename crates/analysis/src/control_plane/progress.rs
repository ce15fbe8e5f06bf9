//! How far each workload has come, and what holds it up.

use std::sync::Arc;

use foldhash::HashSet;
use saihai_manifests::{Strategy, Workload, WorkloadKind, WorkloadName};
use saihai_objects::{Pod, Text};
use serde::Serialize;

use super::controller::Controller;
use super::members::Member;
use crate::explain::why_pending;
use crate::{World, counted};

#[derive(Debug, Serialize)]
pub struct WorkloadProgress {
    pub kind: Text,
    pub namespace: Text,
    pub name: Text,
    pub wanted: usize,
    /// Pods of the current template that are on a node.
    pub updated: usize,
    /// Those of an earlier one.
    pub old: usize,
    /// Pods that exist and have no node.
    pub pending: usize,
    pub complete: bool,
    /// Whether it falls short by more than a pause, a partition or `OnDelete` calls for.
    pub stuck: bool,
    /// Why it is not complete.
    pub message: Option<String>,
    /// Whether the input changes it, or it has lost a pod, or can't make or place one.
    #[serde(skip)]
    pub is_of_concern: bool,
    /// `None` unless a manifest is laid over the stored workload.
    #[serde(skip)]
    pub alteration: Option<Alteration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Alteration {
    Template,
    Replicas,
    Neither,
}

impl Alteration {
    fn of(workload: &Workload) -> Option<Self> {
        (workload.exists && workload.is_changed).then_some(match workload.replaced_blueprint {
            Some(_) => Self::Template,
            None if workload.alters_pods() => Self::Replicas,
            None => Self::Neither,
        })
    }
}

/// A pod that the API server would not create, or that its `nodeName` keeps from starting. Of a workload's, only the first is listed.
#[derive(Clone, Debug, Serialize)]
pub struct RefusedPod {
    pub namespace: Text,
    pub name: Text,
    pub message: String,
    #[serde(skip)]
    pub workload: WorkloadName,
}

impl From<&(Arc<Pod>, String)> for RefusedPod {
    fn from((pod, message): &(Arc<Pod>, String)) -> Self {
        Self {
            namespace: pod.meta.namespace.clone(),
            name: pod.meta.name.clone(),
            message: message.clone(),
            workload: WorkloadName::of(pod),
        }
    }
}

impl World {
    pub(crate) fn workload_progress(&self) -> Vec<WorkloadProgress> {
        self.plane.controllers.values().map(|controller| self.progress_of(controller)).collect()
    }

    pub(crate) fn refused_pods(&self) -> impl Iterator<Item = &(Arc<Pod>, String)> {
        let of_workloads = self.plane.controllers.values().filter_map(|controller| controller.refusal.as_ref());
        self.plane.refused_pods.iter().chain(of_workloads)
    }

    pub(super) fn progress_of(&self, controller: &Controller) -> WorkloadProgress {
        let workload = controller.workload.as_deref();
        let wanted = match workload {
            Some(set) if set.kind == WorkloadKind::DaemonSet => {
                self.cluster().nodes().filter(|(_, info)| set.runs_on(&info.node)).count()
            }
            Some(workload) => workload.replicas,
            None => controller.scaled_for,
        };
        let (total, updated) = (controller.members.total(), controller.members.of(controller.wanted_revision).placed);
        let (pending, old) = (total.all - total.placed, total.placed - updated);
        let is_cut_off = controller.name.kind != "DaemonSet" && self.why_cut_off(controller).is_some();
        let is_troubled = is_cut_off || pending > 0 || controller.refusal.is_some() || controller.has_failed();
        let complete = !is_troubled && old == 0 && updated >= wanted;
        let is_paused = workload.is_some_and(|workload| workload.is_paused);
        let may_stay_old = workload.map_or(0, |workload| match workload.strategy {
            Strategy::OnDelete => usize::MAX,
            _ => workload.ordinals.partition,
        });
        let stuck = is_troubled || (!is_paused && updated + old.min(may_stay_old) < wanted);
        let is_changed = workload.is_some_and(|workload| workload.is_changed);
        let WorkloadName { namespace, kind, name } = controller.name.clone();
        WorkloadProgress {
            message: (!complete).then(|| self.hindrance(controller)),
            is_of_concern: is_changed || is_troubled || (controller.losses > 0 && controller.name.kind != "DaemonSet"),
            alteration: workload.and_then(Alteration::of),
            stuck,
            kind,
            namespace,
            name,
            wanted,
            updated,
            old,
            pending,
            complete,
        }
    }

    /// Why a workload that is at rest has not got what it wants.
    pub(super) fn hindrance(&self, controller: &Controller) -> String {
        if let Some((pod, refusal)) = &controller.refusal {
            let name_is_taken = controller.why_name_is_taken(&pod.meta.name, self);
            return name_is_taken.unwrap_or_else(|| format!("its next pod is refused: {refusal}"));
        }
        if controller.has_failed() {
            return "the Job fails, since it loses more pods than its backoffLimit or podFailurePolicy allows".into();
        }
        if let Some(member) = controller.members.values().find(|member| member.node.is_none()) {
            let why = self.plane.last_attempt(&member.pod.meta.key()).and_then(|tried| tried.message.as_deref());
            return format!("{} stays Pending: {}", member.pod.meta.name, why.unwrap_or_default());
        }
        if let Some(why) = self.why_cut_off(controller) {
            return why;
        }
        if let Some(why) = controller.stranded(self).find_map(|pod| controller.why_name_is_taken(&pod.meta.name, self))
        {
            return why;
        }
        let unready = controller.members.len() - controller.members.total().ready;
        match controller.workload.as_deref() {
            None => format!("nothing shows that {} makes a lost pod again", controller.name),
            Some(workload) if workload.is_paused => "it is paused".into(),
            Some(workload) if matches!(workload.strategy, Strategy::OnDelete) => {
                "old pods stay until they are deleted".into()
            }
            Some(_) if unready > 0 => format!("it waits for {} to be ready", counted(unready, "pod")),
            Some(workload) if workload.ordinals.partition > 0 => {
                "pods below its partition keep the old template".into()
            }
            Some(workload) if !workload.is_changed && workload.kind == WorkloadKind::Rollout => {
                "it is between two of its steps".into()
            }
            Some(_) => "its strategy lets no further pod be replaced".into(),
        }
    }

    /// The workloads that the input makes or changes, and that are stuck.
    pub(crate) fn stuck_changes(&self) -> Vec<WorkloadName> {
        let is_changed = |controller: &&Controller| controller.workload.as_ref().is_some_and(|own| own.is_changed);
        let stuck = self.plane.controllers.values().filter(is_changed).filter(|own| self.progress_of(own).stuck);
        stuck.map(|controller| controller.name.clone()).collect()
    }

    /// Why a pod of the workload is Pending, in the words of `explain`. It looks at every node.
    pub(crate) fn cause_of_pending(&mut self, workload: &WorkloadName) -> Option<String> {
        let waiting = self.plane.controllers.get(workload)?.members.values().find(|member| member.node.is_none())?;
        let pod = self.under_own_scheduler(&waiting.pod.clone());
        let causes = Some(self.causes(&pod)).filter(|causes| !causes.is_empty())?;
        Some(format!("its pods stay Pending: {}", why_pending(&causes, self.cluster().node_count())))
    }

    /// Why an evicted pod has no successor. `None` if it has no controller.
    pub(crate) fn why_not_replaced(&self, pod: &Pod) -> Option<String> {
        Some(self.hindrance(self.plane.controller_of(pod)?))
    }

    /// The workloads, other than DaemonSets, that have fewer pods off the `drained` nodes than they had on any node when
    /// the rehearsal began.
    pub(crate) fn workloads_left_short(&self, drained: &HashSet<&Text>) -> Vec<WorkloadName> {
        let is_elsewhere = |member: &&Member| member.node.as_ref().is_some_and(|node| !drained.contains(node));
        let is_short = |name: &WorkloadName, before: &Controller| {
            let now =
                self.plane.controllers.get(name).map_or(0, |now| now.members.values().filter(is_elsewhere).count());
            // One that is in the middle of a rollout may have had more pods than it wants.
            let wanted = before.workload.as_ref().map_or(usize::MAX, |workload| workload.replicas.max(1));
            name.kind != "DaemonSet" && now < before.members.total().placed.min(wanted)
        };
        let changes = self.plane.controllers.changes();
        changes
            .filter(|(name, before)| before.is_some_and(|before| is_short(name, before)))
            .map(|(name, _)| name.clone())
            .collect()
    }
}
