//! What is done for a pod that fits nowhere.

use std::cmp::Reverse;
use std::sync::Arc;

use saihai_objects::{Pod, ResourceClaim, Text, Time};

use crate::gangs::with_whole_gangs;
use crate::plugins::dynamic_resources::deallocation;
use crate::{NodeId, Patch, Scheduler};

#[derive(Clone, Debug, Default)]
pub enum Remedy {
    #[default]
    None,
    /// Preemption can't help, so the pod gives up any room that it holds.
    WithdrawNomination,
    /// The best first. There is one, unless the extenders asked for all.
    Preempt(Vec<Preemption>),
    Deallocate(Arc<ResourceClaim>),
}

/// What the driver is left to do once [`Scheduler::act_on`] has moved the nominations.
#[derive(Debug, Default)]
pub struct FollowUp {
    pub nomination: Nomination,
    /// To be evicted, the most important first.
    pub victims: Vec<Arc<Pod>>,
    /// Nominees of lower priority that lost their room to the pod. They are to be tried again.
    pub outranked: Vec<Arc<Pod>>,
    /// Each pod that stopped holding room, as if on the node where it did. That room may help others.
    pub withdrawn: Vec<Arc<Pod>>,
    pub deallocation: Option<Deallocation>,
}

/// What becomes of the pod's `status.nominatedNodeName`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Nomination {
    #[default]
    Unchanged,
    Cleared,
    Set(Text),
}

#[derive(Debug)]
pub struct Deallocation {
    pub patch: Patch,
    /// As it is once the patch has been written.
    pub claim: ResourceClaim,
}

impl Scheduler {
    /// Does the part of a remedy that needs no I/O.
    pub fn act_on(&mut self, pod: &Arc<Pod>, remedy: Remedy) -> FollowUp {
        match remedy {
            Remedy::None => FollowUp::default(),
            Remedy::WithdrawNomination => FollowUp {
                nomination: Nomination::Cleared,
                withdrawn: Vec::from_iter(self.cluster.withdraw_nomination(&pod.meta.key())),
                ..FollowUp::default()
            },
            Remedy::Preempt(candidates) => {
                let Some(best) = candidates.into_iter().next() else { return FollowUp::default() };
                let Some(node) = self.cluster.node_id(&best.node) else { return FollowUp::default() };
                let victims = with_whole_gangs(best.victims, &self.cluster);
                FollowUp { victims, ..self.nominate_ahead_of_lower_priorities(pod, node) }
            }
            Remedy::Deallocate(claim) => {
                let patch = deallocation(&claim);
                let claim = ResourceClaim { status: Default::default(), ..Arc::unwrap_or_clone(claim) };
                FollowUp { deallocation: Some(Deallocation { patch, claim }), ..FollowUp::default() }
            }
        }
    }

    pub(crate) fn nominate_ahead_of_lower_priorities(&mut self, pod: &Arc<Pod>, node: NodeId) -> FollowUp {
        let info = self.cluster.node(node);
        let nomination = Nomination::Set(info.name().clone());
        let lower = info.nominees.iter().filter(|nominee| nominee.priority() < pod.priority());
        let outranked: Vec<Arc<Pod>> = lower.map(|nominee| nominee.pod.clone()).collect();

        let mut withdrawn = Vec::new();
        for holder in outranked.iter().chain([pod]) {
            withdrawn.extend(self.cluster.withdraw_nomination(&holder.meta.key()));
        }
        self.cluster.nominate(pod.clone(), node);
        FollowUp { nomination, outranked, withdrawn, ..FollowUp::default() }
    }
}

#[derive(Clone, Debug)]
pub struct Preemption {
    pub node: Text,
    /// The most important first.
    pub victims: Vec<Arc<Pod>>,
    /// How many of the victims a PodDisruptionBudget would have spared.
    pub violations: usize,
}

impl Preemption {
    /// The victims may be in any order.
    pub fn new(node: Text, mut victims: Vec<Arc<Pod>>, violations: usize) -> Self {
        victims.sort_by_key(|victim| Reverse(Importance::of(victim)));
        Self { node, victims, violations }
    }

    pub fn harm(&self) -> Harm {
        Harm::of(self.violations, self.victims.iter().map(|victim| Importance::of(victim)))
    }
}

/// Pods are spared in falling order of this: by priority, and then by how long they have run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Importance {
    pub priority: i32,
    start_time: Reverse<Time>,
}

impl Importance {
    const LEAST: Self = Self { priority: i32::MIN, start_time: Reverse(Time(i64::MAX)) };

    /// A pod that has not started counts as the youngest.
    pub fn of(pod: &Pod) -> Self {
        Self { priority: pod.priority(), start_time: Reverse(pod.status.start_time.unwrap_or(Time(i64::MAX))) }
    }
}

/// The candidate with the least harm is chosen. The fields count in their order, as in kube-scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Harm {
    pub budget_violations: usize,
    highest_priority: i32,
    sum_of_priorities: i64,
    victims: usize,
    /// Of the victims with the highest priority. The later, the less work is lost.
    earliest_start: Reverse<Time>,
}

impl Harm {
    pub(crate) fn of(budget_violations: usize, victims: impl ExactSizeIterator<Item = Importance> + Clone) -> Self {
        let most_important = victims.clone().max().unwrap_or(Importance::LEAST);
        // Each is made positive, so that more victims of negative priority are not better than fewer.
        let above_lowest = |victim: Importance| i64::from(victim.priority) - i64::from(i32::MIN);
        Self {
            budget_violations,
            highest_priority: most_important.priority,
            victims: victims.len(),
            sum_of_priorities: victims.map(above_lowest).sum(),
            earliest_start: most_important.start_time,
        }
    }
}
