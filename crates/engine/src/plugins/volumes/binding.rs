//! VolumeBinding: a node must reach the pod's bound volumes, and offer one for each claim that waited for the pod.
//!
//! Must equal `volumebinding/{volume_binding,binder}.go`.

mod filter;
mod score;
mod writes;

use std::time::Duration;

use saihai_objects::{PersistentVolumeClaim, StorageClass, Volume};

use self::filter::{BoundClaim, HasVolumes};
use self::score::RoomiestStorage;
use super::super::node_resources::shape::{ScoreShape, ShapePoint};
use super::super::prelude::*;
use super::matching::UnboundClaim;
use super::{find_claim, unresolvable};

pub const REGISTRATION: Registration = Registration::upstream(
    "VolumeBinding",
    &[Point::PreFilter, Point::Filter, Point::PreScore, Point::Score, Point::Reserve, Point::PreBind],
    build,
);

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Args {
    bind_timeout_seconds: u32,
    shape: Vec<ShapePoint>,
}

impl Default for Args {
    fn default() -> Self {
        Self { bind_timeout_seconds: 600, shape: Vec::new() }
    }
}

struct VolumeBinding {
    timeout: Duration,
    /// `None` if storage is not scored.
    shape: Option<Arc<ScoreShape>>,
}

fn build(args: &Value, features: Features) -> Built {
    let Args { bind_timeout_seconds, shape } = arguments(args)?;
    let scores = features.has(Gate::StorageCapacityScoring);
    let is_off = format!("belongs to StorageCapacityScoring, which is off in Kubernetes {}", features.release);
    require(scores || shape.is_empty(), "shape", &is_off)?;
    let shape = ScoreShape::new(if shape.is_empty() { &ShapePoint::FALLING } else { &shape }, "shape")?;
    let timeout = Duration::from_secs(bind_timeout_seconds.into());
    Ok(Box::new(VolumeBinding { timeout, shape: scores.then(|| Arc::new(shape)) }))
}

fn usable_claim(
    volume: &Volume,
    key: &Key,
    pod: &Pod,
    cluster: &Cluster,
) -> Result<Arc<PersistentVolumeClaim>, PreFilterFailure> {
    let (name, is_ephemeral) = (&key.name, volume.persistent_volume_claim.is_none());
    if is_ephemeral && cluster.get::<PersistentVolumeClaim>(key).is_none() {
        return unresolvable(format!(
            "waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}"
        ));
    }
    let claim = find_claim(cluster, key)?;
    if claim.status.phase == "Lost" {
        let volume = &claim.spec.volume_name;
        unresolvable(format!("persistentvolumeclaim {name:?} bound to non-existent persistentvolume {volume:?}"))
    } else if claim.meta.is_terminating() {
        unresolvable(format!("persistentvolumeclaim {name:?} is being deleted"))
    } else if is_ephemeral && claim.meta.controller().is_none_or(|owner| owner.uid != pod.meta.uid) {
        unresolvable(format!("PVC {key} was not created for pod {} (pod is not owner)", pod.meta.key()))
    } else {
        Ok(claim.clone())
    }
}

impl VolumeBinding {
    /// `None` if any node will do.
    fn needs_of(&self, pod: &Pod, cluster: &mut Cluster) -> Result<Option<HasVolumes>, PreFilterFailure> {
        let mut claims: Vec<Arc<PersistentVolumeClaim>> = Vec::new();
        for (volume, key) in pod.spec.volumes.iter().filter_map(|volume| Some((volume, volume.claim(pod)?))) {
            if claims.iter().all(|known| known.meta.name != key.name) {
                claims.push(usable_claim(volume, &key, pod, cluster)?);
            }
        }
        let (mut bound, mut waiting) = (Vec::new(), Vec::new());
        for claim in claims {
            let class = cluster.named::<StorageClass>(claim.class()).filter(|class| class.waits_for_first_consumer());
            if claim.is_bound() {
                bound.extend(BoundClaim::new(&claim, cluster));
            } else if let Some(class) = class.filter(|_| claim.spec.volume_name.is_empty()) {
                waiting.push((claim.clone(), class.clone()));
            } else {
                return unresolvable("pod has unbound immediate PersistentVolumeClaims".into());
            }
        }
        if bound.is_empty() && waiting.is_empty() {
            return Ok(None);
        }
        let count = waiting.len();
        let mut unbound =
            Vec::from_iter(waiting.into_iter().map(|(claim, class)| UnboundClaim::new(claim, class, count, cluster)));
        unbound.sort_by_key(|unbound| (unbound.selected_node().is_none(), unbound.claim.size()));
        let facets = bound.iter().filter_map(|bound| Some(Facet::Column(bound.reach.as_ref()?.0))).collect();
        Ok(Some(HasVolumes { bound, unbound, facets, timeout: self.timeout, release: cluster.features().release }))
    }
}

impl Plugin for VolumeBinding {
    fn sign(&self, pod: &Pod, _: &Cluster, signature: &mut Signature) {
        super::sign_claims(pod, signature);
    }

    fn pre_filter(&self, pod: &Resident, cluster: &mut Cluster, rules: &mut Rules) -> Result<(), PreFilterFailure> {
        self.needs_of(&pod.pod, cluster)?.into_iter().for_each(|needs| rules.filter(needs));
        Ok(())
    }

    fn pre_score(&self, pod: &Resident, cluster: &mut Cluster, rules: &mut Rules) -> Result<(), PluginError> {
        if let Some(shape) = self.shape.clone()
            && let Ok(Some(needs)) = self.needs_of(&pod.pod, cluster)
            && needs.unbound.iter().any(UnboundClaim::has_sizes_to_compare)
        {
            rules.score(RoomiestStorage { needs, shape });
        }
        Ok(())
    }

    fn wakes_on(&self) -> Changes {
        super::storage_changes() | Changes::to_any(&[Kind::CsiNode, Kind::CsiDriver, Kind::CsiStorageCapacity])
    }
}

#[cfg(test)]
mod tests;
