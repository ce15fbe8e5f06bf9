//! Judges each decision of the cluster's own scheduler, and writes nothing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use saihai_engine::queue::Instant;
use saihai_engine::{Change, Complaint, Decision, Scheduler, join};
use saihai_objects::{Key, Kind, Object, POD_SCHEDULED, Pod, Text};

use crate::metrics::Metrics;
use crate::mirror::Follower;

/// The other scheduler saw changes in another order than we do. Those this close to a decision may explain it.
const WINDOW: Duration = Duration::from_secs(5);
const MAX_SUSPECTS: usize = 10_000;

#[derive(Clone, Copy)]
enum Verdict {
    Agreed,
    /// Expected, since kube-scheduler scores only a sample of the nodes.
    Feasible,
    Disagreed,
    Inconclusive,
}

const VERDICTS: [&str; 4] = ["agreed", "feasible", "disagreed", "inconclusive"];

/// What could have made a difference. Each takes in those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stir {
    Nodes,
    Room,
    Anything,
}

/// A decision that we would not have made, until it is clear whether the cluster was changing around it.
struct Suspect {
    at: Instant,
    pod: Key,
    excuse: Stir,
    /// When such a change last came before it, and how many had by then, its own included.
    before: (Option<Instant>, u64),
    difference: String,
}

pub struct Shadow {
    scheduler: Scheduler,
    pending: HashMap<Key, Arc<Pod>>,
    /// By [`Stir`]: when the last such change came, and how many have.
    stirs: [(Option<Instant>, u64); 3],
    suspects: VecDeque<Suspect>,
    counts: [u64; 4],
    metrics: Arc<Metrics>,
    is_synced: bool,
}

impl Shadow {
    pub fn new(scheduler: Scheduler, metrics: Arc<Metrics>) -> Self {
        VERDICTS.into_iter().for_each(|verdict| _ = metrics.shadow.get_or_create(&[("verdict", verdict)]).get());
        let (pending, stirs, suspects, counts) = Default::default();
        Self { scheduler, pending, stirs, suspects, counts, metrics, is_synced: false }
    }

    /// Settles the suspects whose window has passed.
    pub fn work(&mut self, now: Instant) {
        self.metrics.nodes.set(self.scheduler.cluster.node_count() as i64);
        while let Some(Suspect { at, pod, excuse, before, difference }) =
            self.suspects.pop_front_if(|suspect| now >= suspect.at + WINDOW)
        {
            if before.0.is_some_and(|last| last + WINDOW >= at) || self.stirs[excuse as usize].1 > before.1 {
                tracing::debug!(%pod, difference, "Inconclusive: the cluster was changing");
                self.count(Verdict::Inconclusive);
            } else {
                tracing::warn!(%pod, difference, "Disagreed with the cluster's scheduler");
                self.count(Verdict::Disagreed);
            }
        }
    }

    pub fn summarise(&self) {
        let [agreed, feasible, disagreed, inconclusive] = self.counts;
        tracing::info!(
            agreed,
            feasible,
            disagreed,
            inconclusive = inconclusive + self.suspects.len() as u64,
            "Shadow summary"
        );
    }

    fn count(&mut self, verdict: Verdict) {
        self.counts[verdict as usize] += 1;
        self.metrics.shadow.get_or_create(&[("verdict", VERDICTS[verdict as usize])]).inc();
    }

    fn stir(&mut self, before: Option<&Object>, after: Option<&Object>, now: Instant) {
        let least = match Change::between(before, after).filter(|_| self.is_synced) {
            None => return,
            Some(Change::Node(..)) => Stir::Nodes,
            Some(Change::Pod(None, _)) => Stir::Anything,
            Some(_) => Stir::Room,
        };
        self.stirs[least as usize..].iter_mut().for_each(|stir| *stir = (Some(now), stir.1 + 1));
    }

    fn suspect(&mut self, pod: &Pod, excuse: Stir, difference: String, own_changes: u64, now: Instant) {
        if self.suspects.len() >= MAX_SUSPECTS {
            return self.count(Verdict::Inconclusive);
        }
        let (last, count) = self.stirs[excuse as usize];
        self.suspects.push_back(Suspect {
            at: now,
            pod: pod.meta.key(),
            excuse,
            before: (last, count + own_changes),
            difference,
        });
    }

    fn judge_binding(&mut self, pod: &Arc<Pod>, node: &Text, now: Instant) {
        let (judgement, id) = (self.scheduler.judge(pod, None), self.scheduler.cluster.node_id(node));
        let find = |id| judgement.nodes.iter().find(|node| Some(node.node) == id);
        let Some(chosen) = find(id) else { return self.count(Verdict::Inconclusive) };
        if chosen.is_feasible() {
            let is_best = find(judgement.best).is_some_and(|best| best.total() == chosen.total())
                || pod.status.nominated_node_name == *node;
            return self.count(if is_best { Verdict::Agreed } else { Verdict::Feasible });
        }
        let excuse_for = |complaint: &Complaint| match complaint.plugin {
            "NodeUnschedulable" | "TaintToleration" | "NodeAffinity" => Stir::Nodes,
            "NodeResourcesFit" | "NodePorts" if !self.scheduler.cluster.has_nominees() => Stir::Room,
            _ => Stir::Anything,
        };
        let excuse = chosen.objections.iter().map(excuse_for).fold(Stir::Anything, |a, b| if b < a { b } else { a });
        let difference = format!(
            "it was bound to {node}, which we rule out: {}",
            join(chosen.objections.iter().map(|c| c.cause.gist()))
        );
        self.suspect(pod, excuse, difference, (excuse == Stir::Anything).into(), now);
    }

    fn judge_rejection(&mut self, pod: &Arc<Pod>, now: Instant) {
        match self.scheduler.decide(pod, None) {
            Decision::Fits(placement) => self.suspect(
                pod,
                Stir::Anything,
                format!("it was rejected, but we fit it on {}", placement.node),
                0,
                now,
            ),
            Decision::Unschedulable(_) => self.count(Verdict::Agreed),
            Decision::Unsupported(_) | Decision::Error(_) => self.count(Verdict::Inconclusive),
        }
    }
}

fn rejection(pod: &Pod) -> Option<&Text> {
    pod.status
        .condition(POD_SCHEDULED)
        .filter(|condition| condition.reason == "Unschedulable")
        .map(|condition| &condition.message)
}

impl Follower for Shadow {
    fn observe(&mut self, object: Object, _: &[u8], now: Instant) {
        if let Object::Pod(pod) = &object {
            let earlier = self
                .pending
                .remove(&pod.meta.key())
                .filter(|earlier| earlier.meta.uid == pod.meta.uid && self.is_synced);
            if !pod.is_bound() {
                if self.scheduler.profile_of(pod).is_some() {
                    if earlier
                        .as_ref()
                        .is_some_and(|earlier| rejection(pod).is_some() && rejection(pod) != rejection(earlier))
                    {
                        self.judge_rejection(pod, now);
                    }
                    let held = self.scheduler.cluster.withdraw_nomination(&pod.meta.key()).map(Object::from);
                    self.scheduler.track_nomination(pod);
                    let holds = Some(&pod.status.nominated_node_name)
                        .filter(|node| !node.is_empty())
                        .map(|node| pod.on_node(node.clone()).into());
                    self.stir(held.as_ref(), holds.as_ref(), now);
                    self.pending.insert(pod.meta.key(), pod.clone());
                }
                return;
            }
            earlier.inspect(|earlier| self.judge_binding(earlier, &pod.node_name, now));
        }
        let before = self.scheduler.cluster.apply(object.clone());
        self.stir(before.as_ref(), Some(&object), now);
    }

    fn forget(&mut self, kind: Kind, key: &Key, now: Instant) {
        let mut before = self.scheduler.cluster.remove(kind, key);
        if kind == Kind::Pod {
            let waited = self.pending.remove(key).map(Object::from);
            self.scheduler.cluster.withdraw_nomination(key);
            // The other scheduler may have been holding room for it.
            before = before.or(waited);
        }
        self.stir(before.as_ref(), None, now);
    }

    fn keys(&self, kind: Kind) -> Vec<Key> {
        let waiting = self.pending.keys().filter(|_| kind == Kind::Pod).cloned();
        self.scheduler.cluster.keys(kind).into_iter().chain(waiting).collect()
    }

    fn set_synced(&mut self, is_synced: bool) {
        self.is_synced = is_synced;
        // What happened while we were not looking is unknown.
        self.stirs.iter_mut().for_each(|stir| stir.1 += 1);
    }
}
