//! Delivers alerts to Slack, Teams, PagerDuty, Datadog and Alertmanager.
//!
//! Whoever finds problems pins them to the [`Board`]. Each [`Receiver`] has a [`Courier`] of its own, which compares
//! the board with what it has [`Sent`] and delivers the difference. So nothing queues up behind a dead receiver, and
//! an alert that ends before it could be sent is never sent.

mod board;
mod courier;
mod news;
mod payloads;
mod post;
mod receivers;
#[cfg(test)]
mod tests;

pub use board::{Alert, Board, Severity};
pub use courier::{Courier, Deliveries, FailedTest};
pub use news::Sent;
pub use post::Failure;
pub use receivers::{InvalidReceivers, Receiver, Receivers};
