//! Persistent volumes, their claims, and what describes the storage behind them.

use serde::Deserialize;

use crate::volume::first_disk;
use crate::{Disk, DiskKind, Meta, NodeSelector, Quantity, ResourceList, ResourceRequirements, Selector, Text};

pub const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const BETA_STORAGE_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
const STORAGE: &str = "storage";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PersistentVolume {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: VolumeSpec,
    pub status: StoragePhase,
}

impl PersistentVolume {
    pub fn class(&self) -> &Text {
        self.meta.annotations.get(BETA_STORAGE_CLASS).unwrap_or(&self.spec.storage_class_name)
    }

    pub fn size(&self) -> Quantity {
        self.spec.capacity.get(STORAGE).unwrap_or(Quantity::ZERO)
    }

    /// Its CSI driver, and the name by which that knows it.
    pub fn csi_handle(&self) -> Option<(Text, Text)> {
        let spec = &self.spec;
        if let Some(csi) = &spec.csi {
            return Some((csi.driver.clone(), csi.volume_handle.clone()));
        }
        let (kind, disk) = first_disk([
            (DiskKind::Ebs, &spec.aws_elastic_block_store),
            (DiskKind::Gce, &spec.gce_persistent_disk),
            (DiskKind::Azure, &spec.azure_disk),
            (DiskKind::Cinder, &spec.cinder),
            (DiskKind::Portworx, &spec.portworx_volume),
        ])?;
        Some((kind.csi_driver()?.into(), disk.id.clone()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    capacity: ResourceList,
    storage_class_name: Text,
    pub access_modes: Vec<Text>,
    pub volume_mode: VolumeMode,
    pub volume_attributes_class_name: Text,
    pub claim_ref: Option<ClaimRef>,
    pub node_affinity: VolumeAffinity,
    csi: Option<CsiSource>,
    aws_elastic_block_store: Option<Box<Disk>>,
    gce_persistent_disk: Option<Box<Disk>>,
    azure_disk: Option<Box<Disk>>,
    cinder: Option<Box<Disk>>,
    portworx_volume: Option<Box<Disk>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub enum VolumeMode {
    #[default]
    Filesystem,
    Block,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ClaimRef {
    pub namespace: Text,
    pub name: Text,
    pub uid: Text,
}

impl ClaimRef {
    pub fn names(&self, claim: &Meta) -> bool {
        self.name == claim.name && self.namespace == claim.namespace && (self.uid.is_empty() || self.uid == claim.uid)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct VolumeAffinity {
    pub required: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CsiSource {
    driver: Text,
    volume_handle: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct StoragePhase {
    pub phase: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PersistentVolumeClaim {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: VolumeClaimSpec,
    pub status: StoragePhase,
}

impl PersistentVolumeClaim {
    pub fn class(&self) -> &Text {
        self.meta.annotations.get(BETA_STORAGE_CLASS).unwrap_or(&self.spec.storage_class_name)
    }

    pub fn size(&self) -> Option<Quantity> {
        self.spec.resources.requests.get(STORAGE)
    }

    /// Whether the volume controller has finished with it. The phase does not count.
    pub fn is_bound(&self) -> bool {
        !self.spec.volume_name.is_empty() && self.meta.annotations.contains_key(BIND_COMPLETED)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeClaimSpec {
    resources: ResourceRequirements,
    storage_class_name: Text,
    pub access_modes: Vec<Text>,
    pub selector: Option<Selector>,
    pub volume_name: Text,
    pub volume_mode: VolumeMode,
    pub volume_attributes_class_name: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageClass {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub provisioner: Text,
    volume_binding_mode: Text,
    pub reclaim_policy: Text,
    pub allowed_topologies: Vec<TopologyTerm>,
}

impl StorageClass {
    pub fn waits_for_first_consumer(&self) -> bool {
        self.volume_binding_mode == "WaitForFirstConsumer"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopologyTerm {
    pub match_label_expressions: Vec<TopologyRequirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct TopologyRequirement {
    pub key: Text,
    pub values: Vec<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CsiNode {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: CsiNodeSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CsiNodeSpec {
    pub drivers: Vec<NodeDriver>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeDriver {
    pub name: Text,
    pub allocatable: VolumeLimit,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct VolumeLimit {
    pub count: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CsiDriver {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: CsiDriverSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiDriverSpec {
    pub storage_capacity: bool,
    pub prevent_pod_scheduling_if_missing: bool,
    /// It is true if it is left out.
    pub attach_required: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiStorageCapacity {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub storage_class_name: Text,
    /// `None` selects no node.
    pub node_topology: Option<Selector>,
    pub capacity: Option<Quantity>,
    pub maximum_volume_size: Option<Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct VolumeAttachment {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: AttachmentSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentSpec {
    pub attacher: Text,
    pub node_name: Text,
    pub source: AttachmentSource,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentSource {
    pub persistent_volume_name: Text,
}
