//! What the fleet controller and the advisor share as commands.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Error;
use prometheus_client::registry::Registry;
use saihai_client::Cluster;
use saihai_runtime::{Context, ElectionDefaults, ProcessArgs, Supervision};

/// Runs `work` with an election and the endpoints. The Lease's name and the port hold unless flags name others.
pub fn supervise<E: std::error::Error + Send + Sync + 'static>(
    (lease, default_port): (&str, u16),
    process: ProcessArgs,
    kubeconfig: Option<&Path>,
    registry: Registry,
    work: impl AsyncFnOnce(Context) -> Result<(), E>,
) -> anyhow::Result<ExitCode> {
    let election =
        process.election.resolve(ElectionDefaults { name: lease.into(), ..Default::default() }).map_err(Error::msg)?;
    let cluster = Cluster::explicit(kubeconfig, None)?;
    let supervision =
        Supervision { cluster, election, serving: process.serving, default_port, registry, pages: Vec::new() };
    let has_stopped_cleanly = supervision.run(work).map_err(Error::msg)?;
    Ok(if has_stopped_cleanly { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
