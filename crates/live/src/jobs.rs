//! What the driver is asked to do, and what comes of it.

use std::sync::Arc;

use saihai_engine::Patch;
use saihai_engine::queue::Instant;
use saihai_objects::{Key, Kind, Labels, Pod, Text};

/// A request to the API server. Its outcome goes to [`crate::controllers::Controllers::complete`].
#[derive(Debug)]
pub enum Job {
    /// The pod names its node. The labels are written first.
    Bind {
        pod: Arc<Pod>,
        annotations: Labels,
        labels: Labels,
        is_by_extender: bool,
    },
    /// Asks whether a binding that seemed to fail took effect.
    Verify(Arc<Pod>),
    /// A write that the pod needs before it is bound.
    PreBind {
        pod: Arc<Pod>,
        patch: Patch,
    },
    /// A write that nothing waits for.
    Patch(Patch),
    Report(Report),
    /// Marks a pod as disrupted and deletes it.
    Preempt {
        victim: Arc<Pod>,
        preemptor: Arc<Pod>,
    },
    /// The same, for a NoExecute taint.
    EvictForTaint(Arc<Pod>),
}

/// A change to a pending pod's status.
#[derive(Clone, Debug)]
pub struct Report {
    pub pod: Arc<Pod>,
    pub condition: Option<NotScheduled>,
    /// An empty name clears the nomination, and `None` leaves it as it is.
    pub nominated_node: Option<Text>,
}

/// A PodScheduled condition whose status is False.
#[derive(Clone, Debug)]
pub struct NotScheduled {
    pub reason: &'static str,
    pub message: Text,
}

/// How a job failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct RequestFailure {
    pub message: String,
    /// The API server's HTTP status, if it answered.
    pub code: Option<u16>,
    pub is_transient: bool,
}

impl RequestFailure {
    pub fn is_not_found(&self) -> bool {
        self.code == Some(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }
}

impl From<saihai_client::Error> for RequestFailure {
    fn from(error: saihai_client::Error) -> Self {
        Self {
            message: error.to_string(),
            code: error.code(),
            is_transient: error.is_transient() || error.may_have_applied(),
        }
    }
}

impl From<crate::extenders::Error> for RequestFailure {
    fn from(error: crate::extenders::Error) -> Self {
        Self { message: error.to_string(), code: None, is_transient: false }
    }
}

/// For [`Job::Verify`], the pod as the API server has it.
pub type Outcome = Result<Option<Arc<Pod>>, RequestFailure>;

#[derive(Clone, Copy, PartialEq)]
pub enum EvictionOutcome {
    Deleted,
    AlreadyGone,
    Failed,
}

impl EvictionOutcome {
    /// Sorts the API server's answer, and logs it if it is a failure.
    pub fn of(victim: &Pod, outcome: &Outcome) -> Self {
        match outcome {
            Ok(_) => Self::Deleted,
            // A conflict or an invalid patch means that another pod has taken the victim's name.
            Err(RequestFailure { code: Some(404 | 409 | 422), .. }) => Self::AlreadyGone,
            Err(failure) => {
                tracing::warn!(pod = %victim.meta.key(), error = failure.message, "Cannot evict a pod");
                Self::Failed
            }
        }
    }
}

#[derive(Debug)]
pub struct Event {
    pub kind: Kind,
    pub regarding: Key,
    pub uid: Text,
    /// The profile in whose name it is reported.
    pub profile: Text,
    pub reason: EventReason,
    /// It may be sent much later, since events wait behind bindings.
    pub happened_at: Instant,
    pub tries: u8,
}

#[derive(Debug)]
pub enum EventReason {
    /// `notes` is what plugins add to the message.
    Scheduled {
        node: Text,
        notes: Box<[String]>,
    },
    FailedScheduling(Text),
    Preempted {
        preemptor: Arc<Pod>,
        node: Text,
        /// Whether the victim went back to the queue, and was not deleted.
        is_requeued: bool,
    },
    /// A plugin waits at preBind.
    Preparing {
        reason: &'static str,
        note: String,
    },
    TaintManagerEviction {
        is_cancelled: bool,
    },
    /// A warning about an object that a plugin reads.
    InvalidSpec(Text),
}

impl Event {
    pub fn of(pod: &Pod, reason: EventReason, now: Instant) -> Self {
        Self {
            kind: Kind::Pod,
            regarding: pod.meta.key(),
            uid: pod.meta.uid.clone(),
            profile: pod.scheduler_name().into(),
            reason,
            happened_at: now,
            tries: 0,
        }
    }
}
