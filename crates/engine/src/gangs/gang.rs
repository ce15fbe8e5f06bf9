//! Which gang a pod belongs to, and what that gang asks for, in whichever dialect.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use saihai_objects::{Key, Kind, Labels, Meta, Object, Pod, PodGroup, PreemptionPolicy, Resource, Text};
use serde::Serialize;

use super::dialects::{CoschedulingGroup, NetworkTopology, TopologyMode, VolcanoGroup};
use super::hyper_nodes;
use crate::{Cluster, Features, Gate, Profile, Release, Scheduler};

const COSCHEDULING_LABEL: &str = "scheduling.x-k8s.io/pod-group";
const VOLCANO_ANNOTATION: &str = "scheduling.k8s.io/group-name";
/// Volcano's jobs set it as an annotation, and other operators as a label.
const VOLCANO_ROLE: &str = "volcano.sh/task-spec";
const NAME_LABEL: &str = "pod-group.scheduling.sigs.k8s.io/name";
const MINIMUM_LABEL: &str = "pod-group.scheduling.sigs.k8s.io/min-available";
/// Annotations of a group or of its pods. Their values are keys of node labels.
pub const REQUIRED_TOPOLOGY: &str = "saihai.dev/required-topology";
pub const PREFERRED_TOPOLOGY: &str = "saihai.dev/preferred-topology";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Dialect {
    Native,
    Volcano,
    Coscheduling,
    /// No object: the pods' labels say it all.
    Labels,
}

impl Dialect {
    pub const ALL: [Self; 4] = [Self::Native, Self::Volcano, Self::Coscheduling, Self::Labels];

    pub fn kind(self) -> Option<Kind> {
        match self {
            Self::Native => Some(Kind::PodGroup),
            Self::Volcano => Some(VolcanoGroup::KIND),
            Self::Coscheduling => Some(CoschedulingGroup::KIND),
            Self::Labels => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GangId {
    pub key: Key,
    pub dialect: Dialect,
}

impl GangId {
    /// The gang that the pod names, whether or not its scheduler speaks that dialect.
    pub fn of(pod: &Pod) -> Option<Self> {
        let native = pod.spec.scheduling_group.as_ref().map(|group| &group.pod_group_name);
        Self::named(native, Dialect::Native, &pod.meta).or_else(|| Self::of_meta(&pod.meta))
    }

    /// The same, for the dialects that need only a pod's metadata.
    pub fn of_meta(meta: &Meta) -> Option<Self> {
        Self::named(meta.annotations.get(VOLCANO_ANNOTATION), Dialect::Volcano, meta)
            .or_else(|| Self::named(meta.labels.get(COSCHEDULING_LABEL), Dialect::Coscheduling, meta))
            .or_else(|| Self::named(meta.labels.get(NAME_LABEL), Dialect::Labels, meta))
    }

    fn named(name: Option<&Text>, dialect: Dialect, pod: &Meta) -> Option<Self> {
        Some(Self { key: Key::new(pod.namespace.clone(), name.filter(|name| !name.is_empty())?.clone()), dialect })
    }

    /// The gang that a PodGroup describes.
    pub fn of_object(object: &Object) -> Option<Self> {
        let dialect = Dialect::ALL.into_iter().find(|dialect| dialect.kind() == Some(object.kind()))?;
        Some(Self { key: object.meta().key(), dialect })
    }
}

impl fmt::Display for GangId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.key.fmt(f)
    }
}

pub(super) fn role_of(pod: &Pod) -> Option<&Text> {
    pod.meta.annotations.get(VOLCANO_ROLE).or_else(|| pod.meta.labels.get(VOLCANO_ROLE))
}

/// A way to divide the nodes into domains.
#[derive(Clone, Debug, PartialEq)]
pub enum Level {
    Label(Text),
    /// The HyperNodes of this tier or a lower one.
    Tier(u32),
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Label(key) => f.write_str(key),
            Self::Tier(u32::MAX) => f.write_str("HyperNode"),
            Self::Tier(tier) => write!(f, "HyperNode of tier {tier} or lower"),
        }
    }
}

/// Why no member of a gang was tried.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NotTried {
    /// It waits for its object, or for more pods.
    #[error("{0}")]
    Incomplete(String),
    /// It is at odds with itself, or asks for what we don't implement.
    #[error("{0}")]
    Invalid(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gang {
    pub id: GangId,
    /// At least one.
    pub min_members: usize,
    pub min_by_role: BTreeMap<Text, usize>,
    /// All members are in one domain of this level.
    pub required: Option<Level>,
    /// Tried first, the closest before the others.
    pub preferred: Vec<Level>,
    /// If it has one apart from its pods'.
    pub priority: Option<i32>,
    pub may_preempt: bool,
    /// Whether it may lose pods to preemption only by losing all.
    pub goes_whole: bool,
    /// How many of its pods have run to their end. They have been taken off `min_members`.
    pub succeeded: usize,
}

impl Features {
    pub(super) fn groups_preempt(self) -> bool {
        self.release >= Release::V1_37 || self.has(Gate::WorkloadAwarePreemption)
    }
}

impl Gang {
    pub(super) fn of_at_least(min_members: usize, id: &GangId) -> Self {
        Self {
            id: id.clone(),
            min_members: min_members.max(1),
            min_by_role: BTreeMap::new(),
            required: None,
            preferred: Vec::new(),
            priority: None,
            may_preempt: true,
            goes_whole: min_members > 1,
            succeeded: 0,
        }
    }

    /// `members` are some of its pods, which may say what its object does not.
    pub fn read(id: &GangId, members: &[Arc<Pod>], cluster: &Cluster) -> Result<Self, NotTried> {
        let missing = || NotTried::Incomplete(format!("waiting for the PodGroup {id} to be created"));
        let no_annotations = Labels::default();
        let (mut gang, annotations) = match id.dialect {
            Dialect::Native => return Self::native(id, cluster.get(&id.key).ok_or_else(missing)?, cluster.features()),
            Dialect::Volcano => {
                let group: &Arc<VolcanoGroup> = cluster.get(&id.key).ok_or_else(missing)?;
                (Self::volcano(id, group, cluster)?, &group.meta.annotations)
            }
            Dialect::Coscheduling => {
                let group: &Arc<CoschedulingGroup> = cluster.get(&id.key).ok_or_else(missing)?;
                (Self::of_at_least(group.spec.min_member as usize, id), &group.meta.annotations)
            }
            Dialect::Labels => (Self::labelled(id, members)?, &no_annotations),
        };
        gang.succeeded =
            cluster.ledger().and_then(|ledger| ledger.account(id)).map_or(0, |account| account.succeeded(members));
        if gang.succeeded > 0 {
            gang.min_members = gang.min_members.saturating_sub(gang.succeeded).max(1);
            gang.min_by_role.clear();
        }
        gang.with_annotations(annotations, members)
    }

    fn native(id: &GangId, group: &Arc<PodGroup>, features: Features) -> Result<Self, NotTried> {
        let spec = &group.spec;
        if let Some(field) = spec.unsupported_field() {
            return Err(NotTried::Invalid(format!("saihai can't place a PodGroup that uses {field}")));
        }
        let counts = features.release >= Release::V1_37 || features.has(Gate::GangScheduling);
        let key = spec.topology_key().filter(|_| features.has(Gate::TopologyAwareWorkloadScheduling));
        Ok(Self {
            required: key.cloned().map(Level::Label),
            priority: features.groups_preempt().then(|| spec.priority.unwrap_or(0)),
            may_preempt: spec.preemption_policy != PreemptionPolicy::Never
                && (key.is_none() || features.release >= Release::V1_37),
            goes_whole: features.groups_preempt() && spec.is_disrupted_whole(),
            ..Self::of_at_least(spec.min_count().filter(|_| counts).unwrap_or(1), id)
        })
    }

    fn volcano(id: &GangId, group: &VolcanoGroup, cluster: &Cluster) -> Result<Self, NotTried> {
        let spec = &group.spec;
        if !spec.sub_group_policy.is_empty() {
            return Err(NotTried::Invalid("saihai can't place a PodGroup that uses spec.subGroupPolicy".into()));
        }
        let of_roles: usize = spec.min_task_member.values().map(|&count| count as usize).sum();
        let min_members = if spec.min_member == 0 { of_roles } else { spec.min_member as usize };
        let mut gang = Self::of_at_least(min_members, id);
        // Volcano's jobs fill in every task's replicas, even where the job as a whole asks for fewer.
        if min_members >= of_roles {
            gang.min_by_role =
                spec.min_task_member.iter().map(|(role, &count)| (role.clone(), count as usize)).collect();
        }
        if let Some(topology) = &spec.network_topology {
            gang.keep_within(topology, cluster)?;
        }
        Ok(gang)
    }

    fn keep_within(&mut self, topology: &NetworkTopology, cluster: &Cluster) -> Result<(), NotTried> {
        let tiers = hyper_nodes::tiers(cluster);
        if topology.mode == TopologyMode::Soft {
            self.preferred = tiers.into_iter().map(Level::Tier).collect();
            return Ok(());
        }
        let name = &topology.highest_tier_name;
        let highest = match topology.highest_tier_allowed {
            Some(tier) => tier,
            None if name.is_empty() => u32::MAX,
            None => hyper_nodes::tier_named(name, cluster)
                .ok_or_else(|| NotTried::Invalid(format!("no HyperNode has the tierName {name:?}")))?,
        };
        self.preferred = tiers.range(..highest).copied().map(Level::Tier).collect();
        self.required = Some(Level::Tier(highest));
        Ok(())
    }

    fn labelled(id: &GangId, members: &[Arc<Pod>]) -> Result<Self, NotTried> {
        let mut min_members = 0;
        for pod in members {
            let count = pod.meta.labels.get(MINIMUM_LABEL).and_then(|text| text.parse::<u32>().ok());
            let wrong = || format!("the label {MINIMUM_LABEL} of the pod {} must be a whole number", pod.meta.name);
            min_members = min_members.max(count.ok_or_else(|| NotTried::Invalid(wrong()))?);
        }
        Ok(Self::of_at_least(min_members as usize, id))
    }

    fn with_annotations(mut self, of_group: &Labels, members: &[Arc<Pod>]) -> Result<Self, NotTried> {
        let level = |name| {
            let key = of_group.get(name).or_else(|| members.iter().find_map(|pod| pod.meta.annotations.get(name)));
            key.filter(|key| !key.is_empty()).cloned().map(Level::Label)
        };
        if level(REQUIRED_TOPOLOGY).is_some_and(|level| self.required.replace(level).is_some()) {
            return Err(NotTried::Invalid(format!(
                "a pod group can't have both a hard networkTopology and {REQUIRED_TOPOLOGY}"
            )));
        }
        self.preferred.splice(0..0, level(PREFERRED_TOPOLOGY));
        Ok(self)
    }
}

impl Scheduler {
    /// Whether the gang has some pods on nodes, but fewer than it needs.
    pub fn is_part_bound(&self, id: &GangId, members: &[Arc<Pod>]) -> bool {
        let placed = self.cluster.placed_member_count(id);
        placed > 0 && Gang::read(id, members, &self.cluster).is_ok_and(|gang| placed < gang.min_members)
    }

    /// The gang with which the pod is to be decided, if its profile knows that dialect.
    pub fn gang_of(&self, pod: &Pod) -> Option<GangId> {
        self.cluster.ledger()?;
        GangId::of(pod).filter(|id| self.profile_of(pod).is_some_and(|profile| self.speaks(profile, id.dialect)))
    }

    pub fn speaks(&self, profile: &Profile, dialect: Dialect) -> bool {
        if dialect == Dialect::Native { self.cluster.features().has(Gate::GenericWorkload) } else { profile.has_gangs }
    }
}
