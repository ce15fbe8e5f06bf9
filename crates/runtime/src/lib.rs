//! What the scheduler and the fleet controller share as processes: logs, leader election, HTTPS endpoints and signals.

mod election;
mod logging;
mod process;
mod serving;

use std::sync::Arc;

pub use election::{Election, ElectionArgs, ElectionDefaults};
pub use logging::LoggingArgs;
pub use process::{Context, ProcessArgs, Supervision};
pub use serving::{Page, ServingArgs};

/// The cryptography behind every TLS connection that we set up ourselves.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but unlike the alternative it builds anywhere")]
pub fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn hostname() -> String {
    let from_kernel = std::fs::read_to_string("/proc/sys/kernel/hostname").ok();
    from_kernel.or_else(|| std::env::var("HOSTNAME").ok()).map_or("localhost".into(), |name| name.trim().to_owned())
}

/// The time now, with microseconds, as leases and events have it.
pub fn micro_time() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}

/// The time now, in whole seconds.
pub fn wall_time() -> saihai_objects::Time {
    saihai_objects::Time(jiff::Timestamp::now().as_second())
}

/// Reads a boolean flag as Go does.
pub fn parse_bool(text: &str) -> Result<bool, String> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}
