//! NodeResourcesFit: a node must have room for the pod's requests, and is scored by how full it would be.
//!
//! Must equal `noderesources/fit.go`.

use saihai_objects::{CPU, EPHEMERAL_STORAGE, MEMORY, Resources, is_extended_resource};

use super::super::dynamic_resources::class_behind;
use super::super::prelude::*;
use super::allocation::{Strategy, StrategyArgs};
use crate::cluster::{EXACT_BELOW, GaugeId};
use crate::kernels;

pub const REGISTRATION: Registration =
    Registration::upstream("NodeResourcesFit", FILTERS_AND_SCORES, build).with_default_weight(1);

/// The reasons after it are the pod's resources, in order. A rejection holds 64 reasons at most, so any further
/// resources are reported as the last.
const TOO_MANY_PODS: Reason = 0;
const LAST_REASON: usize = 63;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Args {
    ignored_resources: Vec<Text>,
    ignored_resource_groups: Vec<Text>,
    scoring_strategy: StrategyArgs,
}

struct Fit {
    ignored_resources: Vec<Text>,
    ignored_groups: Vec<Text>,
    strategy: Arc<Strategy>,
}

fn build(args: &Value, _: Features) -> Built {
    let Args { ignored_resources, ignored_resource_groups: ignored_groups, scoring_strategy } = arguments(args)?;
    for (index, group) in ignored_groups.iter().enumerate() {
        require(!group.contains('/'), format!("ignoredResourceGroups[{index}]"), "a group's name can't contain '/'")?;
    }
    Ok(Box::new(Fit {
        ignored_resources,
        ignored_groups,
        strategy: Strategy::new(scoring_strategy, "scoringStrategy")?,
    }))
}

impl Fit {
    fn checked_requests<'a>(&'a self, requests: &'a Resources) -> impl Iterator<Item = (&'a str, i64)> {
        let is_ignored = |name: &str| {
            let in_group = |group: &Text| name.split('/').next() == Some(group);
            (self.ignored_resources.iter().any(|ignored| ignored == name) || self.ignored_groups.iter().any(in_group))
                && is_extended_resource(name)
        };
        requests.iter().filter(move |(name, _)| !is_ignored(name))
    }
}

impl Plugin for Fit {
    fn sign(&self, pod: &Pod, cluster: &Cluster, signature: &mut Signature) {
        if cluster.features().has(Gate::DraExtendedResource) {
            let names = pod.spec.all_containers().flat_map(|container| container.resources.requests.iter());
            let backed = names.filter(|(name, _)| class_behind(name, cluster).is_some());
            backed.for_each(|(name, _)| signature.add_text(Some(name)));
        }
    }

    fn pre_filter(&self, pod: &Resident, cluster: &mut Cluster, rules: &mut Rules) -> Result<(), PreFilterFailure> {
        let request = |(name, amount)| Request {
            resource: ResourceName::of(name),
            amount,
            gauge: cluster.gauge(name),
            may_come_from_devices: class_behind(name, cluster).is_some(),
        };
        let requests = self.checked_requests(&pod.shape.requests).map(request).collect();
        let if_too_small =
            if cluster.features().release < Release::V1_34 { Code::Unschedulable } else { Code::Unresolvable };
        rules.filter(HasRoom { requests, if_too_small });
        Ok(())
    }

    fn pre_score(&self, pod: &Resident, cluster: &mut Cluster, rules: &mut Rules) -> Result<(), PluginError> {
        self.strategy.add_scorer(pod, cluster, rules);
        Ok(())
    }

    fn scored_resources(&self) -> Vec<(Text, i64)> {
        self.strategy.resources.iter().map(|resource| (resource.name.clone(), resource.weight)).collect()
    }

    fn wakes_on(&self) -> Changes {
        Changes::NODE | Changes::ROOM | Changes::to(Kind::DeviceClass)
    }

    fn may_help(&self, pod: &Pod, change: &Change<'_>, cluster: &Cluster) -> bool {
        match *change {
            Change::Node(before, Some(after)) => {
                before
                    .is_none_or(|before| (&before.allocatable, before.max_pods) != (&after.allocatable, after.max_pods))
                    && self.checked_requests(&pod.spec.requests()).all(|(name, amount)| {
                        amount <= after.allocatable.get(name) || class_behind(name, cluster).is_some()
                    })
            }
            Change::Pod(Some(before), Some(after)) => {
                (&before.node_name, before.footprint()) != (&after.node_name, after.footprint())
            }
            Change::Pod(_, None) => true,
            Change::Other(_) => pod.spec.requests().scalars().any(|(name, _)| class_behind(name, cluster).is_some()),
            _ => false,
        }
    }
}

/// A resource, found without comparing names where that can be helped.
enum ResourceName {
    Cpu,
    Memory,
    EphemeralStorage,
    Scalar(Text),
}

impl ResourceName {
    fn of(name: &str) -> Self {
        match name {
            CPU => Self::Cpu,
            MEMORY => Self::Memory,
            EPHEMERAL_STORAGE => Self::EphemeralStorage,
            _ => Self::Scalar(name.into()),
        }
    }

    fn name(&self) -> &str {
        match self {
            Self::Cpu => CPU,
            Self::Memory => MEMORY,
            Self::EphemeralStorage => EPHEMERAL_STORAGE,
            Self::Scalar(name) => name,
        }
    }

    fn read(&self, resources: &Resources) -> i64 {
        match self {
            Self::Cpu => resources.cpu,
            Self::Memory => resources.memory,
            Self::EphemeralStorage => resources.ephemeral_storage,
            Self::Scalar(name) => resources.get(name),
        }
    }
}

struct Request {
    resource: ResourceName,
    amount: i64,
    gauge: GaugeId,
    /// Whether DynamicResources sees to it on the nodes that have none allocatable.
    may_come_from_devices: bool,
}

impl Request {
    /// What the node has in all, and what is free.
    fn supply(&self, node: &NodeView<'_>) -> (i64, i64) {
        let allocatable = self.resource.read(&node.node().allocatable);
        (allocatable, allocatable - node.requested(|resources| self.resource.read(resources)))
    }
}

struct HasRoom {
    requests: SmallVec<[Request; 3]>,
    /// The verdict on a node that would be too small even if it were empty.
    if_too_small: Code,
}

impl Filter for HasRoom {
    fn reads(&self) -> Reads<'_> {
        Reads::Node
    }

    fn check(&self, node: &NodeView<'_>) -> Verdict {
        let mut verdict = pass_if((node.pod_count() as i64) < node.node().max_pods, TOO_MANY_PODS, Code::Unschedulable);
        for (index, request) in self.requests.iter().enumerate() {
            let (allocatable, free) = request.supply(node);
            if request.amount > free && !(request.may_come_from_devices && allocatable == 0) {
                let code = if request.amount > allocatable { self.if_too_small } else { Code::Unschedulable };
                Rejection::add(&mut verdict, (index + 1).min(LAST_REASON) as Reason, code);
            }
        }
        verdict
    }

    fn check_room(&self, room: &Room) -> Option<Verdict> {
        let mut verdict = pass_if(room.pods > 0, TOO_MANY_PODS, Code::Unschedulable);
        for (index, request) in self.requests.iter().enumerate() {
            if request.may_come_from_devices {
                return None;
            } else if request.amount > request.resource.read(&room.free) {
                Rejection::add(&mut verdict, (index + 1).min(LAST_REASON) as Reason, Code::Unschedulable);
            }
        }
        Some(verdict)
    }

    fn failing(&self, cluster: &Cluster, by_verdict: bool) -> Option<Vec<NodeSet>> {
        let mut sets = Vec::with_capacity(1 + 2 * self.requests.len());
        sets.push(cluster.nodes.full.clone());
        for request in &self.requests {
            let gauge = cluster.gauges.get(request.gauge);
            let first = sets.len();
            sets.push(kernels::short_of(gauge, request.amount));
            if by_verdict {
                sets.push((request.amount < EXACT_BELOW).then(|| kernels::smaller_than(gauge, request.amount))?);
            }
            if request.may_come_from_devices {
                let without_any = kernels::smaller_than(gauge, 1);
                sets[first..].iter_mut().for_each(|set| set.subtract(&without_any));
            }
        }
        Some(sets)
    }

    fn reason(&self, reason: Reason) -> Cow<'static, str> {
        match reason {
            TOO_MANY_PODS => "Too many pods".into(),
            _ => format!("Insufficient {}", self.requests[reason as usize - 1].resource.name()).into(),
        }
    }

    fn cause(&self, node: &NodeView<'_>, reason: Reason) -> Cause {
        if reason == TOO_MANY_PODS {
            return Cause::Full { max_pods: node.node().max_pods };
        }
        let request = &self.requests[reason as usize - 1];
        let (allocatable, free) = request.supply(node);
        Cause::Short { resource: request.resource.name().into(), requested: request.amount, free, allocatable }
    }
}

#[cfg(test)]
mod tests;
