//! NodeVolumeLimits: a CSI driver can attach only so many volumes to a node.
//!
//! Must equal `nodevolumelimits/csi.go`.

mod attachments;
mod missing_driver;

use std::collections::BTreeSet;

use saihai_objects::{DiskKind, PersistentVolume, PersistentVolumeClaim, StorageClass, Volume};

use self::attachments::Attachments;
use self::missing_driver::HasDriver;
use super::super::prelude::*;

pub const REGISTRATION: Registration = Registration::upstream("NodeVolumeLimits", FILTERS, plain::<NodeVolumeLimits>);

#[derive(Default)]
struct NodeVolumeLimits;

/// A CSI driver, and a name that is unique among its volumes.
type UniqueVolume = (Text, Text);

fn unique_volume(volume: &Volume, pod: &Pod, cluster: &Cluster) -> Option<UniqueVolume> {
    if let Some((kind, disk)) = volume.disk() {
        return Some((kind.csi_driver()?.into(), disk.id.clone()));
    }
    let key = volume.claim(pod)?;
    let claim = cluster.get::<PersistentVolumeClaim>(&key)?;
    if let Some(bound) = cluster.named::<PersistentVolume>(&claim.spec.volume_name) {
        return bound.csi_handle();
    }
    let provisioner = &cluster.named::<StorageClass>(claim.class())?.provisioner;
    let migrated = DiskKind::of_provisioner(provisioner).and_then(DiskKind::csi_driver);
    Some((migrated.map_or_else(|| provisioner.clone(), Text::from), smol_str::format_smolstr!("claim {key}")))
}

fn unique_volumes<'a>(pod: &'a Pod, cluster: &'a Cluster) -> impl Iterator<Item = UniqueVolume> {
    pod.spec.volumes.iter().filter_map(|volume| unique_volume(volume, pod, cluster))
}

impl Plugin for NodeVolumeLimits {
    fn sign(&self, pod: &Pod, _: &Cluster, signature: &mut Signature) {
        super::sign_claims(pod, signature);
    }

    fn pre_filter(&self, pod: &Resident, cluster: &mut Cluster, rules: &mut Rules) -> Result<(), PreFilterFailure> {
        let wanted: BTreeSet<UniqueVolume> = unique_volumes(&pod.pod, cluster).collect();
        HasDriver::all_required_by(&pod.pod, cluster).into_iter().for_each(|filter| rules.filter(filter));
        if !wanted.is_empty() && cluster.index_mut::<Attachments>().has_limits() {
            rules.filter(CanAttach(wanted));
        }
        Ok(())
    }

    fn wakes_on(&self) -> Changes {
        super::storage_changes()
            | Changes::ROOM
            | Changes::to_any(&[Kind::CsiNode, Kind::CsiDriver, Kind::VolumeAttachment])
    }

    fn may_help(&self, _: &Pod, change: &Change<'_>, _: &Cluster) -> bool {
        !matches!(change, Change::Pod(..)) || change.is_of_pod_that(|other| !other.spec.volumes.is_empty())
    }
}

struct CanAttach(BTreeSet<UniqueVolume>);

impl CanAttach {
    fn exceeded(&self, node: &NodeView<'_>) -> Option<(Text, usize)> {
        node.cluster.index::<Attachments>().exceeded(&self.0, node)
    }
}

impl Filter for CanAttach {
    fn reads(&self) -> Reads<'_> {
        Reads::Anything
    }

    fn check(&self, node: &NodeView<'_>) -> Verdict {
        pass_if(self.exceeded(node).is_none(), 0, Code::Unschedulable)
    }

    fn failing(&self, cluster: &Cluster, _: bool) -> Option<Vec<NodeSet>> {
        Some(vec![cluster.index::<Attachments>().nodes_without_room(&self.0, cluster)])
    }

    fn reason(&self, _: Reason) -> Cow<'static, str> {
        "node(s) exceed max volume count".into()
    }

    fn cause(&self, node: &NodeView<'_>, _: Reason) -> Cause {
        let words = self.exceeded(node).map(|(driver, limit)| format!("{driver} attaches at most {limit} volumes"));
        Cause::Other(words.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests;
