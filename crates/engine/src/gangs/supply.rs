//! What the nodes have in all and what their pods use, kept apart for nodes that are plainly meant for other work.

use std::collections::BTreeMap;

use saihai_objects::{Node, Pod, Resources, Taint, Text, is_extended_resource};
use slab::Slab;

use crate::NodeId;
use crate::cluster::{Direction, Resident};

const CONTROL_PLANE_TAINT: &str = "node-role.kubernetes.io/control-plane";

pub(super) fn shift(total: &mut Resources, amount: &Resources, direction: Direction) {
    if direction == Direction::Added { total.add(amount) } else { total.subtract(amount) }
}

/// Sums of resources, by the priority of those who have them.
#[derive(Default)]
pub(super) struct ByPriority(BTreeMap<i32, Resources>);

impl ByPriority {
    pub fn shift(&mut self, priority: i32, amount: &Resources, direction: Direction) {
        let total = self.0.entry(priority).or_default();
        shift(total, amount, direction);
        if *total == Resources::default() {
            self.0.remove(&priority);
        }
    }

    /// What a pod of this priority can't get by preemption.
    pub fn from(&self, priority: i32) -> Resources {
        let mut sum = Resources::default();
        self.0.range(priority..).for_each(|(_, total)| sum.add(total));
        sum
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(PartialEq)]
enum Purpose {
    /// Other taints don't count: a driver's executors may well tolerate what it does not, such as spot nodes.
    Any,
    Cordoned,
    /// The control plane, or nodes with these devices.
    Special {
        taints: Vec<Taint>,
        devices: Vec<Text>,
    },
}

impl Purpose {
    fn of(node: &Node) -> Self {
        let taints = Vec::from_iter(node.taints.iter().filter(|taint| taint.effect.is_hard()).cloned());
        let devices = node.allocatable.scalars().map(|(name, _)| name).filter(|name| is_extended_resource(name));
        let devices = Vec::from_iter(devices.cloned());
        if node.unschedulable {
            Self::Cordoned
        } else if taints.iter().any(|taint| !devices.is_empty() || taint.key == CONTROL_PLANE_TAINT) {
            Self::Special { taints, devices }
        } else {
            Self::Any
        }
    }
}

struct Part {
    purpose: Purpose,
    node_count: i64,
    allocatable: Resources,
    used: ByPriority,
}

#[derive(Default)]
pub(super) struct Supply {
    parts: Slab<Part>,
    part_of_node: Vec<usize>,
}

/// Of the nodes that serve some pod or its group.
#[derive(Default)]
pub(super) struct Totals {
    pub allocatable: Resources,
    /// By the pods that it can't preempt.
    pub used: Resources,
}

impl Supply {
    pub fn note_node(&mut self, id: NodeId, node: &Node, direction: Direction) {
        if direction == Direction::Added {
            let purpose = Purpose::of(node);
            let known = self.parts.iter().find(|(_, part)| part.purpose == purpose).map(|(place, _)| place);
            let new = Part { purpose, node_count: 0, allocatable: Resources::default(), used: ByPriority::default() };
            self.part_of_node.resize(self.part_of_node.len().max(id + 1), 0);
            self.part_of_node[id] = known.unwrap_or_else(|| self.parts.insert(new));
        }
        let part = &mut self.parts[self.part_of_node[id]];
        shift(&mut part.allocatable, &node.allocatable, direction);
        part.node_count += direction.factor();
        if part.node_count == 0 {
            self.parts.remove(self.part_of_node[id]);
        }
    }

    pub fn note_pod(&mut self, node: NodeId, resident: &Resident, direction: Direction) {
        let part = &mut self.parts[self.part_of_node[node]];
        part.used.shift(resident.priority(), &resident.shape.footprint.requests, direction);
    }

    /// Special nodes count if the pod tolerates them, or if their devices are among `wanted`.
    pub fn totals(&self, pod: &Pod, wanted: [&Resources; 2]) -> Totals {
        let serves = |part: &&Part| match &part.purpose {
            Purpose::Any => true,
            Purpose::Cordoned => false,
            Purpose::Special { taints, devices } => {
                taints.iter().all(|taint| taint.is_tolerated_by(&pod.spec.tolerations))
                    || devices.iter().any(|name| wanted.iter().any(|own| own.get(name) > 0))
            }
        };
        let mut totals = Totals::default();
        for part in self.parts.iter().map(|(_, part)| part).filter(serves) {
            totals.allocatable.add(&part.allocatable);
            totals.used.add(&part.used.from(pod.priority()));
        }
        totals
    }
}
