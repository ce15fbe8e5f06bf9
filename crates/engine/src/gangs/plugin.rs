//! Gangs: turns on the dialects of other schedulers, and keeps what those promise beyond a number of pods.
//!
//! A group's `minResources` are held from its first pod on, and a Volcano Queue has a capability and may be closed.

use std::time::Duration;

use saihai_objects::{Resources, format_amount};

use super::dialects::{CoschedulingGroup, HyperNode, Queue, VolcanoGroup};
use super::gang::GangId;
use super::ledger::{Account, Ledger};
use crate::Scheduler;
use crate::plugins::prelude::*;

pub const NAME: &str = "Gangs";
const KINDS: &[Kind] = &[CoschedulingGroup::KIND, VolcanoGroup::KIND, Queue::KIND, HyperNode::KIND];
pub const REGISTRATION: Registration = Registration {
    optional_watches: KINDS,
    optional_patches: &[VolcanoGroup::KIND],
    ..Registration::new(NAME, &[Point::PreFilter], from_arguments::<Settings>)
};

/// The plugin's arguments.
#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    /// 0 for never.
    hold_room_after_seconds: u32,
    /// Whether Volcano's groups go to Inqueue before they have pods, which tell whose they are.
    pub(super) admit_empty_groups: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { hold_room_after_seconds: 60, admit_empty_groups: true }
    }
}

impl Settings {
    /// How long a gang waits before the room that comes free is kept for it.
    pub fn patience(self) -> Option<Duration> {
        (self.hold_room_after_seconds > 0).then(|| Duration::from_secs(self.hold_room_after_seconds.into()))
    }
}

impl Scheduler {
    /// Those of the first profile that has the plugin.
    pub fn gang_settings(&self) -> Settings {
        let args = self.profiles().iter().find(|profile| profile.has_gangs).and_then(|own| own.spec.args.get(NAME));
        args.and_then(|args| arguments(args).ok()).unwrap_or_default()
    }
}

/// A DaemonSet's pod can use no other node, so sums over the cluster say nothing of it.
fn is_daemon(pod: &Pod) -> bool {
    pod.meta.controller().is_some_and(|owner| owner.kind == "DaemonSet")
}

impl Plugin for Settings {
    fn install(&self, cluster: &mut Cluster) {
        cluster.index_mut::<Ledger>();
    }

    fn sign(&self, pod: &Pod, _: &Cluster, signature: &mut Signature) {
        if let Some(GangId { key, dialect }) = GangId::of(pod) {
            signature.add_namespace(pod);
            signature.add_text(Some(&key.name));
            signature.add_number(Some(dialect as i64));
        } else if is_daemon(pod) {
            signature.add_text(None);
        }
    }

    fn pre_filter(&self, pod: &Resident, cluster: &mut Cluster, _: &mut Rules) -> Result<(), PreFilterFailure> {
        let ledger = cluster.index::<Ledger>();
        let account = GangId::of(&pod.pod).and_then(|id| ledger.account(&id));
        let by_queue = account.and_then(|account| queue_objection(account, &pod.shape.requests, cluster));
        by_queue
            .or_else(|| room_objection(pod, account, ledger))
            .map(PreFilterFailure::Unresolvable)
            .map_or(Ok(()), Err)
    }

    fn wakes_on(&self) -> Changes {
        Changes::NODE | Changes::ROOM | Changes::to_any(KINDS)
    }
}

/// Why the cluster as a whole has no room for the pod, or for the group that it would start.
fn room_objection(pod: &Resident, account: Option<&Account>, ledger: &Ledger) -> Option<String> {
    let unused = account.map(Account::unused).filter(|unused| *unused != Resources::default());
    let is_promised = unused.is_some() && account.is_some_and(Account::has_started);
    if is_promised || (unused.is_none() && !ledger.holds_room()) || is_daemon(&pod.pod) {
        return None;
    }
    let (held, used) = (ledger.held_against(pod.priority()), ledger.used_against(pod.priority()));
    unused.as_ref().unwrap_or(&pod.shape.requests).iter().find_map(|(name, wanted)| {
        // What no node has allocatable comes from devices or GPU shares, which these sums know nothing of.
        let (allocatable, held) = (ledger.allocatable.get(name), held.get(name));
        let free = allocatable.saturating_sub(used.get(name)).saturating_sub(held).max(0);
        match unused {
            _ if allocatable == 0 || wanted <= free => None,
            Some(_) => Some(format!(
                "the pod group's minResources has {} {name}, and the cluster has {} left",
                format_amount(name, wanted),
                format_amount(name, free)
            )),
            None => (held > 0).then(|| format!("the cluster's free {name} is held for the minResources of pod groups")),
        }
    })
}

/// Why the group's queue does not let it take `requests` more.
pub(super) fn queue_objection(account: &Account, requests: &Resources, cluster: &Cluster) -> Option<String> {
    let terms = account.terms.as_ref()?;
    let name = terms.queue.as_ref()?;
    let Some(queue) = cluster.named::<Queue>(name) else {
        // Volcano makes the default queue as it starts, so without Volcano there may be none.
        let is_missed = name != "default" && cluster.all::<Queue>().next().is_some();
        return is_missed.then(|| format!("the queue {name} does not exist"));
    };
    if !account.has_started() && matches!(&*queue.status.state, "Closed" | "Closing") {
        return Some(format!("the queue {name} is closed"));
    }
    let (taken, unused) = (cluster.index::<Ledger>().queue(name)?, account.unused());
    let capability = Resources::from(&queue.spec.capability);
    let is_admitted = account.has_started() || terms.is_in_queue;
    let is_exceeded = |resource: &&Text| {
        let (request, unused) = (requests.get(resource), unused.get(resource));
        // What was promised to a group is its own, even if the capability has been lowered since.
        let (wanted, promised) = match is_admitted {
            true if request <= unused => (request, 0),
            true => (request, taken.promised.get(resource).saturating_sub(unused)),
            false => (request.max(unused), taken.promised.get(resource)),
        };
        wanted > 0
            && wanted.saturating_add(promised).saturating_add(taken.used.get(resource)) > capability.get(resource)
    };
    let resource = queue.spec.capability.iter().map(|(resource, _)| resource).find(is_exceeded)?;
    let limit = format_amount(resource, capability.get(resource));
    Some(format!("the queue {name} would exceed its capability of {limit} {resource}"))
}
