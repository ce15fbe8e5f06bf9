//! Nodes that stop answering, as the node lifecycle and taint eviction controllers deal with them.
//!
//! Must equal `pkg/controller/nodelifecycle/node_lifecycle_controller.go`, with its default flags.

use std::collections::BTreeMap;
use std::sync::Arc;

use saihai_engine::NodeId;
use saihai_manifests::WorkloadName;
use saihai_objects::{
    BETA_REGION_LABEL, CsiDriver, Effect, Key, Node, PersistentVolume, PersistentVolumeClaim, Pod, REGION_LABEL, Taint,
    Text, seconds_until_eviction,
};
use serde::Serialize;

use super::controller::Controller;
use crate::placing::is_tied_to_node;
use crate::{EvictionReason, World};

const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const EXCLUDE_DISRUPTION: &str = "node.kubernetes.io/exclude-disruption";

/// With this share of its nodes down, a zone is more likely cut off than broken.
const UNHEALTHY_ZONE_PERCENT: usize = 55;
/// In a zone with more nodes than this, evictions then only slow down.
const LARGE_ZONE: usize = 50;

/// Why pods stay on nodes that have failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Halt {
    #[error("no node is left, so the node controller evicts no pod")]
    Everywhere,
    #[error(
        "{down} of the {all} nodes in {} are down: the node controller takes that for a network fault, and evicts no pod there",
        if zone.is_empty() { "the cluster" } else { zone }
    )]
    InZone { zone: Text, down: usize, all: usize },
}

/// A region and a zone. The nodes that have neither are a zone too.
type Zone = [Text; 2];

fn zone_of(node: &Node) -> Zone {
    let region = [REGION_LABEL, BETA_REGION_LABEL].into_iter().find_map(|key| node.meta.labels.get(key));
    [region, node.zone()].map(|name| name.cloned().unwrap_or_default())
}

#[derive(Clone, Copy, Default)]
struct Health {
    down: usize,
    all: usize,
}

#[derive(Clone)]
pub struct ZoneHealth(BTreeMap<Zone, Health>);

impl ZoneHealth {
    pub fn of(world: &World) -> Self {
        let mut zones = BTreeMap::<Zone, Health>::new();
        for (_, info) in world.cluster().nodes().filter(|(_, info)| is_counted(&info.node)) {
            let health = zones.entry(zone_of(&info.node)).or_default();
            health.all += 1;
            health.down += usize::from(info.node.ready == Some(false));
        }
        Self(zones)
    }

    fn halt_in(&self, zone: &Zone) -> Option<Halt> {
        let &Health { down, all } = self.0.get(zone)?;
        if self.0.values().all(|health| health.down == health.all) {
            return Some(Halt::Everywhere);
        }
        let is_partly_down = down > 2 && down < all && 100 * down >= UNHEALTHY_ZONE_PERCENT * all;
        (is_partly_down && all <= LARGE_ZONE).then(|| Halt::InZone { zone: zone[1].clone(), down, all })
    }
}

fn is_counted(node: &Node) -> bool {
    !node.meta.labels.contains_key(EXCLUDE_DISRUPTION)
}

/// What an outage does to one workload.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Harm {
    pub kind: Text,
    pub namespace: Text,
    pub name: Text,
    pub ready_before: usize,
    /// Until the lost pods are replaced.
    pub ready_during: usize,
    /// Once nothing more happens, with the nodes still down.
    pub ready_after: usize,
    pub pending: usize,
    pub loses_all_replicas: bool,
    pub recovers: bool,
    /// Why it does not.
    pub message: Option<String>,
}

impl World {
    /// The nodes stay in the cluster. Their pods are no longer ready, and are deleted when their tolerations run out.
    /// `health` is from before. DaemonSets are not told.
    pub(crate) fn fail_nodes(&mut self, nodes: &[NodeId], health: &ZoneHealth) -> Vec<Halt> {
        let (mut health, mut halts, mut doomed) = (health.clone(), Vec::new(), Vec::new());
        let newly_down = nodes.iter().map(|&id| &self.cluster().node(id).node).filter(|node| node.ready != Some(false));
        for node in newly_down.filter(|node| is_counted(node)) {
            health.0.entry(zone_of(node)).or_default().down += 1;
        }
        for &id in nodes {
            let halt = health.halt_in(&zone_of(&self.cluster().node(id).node));
            let effects = [Some(Effect::NoSchedule), halt.is_none().then_some(Effect::NoExecute)].into_iter().flatten();
            let taints =
                Vec::from_iter(effects.map(|effect| Taint { key: UNREACHABLE.into(), effect, ..Taint::default() }));
            self.plane.failed_nodes.insert(self.scheduler.cluster.node(id).name().clone(), ());
            self.edit_node(id, |node| {
                node.ready = Some(false);
                node.taints.retain(|taint| taint.key != UNREACHABLE);
                node.taints.extend(taints.iter().cloned());
            });
            let pods = self.cluster().node(id).pods().filter(|pod| !is_tied_to_node(pod));
            for pod in Vec::from_iter(pods.cloned()) {
                self.cut_off(&pod);
                let seconds = seconds_until_eviction(&taints, &pod.spec.tolerations);
                doomed.extend(seconds.filter(|_| !pod.meta.is_terminating()).map(|seconds| (seconds, pod)));
            }
            halts.extend(halt.filter(|halt| !halts.contains(halt)));
        }
        doomed.sort_by_key(|(seconds, _)| *seconds);
        doomed.into_iter().for_each(|(seconds, pod)| self.strand(&pod, seconds));
        halts
    }

    fn cut_off(&mut self, pod: &Arc<Pod>) {
        self.plane.tell_controller(pod, |controller| {
            controller.note_unready(&pod.meta.name);
            if pod.meta.is_terminating() {
                controller.note_lingering(pod.clone());
            }
        });
        for claim in pod.spec.volumes.iter().filter_map(|volume| volume.claim(pod)) {
            if self.is_on_a_disk(&claim) {
                self.plane.stranded_disks.insert(claim, pod.node_name.clone());
            }
        }
    }

    /// Whether the claim is for one node at a time, and its volume is attached to that or within reach of only some.
    fn is_on_a_disk(&self, claim: &Key) -> bool {
        let claim = self.cluster().get::<PersistentVolumeClaim>(claim);
        let claim = claim.filter(|claim| claim.spec.access_modes.iter().all(|mode| mode.starts_with("ReadWriteOnce")));
        let volume = claim.and_then(|claim| self.cluster().named::<PersistentVolume>(&claim.spec.volume_name));
        let attaches = |name: &Text| {
            self.cluster().named::<CsiDriver>(name).is_none_or(|own| own.spec.attach_required != Some(false))
        };
        volume.is_some_and(|volume| {
            volume.spec.node_affinity.required.is_some()
                || volume.csi_handle().is_some_and(|(driver, _)| attaches(&driver))
        })
    }

    /// Deletes a pod that no kubelet will let go. It stays on its node, where it still repels others.
    fn strand(&mut self, pod: &Pod, after_seconds: i64) {
        self.evict(pod, EvictionReason::NodeUnreachable, after_seconds);
        let mut terminating = pod.clone();
        // Its successor takes its name.
        terminating.meta.name = format!("{}-terminating", pod.meta.name).into();
        terminating.meta.deletion_timestamp = Some(self.cluster().now);
        self.scheduler.cluster.apply(terminating);
    }

    /// A claim of the pod whose disk it can't get, with the node that has that.
    pub(super) fn stranded_disk(&self, pod: &Pod) -> Option<(Key, &Text)> {
        let mut claims = pod.spec.volumes.iter().filter_map(|volume| volume.claim(pod));
        claims.find_map(|claim| self.plane.stranded_disks.get(&claim).map(|node| (claim, node)))
    }

    /// Why a pod of the workload that has a node does not run.
    pub(super) fn why_cut_off(&self, controller: &Controller) -> Option<String> {
        controller.members.values().filter(|member| !member.is_ready).find_map(|member| {
            let (name, node) = (&member.pod.meta.name, member.node.as_ref()?);
            if self.plane.failed_nodes.get(node).is_some() {
                return Some(format!("{name} is never evicted from {node}, which is down"));
            }
            let (claim, holder) = self.stranded_disk(&member.pod)?;
            Some(format!("{name} can't start, since the disk of its claim {} stays attached to {holder}", claim.name))
        })
    }

    /// In a rehearsal, the ready pods of each workload that it has touched.
    pub(crate) fn ready_pods_of_touched_workloads(&self) -> BTreeMap<WorkloadName, usize> {
        let now = |(name, _): (&WorkloadName, _)| {
            Some((name.clone(), self.plane.controllers.get(name)?.members.total().ready))
        };
        self.plane.controllers.changes().filter_map(now).collect()
    }

    /// In a rehearsal, the workloads that had no ready pod for a while, or end with fewer than they had.
    pub(crate) fn harm_done(&self, ready_during: &BTreeMap<WorkloadName, usize>) -> Vec<Harm> {
        let harm = |(name, before): (&WorkloadName, Option<&Controller>)| {
            let (ready_before, now) = (before?.members.total().ready, self.plane.controllers.get(name)?);
            let (total, ready_during) = (now.members.total(), ready_during.get(name).copied().unwrap_or(ready_before));
            // One that is in the middle of a rollout may have had more pods than it wants.
            let wanted = now.workload.as_ref().map_or(usize::MAX, |workload| workload.replicas);
            let recovers = total.ready >= ready_before.min(wanted);
            // A Job serves no one, so a pause does it no harm.
            let loses_all_replicas = ready_before > 0 && ready_during == 0 && !name.kind.ends_with("Job");
            let WorkloadName { namespace, kind, name } = name.clone();
            (kind != "DaemonSet" && (loses_all_replicas || !recovers)).then(|| Harm {
                message: (!recovers).then(|| self.hindrance(now)),
                ready_after: total.ready,
                pending: total.all - total.placed,
                kind,
                namespace,
                name,
                ready_before,
                ready_during,
                loses_all_replicas,
                recovers,
            })
        };
        self.plane.controllers.changes().filter_map(harm).collect()
    }
}
