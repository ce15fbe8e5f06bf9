//! What a cluster costs, what its containers should request, and which nodes are enough.
//!
//! - [`history`] sums up what containers have used, wherever the samples come from.
//! - [`sizing`] turns that into requests and limits, and rolls each change out on the model of the cluster.
//! - [`prices`] says what a node costs, and [`cost`] whose cost it is.
//! - [`optimize`] looks for the cheapest nodes, and has the engine place every pod on them.
//! - [`trend`] keeps each day's cost, says what moved it, and forecasts it.

pub mod cost;
pub mod history;
pub mod optimize;
pub mod prices;
pub mod sizing;
mod table;
#[cfg(test)]
mod testing;
pub mod trend;

pub use table::TableError;

const MIB: i64 = 1 << 20;
const GIB: f64 = (1 << 30) as f64;
