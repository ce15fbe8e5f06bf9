//! Gives running pods other requests where they are, as `pods/resize` does.

use std::sync::Arc;

use saihai_objects::{CPU, Key, MEMORY, Pod, PodSpec, Text, format_amount};

use crate::World;

/// Why a pod can't have its new size.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NoRoom {
    #[error("its pod {pod} needs {needed} more {resource}, and {node} has {free} free")]
    OnNode { pod: Text, node: Text, resource: &'static str, needed: String, free: String },
    #[error("{0}")]
    InQuota(String),
}

impl World {
    /// Resizes all of these pods, or none. A pod that has no node is passed over.
    pub fn resize_in_place(&mut self, pods: &[Key], edit: impl Fn(&mut PodSpec)) -> Result<(), NoRoom> {
        let resize_all = |world: &mut Self| {
            for key in pods {
                let Some(old) = world.cluster().placed_pod(key).cloned() else { continue };
                let mut new = Pod::clone(&old);
                new.spec.edit(&edit);
                world.check_room(&old, &new)?;
                world.recharge_quotas(&old, &new)?;
                world.scheduler.cluster.apply(Arc::new(new));
            }
            Ok(())
        };
        self.rehearse_or_keep(resize_all, Result::is_ok)
    }

    fn check_room(&self, old: &Pod, new: &Pod) -> Result<(), NoRoom> {
        let Some(info) = self.cluster().node_named(&old.node_name) else { return Ok(()) };
        let (before, after) = (old.footprint().requests, new.footprint().requests);
        for resource in [CPU, MEMORY] {
            let needed = after.get(resource).saturating_sub(before.get(resource));
            let free = info.node.allocatable.get(resource).saturating_sub(info.used.requests.get(resource)).max(0);
            if needed > free {
                let [needed, free] = [needed, free].map(|amount| format_amount(resource, amount));
                return Err(NoRoom::OnNode {
                    pod: old.meta.name.clone(),
                    node: info.name().clone(),
                    resource,
                    needed,
                    free,
                });
            }
        }
        Ok(())
    }

    fn recharge_quotas(&mut self, old: &Pod, new: &Pod) -> Result<(), NoRoom> {
        for quota in self.plane.quotas.get_mut(&old.meta.namespace).into_iter().flatten() {
            quota.charge(old, -1);
            // A quota that is exceeded already stands in the way of growth only.
            let amounts = [(old.spec.requests(), new.spec.requests()), (old.spec.limits(), new.spec.limits())];
            let grows = amounts.iter().any(|(old, new)| new.cpu > old.cpu || new.memory > old.memory);
            if let Some(refusal) = quota.refusal(new).filter(|_| grows) {
                return Err(NoRoom::InQuota(refusal));
            }
            quota.charge(new, 1);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use saihai_objects::Quantity;
    use saihai_testbed::{node, pod};
    use serde_json::json;

    use super::*;
    use crate::testing::world;

    fn set_cpu(world: &mut World, pods: &[&str], millis: i64) -> Result<(), String> {
        let keys = Vec::from_iter(pods.iter().map(|&name| Key::new("default", name)));
        let edit =
            |spec: &mut PodSpec| spec.containers[0].resources.requests.insert(CPU, Quantity::from_millis(millis));
        world.resize_in_place(&keys, edit).map_err(|why| why.to_string())
    }

    #[test]
    fn pods_on_one_node_share_its_room_and_a_failure_changes_nothing() {
        let mut world =
            world(&[node("n").cpu("4").build(), pod("a").cpu("1").on("n").build(), pod("b").cpu("1").on("n").build()]);
        let refusal = "its pod b needs 1500m more cpu, and n has 500m free";
        assert_eq!(set_cpu(&mut world, &["a", "b"], 2500), Err(refusal.into()));
        assert_eq!(set_cpu(&mut world, &["b"], 3000), Ok(()));
        assert!(set_cpu(&mut world, &["a"], 1001).is_err());
    }

    #[test]
    fn a_quota_that_is_exceeded_lets_pods_shrink_and_not_grow() {
        let metadata = json!({"name": "team", "namespace": "default"});
        let quota =
            json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": {"cpu": "1"}}});
        let mut running = pod("a").cpu("2").on("n").build();
        running["metadata"]["uid"] = "1".into();
        let mut world = world(&[node("n").cpu("4").build(), quota, running]);
        assert!(set_cpu(&mut world, &["a"], 2500).unwrap_err().starts_with("exceeded quota: team"));
        assert_eq!(set_cpu(&mut world, &["a"], 1500), Ok(()));
    }
}
