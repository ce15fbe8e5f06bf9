//! One pod's way through the preparations that its plugins asked for, such as binding its volumes.

use std::time::Duration;

use saihai_engine::queue::Instant;
use saihai_engine::{Cluster, Patch, Preparation, Step};

use super::AttemptError;
use crate::jobs::Outcome;

const RETRY_PERIOD: Duration = Duration::from_secs(1);

pub(super) enum Progress {
    Write(Patch),
    Waiting,
    /// It waits too, and an event with this reason and note is to say so.
    Announce(&'static str, String),
    Done,
}

/// The same patch is not sent twice: either the watch has yet to show its effect, or the server is in trouble.
struct LastWrite {
    patch: Patch,
    may_repeat_at: Instant,
    /// Whether its success ends the preparation.
    is_final: bool,
}

pub(super) struct PreBind {
    preparations: Vec<Box<dyn Preparation>>,
    finished: usize,
    /// When the current preparation began.
    since: Instant,
    is_writing: bool,
    has_announced: bool,
    last_write: Option<LastWrite>,
}

impl PreBind {
    pub fn new(preparations: Vec<Box<dyn Preparation>>, now: Instant) -> Self {
        Self { preparations, finished: 0, since: now, is_writing: false, has_announced: false, last_write: None }
    }

    pub fn is_empty(&self) -> bool {
        self.preparations.is_empty()
    }

    pub fn is_done(&self) -> bool {
        self.finished == self.preparations.len()
    }

    /// Whether it can be given up now: work is left, and no write is under way that could land afterwards.
    pub fn is_waiting(&self) -> bool {
        !self.is_done() && !self.is_writing
    }

    /// Goes as far as the cluster allows.
    pub fn advance(&mut self, cluster: &Cluster, now: Instant) -> Result<Progress, AttemptError> {
        if self.is_writing {
            return Ok(Progress::Waiting);
        }
        while let Some(preparation) = self.preparations.get(self.finished) {
            let (timeout, timeout_message) = preparation.timeout();
            let step = preparation.next(cluster);
            let is_final = matches!(step, Step::FinishWith(_));
            match step {
                Step::Done => {
                    self.finished += 1;
                    self.since = now;
                }
                Step::Fail(problem) => return Err(self.error(problem)),
                _ if now - self.since > timeout => return Err(self.error(timeout_message.into())),
                Step::Write(patch) | Step::FinishWith(patch) if self.may_send(&patch, now) => {
                    self.is_writing = true;
                    self.last_write = Some(LastWrite { patch: patch.clone(), may_repeat_at: Instant::MAX, is_final });
                    return Ok(Progress::Write(patch));
                }
                Step::Wait if !self.has_announced => {
                    let Some((reason, note)) = preparation.notice() else { return Ok(Progress::Waiting) };
                    self.has_announced = true;
                    return Ok(Progress::Announce(reason, note));
                }
                Step::Write(_) | Step::FinishWith(_) | Step::Wait => return Ok(Progress::Waiting),
            }
        }
        Ok(Progress::Done)
    }

    pub fn on_write(&mut self, outcome: Outcome, now: Instant) -> Result<(), AttemptError> {
        self.is_writing = false;
        let is_final = self.last_write.as_mut().is_some_and(|last| std::mem::take(&mut last.is_final));
        let is_optional = self.preparations.get(self.finished).is_some_and(|current| current.is_optional());
        match outcome {
            _ if is_final && (is_optional || outcome.is_ok()) => (self.finished, self.since) = (self.finished + 1, now),
            // After a success or a conflict the object has a newer version, and the watch will bring it.
            Ok(_) => {}
            Err(failure) if failure.is_conflict() => {}
            Err(failure) if failure.is_transient => {
                if let Some(last) = &mut self.last_write {
                    last.may_repeat_at = now + RETRY_PERIOD;
                }
            }
            Err(failure) => return Err(self.error(failure.message)),
        }
        Ok(())
    }

    /// The writes that give back what the preparations took.
    pub fn undo(&self, cluster: &Cluster) -> impl Iterator<Item = Patch> {
        self.preparations.iter().filter_map(|preparation| preparation.undo(cluster))
    }

    fn may_send(&self, patch: &Patch, now: Instant) -> bool {
        self.last_write.as_ref().is_none_or(|last| last.patch != *patch || now >= last.may_repeat_at)
    }

    fn error(&self, problem: String) -> AttemptError {
        let plugin = self.preparations.get(self.finished).map_or("", |preparation| preparation.plugin());
        AttemptError::PreBind { plugin, problem }
    }
}

#[cfg(test)]
mod tests {
    use saihai_testbed::{PodBuilder, node, pod};
    use serde_json::{Value, json};

    use crate::jobs::Job;
    use crate::testing::{Leader, refusal};

    fn volume_claim(name: &str) -> Value {
        json!({"kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": "default"}, "spec": {
            "storageClassName": "local", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}},
        }})
    }

    fn device_claim(name: &str) -> Value {
        let request = json!({"deviceClassName": "gpu", "allocationMode": "ExactCount", "count": 1});
        json!({
            "kind": "ResourceClaim",
            "metadata": {"name": name, "namespace": "default", "finalizers": ["resource.kubernetes.io/delete-protection"]},
            "spec": {"devices": {"requests": [{"name": "gpu", "exactly": request}]}},
        })
    }

    /// One node, with one volume and one device, and two claims for each.
    fn leader() -> Leader {
        Leader::new([
            node("n1").build(),
            json!({
                "kind": "StorageClass", "metadata": {"name": "local"},
                "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer",
            }),
            json!({
                "kind": "PersistentVolume", "metadata": {"name": "only"}, "status": {"phase": "Available"},
                "spec": {"storageClassName": "local", "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]},
            }),
            json!({"kind": "DeviceClass", "metadata": {"name": "gpu"}, "spec": {}}),
            json!({"kind": "ResourceSlice", "metadata": {"name": "s"}, "spec": {
                "driver": "gpu.example.com", "nodeName": "n1", "devices": [{"name": "only"}],
                "pool": {"name": "p", "generation": 1, "resourceSliceCount": 1},
            }}),
            volume_claim("first"),
            volume_claim("second"),
            device_claim("first"),
            device_claim("second"),
        ])
    }

    fn with_volume(pod: PodBuilder, claim: &str) -> PodBuilder {
        pod.push("spec.volumes", json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}}))
    }

    fn with_device(pod: PodBuilder, claim: &str) -> PodBuilder {
        pod.push("spec.resourceClaims", json!({"name": "gpu", "resourceClaimName": claim}))
    }

    /// The pods that the jobs are for, all of which must be preBind writes.
    fn preparing(jobs: &[Job]) -> Vec<&str> {
        let mut names = Vec::new();
        for job in jobs {
            let Job::PreBind { pod, .. } = job else { panic!("unexpected {job:?}") };
            names.push(pod.meta.name.as_str());
        }
        names.sort();
        names
    }

    #[test]
    fn a_pod_deleted_during_pre_bind_gives_back_its_volume_and_device_and_is_never_bound() {
        let mut leader = leader();
        leader.observe(with_device(with_volume(pod("doomed"), "first"), "first").build());
        let mut writes = leader.jobs_until(0);
        assert_eq!(preparing(&writes), ["doomed"]);
        leader.observe(with_volume(pod("wants-volume"), "second").build());
        leader.observe(with_device(pod("wants-device"), "second").build());
        assert!(leader.jobs_until(5).is_empty());

        leader.delete_pod("doomed");
        leader.complete(writes.remove(0), Err(refusal(503)));
        assert!(leader.jobs_until(6).is_empty(), "its last write may yet show in the watch");
        assert_eq!(preparing(&leader.jobs_until(20)), ["wants-device", "wants-volume"]);
    }

    #[test]
    fn a_reservation_written_for_a_pod_that_was_deleted_meanwhile_is_undone() {
        let mut leader = leader();
        leader.observe(with_device(pod("doomed"), "first").build());
        let write = leader.jobs_until(0).remove(0);
        let Job::PreBind { patch, .. } = &write else { panic!("unexpected {write:?}") };
        let mut reserved = device_claim("first");
        reserved["status"] = patch.body["status"].clone();
        assert_eq!(reserved["status"]["reservedFor"][0]["name"], "doomed");

        leader.delete_pod("doomed");
        leader.observe(reserved);
        leader.complete(write, Ok(None));
        let jobs = leader.jobs_until(20);
        let [Job::Patch(undo)] = &jobs[..] else { panic!("unexpected {jobs:?}") };
        assert_eq!(undo.body["status"], json!({"reservedFor": []}));
    }
}
