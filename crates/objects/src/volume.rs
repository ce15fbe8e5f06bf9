//! The volumes in a pod's spec.

use serde::Deserialize;

use crate::{Key, Pod, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: Text,
    pub persistent_volume_claim: Option<ClaimVolume>,
    pub ephemeral: Option<EphemeralVolume>,
    pub image: Option<Box<ImageVolume>>,
    pub(crate) empty_dir: Option<crate::pod::Present>,
    aws_elastic_block_store: Option<Box<Disk>>,
    gce_persistent_disk: Option<Box<Disk>>,
    azure_disk: Option<Box<Disk>>,
    cinder: Option<Box<Disk>>,
    portworx_volume: Option<Box<Disk>>,
    iscsi: Option<Box<Disk>>,
    rbd: Option<Box<Disk>>,
}

impl Volume {
    /// Whether any plugin reads it. Secrets, ConfigMaps, projections and the like fit on every node.
    pub fn affects_scheduling(&self) -> bool {
        self.persistent_volume_claim.is_some()
            || self.ephemeral.is_some()
            || self.image.is_some()
            || self.disk().is_some()
    }

    /// The claim behind the volume in `pod`.
    pub fn claim(&self, pod: &Pod) -> Option<Key> {
        let name = match (&self.persistent_volume_claim, &self.ephemeral) {
            (Some(claim), _) => claim.claim_name.clone(),
            (None, Some(_)) => smol_str::format_smolstr!("{}-{}", pod.meta.name, self.name),
            (None, None) => return None,
        };
        Some(Key::new(pod.meta.namespace.clone(), name))
    }

    /// The disk that it names directly, without a claim.
    pub fn disk(&self) -> Option<(DiskKind, &Disk)> {
        first_disk([
            (DiskKind::Ebs, &self.aws_elastic_block_store),
            (DiskKind::Gce, &self.gce_persistent_disk),
            (DiskKind::Azure, &self.azure_disk),
            (DiskKind::Cinder, &self.cinder),
            (DiskKind::Portworx, &self.portworx_volume),
            (DiskKind::Iscsi, &self.iscsi),
            (DiskKind::Rbd, &self.rbd),
        ])
    }
}

pub(crate) fn first_disk<const N: usize>(sources: [(DiskKind, &Option<Box<Disk>>); N]) -> Option<(DiskKind, &Disk)> {
    sources.into_iter().find_map(|(kind, disk)| Some((kind, disk.as_deref()?)))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimVolume {
    pub claim_name: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct ImageVolume {
    pub reference: Text,
}

/// Its claim is named `<pod>-<volume>`, and made by a controller.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct EphemeralVolume {}

/// The volume plugins built into Kubernetes that attach a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskKind {
    Ebs,
    Gce,
    Azure,
    Cinder,
    Portworx,
    Iscsi,
    Rbd,
}

/// Each plugin's name as a provisioner, and the CSI driver that took over its work.
const MIGRATED: [(DiskKind, &str, &str); 5] = [
    (DiskKind::Ebs, "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    (DiskKind::Gce, "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    (DiskKind::Azure, "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    (DiskKind::Cinder, "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    (DiskKind::Portworx, "kubernetes.io/portworx-volume", "pxd.portworx.com"),
];

impl DiskKind {
    pub fn of_provisioner(provisioner: &str) -> Option<Self> {
        MIGRATED.iter().find(|(_, name, _)| *name == provisioner).map(|(kind, ..)| *kind)
    }

    pub fn csi_driver(self) -> Option<&'static str> {
        MIGRATED.iter().find(|(kind, ..)| *kind == self).map(|(.., driver)| *driver)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Disk {
    /// Whichever field names a disk of its kind.
    #[serde(rename = "volumeID", alias = "pdName", alias = "diskURI", alias = "iqn", alias = "image")]
    pub id: Text,
    pub read_only: bool,
    /// For RBD; `rbd` when empty.
    pub pool: Text,
    pub monitors: Vec<Text>,
}
