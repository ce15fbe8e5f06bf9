//! What the core asks the driver to do, in which order, and what comes of it.

use std::collections::VecDeque;
use std::sync::Arc;

use saihai_engine::{Advice, Patch, Preemption};
use saihai_objects::{Key, Kind, Labels, Pod, Text};

use crate::extenders::Subject;

/// Enough for a backlog of the largest clusters, at some 150 bytes each.
const MAX_EVENTS: usize = 200_000;
/// While bindings wait, one write in this many is a rejected pod's condition.
const REPORT_EVERY: u32 = 8;

/// A request to the API server. All but events come back through [`super::Core::complete`].
#[derive(Debug)]
pub enum Job {
    /// The pod names its node. The labels are written first.
    Bind {
        pod: Arc<Pod>,
        annotations: Labels,
        labels: Labels,
        is_delegated: bool,
    },
    /// Asks whether a binding that seemed to fail took effect.
    Verify(Arc<Pod>),
    /// For a pod's preparation, or with `None` for its own sake.
    Patch(Patch, Option<Arc<Pod>>),
    Report(Report),
    /// Marks a pod as disrupted and deletes it, for a preemptor or with `None` for a taint.
    Evict {
        victim: Arc<Pod>,
        preemptor: Option<Arc<Pod>>,
    },
}

/// A change to a pending pod's status.
#[derive(Clone, Debug)]
pub struct Report {
    pub pod: Arc<Pod>,
    /// The reason and the message of its PodScheduled condition.
    pub condition: Option<(&'static str, Text)>,
    /// Empty to clear it.
    pub nominated_node: Option<Text>,
}

/// A call to the extenders.
pub enum Consultation {
    Advise {
        pod: Arc<Pod>,
        sent: Subject,
        nodes: Vec<Subject>,
    },
    Review {
        pod: Arc<Pod>,
        sent: Subject,
        candidates: Vec<Preemption>,
        residents: foldhash::HashMap<Text, Vec<Arc<Pod>>>,
    },
}

pub enum Counsel {
    Advice(Advice),
    Candidates(Vec<Preemption>),
}

/// How a job failed.
#[derive(Clone, Debug)]
pub struct Setback {
    pub message: String,
    pub code: Option<u16>,
    pub is_transient: bool,
}

impl From<saihai_client::Error> for Setback {
    fn from(error: saihai_client::Error) -> Self {
        Self {
            message: error.to_string(),
            code: error.code(),
            is_transient: error.is_transient() || error.may_have_applied(),
        }
    }
}

/// For [`Job::Verify`], the pod as it is now.
pub type Outcome = Result<Option<Arc<Pod>>, Setback>;

#[derive(Debug)]
pub struct Event {
    pub kind: Kind,
    pub regarding: Key,
    pub uid: Text,
    pub profile: Text,
    pub happening: Happening,
    pub tries: u8,
}

#[derive(Debug)]
pub enum Happening {
    /// The node, and what plugins had to add.
    Scheduled(Text, Box<[String]>),
    FailedScheduling(Text),
    /// The preemptor, and the node.
    Preempted(Arc<Pod>, Text),
    TaintEviction {
        is_cancelled: bool,
    },
    InvalidPolicy(Text),
}

impl Event {
    pub fn of(pod: &Pod, happening: Happening) -> Self {
        let (regarding, uid, profile) = (pod.meta.key(), pod.meta.uid.clone(), pod.scheduler_name().into());
        Self { kind: Kind::Pod, regarding, uid, profile, happening, tries: 0 }
    }
}

/// A job that is made up only when its turn comes, from how things stand then.
pub(super) enum Pending {
    Bind(Key),
    Report(Key),
    Ready(Job),
}

#[derive(Default)]
pub(super) struct Outbox {
    /// Bindings, and what they wait for.
    pub urgent: VecDeque<Pending>,
    pub reports: VecDeque<Key>,
    pub events: VecDeque<Event>,
    pub consultations: VecDeque<Consultation>,
    since_report: u32,
}

impl Outbox {
    pub fn has_jobs(&self) -> bool {
        !(self.urgent.is_empty() && self.reports.is_empty())
    }

    pub fn pop(&mut self) -> Option<Pending> {
        self.since_report += 1;
        if (self.urgent.is_empty() || self.since_report >= REPORT_EVERY)
            && let Some(key) = self.reports.pop_front()
        {
            self.since_report = 0;
            return Some(Pending::Report(key));
        }
        self.since_report = self.since_report.min(REPORT_EVERY);
        self.urgent.pop_front()
    }

    /// Returns false if there was no room.
    pub fn push_event(&mut self, event: Event) -> bool {
        let has_room = self.events.len() < MAX_EVENTS;
        self.events.extend(has_room.then_some(event));
        has_room
    }

    pub fn shrink(&mut self) {
        self.events.shrink_to(2 * self.events.len());
        self.reports.shrink_to(2 * self.reports.len());
    }
}
