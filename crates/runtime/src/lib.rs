//! What the scheduler and the other controllers share as processes: logs, leader election, HTTPS endpoints and signals.

mod election;
mod health;
mod logging;
mod metrics;
mod process;
mod serving;

pub use election::{Election, ElectionArgs, ElectionDefaults, ElectionError};
pub use logging::LoggingArgs;
pub use process::{Context, ProcessArgs, Supervision, SupervisionError};
pub use saihai_client::crypto;
pub use serving::{Page, ServingArgs, ServingError, TlsError};

/// This machine's name, which in a pod is the pod's. It tells replicas apart in leases and events.
pub fn hostname() -> String {
    hostname::get().map_or("localhost".into(), |name| name.to_string_lossy().into_owned())
}

/// The time now, with microseconds, as leases and events have it.
pub fn micro_time() -> String {
    micro_time_ago(std::time::Duration::ZERO)
}

/// As [`micro_time`], for something that happened this long ago.
pub fn micro_time_ago(age: std::time::Duration) -> String {
    let now = jiff::Timestamp::now();
    format!("{:.6}", now.checked_sub(age).unwrap_or(now))
}

/// The time now, in whole seconds.
pub fn wall_time() -> saihai_objects::Time {
    saihai_objects::Time(jiff::Timestamp::now().as_second())
}

/// Does what takes long on another thread. A panic in `work` is passed on, so that it ends the process.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_cancelled)) => std::future::pending().await,
    }
}

#[derive(Debug, thiserror::Error)]
#[error("expected true or false")]
pub struct NotABoolean;

/// Reads a boolean flag as Go does.
pub fn parse_bool(text: &str) -> Result<bool, NotABoolean> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err(NotABoolean),
    }
}

/// Locks a mutex whose contents are valid at every step, so that poisoning means nothing.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
