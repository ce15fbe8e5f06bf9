//! `saihai fleet get`: a decision, as a consumer reads it.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use saihai_client::{Client, Cluster, Query};
use saihai_fleet::api::standard::{DECISION_KEY, PLACEMENT_KEY};
use saihai_fleet::controller::discover;
use saihai_fleet::slices::{Slice, clusters_of, decision_key};
use serde_json::{Value, json};

use super::files::Files;
use crate::output::OutputArgs;
use crate::render::{PLAIN, Page};

#[derive(clap::Args)]
pub struct Get {
    /// The decision key; for ours, the Placement's name
    #[arg(required_unless_present = "placement_key")]
    key: Option<String>,
    /// Find the decision by the key that its workload carries
    #[arg(long, value_name = "KEY", conflicts_with = "key")]
    placement_key: Option<String>,
    /// Look in this namespace alone
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Read files, and not the cluster
    #[arg(short, long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// The kubeconfig to read the hub with
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
}

impl Get {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let all = if self.files.is_empty() {
            crate::input::runtime()?.block_on(self.list())?
        } else {
            Files::load(&self.files)?.all("PlacementDecision", Slice::read)?
        };
        let mut slices: Vec<&Slice> = all.iter().filter(|slice| self.selects(slice)).collect();
        let key = self.key.as_deref().or(self.placement_key.as_deref()).unwrap_or_default();
        let first = *slices.first().with_context(|| format!("no PlacementDecision has the key {key:?}"))?;
        let is_one_namespace = slices.iter().all(|slice| slice.meta.namespace == first.meta.namespace);
        ensure!(is_one_namespace, "several namespaces have a decision with that key; choose one with -n");
        let clusters = clusters_of(&mut slices);
        let report = json!({
            "namespace": first.meta.namespace,
            "key": key_of(first),
            "schedulerName": first.scheduler_name,
            "slices": Value::from_iter(slices.iter().map(|slice| &*slice.meta.name)),
            "clusters": Value::from_iter(clusters.iter().map(|id| json!({"namespace": id.namespace, "name": id.name}))),
        });
        self.output.print(&report, |out| clusters.iter().try_for_each(|id| Page::new(out).line(PLAIN, id)))?;
        Ok(ExitCode::SUCCESS)
    }

    async fn list(&self) -> anyhow::Result<Vec<Slice>> {
        let cluster = Cluster::from_context(self.kubeconfig.as_deref(), self.context.as_deref())?;
        let client = Client::new(&cluster).await?;
        let mut query = Query::all(discover(&client, "placementdecisions").await?);
        if let Some(namespace) = &self.namespace {
            query = query.namespace(namespace);
        }
        let mut slices = Vec::new();
        client.list(&query, |json| slices.push(Slice::read(&serde_json::from_slice(json).unwrap_or_default()))).await?;
        Ok(slices.into_iter().collect::<Result<_, _>>()?)
    }

    fn selects(&self, slice: &Slice) -> bool {
        if self.namespace.as_ref().is_some_and(|wanted| *wanted != slice.meta.namespace) {
            return false;
        }
        match &self.placement_key {
            Some(wanted) => slice.meta.labels.get(PLACEMENT_KEY).is_some_and(|own| own == wanted),
            None => self.key.as_deref().is_some_and(|wanted| decision_key(wanted) == key_of(slice)),
        }
    }
}

/// A decision of one slice need not have a key, and then goes by its name.
fn key_of(slice: &Slice) -> &str {
    slice.meta.labels.get(DECISION_KEY).unwrap_or(&slice.meta.name)
}
