//! The writes that give a claim its devices, and take them back.

use std::time::Duration;

use saihai_objects::{Allocation, Consumer, ResourceClaim};
use serde_json::json;

use super::super::prelude::*;
use crate::{Patch, Preparation, Step};

const FINALIZER: &str = "resource.kubernetes.io/delete-protection";

/// Only conflicts make it wait, and the watch ends those.
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct ReserveClaim {
    pub claim: Arc<ResourceClaim>,
    pub allocation: Allocation,
    pub consumer: Consumer,
}

impl ReserveClaim {
    fn stored<'a>(&self, cluster: &'a Cluster) -> Option<&'a Arc<ResourceClaim>> {
        cluster.stored::<ResourceClaim>(&self.claim.meta.key()).filter(|claim| claim.meta.uid == self.claim.meta.uid)
    }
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
        let Some(claim) = self.stored(cluster).filter(|claim| !claim.meta.is_terminating()) else {
            return Step::Fail(format!("claim {key} got deleted in the meantime"));
        };
        let write = |body: Value| Step::Write(Patch::new(Kind::ResourceClaim, &claim.meta, body));
        let consumers: Vec<&Consumer> = claim.status.reserved_for.iter().chain([&self.consumer]).collect();
        match &claim.status.allocation {
            Some(other) if other.devices.results != self.allocation.devices.results => {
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

pub fn deallocation(claim: &ResourceClaim) -> Patch {
    Patch::new(
        Kind::ResourceClaim,
        &claim.meta,
        json!({"status": {"allocation": null, "reservedFor": null, "devices": null}}),
    )
}
