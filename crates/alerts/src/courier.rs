//! Keeps one receiver up to date with the board.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use saihai_client::Backoff;
use saihai_objects::Text;
use saihai_runtime::wall_time;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::news::Group;
use crate::payloads::payload;
use crate::post::Destination;
use crate::receivers::Service;
use crate::{Alert, Board, Failure, Receiver, Sent, Severity};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(120);
/// A refused message is not tried again for this long, unless the secret changes. It may have been a proxy's whim.
const AFTER_REFUSAL: Duration = Duration::from_secs(600);
/// Alertmanager forgets its alerts when it restarts, so it expects to hear them again.
const REPEAT_PERIOD: Duration = Duration::from_secs(60);

/// Messages, by `receiver` and `result`.
pub type Deliveries = Family<[(&'static str, String); 2], Counter>;

/// What a receiver did with a test. The words follow its name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FailedTest {
    #[error("did not take the alert: {0}")]
    Alert(Failure),
    #[error("took the alert but not its end, so close it there by hand: {0}")]
    End(Failure),
}

pub struct Courier {
    receiver: Receiver,
    sent: Sent,
    /// The groups that were refused, each with when and at which destination.
    refused: BTreeMap<(Text, Text), (Instant, Destination)>,
    repeat_at: Instant,
    deliveries: Deliveries,
}

impl Courier {
    pub fn new(receiver: Receiver, sent: Sent, deliveries: Deliveries) -> Self {
        Self { receiver, sent, refused: BTreeMap::new(), repeat_at: Instant::now(), deliveries }
    }

    /// `save` keeps what has been sent, for after a restart, and says whether it could.
    pub async fn run(mut self, mut board: watch::Receiver<Board>, save: impl AsyncFn(&Sent) -> bool) -> Infallible {
        let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
        let mut saved = self.sent.clone();
        loop {
            let groups = self.sent.groups(&board.borrow_and_update(), &self.receiver, wall_time());
            let outcome = self.deliver_next(groups).await;
            if self.sent != saved && save(&self.sent).await {
                saved = self.sent.clone();
            }
            match outcome {
                Ok(true) => {
                    backoff.reset();
                    sleep(self.receiver.service.pace()).await;
                }
                Ok(false) => _ = timeout(REPEAT_PERIOD / 4, board.changed()).await,
                Err(failure) => {
                    tracing::warn!(receiver = %self.receiver.name, error = %failure, "Cannot deliver alerts");
                    let wait = match failure {
                        Failure::Busy { retry_after: Some(wait), .. } => wait,
                        Failure::Refused { .. } if self.receiver.service != Service::Alertmanager => Duration::ZERO,
                        _ => backoff.next_delay(),
                    };
                    sleep(wait.max(self.receiver.service.pace())).await;
                }
            }
        }
    }

    /// Returns whether there was anything to send.
    async fn deliver_next(&mut self, mut groups: Vec<Group>) -> Result<bool, Failure> {
        let repeats = self.receiver.service == Service::Alertmanager && Instant::now() >= self.repeat_at;
        groups.retain(|group| repeats || group.has_news());
        if groups.is_empty() {
            return Ok(false);
        }
        let destination = Destination::of(&self.receiver).inspect_err(|_| self.count("failed"))?;
        self.refused.retain(|_, (at, refuser)| at.elapsed() < AFTER_REFUSAL && *refuser == destination);
        groups.retain(|group| !self.refused.contains_key(&group.key()));
        groups.truncate(self.receiver.service.batch_size(&groups));
        if groups.is_empty() {
            return Ok(false);
        }
        if let Some(body) = payload(&self.receiver, &destination.key, &groups, wall_time()) {
            let outcome = destination.post(&self.receiver, &body).await;
            self.count(if outcome.is_ok() { "delivered" } else { "failed" });
            // Alertmanager would end the alerts that it does not hear again, so nothing is kept from it.
            if matches!(outcome, Err(Failure::Refused { .. })) && self.receiver.service != Service::Alertmanager {
                self.refused.extend(groups.iter().map(|group| (group.key(), (Instant::now(), destination.clone()))));
            }
            outcome?;
        }
        if repeats {
            self.repeat_at = Instant::now() + REPEAT_PERIOD;
        }
        groups.iter().for_each(|group| self.sent.note(group));
        Ok(true)
    }

    fn count(&self, result: &str) {
        self.deliveries.get_or_create(&[("receiver", self.receiver.name.to_string()), ("result", result.into())]).inc();
    }

    /// Sends an alert and then its end, to each replica and whatever the receiver's filters, and tries nothing twice.
    pub async fn test(receiver: &Receiver) -> Result<(), FailedTest> {
        let alert = Alert {
            rule: "Test".into(),
            subject: format!("Receiver {}", receiver.name),
            severity: Severity::Info,
            summary: "Alerts from saihai arrive here. Nothing is wrong.".into(),
            ..Alert::default()
        };
        for replica in receiver.each_unfiltered() {
            let (mut courier, mut board) =
                (Self::new(replica, Sent::default(), Deliveries::default()), Board::default());
            for found in [Some(alert.clone()), None, None] {
                let failed = if found.is_some() { FailedTest::Alert } else { FailedTest::End };
                board.report("Test", found);
                let groups = courier.sent.groups(&board, &courier.receiver, wall_time());
                if courier.deliver_next(groups).await.map_err(failed)? {
                    sleep(receiver.service.pace()).await;
                }
            }
        }
        Ok(())
    }
}
