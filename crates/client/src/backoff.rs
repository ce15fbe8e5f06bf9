//! Waits between retries.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

/// Exponential backoff with jitter, so that clients which failed together do not return together.
#[derive(Debug)]
pub struct Backoff {
    initial: Duration,
    max: Duration,
    current: Duration,
    rng: fastrand::Rng,
}

impl Backoff {
    pub fn new(initial: Duration, max: Duration) -> Self {
        Self { initial, max, current: initial, rng: fastrand::Rng::with_seed(RandomState::new().hash_one(())) }
    }

    /// The next wait: between half and all of a ceiling that doubles with every call.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.current.mul_f64(0.5 + self.rng.f64() / 2.0);
        self.current = self.current.saturating_mul(2).min(self.max);
        delay
    }

    pub fn reset(&mut self) {
        self.current = self.initial;
    }
}
