//! Waiting on conditions instead of sleeping.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long any wait lasts. Only a failing test spends it, so it is sized for a badly overloaded machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || if condition() { Ok(()) } else { Err("it never held".to_owned()) });
}

/// Polls until `probe` gives a value. Its error says what it saw instead, and the last one is shown on a timeout.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Result<T, String>) -> T {
    wait_for_within(PATIENCE, what, probe)
}

/// [`wait_for`] with a limit of the caller's choice.
#[track_caller]
pub fn wait_for_within<T>(limit: Duration, what: &str, probe: impl FnMut() -> Result<T, String>) -> T {
    match poll(limit, probe) {
        Ok(value) => value,
        Err(seen) => panic!("waited {limit:?} for {what}; last seen: {seen}"),
    }
}

/// Asserts that `condition` holds throughout `period`: the way to show that something does not happen.
#[track_caller]
pub fn stays_true(what: &str, period: Duration, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    if poll(period, || if condition() { Err(String::new()) } else { Ok(()) }).is_ok() {
        panic!("expected that {what}, but after {:?} it was not so", start.elapsed());
    }
}

pub(crate) fn poll<T>(limit: Duration, mut probe: impl FnMut() -> Result<T, String>) -> Result<T, String> {
    let start = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        let outcome = probe();
        if outcome.is_ok() || start.elapsed() >= limit {
            return outcome;
        }
        sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "for the pod to run; last seen: Pending")]
    fn a_timeout_says_what_was_seen() {
        wait_for_within(Duration::ZERO, "the pod to run", || Err::<(), _>("Pending".to_owned()));
    }

    #[test]
    #[should_panic(expected = "expected that nothing is bound")]
    fn a_condition_that_breaks_later_is_noticed() {
        let mut answers = [true, true, false].into_iter();
        stays_true("nothing is bound", PATIENCE, || answers.next().unwrap());
    }
}
