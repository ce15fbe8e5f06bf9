//! What the claim controller and the device taint eviction controller do.

use std::sync::Arc;

use foldhash::HashMap;
use saihai_engine::Gate;
use saihai_engine::plugins::dynamic_resources::{applies_taint_rules, made_for, needs_a_made_up_claim};
use saihai_objects::{
    AllocatedDevice, Consumer, DeviceTaint, DeviceTaintRule, Key, Kind, Pod, ResourceClaim, ResourceSlice,
};

use crate::World;

impl World {
    fn claims_held_by(&self, pod: &Pod) -> Vec<ResourceClaim> {
        if pod.spec.resource_claims.is_empty() && !needs_a_made_up_claim(pod, self.cluster()) {
            return Vec::new();
        }
        let claims = self.cluster().in_namespace::<ResourceClaim>(&pod.meta.namespace);
        let held =
            claims.filter(|claim| claim.status.reserved_for.iter().any(|consumer| consumer.name == pod.meta.name));
        held.map(|claim| ResourceClaim::clone(claim)).collect()
    }

    /// For a pod that has gone.
    pub(crate) fn release_devices(&mut self, pod: &Pod) {
        for mut claim in self.claims_held_by(pod) {
            claim.status.reserved_for.retain(|consumer| consumer.name != pod.meta.name);
            claim.status.allocation.take_if(|_| claim.status.reserved_for.is_empty());
            if made_for(&claim).is_some() {
                self.scheduler.cluster.remove(Kind::ResourceClaim, &claim.meta.key());
            } else {
                self.scheduler.cluster.apply(claim);
            }
        }
    }

    /// For a pod that is deleted, and that no kubelet lets go. Its successor takes its name, and those of its own claims.
    pub(super) fn strand_devices(&mut self, pod: &Pod) {
        let name = format!("{}-terminating", pod.meta.name);
        let holder =
            Consumer { resource: "pods".into(), name: name.as_str().into(), uid: name.into(), ..Consumer::default() };
        for mut claim in self.claims_held_by(pod) {
            if claim.meta.controller().is_some_and(|owner| owner.kind == "Pod") {
                claim.meta.name = format!("{}-terminating", claim.meta.name).into();
                (claim.meta.owner_references, claim.status.reserved_for) = Default::default();
            }
            claim.status.reserved_for.push(holder.clone());
            self.scheduler.cluster.apply(claim);
        }
    }

    /// The running pods that the taints of their devices will evict, each with the seconds until then.
    pub(super) fn doomed_by_device_taints(&self) -> Vec<(i64, Arc<Pod>)> {
        let (cluster, features) = (self.cluster(), self.cluster().features());
        if !features.has(Gate::DraDeviceTaints) {
            return Vec::new();
        }
        let applies_rules = applies_taint_rules(features);
        let rules = Vec::from_iter(cluster.all::<DeviceTaintRule>().filter(|_| applies_rules).map(|rule| &rule.spec));
        let mut of_drivers = HashMap::<_, &[DeviceTaint]>::default();
        let slices = || cluster.all::<ResourceSlice>().map(|slice| &slice.spec);
        let mut newest = HashMap::default();
        for slice in slices() {
            let known = newest.entry((&slice.driver, &slice.pool.name)).or_insert(slice.pool.generation);
            *known = slice.pool.generation.max(*known);
        }
        for slice in slices().filter(|slice| slice.pool.generation == newest[&(&slice.driver, &slice.pool.name)]) {
            let tainted = slice.devices.iter().filter(|device| device.taints.iter().any(DeviceTaint::evicts));
            of_drivers.extend(tainted.map(|own| ([&own.name, &slice.driver, &slice.pool.name], &own.taints[..])));
        }
        let seconds_left = |held: &AllocatedDevice| {
            let id = [&held.device, &held.driver, &held.pool];
            let of_rules = rules
                .iter()
                .filter(|rule| rule.device_selector.as_ref().is_some_and(|own| own.include(id)))
                .map(|rule| &rule.taint);
            let taints = of_drivers.get(&id).copied().unwrap_or_default().iter().chain(of_rules);
            taints.filter_map(|taint| taint.seconds_until_eviction(&held.tolerations)).min()
        };
        let mut doomed = Vec::new();
        for claim in cluster.all::<ResourceClaim>() {
            let held = claim.status.allocation.iter().flat_map(|allocation| &allocation.devices.results);
            let Some(seconds) = held.filter_map(seconds_left).min() else { continue };
            let keys =
                claim.status.reserved_for.iter().map(|own| Key::new(claim.meta.namespace.clone(), own.name.clone()));
            let pods = keys.filter_map(|key| cluster.placed_pod(&key)).filter(|pod| !pod.meta.is_terminating());
            doomed.extend(pods.map(|pod| (seconds, pod.clone())));
        }
        doomed.sort_by_key(|(_, pod)| pod.meta.key());
        doomed
    }
}
