//! Which requests to break, and how.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;

use super::Record;
use crate::wait::wait_for;

/// A choice of requests.
#[derive(Clone, Debug)]
pub struct Requests {
    verb: Verb,
    path_part: String,
    after: usize,
    times: usize,
}

#[derive(Clone, Debug)]
enum Verb {
    Any,
    Method(String),
    List,
    Watch,
    Write,
}

impl Requests {
    /// Those whose path, without the query, contains `path_part`; likewise below.
    pub fn any(path_part: &str) -> Self {
        Self { verb: Verb::Any, path_part: path_part.to_owned(), after: 0, times: usize::MAX }
    }

    pub fn method(method: &str, path_part: &str) -> Self {
        Self { verb: Verb::Method(method.to_owned()), ..Self::any(path_part) }
    }

    /// A `GET` that is not a watch, of a path that ends with `suffix`.
    pub fn lists(suffix: &str) -> Self {
        Self { verb: Verb::List, ..Self::any(suffix) }
    }

    pub fn watches(path_part: &str) -> Self {
        Self { verb: Verb::Watch, ..Self::any(path_part) }
    }

    /// Anything but a `GET`.
    pub fn writes(path_part: &str) -> Self {
        Self { verb: Verb::Write, ..Self::any(path_part) }
    }

    pub fn bindings() -> Self {
        Self::method("POST", "/binding")
    }

    pub fn binding_of(pod: &str) -> Self {
        Self::method("POST", &format!("{}/binding", crate::pod_path(pod)))
    }

    /// Spares the first `count` of them.
    pub fn after(self, count: usize) -> Self {
        Self { after: count, ..self }
    }

    /// Only `count` of them.
    pub fn times(self, count: usize) -> Self {
        Self { times: count, ..self }
    }

    pub(super) fn include(&self, request: &Record) -> bool {
        request.path.contains(&self.path_part)
            && match &self.verb {
                Verb::Any => true,
                Verb::Method(method) => request.method == *method,
                Verb::List => request.method == "GET" && !request.is_watch() && request.path.ends_with(&self.path_part),
                Verb::Watch => request.is_watch(),
                Verb::Write => request.method != "GET",
            }
    }
}

/// What happens to a request that a rule takes.
#[derive(Clone, Debug)]
pub enum Fault {
    /// Answered with this status, such as 409, 410 or 503, and not forwarded.
    Status(u16),
    /// Answered with 429 and `Retry-After`, and not forwarded.
    TooManyRequests { retry_after_seconds: u32 },
    /// Neither forwarded nor answered: its connection, or HTTP/2 stream, is broken off.
    LoseRequest,
    /// Carried out by the API server, and then broken off without an answer.
    LoseReply,
    /// Forwarded late.
    Delay(Duration),
    /// Forwarded once the rule is lifted.
    Hold,
    /// Carried out at once, and answered once the rule is lifted.
    HoldReply,
    /// A watch is accepted, and broken before its first event.
    BreakWatch(Break),
    /// Watches, open ones too, lag: their events come once the rule is lifted. A hit is an event.
    HoldEvents,
    /// In lists and watches, open ones too, the object called `name` gets `value` at the JSON pointer, whose parent
    /// must exist. A hit is an object.
    Corrupt { name: String, pointer: String, value: Value },
}

impl Fault {
    /// Whether it strikes what is in an answer, and not the request.
    pub(super) fn strikes_objects(&self) -> bool {
        matches!(self, Self::HoldEvents | Self::Corrupt { .. })
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Break {
    /// An `ERROR` event with code 410, and then the end: the client must list again.
    Expire,
    /// It stays open, and nothing more comes.
    Silence,
    /// It ends in good order.
    Close,
}

/// Dropping it leaves the rule in force.
#[derive(Clone)]
pub struct Rule(Arc<State>);

struct State {
    requests: Requests,
    fault: Fault,
    matches: AtomicUsize,
    lifted: watch::Sender<bool>,
}

impl Rule {
    pub(super) fn new(requests: Requests, fault: Fault) -> Self {
        Self(Arc::new(State { requests, fault, matches: AtomicUsize::new(0), lifted: watch::Sender::new(false) }))
    }

    /// How often it has struck.
    pub fn hits(&self) -> usize {
        self.0.matches.load(Ordering::SeqCst).saturating_sub(self.0.requests.after).min(self.0.requests.times)
    }

    #[track_caller]
    pub fn wait_hits(&self, count: usize) {
        wait_for(&format!("{:?} to strike {count} of {:?}", self.0.fault, self.0.requests), || match self.hits() {
            hits if hits >= count => Ok(()),
            hits => Err(format!("{hits} hits")),
        });
    }

    /// Ends the rule, and lets go of what it holds.
    pub fn lift(&self) {
        self.0.lifted.send_replace(true);
    }

    pub(super) fn fault(&self) -> &Fault {
        &self.0.fault
    }

    /// Counts the request if it matches, and says whether the rule strikes it.
    pub(super) fn takes(&self, request: &Record) -> bool {
        let State { requests, matches, lifted, .. } = &*self.0;
        !*lifted.borrow()
            && requests.include(request)
            && matches
                .fetch_add(1, Ordering::SeqCst)
                .checked_sub(requests.after)
                .is_some_and(|hit| hit < requests.times)
    }

    pub(super) async fn lifted(&self) {
        let _ = self.0.lifted.subscribe().wait_for(|&lifted| lifted).await;
    }
}
