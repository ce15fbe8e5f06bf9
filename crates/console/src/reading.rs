//! One reading of the cluster, with all that the views list. It is worked out once, so that they agree and are quick.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Instant;

use saihai_analysis::audit::Audit;
use saihai_analysis::simulate::Simulation;
use saihai_analysis::{PartialView, WhatIf, World};
use saihai_config::Config;
use saihai_manifests::{Dump, Warning};
use serde_json::{Value, json};

use crate::catalog::Catalog;
use crate::money::Money;
use crate::tuning::Previews;
use crate::views::nodes::{self, NodeTile};
use crate::views::pending::Pending;
use crate::views::workloads::{self, WorkloadRow};
use crate::{ClusterSource, Error};

pub struct Reading<'a> {
    pub source: &'a dyn ClusterSource,
    /// With the rules of the cluster's release.
    pub config: Config,
    pub dump: Dump,
    /// What the user's rights hide.
    pub view: PartialView,
    read_at: Instant,
    pub as_it_is: Mutex<World>,
    /// Once the pending pods have been tried, one after another.
    pub at_rest: Mutex<World>,
    /// The way from the one to the other.
    pub simulation: Simulation,
    pub tiles: Vec<NodeTile>,
    pub pending: Pending,
    pub workloads: Vec<WorkloadRow>,
    pub audit: Audit,
    pub catalog: Catalog,
    pub money: Money,
    pub previews: Previews,
}

fn forbidden(dump: &Dump) -> BTreeSet<&str> {
    let lists = dump.warnings.iter().filter_map(|warning| match warning {
        Warning::Forbidden { resource, .. } => Some(resource.split(", ")),
        _ => None,
    });
    lists.flatten().collect()
}

fn world_of(source: &dyn ClusterSource, dump: &Dump, config: &Config, more: WhatIf) -> Result<World, Error> {
    let mut world = source.world(dump.clone(), config, more).map_err(Error::Source)?;
    world.progress = Box::new(|_, _| {});
    Ok(world)
}

impl<'a> Reading<'a> {
    /// It fails if it would show less than the `earlier` one for lack of rights.
    pub fn new(source: &'a dyn ClusterSource, config: &Config, earlier: Option<&Reading<'_>>) -> Result<Self, Error> {
        let (dump, read_at) = (source.read().map_err(Error::Source)?, Instant::now());
        if let Some(earlier) = earlier {
            let lost = Vec::from_iter(forbidden(&dump).difference(&forbidden(&earlier.dump)).copied());
            if !lost.is_empty() {
                return Err(Error::NewlyForbidden(lost.join(", ")));
            }
        }
        let config = config.for_cluster(dump.version()).map_err(saihai_analysis::Error::from)?;
        let namespace = source.namespace();
        let world = || world_of(source, &dump, &config, WhatIf::default());
        let (audited, rested) = std::thread::scope(|threads| {
            let audited = threads.spawn(|| world().and_then(|mut own| Ok((own.audit(namespace, &[])?, own))));
            let rested = world().map(|mut own| (own.simulate(namespace), own));
            (audited.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), rested)
        });
        let ((audit, mut as_it_is), (mut simulation, mut at_rest)) = (audited?, rested?);
        let view = PartialView::of(&dump);
        view.correct_simulation(&mut simulation);
        let pending = Pending::of(&as_it_is, &mut at_rest, &simulation, namespace);
        let (tiles, workloads) = (nodes::tiles(&mut as_it_is), workloads::rows(&as_it_is, &simulation, &view));
        Ok(Self {
            catalog: Catalog::new((&dump, &as_it_is), &tiles, &pending, &workloads, namespace),
            as_it_is: Mutex::new(as_it_is),
            at_rest: Mutex::new(at_rest),
            money: Money::default(),
            previews: Previews::default(),
            source,
            config,
            dump,
            view,
            read_at,
            simulation,
            tiles,
            pending,
            workloads,
            audit,
        })
    }

    /// A new one, for a question that changes it.
    pub fn world(&self, config: &Config, more: WhatIf) -> Result<World, Error> {
        self.view.require_nodes()?;
        self.world_of_workloads(config, more)
    }

    /// The same, for a question that needs no nodes.
    pub fn world_of_workloads(&self, config: &Config, more: WhatIf) -> Result<World, Error> {
        world_of(self.source, &self.dump, config, more)
    }

    pub fn overview(&self, refresh_failure: Option<&str>) -> Value {
        let preamble = &self.simulation.preamble;
        json!({
            "isLive": self.source.is_live(),
            "ageSeconds": self.read_at.elapsed().as_secs(),
            "refreshFailure": refresh_failure,
            "takenAt": preamble.snapshot_taken_at,
            "release": preamble.emulated_version,
            "namespace": self.source.namespace(),
            "warnings": preamble.warnings,
            "hidden": forbidden(&self.dump),
            "lacksNodes": self.view.lacks_nodes(),
            "hasGaps": !preamble.gaps.is_empty(),
            "flags": self.source.flags(),
        })
    }
}
