//! The plugins that place pods by their volumes.

pub(super) mod binding;
mod binding_writes;
pub(super) mod limits;
mod matching;
pub(super) mod restrictions;
pub(super) mod zone;

use saihai_objects::{Labels, NodeSelector, NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim, Requirement};

use super::prelude::*;

fn unresolvable<T>(message: String) -> Result<T, Refusal> {
    Err(Refusal::Unresolvable(message))
}

fn find_claim<'a>(cluster: &'a Cluster, key: &Key) -> Result<&'a Arc<PersistentVolumeClaim>, Refusal> {
    cluster.get(key).map_or_else(|| unresolvable(format!("persistentvolumeclaim {:?} not found", key.name)), Ok)
}

/// The claims that the pod names itself, which leaves out those of ephemeral volumes.
fn named_claims(pod: &Pod) -> impl Iterator<Item = Key> {
    pod.spec.volumes.iter().filter(|volume| volume.persistent_volume_claim.is_some()).filter_map(|v| v.claim(pod))
}

/// Whether a node with these labels meets a volume's affinity, in which upstream ignores `matchFields`.
fn is_within(affinity: &NodeSelector, labels: &Labels) -> bool {
    let holds = |requirement: &Requirement| requirement.matches(labels) && requirement.is_valid();
    affinity.terms.iter().any(|term: &NodeSelectorTerm| !term.is_empty() && term.match_expressions.iter().all(holds))
}

fn reaches(volume: &PersistentVolume, node: &Node) -> bool {
    volume.spec.node_affinity.required.as_ref().is_none_or(|affinity| is_within(affinity, &node.meta.labels))
}

fn storage_changes() -> Changes {
    Changes::NODE | Changes::to_any(&[Kind::PersistentVolume, Kind::PersistentVolumeClaim, Kind::StorageClass])
}
