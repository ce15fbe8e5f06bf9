//! A real control plane on loopback, for tests and benchmarks.
//!
//! ```text
//! let plane = ControlPlane::start();
//! let api = plane.client();
//! api.create(&node("n1").cpu("4"));
//! api.create(&pod("web").cpu("1"));
//! let _scheduler = plane.kube_scheduler(&json!({}));
//! assert_eq!(api.wait_bound("web"), "n1");
//! ```
//!
//! Everything blocks, and a failure is a panic that says what was expected, unless the function returns a `Result`.
//! Whatever is started ends when its value is dropped. The crate knows nothing of the rest of the workspace, so that
//! it can't share a mistake with the code that it tests.

pub mod alertmanager;
pub mod binaries;
pub mod browser;
mod builders;
mod client;
mod control_plane;
pub mod corpus;
mod debian;
pub mod gangs;
pub mod generate;
mod https;
pub mod kubelet;
pub mod layouts;
pub mod manual;
mod pki;
pub mod platform;
mod ports;
mod process;
pub mod prometheus;
mod proxy;
mod slots;
pub mod stories;
mod tunnel;
mod wait;
pub mod webhook;
pub mod workloads;

pub use builders::{NodeBuilder, PodBuilder, namespace, node, node_path, pod, pod_path, priority_class};
pub use client::{Client, Watch, parse_yaml};
pub use control_plane::{ADMIN, CONTROLLER_MANAGER, ControlPlane, Options, SCHEDULER};
pub use https::{Response, https_get};
pub use pki::{Authority, Identity};
pub use ports::free_port;
pub use process::{Process, Signal};
pub use proxy::{Break, Fault, Proxy, Record, Requests, Rule};
pub use tunnel::{Tunnel, TunnelProtocol};
pub use wait::{PATIENCE, stays_true, wait_for, wait_for_within, wait_until};
