//! Placing pods and gangs one after another, as the live scheduler would over time.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use saihai_engine::gangs::GangId;
use saihai_objects::{Kind, Pod};

use crate::gangs::TriedGang;
use crate::{EvictionReason, Outcome, Tried, World};

/// A pod may preempt and give up claims this many times in a row. Once is the rule.
const MAX_REMEDIES: usize = 8;

enum Turn {
    Pod(Arc<Pod>),
    Gang(GangId, Vec<Arc<Pod>>),
}

/// The state of one call to [`World::place_all`].
struct Round {
    queue: VecDeque<Turn>,
    placed: Vec<Tried>,
    may_preempt: bool,
}

impl World {
    /// Places pods by priority, then in order, until none of those left fits. The placed ones come first, in order.
    pub(crate) fn place_all(&mut self, mut pods: Vec<Arc<Pod>>, may_preempt: bool) -> Vec<Tried> {
        let mut round = Round { queue: VecDeque::new(), placed: Vec::with_capacity(pods.len()), may_preempt };
        loop {
            let (mut left, placed_before) = (Vec::<Tried>::new(), round.placed.len());
            round.queue = self.turns(pods).into();
            // How many pods had been placed when the first of those left was tried, and the last if it is in no gang.
            let (mut at_first_failure, mut at_last_failure) = (None, None);
            while let Some(turn) = round.queue.pop_front() {
                let done = round.placed.len() + left.len();
                (self.progress)(done, done + round.queue.len() + 1);
                let last_failure = left.last().filter(|_| at_last_failure == Some(round.placed.len()));
                let (alone, members) = match turn {
                    Turn::Pod(pod) => {
                        match last_failure.filter(|last| self.signature(&last.pod) == self.signature(&pod)) {
                            Some(twin) => (Some(Tried { pod, ..twin.clone() }), Vec::new()),
                            None => (Some(self.place(&pod, &mut round)), Vec::new()),
                        }
                    }
                    Turn::Gang(id, members) => (None, self.place_gang(&id, &members, &mut round)),
                };
                let is_alone = alone.is_some();
                for tried in alone.into_iter().chain(members) {
                    if tried.node.is_some() {
                        round.placed.push(tried);
                    } else {
                        left.push(tried);
                        at_last_failure = is_alone.then_some(round.placed.len());
                        at_first_failure.get_or_insert(round.placed.len());
                    }
                }
            }
            let placed = round.placed.len();
            if placed <= placed_before || at_first_failure.is_none_or(|then| then == placed) {
                round.placed.extend(left);
                return round.placed;
            }
            pods = left.into_iter().map(|tried| tried.pod).collect();
        }
    }

    /// A gang has the turn of its first member. One that is part-bound goes before the others of its priority.
    fn turns(&self, mut pods: Vec<Arc<Pod>>) -> Vec<Turn> {
        pods.sort_by_key(|pod| Reverse(pod.priority()));
        let (mut turns, mut places) = (Vec::with_capacity(pods.len()), HashMap::default());
        for pod in pods {
            let Some(id) = self.gang_of(&pod) else {
                turns.push(Turn::Pod(pod));
                continue;
            };
            let place = *places.entry(id.clone()).or_insert(turns.len());
            match turns.get_mut(place) {
                Some(Turn::Gang(_, members)) => members.push(pod),
                _ => turns.push(Turn::Gang(id, vec![pod])),
            }
        }
        if !places.is_empty() {
            turns.sort_by_cached_key(|turn| match turn {
                Turn::Pod(pod) => Reverse((pod.priority(), false)),
                Turn::Gang(id, members) => Reverse((members[0].priority(), self.scheduler.is_part_bound(id, members))),
            });
        }
        turns
    }

    fn place(&mut self, pod: &Arc<Pod>, round: &mut Round) -> Tried {
        for _ in 0..MAX_REMEDIES {
            let tried = self.try_pod(pod, true);
            if tried.outcome != Outcome::Unschedulable || !round.may_preempt {
                return tried;
            }
            let follow_up = self.scheduler.act_on(pod, tried.remedy.clone());
            if let Some(deallocation) = follow_up.deallocation {
                self.scheduler.cluster.apply(deallocation.claim);
                continue;
            }
            let victims = if follow_up.victims.is_empty() { self.leaving_for(pod) } else { follow_up.victims };
            if victims.is_empty() {
                return tried;
            }
            self.preempt(victims, pod, round);
        }
        self.try_pod(pod, true)
    }

    fn place_gang(&mut self, id: &GangId, members: &[Arc<Pod>], round: &mut Round) -> Vec<Tried> {
        for _ in 0..MAX_REMEDIES {
            let TriedGang { members: tried, clearance } = self.try_gang(id, members, round.may_preempt, |_| true);
            if !round.may_preempt || tried.iter().any(|own| own.node.is_some()) {
                return tried;
            }
            if let Some(clearance) = clearance {
                let victims = self.scheduler.act_on_clearance(members, &clearance).victims;
                self.preempt(victims, &members[0], round);
                continue;
            }
            members.iter().for_each(|pod| drop(self.scheduler.cluster.withdraw_nomination(&pod.meta.key())));
            let deallocation =
                tried.iter().find_map(|own| self.scheduler.act_on(&own.pod, own.remedy.clone()).deallocation);
            let Some(deallocation) = deallocation else { return tried };
            self.scheduler.cluster.apply(deallocation.claim);
        }
        self.try_gang(id, members, false, |_| true).members
    }

    fn preempt(&mut self, victims: Vec<Arc<Pod>>, by: &Pod, round: &mut Round) {
        let mut back_in_line = Vec::new();
        for victim in victims {
            // A pod that was placed in this same round is listed once, with how it ends up.
            let is_victim = |tried: &Tried| {
                tried.pod.meta.name == victim.meta.name && tried.pod.meta.namespace == victim.meta.namespace
            };
            if let Some(position) =
                victim.status.start_time.is_none().then(|| round.placed.iter().rposition(is_victim)).flatten()
            {
                self.scheduler.cluster.remove(Kind::Pod, &victim.meta.key());
                self.release_devices(&victim);
                back_in_line.push(round.placed.remove(position).pod);
            } else {
                self.evict(&victim, EvictionReason::Preempted, 0).by = Some(by.meta.key().to_string());
            }
        }
        round.queue.extend(self.turns(back_in_line));
    }

    /// The less important pods that are already on their way off the node where this one holds room.
    fn leaving_for(&self, pod: &Pod) -> Vec<Arc<Pod>> {
        let Some(node) = self.cluster().nominated_node(&pod.meta.key()) else { return Vec::new() };
        let is_leaving = |other: &&Arc<Pod>| other.meta.is_terminating() && other.priority() < pod.priority();
        self.cluster().node(node).pods().filter(is_leaving).cloned().collect()
    }
}
