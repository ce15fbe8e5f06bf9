//! `saihai advisor`.

mod run;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use saihai_advisor::cluster::{self, ActionError};
use saihai_advisor::controller::rule_names;
use saihai_alerts::{Courier, Receivers};
use saihai_analysis::{Target, abridged};
use saihai_client::{Client, Cluster};
use saihai_manifests::WorkloadName;

use self::run::Run;
use crate::input::runtime;
use crate::output::{Format, OutputArgs};
use crate::render::{BAD, GOOD, PLAIN, Page};

#[derive(clap::Subcommand)]
pub enum AdvisorCommand {
    /// Be the controller that acts on SizingPolicies, raises alerts and records the cost
    Run(Box<Run>),
    /// Take back the advisor's last change to a workload, and put it on hold
    #[command(after_help = "Example:\n  saihai advisor undo -n shop deployment/web")]
    Undo {
        /// Go back to the size from before the first change
        #[arg(long)]
        original: bool,
        #[command(flatten)]
        workload: WorkloadArgs,
    },
    /// End a workload's hold, so that the advisor may change it again
    Resume(WorkloadArgs),
    /// Send an alert, and then its end, to check that a receiver takes them
    #[command(after_help = "Example:\n  saihai advisor test-alert --receivers receivers.yaml on-call")]
    TestAlert(TestAlert),
}

#[derive(clap::Args)]
pub struct WorkloadArgs {
    /// As in deployment/web, statefulset/db or daemonset/agent
    #[arg(value_name = "KIND/NAME")]
    target: Target,
    /// The workload's namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// The kubeconfig to reach the cluster with
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

#[derive(clap::Args)]
pub struct TestAlert {
    /// The file of receivers, as `run` takes it
    #[arg(long, value_name = "FILE")]
    receivers: PathBuf,
    /// The receiver's name; it may be left out if there is only one
    name: Option<String>,
}

fn say(write: impl FnOnce(&mut Page<'_>) -> std::io::Result<()>) -> anyhow::Result<()> {
    OutputArgs { output: Format::Text }.print(&(), |out| write(&mut Page::new(out)))
}

impl WorkloadArgs {
    fn act(
        self,
        action: impl AsyncFnOnce(&Client, &WorkloadName) -> Result<String, ActionError>,
    ) -> anyhow::Result<ExitCode> {
        let Target { namespace, kind, name } = self.target;
        let kind = kind.with_context(|| format!("give the kind too, as in deployment/{name}"))?;
        let cluster = Cluster::from_context(self.kubeconfig.as_deref(), self.context.as_deref())?;
        let namespace = namespace.unwrap_or(self.namespace.as_deref().unwrap_or(cluster.default_namespace()).into());
        let name = WorkloadName { namespace, kind: kind.name().into(), name };
        let runtime = runtime()?;
        let client = runtime.block_on(Client::new(&cluster))?;
        let done = runtime.block_on(action(&client, &name)).with_context(|| name.to_string())?;
        say(|page| page.line(PLAIN, format!("{name}: {done}.")))?;
        Ok(ExitCode::SUCCESS)
    }
}

impl TestAlert {
    fn run(self) -> anyhow::Result<ExitCode> {
        let receivers = Receivers::read(&self.receivers, &rule_names())?;
        let names = Vec::from_iter(receivers.iter().map(|receiver| &receiver.name));
        ensure!(!names.is_empty(), "{} has no receivers", self.receivers.display());
        // A test pages people, so it goes to nobody who has not been named.
        let is_meant = |name: &str| self.name.as_ref().map_or(names.len() == 1, |wanted| wanted == name);
        let Some(receiver) = receivers.iter().find(|receiver| is_meant(&receiver.name)) else {
            bail!("name one of the receivers: {}", abridged(&names, 20));
        };
        let outcome = runtime()?.block_on(Courier::test(receiver));
        say(|page| match &outcome {
            Ok(()) => page.lead(GOOD, &receiver.name, " took the alert and its end."),
            Err(failure) => page.lead(BAD, &receiver.name, format!(" {failure}")),
        })?;
        Ok(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl AdvisorCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(command) => command.run(),
            Self::Undo { original, workload } => {
                workload.act(async |client, name| cluster::undo(client, name, original).await)
            }
            Self::Resume(workload) => workload.act(cluster::resume),
            Self::TestAlert(command) => command.run(),
        }
    }
}
