//! Limits how many tests of one process have a control plane at once: each takes a core to start, and 400 MB.

use std::sync::{Condvar, Mutex, PoisonError};
use std::thread::{self, ThreadId};

/// The thread that started each running control plane.
static HOLDERS: Mutex<Vec<ThreadId>> = Mutex::new(Vec::new());
static RELEASED: Condvar = Condvar::new();

pub(crate) struct Slot(ThreadId);

impl Slot {
    /// A thread that has a slot gets more without waiting, so tests with several clusters can't deadlock.
    pub(crate) fn acquire() -> Self {
        let limit = thread::available_parallelism().map_or(2, |cores| (cores.get() / 2).clamp(2, 8));
        let thread = thread::current().id();
        let holders = HOLDERS.lock().unwrap_or_else(PoisonError::into_inner);
        let mut holders = RELEASED
            .wait_while(holders, |holders| holders.len() >= limit && !holders.contains(&thread))
            .unwrap_or_else(PoisonError::into_inner);
        holders.push(thread);
        Self(thread)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut holders = HOLDERS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(position) = holders.iter().position(|&holder| holder == self.0) {
            holders.swap_remove(position);
        }
        RELEASED.notify_all();
    }
}
