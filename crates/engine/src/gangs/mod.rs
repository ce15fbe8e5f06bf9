//! Gangs: pods that are placed all together or not at all.
//!
//! The [`dialects`] are read at the edge, into one [`Gang`]. [`crate::Scheduler::decide_gang`] then seats its members
//! on the journal, one after another, and rolls all of it back: like any decision, it changes nothing. So a gang that
//! does not fit holds nothing, and rivals can't each get a part.

mod clearing;
mod deciding;
pub mod dialects;
mod domains;
mod gang;
mod hyper_nodes;
mod ledger;
mod plugin;
mod reach;
mod seating;
mod statuses;
mod supply;
#[cfg(test)]
mod tests;
mod victims;
mod wording;

pub use self::clearing::Clearance;
pub use self::deciding::{GangDecision, Shortfall};
pub use self::gang::{Dialect, Gang, GangId, Level, NotTried, PREFERRED_TOPOLOGY, REQUIRED_TOPOLOGY};
pub(crate) use self::ledger::Ledger;
pub use self::plugin::{NAME, REGISTRATION, Settings};
pub(crate) use self::seating::Membership;
pub use self::seating::Seat;
pub use self::statuses::Backlog;
pub use self::victims::Removable;
pub(crate) use self::victims::with_whole_gangs;
