//! The next step for one workload.
//!
//! [`Situation::next_step`] looks only at the workload, its pods and the [`Journal`] in its annotation. The journal is
//! always written before the pods are, so whoever asks next, after any crash, gets the step that was left undone.
//!
//! ```text
//! at rest ─▶ Canary ─▶ (Proven) ─▶ Spreading ─▶ at rest      shrinking
//! at rest ─▶ Growing ─▶ at rest                              growing
//! any of those ─▶ Restoring ─▶ at rest, on hold              after harm, or an undo
//! ```

mod changing;
mod edits;
mod harm;
mod journal;
mod kills;
mod pod;
#[cfg(test)]
mod pretend;
#[cfg(test)]
mod replay;
mod resting;
mod sizes;
mod step;
mod targets;
#[cfg(test)]
mod tests;
mod workload;

pub use self::harm::Throttling;
pub use self::journal::{ANNOTATION, Change, Hold, HoldReason, Journal, Resized, Stage, UndoError};
pub use self::pod::{Death, Pod};
pub use self::sizes::{Setting, Sizes};
pub use self::step::{Advice, Entry, Plan, PodResize, Situation, Standing, Step};
pub use self::workload::{KINDS, Workload};
