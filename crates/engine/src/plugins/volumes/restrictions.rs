//! VolumeRestrictions: disks and claims that only one pod may use.
//!
//! Must equal `volumerestrictions/volume_restrictions.go`.

use foldhash::HashMap;
use saihai_objects::{Disk, DiskKind, Volume};

use super::super::prelude::*;
use super::{find_claim, named_claims};

pub const REGISTRATION: Registration =
    Registration::upstream("VolumeRestrictions", FILTERS, plain::<VolumeRestrictions>);

#[derive(Default)]
struct VolumeRestrictions;

/// The placed pods that use each claim.
#[derive(Default)]
struct ClaimUsers(HashMap<Key, Vec<Text>>);

impl Index for ClaimUsers {
    fn pod(&mut self, _: NodeId, _: &Node, Resident { pod, .. }: &Resident, direction: Direction) {
        for claim in named_claims(pod) {
            let users = self.0.entry(claim.clone()).or_default();
            match direction {
                Direction::Added => users.push(pod.meta.name.clone()),
                Direction::Removed => users.retain(|user| *user != pod.meta.name),
            }
            if users.is_empty() {
                self.0.remove(&claim);
            }
        }
    }
}

impl Plugin for VolumeRestrictions {
    fn sign(&self, pod: &Pod, _: &Cluster, signature: &mut Signature) {
        super::sign_claims(pod, signature);
    }

    fn pre_filter(
        &self,
        Resident { pod, .. }: &Resident,
        cluster: &mut Cluster,
        rules: &mut Rules,
    ) -> Result<(), PreFilterFailure> {
        let mut exclusive = Vec::new();
        for key in named_claims(pod) {
            if find_claim(cluster, &key)?.spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod") {
                let user = cluster.index_mut::<ClaimUsers>().0.get(&key).and_then(|users| users.first().cloned());
                exclusive.push((key, user));
            }
        }
        if pod.spec.volumes.iter().any(|volume| volume.disk().is_some()) {
            rules.filter(DisksAreFree(pod.clone()));
        }
        if !exclusive.is_empty() {
            rules.filter(ClaimsAreFree(exclusive, cluster.features().release));
        }
        Ok(())
    }

    fn wakes_on(&self) -> Changes {
        Changes::NODE | Changes::ROOM | Changes::to(Kind::PersistentVolumeClaim)
    }

    fn may_help(&self, _: &Pod, change: &Change<'_>, _: &Cluster) -> bool {
        matches!(change, Change::Other(_) | Change::Node(None, _))
            || change.is_of_pod_that(|p| !p.spec.volumes.is_empty())
    }
}

fn disks_conflict((kind, a): (DiskKind, &Disk), (other_kind, b): (DiskKind, &Disk)) -> bool {
    let is_written = !(a.read_only && b.read_only);
    let pool = |disk: &Disk| if disk.pool.is_empty() { "rbd".into() } else { disk.pool.clone() };
    (kind, &a.id) == (other_kind, &b.id)
        && match kind {
            DiskKind::Ebs => true,
            DiskKind::Gce | DiskKind::Iscsi => is_written,
            DiskKind::Rbd => is_written && pool(a) == pool(b) && a.monitors.iter().any(|m| b.monitors.contains(m)),
            DiskKind::Azure | DiskKind::Cinder | DiskKind::Portworx => false,
        }
}

struct DisksAreFree(Arc<Pod>);

impl DisksAreFree {
    fn conflict<'a>(&self, node: &NodeView<'a>) -> Option<(&Disk, &'a Pod)> {
        node.residents().find_map(|Resident { pod: holder, .. }| {
            let held = || holder.spec.volumes.iter().filter_map(Volume::disk);
            let mut wanted = self.0.spec.volumes.iter().filter_map(Volume::disk);
            wanted.find(|&disk| held().any(|other| disks_conflict(disk, other))).map(|(_, disk)| (disk, &**holder))
        })
    }
}

impl Filter for DisksAreFree {
    fn reads(&self) -> Reads<'_> {
        Reads::Node
    }

    fn check(&self, node: &NodeView<'_>) -> Verdict {
        pass_if(self.conflict(node).is_none(), 0, Code::Unschedulable)
    }

    fn reason(&self, _: Reason) -> Cow<'static, str> {
        "node(s) had no available disk".into()
    }

    fn cause(&self, node: &NodeView<'_>, _: Reason) -> Cause {
        let words =
            self.conflict(node).map(|(disk, holder)| format!("{} uses the disk {}", holder.meta.key(), disk.id));
        Cause::Other(words.unwrap_or_default())
    }
}

/// The pod's ReadWriteOncePod claims, each with a pod that uses it.
struct ClaimsAreFree(Vec<(Key, Option<Text>)>, Release);

impl Filter for ClaimsAreFree {
    fn reads(&self) -> Reads<'_> {
        Reads::Facets(&[])
    }

    fn check(&self, node: &NodeView<'_>) -> Verdict {
        let uses = |residents: &[&Resident]| {
            let claims = residents.iter().flat_map(|resident| named_claims(&resident.pod));
            claims.filter(|claim| self.0.iter().any(|(own, _)| own == claim)).count()
        };
        let in_use = self.0.iter().filter(|(_, user)| user.is_some()).count();
        pass_if(in_use + uses(node.added) <= uses(node.removed), 0, Code::Unschedulable)
    }

    fn reason(&self, _: Reason) -> Cow<'static, str> {
        if self.1 < Release::V1_34 {
            return "node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod access mode"
                .into();
        }
        "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod".into()
    }

    fn cause(&self, _: &NodeView<'_>, _: Reason) -> Cause {
        let (claim, user) = self.0.iter().find(|(_, user)| user.is_some()).unwrap_or(&self.0[0]);
        let user = user.as_deref().unwrap_or("a nominated pod");
        Cause::Claim { claim: claim.clone(), problem: format!("it is ReadWriteOncePod, and {user} uses it") }
    }
}

#[cfg(test)]
mod tests;
