//! Loopback ports for servers that must be told their port in advance.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Below the range that kernels give to outgoing connections, so none can take the port before its server binds it,
/// or while the server restarts. Above the well-known ports of Kubernetes.
const PORTS: Range<u16> = 11_000..32_000;

/// A port that is free now, and that this process has not handed out lately.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| AtomicUsize::new(fastrand::usize(..PORTS.len())));
    (0..PORTS.len())
        .map(|_| PORTS.start + (NEXT.fetch_add(1, Ordering::Relaxed) % PORTS.len()) as u16)
        .find(|&port| is_free(port))
        .expect("no loopback port is free")
}

fn is_free(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}
