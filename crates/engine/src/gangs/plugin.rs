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
        objection(pod, cluster).map(PreFilterFailure::Unresolvable).map_or(Ok(()), Err)
    }

    fn wakes_on(&self) -> Changes {
        Changes::NODE | Changes::ROOM | Changes::to_any(KINDS)
    }
}

/// Why the pod may go to no node at all.
pub(super) fn objection(pod: &Resident, cluster: &Cluster) -> Option<String> {
    let ledger = cluster.ledger()?;
    let account = GangId::of(&pod.pod).and_then(|id| ledger.account(&id));
    let by_queue = account.and_then(|account| queue_objection(account, &pod.shape.requests, cluster));
    by_queue.or_else(|| room_objection(pod, account, ledger))
}

/// Why the cluster as a whole has no room for the pod, or for the group that it would start.
fn room_objection(pod: &Resident, account: Option<&Account>, ledger: &Ledger) -> Option<String> {
    let (requests, own) = (&pod.shape.requests, account.map(Account::unused).unwrap_or_default());
    let would_start = own != Resources::default() && !account.is_some_and(Account::has_started);
    if (!would_start && ledger.held.is_empty()) || is_daemon(&pod.pod) {
        return None;
    }
    let mut held = ledger.held.from(pod.priority());
    let totals = ledger.supply.totals(&pod.pod, [&held, &own]);
    if !would_start || account.is_some_and(|account| account.held_early >= Some(pod.priority())) {
        held.subtract(&own);
    }
    // What no node has allocatable comes from devices or GPU shares, which these sums know nothing of.
    let free = |name: &str| {
        let allocatable = Some(totals.allocatable.get(name)).filter(|amount| *amount > 0)?;
        Some(allocatable.saturating_sub(totals.used.get(name)).saturating_sub(held.get(name).max(0)).max(0))
    };
    let too_little_to_start = own.iter().filter(|_| would_start).find_map(|(name, wanted)| {
        let [wanted, left] =
            [wanted, free(name).filter(|&free| free < wanted)?].map(|amount| format_amount(name, amount));
        Some(format!("the pod group's minResources has {wanted} {name}, and the cluster has {left} left"))
    });
    // What was held for its own group is the pod's to take.
    let takes_from_others = |&(name, wanted): &(&str, i64)| {
        wanted > own.get(name) && held.get(name) > 0 && free(name).is_some_and(|free| free < wanted)
    };
    let taken = || requests.iter().find(takes_from_others);
    too_little_to_start
        .or_else(|| Some(format!("the cluster's free {} is held for the minResources of pod groups", taken()?.0)))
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
