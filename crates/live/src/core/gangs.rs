//! The gangs that have pods in the queue, and when each is tried.
//!
//! Their members are parked, and no change wakes those. When a gang is due, one member is woken and brings the others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use saihai_engine::Changes;
use saihai_engine::gangs::{Backlog, GangId};
use saihai_engine::queue::Instant;
use saihai_objects::{Key, Pod};

pub(super) struct Problem {
    pub message: String,
    pub is_error: bool,
}

/// Where a gang stands with keeping the room that comes free.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Hold {
    /// It fits, is not complete, or could not fit whichever pods ended.
    #[default]
    Needless,
    Wanted,
    Until(Instant),
}

#[derive(Default)]
pub(super) struct Waiting {
    /// Those that are assumed on a node are among them.
    pub members: BTreeSet<Key>,
    pub priority: i32,
    pub problem: Option<Problem>,
    pub failures: u32,
    pub last_tried: Option<Instant>,
    pub incomplete_since: Option<Instant>,
    /// Since when it has been complete, and has not fitted.
    pub short_since: Option<Instant>,
    pub hold: Hold,
    pub holds_in_vain: u32,
    pub failed_bindings: u32,
    wakes_on: Changes,
    /// The end of its backoff.
    not_before: Instant,
    /// When a member is to be woken. `None` if one is on its way.
    due_at: Option<Instant>,
}

impl Waiting {
    fn bring_forward(&mut self) -> Option<Instant> {
        self.due_at = self.due_at.map(|due| due.min(self.not_before));
        self.due_at
    }
}

pub(super) struct Vacancy {
    pub gang: GangId,
    /// A nominee in the likeness of the member, under a name that no pod can have.
    pub stand_in: Arc<Pod>,
    pub until: Instant,
}

#[derive(Default)]
pub(super) struct Gangs {
    waiting: BTreeMap<GangId, Waiting>,
    by_member: HashMap<Key, GangId>,
    /// The changes since the gangs last heard, and those that any of them waits for.
    news: Changes,
    awaited: Changes,
    /// No gang is due before this.
    next_due: Option<Instant>,
    /// The room of members that have gone, which is held for their replacements.
    pub vacancies: Vec<Vacancy>,
    /// The groups whose `minResources` are held although they have not started.
    pub held_early: BTreeSet<GangId>,
    /// Whether a group's status may have to be written.
    pub has_news_for_statuses: bool,
}

impl Gangs {
    pub fn get_mut(&mut self, id: &GangId) -> Option<&mut Waiting> {
        self.waiting.get_mut(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&GangId, &Waiting)> {
        self.waiting.iter()
    }

    pub fn members(&self, id: &GangId) -> impl Iterator<Item = &Key> {
        self.waiting.get(id).into_iter().flat_map(|waiting| &waiting.members)
    }

    pub fn backlog(&self, id: &GangId) -> Backlog<'_> {
        let Some(Waiting { members, problem, .. }) = self.waiting.get(id) else { return Backlog::default() };
        let is_error = problem.as_ref().is_some_and(|problem| problem.is_error);
        Backlog { pods: members.len(), problem: problem.as_ref().map(|problem| &*problem.message), is_error }
    }

    /// Notes the gang of a pending pod, or with `None` that it is in none or no longer pending.
    pub fn set_gang_of(&mut self, pod: &Key, id: Option<GangId>) {
        if (self.by_member.is_empty() && id.is_none()) || self.by_member.get(pod) == id.as_ref() {
            return;
        }
        self.has_news_for_statuses = true;
        if let Some(former) = self.by_member.remove(pod)
            && let Some(waiting) = self.waiting.get_mut(&former)
        {
            waiting.members.remove(pod);
            // It may be the one that was woken, and the others may hold room that is of no use without it.
            waiting.due_at = Some(waiting.not_before);
            let due = waiting.due_at;
            if waiting.members.is_empty() {
                self.waiting.remove(&former);
            }
            self.expect(due);
        }
        if let Some(id) = id {
            self.waiting.entry(id.clone()).or_default().members.insert(pod.clone());
            self.by_member.insert(pod.clone(), id);
        }
    }

    pub fn notice(&mut self, change: Changes) {
        self.news = self.news | change;
    }

    /// Has the gang tried after `backoff` if one of these changes comes, and after `at_most` whatever happens.
    pub fn rest(&mut self, id: &GangId, wakes_on: Changes, (backoff, at_most): (Duration, Duration), now: Instant) {
        self.pass_on_news();
        self.awaited = self.awaited | wakes_on;
        let Some(waiting) = self.waiting.get_mut(id) else { return };
        (waiting.wakes_on, waiting.not_before, waiting.due_at) = (wakes_on, now + backoff, Some(now + at_most));
        self.expect(Some(now + at_most));
    }

    pub fn try_by(&mut self, id: &GangId, at: Instant) {
        if let Some(waiting) = self.waiting.get_mut(id) {
            waiting.due_at = Some(waiting.due_at.map_or(at, |due| due.min(at)));
            self.expect(Some(at));
        }
    }

    pub fn next_deadline(&self) -> Instant {
        self.next_due.unwrap_or(Instant::MAX)
    }

    pub fn take_due(&mut self, now: Instant) -> Vec<GangId> {
        self.pass_on_news();
        if self.next_deadline() > now {
            return Vec::new();
        }
        let due = self
            .waiting
            .iter_mut()
            .filter_map(|(id, waiting)| waiting.due_at.take_if(|due| *due <= now).map(|_| id.clone()));
        let due = due.collect();
        self.next_due = self.waiting.values().filter_map(|waiting| waiting.due_at).min();
        due
    }

    fn pass_on_news(&mut self) {
        let news = std::mem::take(&mut self.news);
        if news.overlaps(self.awaited) {
            let helped = self.waiting.values_mut().filter(|waiting| waiting.wakes_on.overlaps(news));
            let first = helped.filter_map(Waiting::bring_forward).min();
            self.expect(first);
        }
    }

    fn expect(&mut self, due: Option<Instant>) {
        self.next_due = self.next_due.into_iter().chain(due).min();
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.by_member.is_empty()
    }
}
