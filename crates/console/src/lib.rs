//! The web console: one page, and the questions it asks. Every answer comes from `saihai-analysis` or `saihai-economy`.

mod catalog;
mod error;
mod guard;
mod lazy;
mod money;
mod reading;
mod server;
mod session;
mod tuning;
mod views;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::mpsc;

use saihai_analysis::{WhatIf, World};
use saihai_config::Config;
use saihai_economy::history::History;
use saihai_economy::prices::Prices;
use saihai_economy::sizing::{Settings, Subjects};
use saihai_economy::trend::Ledger;
use saihai_manifests::Dump;
use serde::Serialize;

pub use self::error::{BoxError, Error};
use self::guard::AccessGuard;
use self::server::ApiRequest;
use self::session::Lane;
pub use self::session::Session;
pub use self::tuning::TuningError;

/// Where the console's cluster comes from.
pub trait ClusterSource: Sync {
    fn read(&self) -> Result<Dump, BoxError>;
    /// With the changes of the command line, and then those in `more`.
    fn world(&self, dump: Dump, config: &Config, more: WhatIf) -> Result<World, BoxError>;
    /// Whether reading again may give something newer.
    fn is_live(&self) -> bool;
    fn namespace(&self) -> Option<&str>;
    fn prices(&self) -> Result<Prices, BoxError>;
    fn history(&self, subjects: &Subjects) -> Result<(History, Settings), BoxError>;
    /// The advisor's records for so many days and those that a forecast needs, with the number of the last.
    fn ledger(&self, days: i64) -> Result<(Ledger, i64), BoxError>;
    fn flags(&self) -> Flags;
}

/// The console's own flags, for the commands that give the same answers. They hold no secret.
#[derive(Default, Serialize)]
pub struct Flags {
    /// How to reach the cluster, and which namespace.
    pub cluster: Vec<String>,
    /// What every question takes besides.
    pub input: Vec<String>,
    pub config: Vec<String>,
    pub prices: Vec<String>,
    pub prometheus: Vec<String>,
    pub history: Vec<String>,
}

pub struct Console {
    listener: TcpListener,
    address: SocketAddr,
    guard: AccessGuard,
}

impl Console {
    /// `hosts` are the names that it may be reached by, besides its address.
    pub fn bind(address: SocketAddr, hosts: Vec<String>) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        Ok(Self { address: listener.local_addr()?, listener, guard: AccessGuard::new(address.ip(), hosts)? })
    }

    /// The token is in the fragment, because browsers send that to no server.
    pub fn url(&self) -> String {
        let fragment = self.guard.token().map(|token| format!("#token={token}")).unwrap_or_default();
        format!("http://{}/{fragment}", self.address)
    }

    /// Serves for ever. Each [`Lane`] has a thread, which answers its requests one at a time. One more works
    /// ahead, after each reading of the cluster.
    pub fn serve(self, session: &Session<'_>) -> io::Result<()> {
        let (sender, requests) = mpsc::channel::<ApiRequest>();
        let server = std::thread::spawn(move || server::run(self.listener, self.guard, sender));
        std::thread::scope(|threads| {
            let (refreshed, refreshes) = mpsc::channel();
            threads.spawn(move || std::iter::once(()).chain(refreshes).for_each(|()| session.work_ahead()));
            let lanes = Lane::ALL.map(move |lane| {
                let (sender, requests) = mpsc::channel::<ApiRequest>();
                let refreshed = matches!(lane, Lane::Refresh).then(|| refreshed.clone());
                threads.spawn(move || {
                    // The page may have cancelled a request while it waited.
                    for ApiRequest { route, body, reply } in requests.into_iter().filter(|own| !own.reply.is_closed()) {
                        _ = reply.send(session.answer(&route, &body));
                        refreshed.iter().for_each(|refreshed| _ = refreshed.send(()));
                    }
                });
                sender
            });
            requests.into_iter().for_each(|request| _ = lanes[Lane::of(&request.route) as usize].send(request));
        });
        server.join().unwrap_or_else(|_| Err(io::Error::other("the server's thread failed")))
    }
}
