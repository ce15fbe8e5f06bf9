//! Pods are made and removed here, so that quotas, the scheduler and the controllers hear of each.

use std::sync::Arc;

use saihai_engine::Cause;
use saihai_manifests::{Replica, WorkloadName};
use saihai_objects::{Effect, Key, Kind, Pod};

use crate::{Eviction, EvictionReason, Warning, World};

impl World {
    /// Why a quota refuses the pod. Otherwise it is counted.
    pub(crate) fn charge_quotas(&mut self, pod: &Pod) -> Option<String> {
        let namespace = &pod.meta.namespace;
        let refusal = self.plane.quotas_in(namespace).iter().find_map(|quota| quota.refusal(pod));
        if refusal.is_none() && !self.plane.quotas_in(namespace).is_empty() {
            self.plane.quotas.get_mut(namespace).into_iter().flatten().for_each(|quota| quota.charge(pod, 1));
        }
        refusal
    }

    /// A pod that names its node starts there at once. The error is why it is refused.
    pub(super) fn create_pod(&mut self, replica: Replica) -> Result<Arc<Pod>, String> {
        // A StatefulSet's pod takes the name of one that is terminating, once that has gone.
        let key = replica.pod.meta.key();
        if let Some(namesake) = self.cluster().placed_pod(&key).cloned() {
            if self.lingering(&namesake).is_some() || !namesake.meta.is_terminating() {
                return Err(format!("pods {:?} already exists", key.name.as_str()));
            }
            self.remove_pod(&namesake);
        }
        self.warn_of_claim_quota(&replica);
        let pod = self.admit_replica(replica);
        if let Some(refusal) = self.kubelet_refusal(&pod).or_else(|| self.charge_quotas(&pod)) {
            return Err(refusal);
        }
        if pod.is_bound() {
            self.scheduler.cluster.apply(pod.clone());
        } else {
            self.pending.push(pod.clone());
        }
        self.plane.names.insert(key, ());
        self.plane.agenda.has_news_for_scheduler = true;
        Ok(pod)
    }

    fn brings_new_claim(&self, replica: &Replica) -> bool {
        let modelled = replica.claims.iter().map(|claim| (claim.kind(), claim.meta().key()));
        let others = replica.optional_volumes.iter().filter_map(|volume| volume.claim(&replica.pod));
        let mut claims = modelled.chain(others.map(|key| (Kind::PersistentVolumeClaim, key)));
        claims.any(|(kind, key)| self.cluster().object(kind, &key).is_none())
    }

    /// Why a pod that `nodeName` takes past the scheduler would not run on its node.
    fn kubelet_refusal(&mut self, pod: &Pod) -> Option<String> {
        let name = pod.is_bound().then_some(&pod.node_name)?;
        if let Some(obstacle) = self.obstacle(pod) {
            return Some(obstacle.to_string());
        }
        let node = self.cluster().node_id(name)?;
        let is_checked = |cause: &Cause| match cause {
            Cause::Full { .. } | Cause::Short { .. } | Cause::PortTaken { .. } | Cause::Labels { .. } => true,
            Cause::Taints(taints) => taints.iter().any(|taint| taint.effect == Effect::NoExecute),
            _ => false,
        };
        let unplaced = self.under_own_scheduler(&Arc::new(pod.on_node("")));
        let mut causes = self.scheduler.judge_node(&unplaced, node).into_iter().map(|failure| failure.cause);
        causes.find(is_checked).map(|cause| format!("its nodeName is {name}, whose kubelet rejects it: {cause}"))
    }

    /// To be called before a new replica is admitted.
    pub(crate) fn warn_of_claim_quota(&mut self, replica: &Replica) {
        if let Some(quota) =
            self.plane.quotas_in(&replica.pod.meta.namespace).iter().find(|quota| quota.limits_claims())
            && self.brings_new_claim(replica)
        {
            self.warn(Warning::ClaimQuota(quota.meta.key()));
        }
    }

    /// Makes a replica's claims, and returns its pod.
    pub(crate) fn admit_replica(&mut self, Replica { mut pod, claims, optional_volumes }: Replica) -> Arc<Pod> {
        for claim in claims {
            let outlives_pods = claim.meta().controller().is_none();
            if !(outlives_pods && self.cluster().object(claim.kind(), &claim.meta().key()).is_some()) {
                self.scheduler.cluster.apply(claim);
            }
        }
        for volume in optional_volumes {
            if volume.claim(&pod).is_some_and(|key| self.cluster().object(Kind::PersistentVolumeClaim, &key).is_some())
            {
                Arc::make_mut(&mut pod).spec.edit(|spec| {
                    spec.volumes.retain(|other| other.name != volume.name);
                    spec.volumes.push(volume);
                });
            }
        }
        pod
    }

    /// For a manifest that names a node of a real cluster.
    pub(crate) fn create_pinned_pod(&mut self, pod: Arc<Pod>, refusal: Option<String>) {
        let replica = Replica { pod: pod.clone(), claims: Vec::new(), optional_volumes: Vec::new() };
        if let Err(refusal) = refusal.map_or_else(|| self.create_pod(replica), Err) {
            self.plane.refused_pods.push((pod, refusal));
        }
    }

    /// Adds a DaemonSet's pod for a new node, where the input lacks the DaemonSet.
    pub(crate) fn add_daemon(&mut self, replica: Replica) {
        if let Ok(pod) = self.create_pod(replica) {
            self.plane.tell_controller(&pod, |controller| {
                controller.scaled_for += 1;
                controller.add_member(pod.clone(), controller.wanted_revision);
            });
        }
    }

    pub(super) fn is_name_taken(&self, key: &Key) -> bool {
        self.plane.names.get(key).is_some() || self.cluster().placed_pod(key).is_some()
    }

    /// Without a word to its controller.
    pub(crate) fn remove_pod(&mut self, pod: &Pod) {
        let key = pod.meta.key();
        self.give_storage_back(pod);
        if self.scheduler.cluster.remove(Kind::Pod, &key).is_none() {
            self.scheduler.cluster.withdraw_nomination(&key);
            if let Some(position) = self
                .pending
                .iter()
                .rposition(|other| other.meta.name == key.name && other.meta.namespace == key.namespace)
            {
                self.pending.remove(position);
            }
        }
        self.release_devices(pod);
        let plane = &mut self.plane;
        plane.removals += 1;
        plane.attempts.remove(&key);
        plane.names.insert(key.clone(), ());
        plane.agenda.has_news_for_scheduler = true;
        if !plane.quotas_in(&key.namespace).is_empty() {
            plane.quotas.get_mut(&key.namespace).into_iter().flatten().for_each(|quota| quota.charge(pod, -1));
            for name in plane.agenda.refused.extract_if(.., |name| name.namespace == key.namespace) {
                let position = plane.controllers.get(&name).map_or(0, |controller| controller.position());
                plane.agenda.to_sync.insert((position, name));
            }
        }
    }

    /// Removes a pod that its controller has no more use for.
    pub(crate) fn withdraw(&mut self, pod: &Pod) {
        self.remove_pod(pod);
        self.plane.tell_controller(pod, |controller| _ = controller.members.remove(&pod.meta.name));
    }

    /// Takes a pod from its controller, which may then make another under the same name.
    pub(crate) fn evict(&mut self, pod: &Pod, reason: EvictionReason, after_seconds: i64) -> &mut Eviction {
        let blueprint = self.blueprint_like(pod);
        if reason != EvictionReason::NodeRemoved && self.is_dead(&pod.node_name) {
            self.strand_devices(pod);
        }
        self.remove_pod(pod);
        let lingering = self.lingering(pod).map(|_| Arc::new(pod.clone()));
        self.plane.tell_controller(pod, |controller| {
            controller.note_evicted(&pod.meta.name, blueprint);
            lingering.into_iter().for_each(|pod| controller.note_lingering(pod));
        });
        let (namespace, name) = (pod.meta.namespace.clone(), pod.meta.name.clone());
        self.evicted.push_mut(Eviction {
            namespace,
            name,
            node: pod.node_name.clone(),
            reason,
            after_seconds,
            by: None,
            workload: self.plane.owner_of(pod).unwrap_or_else(|| WorkloadName::of(pod)),
        })
    }
}
