//! One row's scheduler, with a stand-in for the API server's store.

use std::collections::BTreeMap;
use std::sync::Arc;

use saihai_objects::{Decoder, Key, Kind, Object, Pod};
use serde_json::Value;

use super::script::{self, Statement};
use crate::queue::{Instant, Parking, Queue};
use crate::{Admission, Change, Decision, Patch, Placement, Reservation, Scheduler, Step};

/// A scenario that has been played, and is ready for questions.
pub struct Trial {
    pub scheduler: Scheduler,
    /// The pod under test.
    pub pod: Arc<Pod>,
    pub(super) plugin: String,
    decoder: Decoder,
    stored: BTreeMap<(Kind, Key), Stored>,
    /// Holds the pod under test once it is parked.
    queue: Queue,
}

struct Stored {
    document: Value,
    version: u64,
}

impl Trial {
    pub(super) fn new(scheduler: Scheduler, plugin: &str) -> Self {
        let (pod, decoder, stored, queue) = Default::default();
        Self { scheduler, pod, plugin: plugin.into(), decoder, stored, queue }
    }

    pub(super) fn run(&mut self, statement: &Statement) {
        match statement {
            Statement::Merge(kind, key, patch) => self.merge(*kind, key, patch),
            Statement::Delete(kind, key) => {
                assert!(self.stored.remove(&(*kind, key.clone())).is_some(), "there is no {kind} {key} to delete");
                let before = self.scheduler.cluster.remove(*kind, key);
                self.tell_queue(before.as_ref(), None);
            }
            Statement::Place(key) => {
                let Object::Pod(pod) = self.decode(Kind::Pod, key) else { unreachable!("a Pod decodes to a pod") };
                let placement = self.placement_of(&pod);
                self.scheduler.commit(&pod, &placement);
            }
            Statement::Then => {
                self.scheduler.decide(&self.pod, None);
            }
            // They went into the profile before the scheduler was made.
            Statement::Arguments(_) => {}
        }
    }

    fn merge(&mut self, kind: Kind, key: &Key, patch: &Value) {
        let blank = || Stored { document: script::blank(kind, key), version: 0 };
        let stored = self.stored.entry((kind, key.clone())).or_insert_with(blank);
        script::merge(&mut stored.document, patch);
        stored.version += 1;

        let object = self.decode(kind, key);
        let before = self.scheduler.cluster.apply(object.clone());
        match object.get::<Pod>().filter(|pod| !pod.is_bound()) {
            Some(pending) => {
                self.scheduler.track_nomination(pending);
                if *key == script::pod_under_test() {
                    self.pod = pending.clone();
                    if self.queue.get(key).is_some() {
                        self.queue.put(pending.clone());
                    }
                }
            }
            None => self.tell_queue(before.as_ref(), Some(&object)),
        }
    }

    fn decode(&mut self, kind: Kind, key: &Key) -> Object {
        let stored = self.stored.get(&(kind, key.clone())).unwrap_or_else(|| panic!("there is no {kind} {key}"));
        let mut document = stored.document.clone();
        document["metadata"]["resourceVersion"] = stored.version.to_string().into();
        if kind == Kind::Pod {
            document = script::with_container(document);
        }
        self.decoder.decode_value(kind, document).unwrap_or_else(|error| panic!("{kind} {key}: {error}"))
    }

    fn tell_queue(&mut self, before: Option<&Object>, after: Option<&Object>) {
        if let Some(change) = Change::between(before, after) {
            self.queue.notice(&change, &self.scheduler);
        }
    }

    /// `None` if the pod is neither held nor rejected.
    pub(super) fn is_woken_by(&mut self, changes: &[Statement]) -> Option<bool> {
        let parking = match (self.scheduler.admit(&self.pod), self.scheduler.decide(&self.pod, None)) {
            (Admission::Held(_, rejectors), _) => Parking::Held(rejectors),
            (_, Decision::Unschedulable(failure)) => Parking::Rejected(failure.rejectors),
            _ => return None,
        };
        self.queue.put(self.pod.clone());
        let ticket = self.queue.pop(Instant::ZERO)?;
        self.queue.park(ticket, parking, &self.scheduler, Instant::ZERO);
        for change in changes {
            self.run(change);
        }
        Some(self.queue.pop(Instant::ZERO).is_some())
    }

    /// Where the pod under test goes, and what it reserves. It must fit.
    pub fn placement(&mut self) -> Placement {
        self.placement_of(&self.pod.clone())
    }

    fn placement_of(&mut self, pod: &Arc<Pod>) -> Placement {
        match self.scheduler.decide(pod, None) {
            Decision::Fits(placement) => placement,
            other => panic!("{} does not fit: {}", pod.meta.key(), super::ask::describe(&other)),
        }
    }

    /// Reserves a node as the driver does, and plays `statements` with one step at each `then`.
    pub(super) fn prepare(&mut self, statements: &[Statement]) -> Reservation {
        let mut reservation = self.placement().reservation;
        for object in &reservation.objects {
            self.scheduler.cluster.reserve(&self.pod.meta.key(), object.clone());
        }
        for statement in statements {
            if !statement.is_then() {
                self.run(statement);
            } else {
                self.take_next_step(&mut reservation);
            }
        }
        reservation
    }

    fn take_next_step(&mut self, reservation: &mut Reservation) {
        let steps = reservation.preparations.iter().map(|preparation| preparation.next(&self.scheduler.cluster));
        match steps.enumerate().find(|(_, step)| *step != Step::Done) {
            Some((_, Step::Write(patch))) => self.merge(patch.kind, &patch.key, &patch.body),
            Some((index, Step::FinishWith(_))) => drop(reservation.preparations.remove(index)),
            _ => {}
        }
    }

    fn next_step(&self, reservation: &Reservation) -> Step {
        let mut steps = reservation.preparations.iter().map(|preparation| preparation.next(&self.scheduler.cluster));
        steps.find(|step| *step != Step::Done).unwrap_or(Step::Done)
    }

    pub(super) fn describe_next_step(&self, reservation: &Reservation) -> String {
        match self.next_step(reservation) {
            Step::Write(patch) | Step::FinishWith(patch) => self.describe_write(patch),
            Step::Wait => "wait".into(),
            Step::Done => "done".into(),
            Step::Fail(message) => format!("fail: {message}"),
        }
    }

    pub(super) fn describe_undoing(&self, reservation: &Reservation) -> String {
        let patches = reservation.preparations.iter().filter_map(|done| done.undo(&self.scheduler.cluster));
        super::ask::list(patches.map(|patch| self.describe_write(patch)), "; ", "nothing")
    }

    /// Leaves out the patch's resourceVersion if it is the stored one, so that only a stale write shows one.
    pub(super) fn describe_write(&self, Patch { kind, key, mut body, .. }: Patch) -> String {
        let version = self.stored.get(&(kind, key.clone())).map(|stored| stored.version.to_string());
        if body["metadata"]["resourceVersion"].as_str() == version.as_deref() {
            script::merge(&mut body, &serde_json::json!({"metadata": {"resourceVersion": null}}));
        }
        if let Value::Object(parts) = &mut body {
            parts.retain(|_, part| part.as_object().is_none_or(|fields| !fields.is_empty()));
        }
        format!("write {kind} {key} {}", script::in_flow_style(&body))
    }
}
