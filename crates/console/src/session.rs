//! The cluster as it was last read, and the answer to each of the page's questions.

use std::collections::BTreeMap;
use std::time::Instant;

use saihai_analysis::World;
use saihai_analysis::explain::Question;
use saihai_analysis::simulate::Summary;
use saihai_config::Config;
use saihai_manifests::Dump;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::tuning::ProfileSettings;
use crate::{ClusterSource, Error, views};

const BEST_NODES: usize = 8;

pub struct Session<'a> {
    source: &'a dyn ClusterSource,
    /// As it was given, for a cluster whose version may change.
    given_config: Config,
    /// With the rules of the cluster's release.
    config: Config,
    dump: Dump,
    world: World,
    read_at: Instant,
    /// The simulations of the untuned configuration that have been run, by [`TuneRequest::afresh`].
    baselines: BTreeMap<bool, Value>,
}

#[derive(Deserialize)]
struct ObjectName {
    #[serde(default)]
    namespace: String,
    name: String,
}

#[derive(Deserialize)]
struct TuneRequest {
    controls: ProfileSettings,
    /// Whether to schedule every pod again, and not only the pending ones.
    afresh: bool,
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(Error::MalformedRequest)
}

impl<'a> Session<'a> {
    pub fn open(source: &'a dyn ClusterSource, given_config: Config) -> Result<Self, Error> {
        let dump = source.read().map_err(Error::Source)?;
        let config = given_config.for_cluster(dump.version()).map_err(saihai_analysis::Error::from)?;
        let world = source.world(dump.clone(), &config).map_err(Error::Source)?;
        Ok(Self { source, given_config, config, dump, world, read_at: Instant::now(), baselines: BTreeMap::new() })
    }

    pub(crate) fn answer(&mut self, route: &str, body: &[u8]) -> Result<String, Error> {
        let namespace = self.source.namespace();
        let answer = match route {
            "refresh" if self.source.is_live() => {
                *self = Self::open(self.source, self.given_config.clone())?;
                self.overview()
            }
            "overview" => self.overview(),
            "nodes" => json!(views::nodes(&mut self.world)),
            "node" => views::node(&mut self.world, &parse::<ObjectName>(body)?.name)?,
            "pending" => json!(views::pending(&mut self.world, namespace)?),
            "pod" => self.pod(parse(body)?)?,
            "audit" => json!(self.world.audit(namespace, &[])?),
            "controls" => json!(self.config.profiles.iter().map(ProfileSettings::of).collect::<Vec<_>>()),
            "tune" => self.tune(&parse(body)?)?,
            _ => return Err(Error::UnknownRoute(route.into())),
        };
        Ok(answer.to_string())
    }

    fn overview(&self) -> Value {
        json!({
            "isLive": self.source.is_live(),
            "ageSeconds": self.read_at.elapsed().as_secs(),
            "release": self.config.registry.features().release,
            "warnings": self.world.preamble().warnings,
        })
    }

    fn pod(&mut self, ObjectName { namespace, name }: ObjectName) -> Result<Value, Error> {
        let target = saihai_analysis::Target { namespace: Some(namespace.into()), kind: None, name: name.into() };
        let question = Question {
            targets: vec![target],
            groups: Vec::new(),
            namespace: None,
            node: None,
            max_nodes: Some(BEST_NODES),
            max_in_full: None,
        };
        let explanation = self.world.explain(&question)?;
        Ok(json!({"pod": explanation.pods.first(), "nodes": self.world.cluster().nodes().count()}))
    }

    fn simulate(&self, config: &Config, afresh: bool) -> Result<Summary, Error> {
        let mut world = self.source.world(self.dump.clone(), config).map_err(Error::Source)?;
        if afresh {
            world.unplace_all();
        }
        Ok(world.simulate(None).summary)
    }

    fn tune(&mut self, TuneRequest { controls, afresh }: &TuneRequest) -> Result<Value, Error> {
        let tuned = controls.apply_to(&self.config)?;
        let before = match self.baselines.get(afresh) {
            Some(before) => before.clone(),
            None => json!(self.simulate(&self.config, *afresh)?),
        };
        self.baselines.insert(*afresh, before.clone());
        let file = serde_saphyr::to_string(&tuned.document).map_err(|error| Error::Yaml(error.into()))?;
        Ok(json!({"before": before, "after": self.simulate(&tuned, *afresh)?, "file": file}))
    }
}
