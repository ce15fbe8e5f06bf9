//! How many of a workload's replicas a member has room for, counting what other placements have been promised.

use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use saihai_analysis::{WhatIf, World, lift_off_node};
use saihai_config::Config;
use saihai_engine::Features;
use saihai_manifests::{Blueprint, Dump, Loader, Options, Problem};
use saihai_objects::{CPU, Key, Pod, Resources, Selector, Time};
use serde_json::json;

use crate::api::{Assignment, ClusterId, Placement};
use crate::member::Member;

/// A property named with this prefix and a resource's name says how much of that resource is free.
const FREE_PROPERTY_PREFIX: &str = "free.saihai.dev/";
/// For this long after replicas were assigned, properties are taken not to show them yet.
const IN_FLIGHT_SECONDS: i64 = 300;
/// Counting stops here, or at the workload's own replicas if those are more.
const MAX_COUNTED: u32 = 2000;

/// A member's nodes and pods, as they were last read.
pub enum MemberSnapshot {
    Read(Box<World>),
    /// We have access to the member, but the last attempt to read it failed.
    Unreachable,
}

/// The member's objects do not make a cluster that the engine can schedule on.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct SnapshotError(Box<dyn std::error::Error + Send + Sync>);

impl MemberSnapshot {
    /// The member's own pending pods are scheduled first, so the room that they need does not count as free.
    pub fn of(dump: Dump, features: Features) -> Result<Self, SnapshotError> {
        let config = Config::upstream_default(&Config::default().registry.with_features(features));
        let mut world =
            World::new(dump, &config, &WhatIf::default(), 0).map_err(|error| SnapshotError(error.into()))?;
        world.simulate(None);
        Ok(Self::Read(Box::new(world)))
    }
}

/// How many of a workload's replicas a member can hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Room {
    /// Nothing says that there is a limit.
    Unlimited,
    /// This counts the workload's replicas that are in the member already.
    Replicas(u32),
    /// The member is unreachable.
    Unknown,
}

impl Room {
    /// The limit, if one is known.
    pub fn replicas(self) -> Option<u32> {
        match self {
            Self::Replicas(replicas) => Some(replicas),
            Self::Unlimited | Self::Unknown => None,
        }
    }

    pub fn is_less_than(self, needed: u32) -> bool {
        self.replicas().is_some_and(|replicas| replicas < needed)
    }
}

/// Why a member's room for a workload can't be counted.
pub enum CapacityGap {
    Unreachable,
    /// There is no snapshot, and no property for these of the resources that the pods request.
    MissingProperties(Vec<String>),
    /// There is no snapshot, and the pods request nothing that a property could count.
    NothingRequested,
}

impl fmt::Display for CapacityGap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable => f.write_str("out of reach"),
            Self::MissingProperties(names) => write!(f, "not read, and no property {}", names.join(" or ")),
            Self::NothingRequested => f.write_str("not read, and the template requests nothing"),
        }
    }
}

/// Why a Placement's pod template cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
pub enum TemplateError {
    #[error("{}", Vec::from_iter(.0.iter().map(describe_problem)).join("; "))]
    Invalid(Vec<Problem>),
    #[error("spec.workload.template is not a pod template")]
    NotAPodTemplate,
    #[error(
        "spec.workload.template needs labels, and the selector must match them, so that its pods can be recognised"
    )]
    SelectorMismatch,
}

/// The template is checked as a Job's, so a problem's path is rewritten as the Placement's.
fn describe_problem(problem: &Problem) -> String {
    format!("{}: {}", problem.field.replacen("spec.", "spec.workload.", 1), problem.message)
}

/// The pods that a Placement's template describes.
pub struct WorkloadPods {
    placement: Key,
    blueprint: Blueprint,
    selector: Selector,
    replicas: u32,
}

impl WorkloadPods {
    /// `None` without a template.
    pub fn of(Placement { meta, spec, .. }: &Placement) -> Result<Option<Self>, TemplateError> {
        let Some(workload) = &spec.workload else { return Ok(None) };
        let Some(template) = &workload.template else { return Ok(None) };
        let metadata =
            json!({"name": "workload", "namespace": workload.namespace.as_deref().unwrap_or(&meta.namespace)});
        // The loader gives a Job's template the defaults and the checks that a member's API server would.
        let job = json!({"kind": "Job", "metadata": metadata, "spec": {"template": template}});
        let mut loader = Loader::new(Options::default());
        loader.add_stream("", job.to_string().as_bytes());
        let dump = loader.finish().map_err(|problems| TemplateError::Invalid(problems.0))?;
        let mut blueprint = dump.workloads.into_iter().next().ok_or(TemplateError::NotAPodTemplate)?.blueprint;
        blueprint.pod.spec.edit(|spec| spec.scheduler_name = Default::default());
        let selector = workload.selector.clone().unwrap_or_else(|| (&blueprint.pod.meta.labels).into());
        if selector.is_empty() || !selector.matches(&blueprint.pod.meta.labels) {
            return Err(TemplateError::SelectorMismatch);
        }
        Ok(Some(Self { placement: meta.key(), blueprint, selector, replicas: workload.replicas }))
    }

    fn placed_in(&self, world: &World) -> Vec<Arc<Pod>> {
        let is_own = |pod: &&Arc<Pod>| {
            pod.meta.namespace == self.blueprint.pod.meta.namespace && self.selector.matches(&pod.meta.labels)
        };
        world.cluster().placed_pods().filter(is_own).cloned().collect()
    }
}

/// The room that Placements hold in members during one round of planning. Dropping it restores the snapshots.
pub struct Reservations<'a> {
    snapshots: &'a mut HashMap<ClusterId, MemberSnapshot>,
    checkpoints: Vec<(ClusterId, saihai_analysis::Checkpoint)>,
    /// For the members that have no snapshot: what each Placement has been given there.
    by_member: HashMap<ClusterId, HashMap<Key, Reservation>>,
    /// Gives the pods of each reservation names of their own.
    serial: usize,
}

struct Reservation {
    requests_per_replica: Resources,
    replicas: u32,
    /// Whether the replicas are old enough for the member's properties to count them as used.
    is_in_properties: bool,
}

impl<'a> Reservations<'a> {
    pub fn new(snapshots: &'a mut HashMap<ClusterId, MemberSnapshot>) -> Self {
        let mut checkpoints = Vec::new();
        for (id, snapshot) in snapshots.iter_mut() {
            if let MemberSnapshot::Read(world) = snapshot {
                checkpoints.push((id.clone(), world.scheduler.cluster.checkpoint()));
            }
        }
        Self { snapshots, checkpoints, by_member: HashMap::default(), serial: 0 }
    }

    /// Holds room for those of the assigned replicas that the member does not show yet.
    pub fn reserve(&mut self, assignment: &Assignment, pods: &WorkloadPods, now: Time) {
        let member = assignment.id();
        let replicas = assignment.replicas.unwrap_or(0);
        self.serial += 1;
        if let Some(MemberSnapshot::Read(world)) = self.snapshots.get_mut(&member) {
            let missing = (replicas as usize).saturating_sub(pods.placed_in(world).len());
            world.fill(&pods.blueprint, &format!("booking-{}", self.serial), missing);
        } else {
            let reservation = Reservation {
                requests_per_replica: pods.blueprint.pod.spec.requests(),
                replicas,
                is_in_properties: now.0 - assignment.since.0 > IN_FLIGHT_SECONDS,
            };
            self.by_member.entry(member).or_default().insert(pods.placement.clone(), reservation);
        }
    }

    pub fn room(&mut self, member: &Member, pods: &WorkloadPods) -> Room {
        match self.snapshots.get_mut(&member.id) {
            Some(MemberSnapshot::Unreachable) => Room::Unknown,
            Some(MemberSnapshot::Read(world)) => world.trial(|world| {
                for pod in pods.placed_in(world) {
                    lift_off_node(&mut world.scheduler.cluster, &pod);
                }
                let limit = MAX_COUNTED.max(pods.replicas) as usize;
                let (nodes, _) = world.fill(&pods.blueprint, "trial", limit);
                Room::Replicas(nodes.len() as u32)
            }),
            None => self.room_by_properties(member, pods),
        }
    }

    fn room_by_properties(&self, member: &Member, pods: &WorkloadPods) -> Room {
        let requests = pods.blueprint.pod.spec.requests();
        let fitting = requests.iter().filter_map(|(resource, per_replica)| {
            let reported = *member.numeric_properties.get(&*format!("{FREE_PROPERTY_PREFIX}{resource}"))?;
            // Requests count CPU in millicores.
            let mut free = if resource == CPU { reported * 1000.0 } else { reported };
            for (placement, reservation) in self.by_member.get(&member.id).into_iter().flatten() {
                let amount = reservation.requests_per_replica.get(resource) as f64 * f64::from(reservation.replicas);
                let is_own = *placement == pods.placement;
                if is_own && reservation.is_in_properties {
                    free += amount;
                } else if !is_own && !reservation.is_in_properties {
                    free -= amount;
                }
            }
            Some((free / per_replica as f64) as u32)
        });
        fitting.min().map_or(Room::Unlimited, Room::Replicas)
    }

    /// `None` if [`Self::room`] counts all that the pods need.
    pub fn capacity_gap(&self, member: &Member, pods: &WorkloadPods) -> Option<CapacityGap> {
        match self.snapshots.get(&member.id) {
            Some(MemberSnapshot::Read(_)) => return None,
            Some(MemberSnapshot::Unreachable) => return Some(CapacityGap::Unreachable),
            None => {}
        }
        let requests = pods.blueprint.pod.spec.requests();
        let requested = requests.iter().filter(|(_, per_replica)| *per_replica > 0);
        let mut properties: Vec<_> =
            requested.map(|(resource, _)| format!("{FREE_PROPERTY_PREFIX}{resource}")).collect();
        if properties.is_empty() {
            return Some(CapacityGap::NothingRequested);
        }
        properties.retain(|name| !member.numeric_properties.contains_key(name.as_str()));
        (!properties.is_empty()).then_some(CapacityGap::MissingProperties(properties))
    }

    /// Whether that many of the workload's pods are ready. True where we have no way to look.
    pub fn is_ready(&self, member: &ClusterId, pods: &WorkloadPods, replicas: u32) -> bool {
        match self.snapshots.get(member) {
            Some(MemberSnapshot::Read(world)) => {
                pods.placed_in(world).iter().filter(|pod| pod.status.ready).count() >= replicas as usize
            }
            Some(MemberSnapshot::Unreachable) => false,
            None => true,
        }
    }
}

impl Drop for Reservations<'_> {
    fn drop(&mut self) {
        for (id, checkpoint) in self.checkpoints.drain(..) {
            if let Some(MemberSnapshot::Read(world)) = self.snapshots.get_mut(&id) {
                world.scheduler.cluster.roll_back(checkpoint);
            }
        }
    }
}
