//! The pods that wait, and when each is tried.

mod peers;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use saihai_objects::{Key, Pod};

use self::peers::{PeerGroup, PeerGroupId, PeerGroups, PeerKey};
use crate::{Change, Changes, PluginSet, Scheduler, Signature};

/// A parked pod is tried again after this long, in case a change that could help it was missed.
const MAX_PARKED: Duration = Duration::from_secs(300);

/// A moment, as the time since some start that the driver picks.
pub type Instant = Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    pub initial: Duration,
    pub max: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { initial: Duration::from_secs(1), max: Duration::from_secs(10) }
    }
}

impl Backoff {
    pub fn after(self, failures: u32) -> Duration {
        self.initial.saturating_mul(1 << failures.saturating_sub(1).min(30)).min(self.max)
    }
}

/// A pod that has been taken out to be tried. It goes back through [`Queue::park`] or [`Queue::retry`].
#[derive(Clone, Debug)]
pub struct Ticket {
    pub pod: Arc<Pod>,
    pub attempts: u32,
    pub first_tried: Option<Instant>,
    errors_in_a_row: u32,
    /// The group that it was woken from.
    peers: Option<PeerGroupId>,
}

/// Pods are tried in rising order of this.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    priority: Reverse<i32>,
    is_hurried: Reverse<bool>,
    arrival: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Timer {
    at: Instant,
    position: Position,
    pod: Key,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Active,
    /// Until its backoff is over, but sooner if no other pod waits.
    Backoff,
    /// After an error, until its backoff is over.
    ErrorBackoff,
    Parked(PeerGroupId),
}

struct Entry {
    ticket: Ticket,
    position: Position,
    /// When its backoff is over.
    ready_at: Instant,
    /// When it is tried whatever happens, if it is parked or backs off after an error.
    due_at: Instant,
    state: State,
}

impl Entry {
    fn timer(&self, pod: Key) -> Timer {
        let at = if self.state == State::Backoff { self.ready_at } else { self.due_at };
        Timer { at, position: self.position, pod }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lengths {
    pub active: usize,
    pub backoff: usize,
    pub unschedulable: usize,
    pub gated: usize,
}

/// Why a pod is parked.
#[derive(Clone, Copy, Debug)]
pub enum Parking {
    Rejected(PluginSet),
    /// As `Rejected`, but it is tried again by this time at the latest, and is not grouped with alike pods.
    RejectedUntil(PluginSet, Instant),
    /// At preEnqueue. Time alone does not wake it.
    Held(PluginSet),
    /// Only a change to the pod itself can help.
    Unsupported,
    /// It waits with its gang, for which the driver wakes one member.
    WithGang,
}

#[derive(Default)]
pub struct Queue {
    backoff: Backoff,
    entries: HashMap<Key, Entry>,
    active: BTreeMap<Position, Key>,
    backing_off: BTreeSet<Timer>,
    /// The pods that are not tried before their time, unless a change wakes them.
    sleeping: BTreeSet<Timer>,
    groups: PeerGroups,
    arrivals: u64,
}

impl Queue {
    pub fn new(backoff: Backoff) -> Self {
        Self { backoff, ..Self::default() }
    }

    pub fn get(&self, key: &Key) -> Option<&Arc<Pod>> {
        self.entries.get(key).map(|entry| &entry.ticket.pod)
    }

    /// In no order.
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.entries.values().map(|entry| &entry.ticket.pod)
    }

    pub fn lengths(&self) -> Lengths {
        let active = self.active.len();
        let unschedulable = self.groups.count_members(false);
        let gated = self.groups.count_members(true);
        Lengths { active, backoff: self.entries.len() - active - unschedulable - gated, unschedulable, gated }
    }

    /// Adds a pod, or updates it. A change that any rule can see wakes it.
    pub fn put(&mut self, pod: Arc<Pod>) {
        let key = pod.meta.key();
        match self.entries.get_mut(&key) {
            Some(entry) if entry.ticket.pod.meta.uid == pod.meta.uid => {
                let before = std::mem::replace(&mut entry.ticket.pod, pod.clone());
                if matches!(entry.state, State::Parked(_)) && !is_same_request(&before, &pod) {
                    self.wake(&key);
                }
            }
            _ => {
                self.remove(&key);
                let ticket = Ticket { pod, attempts: 0, first_tried: None, errors_in_a_row: 0, peers: None };
                self.enter(ticket, State::Active, Instant::ZERO, Instant::ZERO);
            }
        }
    }

    pub fn remove(&mut self, key: &Key) -> Option<Arc<Pod>> {
        let mut entry = self.take(key)?;
        self.wake_next_peer(&mut entry.ticket);
        Some(entry.ticket.pod)
    }

    pub fn pop(&mut self, now: Instant) -> Option<Ticket> {
        let is_due = |timer: &&Timer| timer.at <= now;
        while let Some(timer) = self.sleeping.first().filter(is_due).or(self.backing_off.first().filter(is_due)) {
            let entry = self.take(&timer.pod.clone())?;
            self.file(Entry { state: State::Active, ..entry });
        }
        let key = self.active.values().next().or_else(|| self.backing_off.first().map(|timer| &timer.pod))?.clone();
        self.take_out(&key, now)
    }

    /// As [`Self::pop`] for a certain pod, whatever it waits for.
    pub fn take_out(&mut self, key: &Key, now: Instant) -> Option<Ticket> {
        let mut ticket = self.take(key)?.ticket;
        ticket.attempts += 1;
        ticket.first_tried.get_or_insert(now);
        Some(ticket)
    }

    /// To be called when the pod has found a node or made room on one, since the next of its kind may as well.
    pub fn wake_next_peer(&mut self, ticket: &mut Ticket) {
        if let Some(group) = ticket.peers.take() {
            self.wake_first(group);
        }
    }

    /// Puts a pod back after an error.
    pub fn retry(&mut self, mut ticket: Ticket, now: Instant) {
        self.wake_next_peer(&mut ticket);
        ticket.errors_in_a_row += 1;
        let ready_at = now + self.backoff.after(ticket.errors_in_a_row);
        self.enter(ticket, State::ErrorBackoff, ready_at, ready_at);
    }

    /// Puts back a pod whose attempt came to nothing through no fault of its own.
    pub fn requeue(&mut self, ticket: Ticket, now: Instant) {
        let ready_at = now + self.backoff.after(ticket.attempts);
        self.enter(ticket, State::Backoff, ready_at, ready_at);
    }

    /// Keeps a pod until a change that one of its rejectors cares about.
    pub fn park(&mut self, mut ticket: Ticket, parking: Parking, scheduler: &Scheduler, now: Instant) {
        let (rejectors, until) = match parking {
            Parking::Rejected(rejectors) => (rejectors, now + MAX_PARKED),
            Parking::RejectedUntil(rejectors, until) => (rejectors, until.min(now + MAX_PARKED)),
            Parking::Held(rejectors) => (rejectors, Instant::MAX),
            Parking::Unsupported => (PluginSet::default(), Instant::MAX),
            Parking::WithGang => return self.park_with_gang(ticket),
        };
        let pod = &ticket.pod;
        // Some pods share no attempt: an extender may have read anything of them, or each has its own deadline.
        let is_alone = rejectors.contains(PluginSet::EXTENDER)
            || matches!(parking, Parking::RejectedUntil(..) | Parking::Unsupported);
        let signature = if is_alone { Signature::of_whole_pod(pod) } else { scheduler.signature(pod) };
        let profile = scheduler.profile_of(pod).filter(|_| !matches!(parking, Parking::Unsupported));
        let wakes_on = profile.map_or(Changes::NONE, |profile| profile.wakes_on(rejectors));
        let is_gated = matches!(parking, Parking::Held(_));
        let id = self.groups.find_or_create(PeerKey { signature, rejectors, is_gated }, wakes_on);
        if is_gated {
            // Being held does not count as an attempt.
            ticket.attempts = ticket.attempts.saturating_sub(1);
            ticket.first_tried = ticket.first_tried.filter(|_| ticket.attempts > 0);
        }
        // If it has left its old group, its rejection says nothing of the others there, so the next one is tried.
        if ticket.peers != Some(id) {
            self.wake_next_peer(&mut ticket);
        }
        ticket.peers = None;
        ticket.errors_in_a_row = 0;
        let ready_at = now + self.backoff.after(ticket.attempts);
        self.enter(ticket, State::Parked(id), ready_at, until);
    }

    fn park_with_gang(&mut self, mut ticket: Ticket) {
        self.wake_next_peer(&mut ticket);
        // No lone pod has all plugins against it, so none shares this group.
        let key =
            PeerKey { signature: Signature::of_spec(&ticket.pod), rejectors: PluginSet(u64::MAX), is_gated: false };
        let id = self.groups.find_or_create(key, Changes::NONE);
        self.enter(ticket, State::Parked(id), Instant::ZERO, Instant::MAX);
    }

    /// Wakes the pods that `change` may help. Returns how many.
    pub fn notice(&mut self, change: &Change<'_>, scheduler: &Scheduler) -> usize {
        if !self.groups.may_wait_for(change.as_set()) {
            return 0;
        }
        let interested = self.groups.waiting_for(change.as_set());
        let helped = interested.filter(|(_, group)| self.may_help(change, group, scheduler));
        let helped: Vec<PeerGroupId> = helped.map(|(id, _)| id).collect();
        for &group in &helped {
            self.wake_first(group);
        }
        self.groups.trim_awaited();
        helped.len()
    }

    fn may_help(&self, change: &Change<'_>, group: &PeerGroup, scheduler: &Scheduler) -> bool {
        let Some(pod) = group.first().and_then(|key| self.get(key)) else { return false };
        let Some(profile) = scheduler.profile_of(pod) else { return false };
        // A preemptor waits until its victims have gone, even if they stop counting for some rule as they start to go.
        if change.starts_termination() && scheduler.cluster.nominated_node(&pod.meta.key()).is_some() {
            return false;
        }
        profile.may_help(group.key.rejectors, pod, change, &scheduler.cluster)
    }

    /// Wakes one parked pod.
    pub fn wake(&mut self, key: &Key) {
        if self.entries.get(key).is_some_and(|entry| matches!(entry.state, State::Parked(_)))
            && let Some(entry) = self.take(key)
        {
            let state = if entry.ticket.attempts == 0 { State::Active } else { State::Backoff };
            self.file(Entry { state, ..entry });
        }
    }

    /// Puts a pod ahead of those of its priority that have not been hurried.
    pub fn hurry(&mut self, key: &Key) {
        if let Some(entry) = self.take(key) {
            let position = Position { is_hurried: Reverse(true), ..entry.position };
            self.file(Entry { state: State::Active, position, ..entry });
        }
    }

    fn wake_first(&mut self, group: PeerGroupId) {
        if let Some(key) = self.groups.get(group).and_then(PeerGroup::first).cloned() {
            self.wake(&key);
            self.entries.entry(key).and_modify(|entry| entry.ticket.peers = Some(group));
        }
    }

    fn enter(&mut self, ticket: Ticket, state: State, ready_at: Instant, due_at: Instant) {
        self.arrivals += 1;
        let priority = Reverse(ticket.pod.priority());
        let position = Position { priority, is_hurried: Reverse(false), arrival: self.arrivals };
        self.file(Entry { ticket, position, state, ready_at, due_at });
    }

    /// Enters the pod in the tables of its state.
    fn file(&mut self, entry: Entry) {
        let key = entry.ticket.pod.meta.key();
        match entry.state {
            State::Active => {
                self.active.insert(entry.position, key.clone());
            }
            State::Backoff => {
                self.backing_off.insert(entry.timer(key.clone()));
            }
            State::ErrorBackoff => {
                self.sleeping.insert(entry.timer(key.clone()));
            }
            State::Parked(group) => {
                self.sleeping.insert(entry.timer(key.clone()));
                self.groups.add_member(group, entry.position, key.clone());
            }
        }
        self.entries.insert(key, entry);
    }

    /// Takes the pod out of every table.
    fn take(&mut self, key: &Key) -> Option<Entry> {
        let (key, entry) = self.entries.remove_entry(key)?;
        match entry.state {
            State::Active => {
                self.active.remove(&entry.position);
            }
            State::Backoff => {
                self.backing_off.remove(&entry.timer(key));
            }
            State::ErrorBackoff => {
                self.sleeping.remove(&entry.timer(key));
            }
            State::Parked(group) => {
                self.sleeping.remove(&entry.timer(key));
                self.groups.remove_member(group, &entry.position);
            }
        }
        // Give back the memory of a backlog that has drained.
        if self.entries.capacity() > 1024 && self.entries.len() < self.entries.capacity() / 8 {
            self.entries.shrink_to(self.entries.len() * 2);
        }
        Some(entry)
    }
}

/// Whether two versions of a pending pod ask for the same.
pub fn is_same_request(a: &Pod, b: &Pod) -> bool {
    Signature::of_whole_pod(a) == Signature::of_whole_pod(b)
}
