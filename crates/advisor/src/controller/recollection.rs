//! What the cluster forgets too soon, and the leader keeps in its memory.

use std::collections::BTreeMap;

use saihai_economy::history::HOUR;
use saihai_objects::{Text, Time};

use crate::resizing::{Journal, Pod, Workload};

const MAX_EVICTED: usize = 10_000;

/// The pods that were evicted for memory in the last hour. A StatefulSet or a DaemonSet deletes them at once.
#[derive(Default)]
pub struct Evicted(BTreeMap<Text, Pod>);

impl Evicted {
    pub fn note(&mut self, pod: &Pod, now: Time) {
        if pod.is_evicted_for_memory {
            self.0.retain(|_, pod| pod.ready_changed.0 > now.0 - HOUR);
            if self.0.len() < MAX_EVICTED {
                self.0.insert(pod.uid.clone(), pod.clone());
            }
        }
    }

    pub fn of<'a>(&'a self, workload: &'a Workload) -> impl Iterator<Item = &'a Pod> {
        self.0.values().filter(|pod| workload.owns(pod))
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
