//! Reads usage and prices from Prometheus, Thanos, Mimir or VictoriaMetrics. It keeps no samples of its own.
//! What the advisor has to remember, it keeps in the cluster as [`records`].

mod discovery;
mod error;
mod fetch;
mod queries;
pub mod records;
mod selector;
mod store;
mod throttling;

pub use error::Error;
pub use selector::{InvalidSelector, Selector};
pub use store::{Address, Scope, Store};
pub use throttling::Throttled;
