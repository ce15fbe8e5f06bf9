//! The writes that give a claim its devices, and take them back.

use std::time::Duration;

use saihai_objects::{AllocatedDevice, Allocation, Consumer, ResourceClaim};
use serde_json::json;

use super::super::prelude::*;
use super::extended::{MadeUpClaim, made_for};
use crate::{Patch, Preparation, Step};

const FINALIZER: &str = "resource.kubernetes.io/delete-protection";

/// Only conflicts make it wait, and the watch ends those.
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct ReserveClaim {
    pub claim: Arc<ResourceClaim>,
    /// What to create, if the claim is one that the scheduler made up.
    pub manifest: Option<Value>,
    pub allocation: Allocation,
    pub consumer: Consumer,
}

impl ReserveClaim {
    fn stored<'a>(&self, cluster: &'a Cluster) -> Option<&'a Arc<ResourceClaim>> {
        let is_the_same =
            |claim: &&Arc<ResourceClaim>| self.manifest.is_some() || claim.meta.uid == self.claim.meta.uid;
        cluster.stored::<ResourceClaim>(&self.claim.meta.key()).filter(is_the_same)
    }
}

fn have_the_same_devices(a: &Allocation, b: &Allocation) -> bool {
    a.devices.results.iter().map(AllocatedDevice::id).eq(b.devices.results.iter().map(AllocatedDevice::id))
}

impl Preparation for ReserveClaim {
    fn plugin(&self) -> &'static str {
        super::NAME
    }

    fn timeout(&self) -> (Duration, &'static str) {
        (TIMEOUT, "reserving a claim: context deadline exceeded")
    }

    fn next(&self, cluster: &Cluster) -> Step {
        let key = self.claim.meta.key();
        if let Some(manifest) = self.manifest.as_ref().filter(|_| self.stored(cluster).is_none()) {
            return Step::Write(Patch::creation(Kind::ResourceClaim, key, manifest.clone()));
        }
        let Some(claim) = self.stored(cluster).filter(|claim| !claim.meta.is_terminating()) else {
            return Step::Fail(format!("claim {key} got deleted in the meantime"));
        };
        let write = |body: Value| Step::Write(Patch::new(Kind::ResourceClaim, &claim.meta, body));
        let consumers: Vec<&Consumer> = claim.status.reserved_for.iter().chain([&self.consumer]).collect();
        match &claim.status.allocation {
            Some(other) if !have_the_same_devices(other, &self.allocation) => {
                Step::Fail(format!("claim {key} got allocated elsewhere in the meantime"))
            }
            Some(_) if claim.status.reserved_for.contains(&self.consumer) => Step::Done,
            Some(_) => write(json!({"status": {"reservedFor": consumers}})),
            None if claim.meta.finalizers.iter().any(|finalizer| finalizer == FINALIZER) => {
                write(json!({"status": {"allocation": self.allocation, "reservedFor": consumers}}))
            }
            None => {
                let finalizers: Vec<&str> = claim.meta.finalizers.iter().map(Text::as_str).chain([FINALIZER]).collect();
                write(json!({"metadata": {"finalizers": finalizers}}))
            }
        }
    }

    fn undo(&self, cluster: &Cluster) -> Option<Patch> {
        let claim = self.stored(cluster).filter(|claim| claim.status.reserved_for.contains(&self.consumer))?;
        let others: Vec<&Consumer> =
            claim.status.reserved_for.iter().filter(|other| **other != self.consumer).collect();
        Some(Patch::new(Kind::ResourceClaim, &claim.meta, json!({"status": {"reservedFor": others}})))
    }
}

/// Tells the kubelet which claim holds the pod's extended resources.
pub struct AnnounceClaim(Patch);

impl AnnounceClaim {
    pub fn new(pod: &Pod, MadeUpClaim { claim, mappings, .. }: &MadeUpClaim) -> Self {
        let status = json!({"resourceClaimName": claim.meta.name, "requestMappings": mappings});
        Self(Patch::of_pod_status(&pod.meta, json!({"extendedResourceClaimStatus": status})))
    }
}

impl Preparation for AnnounceClaim {
    fn plugin(&self) -> &'static str {
        super::NAME
    }

    fn timeout(&self) -> (Duration, &'static str) {
        (TIMEOUT, "updating the pod's status: context deadline exceeded")
    }

    fn next(&self, _: &Cluster) -> Step {
        Step::FinishWith(self.0.clone())
    }
}

/// The next write that frees a claim's devices. One that a scheduler made up is then deleted too, and each write wakes
/// its pod for the next.
pub fn deallocation(claim: &ResourceClaim) -> Patch {
    let write = |body| Patch::new(Kind::ResourceClaim, &claim.meta, body);
    let other_finalizers = Vec::from_iter(claim.meta.finalizers.iter().filter(|finalizer| *finalizer != FINALIZER));
    if made_for(claim).is_none() || claim.status.allocation.is_some() {
        write(json!({"status": {"allocation": null, "reservedFor": null, "devices": null}}))
    } else if other_finalizers.len() < claim.meta.finalizers.len() {
        write(json!({"metadata": {"finalizers": other_finalizers}}))
    } else {
        Patch::deletion(Kind::ResourceClaim, &claim.meta)
    }
}
