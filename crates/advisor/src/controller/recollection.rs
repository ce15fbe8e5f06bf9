//! What the cluster forgets too soon, and the leader keeps in its memory.

use std::collections::BTreeMap;

use saihai_economy::history::HOUR;
use saihai_objects::{Text, Time};

use crate::resizing::{Journal, Pod, Workload};

const MAX_CASUALTIES: usize = 10_000;

/// The pods that were OOM-killed or evicted for memory in the last hour, each as it then was. A StatefulSet or a
/// DaemonSet deletes an evicted pod at once, and a container's status has only its last end.
#[derive(Default)]
pub struct Casualties(BTreeMap<Text, (Time, Pod)>);

impl Casualties {
    pub fn note(&mut self, pod: &Pod, now: Time) {
        let evicted = pod.is_evicted_for_memory.then_some(pod.ready_changed);
        let latest = pod.last_kill().map(|kill| kill.time).max(evicted);
        if let Some(time) = latest.filter(|time| time.0 > now.0 - HOUR && self.0.len() < MAX_CASUALTIES) {
            self.0.insert(pod.uid.clone(), (time, pod.clone()));
        }
    }

    pub fn forget_old(&mut self, now: Time) {
        self.0.retain(|_, (time, _)| time.0 > now.0 - HOUR);
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Time, Pod)> {
        self.0.values()
    }

    pub fn evicted_of<'a>(&'a self, workload: &'a Workload) -> impl Iterator<Item = &'a Pod> {
        self.iter().map(|(_, pod)| pod).filter(|pod| pod.is_evicted_for_memory && workload.owns(pod))
    }
}

/// Each Deployment as it last was with its true journal, by its UID. `kubectl rollout undo` replaces all annotations
/// with those of an old ReplicaSet, which would end a hold and take back growth.
#[derive(Default)]
pub struct Journals(BTreeMap<Text, Workload>);

impl Journals {
    /// The journal to write back, if the workload's is an older one.
    pub fn lost(&self, workload: &Workload) -> Option<&Journal> {
        let known = self.0.get(&workload.uid).filter(|known| known.generation < workload.generation)?;
        let is_lost = match workload.journal.as_ref().ok()? {
            Some(found) => found.generation < known.journal()?.generation,
            // With the same template, somebody has removed it on purpose.
            None => (&known.release, &known.template) != (&workload.release, &workload.template),
        };
        known.journal().filter(|_| is_lost)
    }

    pub fn note(&mut self, workload: &Workload) {
        let is_news = self.0.get(&workload.uid).is_none_or(|known| known.generation < workload.generation);
        if is_news && workload.name.kind == "Deployment" && self.lost(workload).is_none() {
            match workload.journal() {
                Some(_) => self.0.insert(workload.uid.clone(), workload.clone()),
                None => self.0.remove(&workload.uid),
            };
        }
    }

    pub fn retain(&mut self, exists: impl Fn(&Workload) -> bool) {
        self.0.retain(|_, known| exists(known));
    }
}
