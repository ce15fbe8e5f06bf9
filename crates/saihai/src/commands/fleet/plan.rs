//! `saihai fleet plan`: the controller's answer, from files.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use foldhash::HashMap;
use saihai_engine::Features;
use saihai_fleet::api::{ClusterId, Placement};
use saihai_fleet::capacity::{MemberSnapshot, Reservations};
use saihai_fleet::member::Member;
use saihai_fleet::planner::Fleet;
use saihai_manifests::Loader;
use saihai_objects::Time;
use serde::Serialize;

use super::files::Files;
use super::report::PlacementReport;
use crate::input::RuleArgs;
use crate::output::{OutputArgs, Streamed, warn};
use crate::progress::Progress;
use crate::render::Page;

#[derive(clap::Args)]
pub struct PlanArgs {
    /// A file or folder with Placements and ClusterProfiles, or - for stdin
    #[arg(short, long = "filename", value_name = "PATH", required = true)]
    files: Vec<PathBuf>,
    /// A namespace whose ClusterProfiles every Placement sees, besides those of its own
    #[arg(long, value_name = "NAME")]
    inventory_namespace: Vec<String>,
    /// A member's objects, to count its real room from
    #[arg(long, value_name = "CLUSTER=PATH")]
    snapshot: Vec<String>,
    /// The time to plan at, such as 2026-01-31T12:00:00Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = |text: &str| serde_json::from_value::<Time>(text.into()))]
    now: Option<Time>,
    /// Exit with status 1 if a placement has less than it asks for, or its replicas are not known to fit
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    rules: RuleArgs,
}

impl PlanArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        self.rules.warnings().for_each(warn);
        let files = Files::load(&self.files)?;
        let mut placements = files.all("Placement", Placement::read)?;
        let members = files.all("ClusterProfile", Member::read)?;
        drop(files);
        ensure!(!placements.is_empty(), "the input has no Placement");
        placements.sort_by_key(|placement| placement.meta.creation_timestamp);
        let mut snapshots = self.load_snapshots(&members)?;
        let fleet = Fleet {
            members: members.iter().collect(),
            inventories: &self.inventory_namespace,
            now: self.now.unwrap_or_else(saihai_runtime::wall_time),
        };
        let progress = Progress::beside_stdout();
        progress.count_to(placements.len(), "Planning");
        let (counter, all_pass) = (progress.counter(), Cell::new(true));
        let placements = Vec::from_iter(&placements);
        let plans = fleet.plan(&placements, Reservations::new(&mut snapshots));
        // Each report lists every cluster, so it is printed and dropped before the next is made.
        let reports = Streamed::new(plans.enumerate().map(|(index, (placement, plan))| {
            counter(index + 1);
            let report = PlacementReport::new(placement, plan);
            all_pass.set(all_pass.get() && report.passes_check());
            report
        }));
        self.output.print(&Answer { placements: &reports }, |out| {
            reports.rest().try_for_each(|report| report.write(&mut Page::new(out)))
        })?;
        if self.check {
            // The reader may have gone before the end, and the status is about all of them.
            reports.rest().for_each(drop);
        }
        Ok(if self.check && !all_pass.get() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    fn load_snapshots(&self, members: &[Member]) -> anyhow::Result<HashMap<ClusterId, MemberSnapshot>> {
        let _progress = Progress::ticking("Reading the members' snapshots");
        self.snapshot.iter().map(|argument| load_snapshot(argument, members, self.rules.features())).collect()
    }
}

/// Loads what one `--snapshot CLUSTER=PATH` names.
fn load_snapshot(
    argument: &str,
    members: &[Member],
    features: Features,
) -> anyhow::Result<(ClusterId, MemberSnapshot)> {
    let (name, path) = argument.split_once('=').context("--snapshot takes CLUSTER=PATH")?;
    let member = members
        .iter()
        .find(|member| member.id.name == name || member.id.to_string() == name)
        .with_context(|| format!("the input has no ClusterProfile {name}"))?;
    let mut loader = Loader::default();
    loader.add_path(Path::new(path));
    Ok((member.id.clone(), MemberSnapshot::of(loader.finish()?, features)?))
}

#[derive(Serialize)]
struct Answer<T> {
    placements: T,
}
