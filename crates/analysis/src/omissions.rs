//! What the input or the configuration lacks, as far as the rest shows it.

use std::collections::BTreeSet;
use std::sync::Arc;

use saihai_config::Config;
use saihai_engine::plugins::dynamic_resources::class_behind;
use saihai_extensions::gpu_share::SHARES;
use saihai_objects::{Kind, Object, Pod, ResourceClaim, Text};

use crate::{Warning, World};

/// Says which objects of plugins' kinds will have no effect, or not the one that was meant.
pub(crate) fn review_custom_objects(objects: &[Object], config: &Config) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut unread = BTreeSet::new();
    for object in objects {
        let Object::Custom(custom) = object else { continue };
        let kind = object.kind();
        if !config.plugins().any(|plugin| plugin.custom_kinds().any(|own| own == kind)) {
            // Without a group, a queue or a HyperNode bears on no pod.
            unread.extend((!kind.is_foreign()).then_some(kind));
        } else if let Some(problem) = custom.problem() {
            warnings.push(Warning::InvalidSpec { kind, object: object.meta().key(), problem });
        }
    }
    warnings.extend(unread.into_iter().map(|kind| Warning::PluginOff { kind }));
    warnings
}

impl World {
    pub(crate) fn note_missing_nodes_and_pods(&mut self) {
        let cluster = &self.scheduler.cluster;
        let mut gaps = Vec::new();
        let hides_nodes = |warning: &Warning| {
            matches!(warning, Warning::Input(saihai_manifests::Warning::Forbidden { kind: Some(Kind::Node), .. }))
        };
        if cluster.node_count() == 0 && !self.warnings.iter().any(hides_nodes) {
            gaps.push(Warning::NoNodes);
        }
        let unknown: BTreeSet<&Text> =
            cluster.placed_pods().map(|pod| &pod.node_name).filter(|n| cluster.node_id(n).is_none()).collect();
        if cluster.node_count() > 0 && !unknown.is_empty() {
            gaps.push(Warning::UnknownNodes(unknown.into_iter().cloned().collect()));
        }
        let is_stored = cluster.nodes().any(|(_, info)| !info.node.meta.uid.is_empty());
        if is_stored && cluster.placed_pod_count() == 0 {
            gaps.push(Warning::NoRunningPods);
        }
        self.warnings.extend(gaps);
    }

    pub(crate) fn note_missing_kinds(&mut self) {
        let cluster = &self.scheduler.cluster;
        let mut gaps = Vec::new();
        let mut lacks = |kind: Kind, is_needed: &dyn Fn(&Pod) -> bool, effect: &'static str| {
            if self.pending.iter().any(|pod| is_needed(pod)) && cluster.keys(kind).is_empty() {
                gaps.push(Warning::KindMissing { kind, effect });
            }
        };
        let has_claims = |pod: &Pod| pod.spec.volumes.iter().any(|volume| volume.claim(pod).is_some());
        let has_devices = |pod: &Pod| !pod.spec.resource_claims.is_empty();
        let is_in_set = |pod: &Pod| pod.meta.controller().is_some_and(|owner| owner.kind == "ReplicaSet");
        lacks(Kind::PersistentVolumeClaim, &has_claims, "pods with volumes are reported as waiting for their claims");
        lacks(Kind::ResourceClaim, &has_devices, "pods with device claims are reported as waiting for them");
        lacks(Kind::ResourceSlice, &has_devices, "no node has a device to allocate");
        lacks(Kind::ReplicaSet, &is_in_set, "replicas are not spread by default, and scores may differ");
        let has_no_stored_claims = cluster.all::<ResourceClaim>().all(|claim| claim.meta.uid.is_empty());
        if has_no_stored_claims && !cluster.keys(Kind::ResourceSlice).is_empty() {
            let holds_devices = |pod: &&Arc<Pod>| {
                let node = cluster.node_named(&pod.node_name);
                let is_from_class = |name: &Text| {
                    class_behind(name, cluster).is_some() && node.is_some_and(|own| own.node.allocatable.get(name) == 0)
                };
                has_devices(pod) || pod.spec.requests().scalars().any(|(name, _)| is_from_class(name))
            };
            let holder = cluster.placed_pods().filter(|pod| !pod.meta.uid.is_empty()).find(holds_devices);
            gaps.extend(holder.map(|_| Warning::DeviceClaimsMissing));
        }
        self.warnings.extend(gaps);
    }

    /// For a configuration that does not share GPUs.
    pub(crate) fn note_shares_of_gpus(&mut self) {
        let share_of = |pod: &Arc<Pod>| {
            let requests = pod.spec.requests();
            SHARES.into_iter().find(|name| requests.get(name) > 0)
        };
        self.warnings.extend(self.pending.iter().find_map(share_of).map(Warning::GpuShareOff));
    }
}

#[cfg(test)]
mod tests {
    use saihai_testbed::{node, pod};

    use crate::Warning;
    use crate::testing::world;

    #[test]
    fn a_pod_that_asks_for_a_share_is_told_of_the_plugin() {
        let warnings = |resource| world(&[node("a").build(), pod("web").resource(resource, "1").build()]).warnings;
        assert_eq!(warnings("nvidia.com/gpumem"), [Warning::GpuShareOff("nvidia.com/gpumem")]);
        assert_eq!(warnings("nvidia.com/gpu"), []);
    }
}
