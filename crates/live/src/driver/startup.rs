//! What the API server offers, and whether we may do what the configuration needs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use saihai_client::{Access, Backoff, Client, Error};
use saihai_config::{Config, UnfitForRelease};
use saihai_engine::gangs::dialects::SucceededPod;
use saihai_engine::plugins::dynamic_resources::gates_of_taint_rules;
use saihai_engine::{Gate, Permission, gangs};
use saihai_lister::resource;
use saihai_objects::{Kind, MinorVersion, Resource};

const FIRST_WITH_ATTACHMENTS: MinorVersion = MinorVersion { major: 1, minor: 32 };

/// While a control plane is upgraded its servers disagree, so a change counts once it has been seen so often in a row.
const SIGHTINGS: usize = 3;
const DISCOVERY_PERIOD: Duration = Duration::from_secs(5);
const PERIODS_BETWEEN_SURVEYS: u64 = 6;

/// Kinds, each with the API version in which it is served.
pub type Served = BTreeMap<Kind, &'static str>;

/// What an upgrade of the cluster can change.
#[derive(PartialEq)]
pub struct Discovered {
    version: Option<MinorVersion>,
    built_in: Served,
    /// The kinds that plugins read if they can, each with its version if it is served and may be listed.
    optional: BTreeMap<Kind, Option<&'static str>>,
}

impl Discovered {
    async fn from(client: &Client, optional: BTreeSet<Kind>) -> Result<Self, Error> {
        let version = MinorVersion::parse(&client.version().await?.effective());
        let built_in = served_among(client, Kind::BUILT_IN.iter().copied().collect()).await?;
        let readable = readable_among(client, optional.clone()).await?;
        let optional = optional.into_iter().map(|kind| (kind, readable.get(&kind).copied())).collect();
        Ok(Self { version, built_in, optional })
    }

    /// Returns when the cluster has another version, or serves other kinds.
    pub async fn outdated(&self, client: &Client) {
        let lacking = BTreeSet::from_iter(self.optional.iter().filter(|(_, own)| own.is_none()).map(|(kind, _)| *kind));
        let mut sightings = 0;
        for period in 1.. {
            tokio::time::sleep(DISCOVERY_PERIOD).await;
            if sightings > 0 || period % PERIODS_BETWEEN_SURVEYS == 0 {
                let now = Self::from(client, self.optional.keys().copied().collect()).await;
                sightings = if now.is_ok_and(|now| now != *self) { sightings + 1 } else { 0 };
            }
            // Whoever installs a definition is about to use it.
            if sightings == SIGHTINGS || readable_among(client, lacking.clone()).await.is_ok_and(|new| !new.is_empty())
            {
                break;
            }
        }
        tracing::info!("The API server has another version or serves other kinds; reading the cluster again");
    }
}

/// How to schedule for the cluster as it is.
pub struct Setup {
    pub discovered: Discovered,
    /// With the rules of the cluster's release.
    pub config: Config,
    pub kinds: Served,
}

/// Why the scheduler can't run with this configuration on this cluster.
#[derive(Debug, thiserror::Error)]
pub enum StartupError {
    #[error(transparent)]
    Config(#[from] UnfitForRelease),
    #[error("the plugin {plugin} needs its definition: run `saihai crds | kubectl apply -f -`")]
    NoDefinition { plugin: &'static str },
    #[error("{}", .0.iter().map(MissingPermission::to_string).collect::<Vec<_>>().join("; "))]
    NotPermitted(Vec<MissingPermission>),
}

#[derive(Debug, thiserror::Error)]
#[error("the plugin {plugin} needs permission to {verb} {resource} (in the chart, rbac.{chart_switch}=true)")]
pub struct MissingPermission {
    plugin: &'static str,
    verb: &'static str,
    resource: String,
    chart_switch: String,
}

/// It waits for the API server, which at a control plane's start may not be up or have its roles.
pub async fn set_up(client: &Client, config: &Config, writes: bool) -> Result<Setup, StartupError> {
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
    loop {
        match survey(client, config, writes).await {
            Ok(outcome) => return outcome,
            Err(error) => {
                tracing::warn!(server = client.server(), %error, "Cannot ask the API server what it serves; will try again")
            }
        }
        tokio::time::sleep(backoff.next_delay()).await;
    }
}

/// The outer error is worth another try, and the inner one is not.
async fn survey(client: &Client, config: &Config, writes: bool) -> Result<Result<Setup, StartupError>, Error> {
    let optional = BTreeSet::from_iter(config.plugins().flat_map(|plugin| plugin.optional_watches).copied());
    let discovered = Discovered::from(client, optional.clone()).await?;
    let warned_of = config.warnings.len();
    let config = match config.for_cluster(discovered.version) {
        Ok(config) => config,
        Err(unfit) => return Ok(Err(unfit.into())),
    };
    let mut kinds = served_among(client, config.plugins().flat_map(|plugin| plugin.watches).copied().collect()).await?;
    kinds.extend(&discovered.built_in);
    if let Some(plugin) = config.plugins().find(|plugin| plugin.watches.iter().any(|kind| !kinds.contains_key(kind))) {
        return Ok(Err(StartupError::NoDefinition { plugin: plugin.name }));
    }
    for kind in served_among(client, optional).await?.into_keys() {
        match discovered.optional.get(&kind).copied().flatten() {
            Some(api_version) => drop(kinds.insert(kind, api_version)),
            None => {
                tracing::warn!(%kind, api_version = kind.api_version(), "This kind may not be listed; pods that need it will wait")
            }
        }
    }
    if config.uses(gangs::NAME) {
        kinds.insert(SucceededPod::KIND, SucceededPod::KIND.api_version());
    }
    let features = config.registry.features();
    let is_expected =
        |kind: Kind| kind != Kind::DeviceTaintRule && (kind != Kind::PodGroup || features.has(Gate::GenericWorkload));
    for kind in Kind::BUILT_IN.iter().filter(|&&kind| !kinds.contains_key(&kind) && is_expected(kind)) {
        let api_version = kind.api_version();
        tracing::info!(%kind, api_version, "The API server does not serve this kind; pods that need it will wait");
    }
    // An older scheduler doesn't count attachments, and its role doesn't let it read them.
    let is_older = discovered.version.is_some_and(|version| version < FIRST_WITH_ATTACHMENTS);
    if is_older && is_hidden(client, Kind::VolumeAttachment, &kinds).await? {
        tracing::info!("VolumeAttachments may not be read, so volume limits count only the volumes of pods");
        kinds.remove(&Kind::VolumeAttachment);
    }
    if !features.has(Gate::GenericWorkload) {
        kinds.remove(&Kind::PodGroup);
    } else if is_hidden(client, Kind::PodGroup, &kinds).await? {
        tracing::warn!("PodGroups may not be listed, so the pods that name one will wait");
        kinds.remove(&Kind::PodGroup);
    }
    if let Some(&gate) = gates_of_taint_rules(features.release).iter().find(|&&gate| !features.has(gate)) {
        if kinds.remove(&Kind::DeviceTaintRule).is_some() && features.is_off_by_default(gate) {
            tracing::warn!(
                gate = gate.name(),
                "The API server has DeviceTaintRules, which are ignored unless --feature-gates turns this gate on"
            );
        }
    } else if is_hidden(client, Kind::DeviceTaintRule, &kinds).await? {
        tracing::warn!("DeviceTaintRules may not be listed, so pods may be given the devices that those rules taint");
        kinds.remove(&Kind::DeviceTaintRule);
    }
    let missing = missing_permissions(client, &config, writes).await?;
    if !missing.is_empty() {
        return Ok(Err(StartupError::NotPermitted(missing)));
    }
    config.warnings[warned_of..].iter().for_each(|warning| tracing::warn!("{warning}"));
    tracing::info!(release = %features.release, "Following the rules of this Kubernetes release");
    Ok(Ok(Setup { discovered, config, kinds }))
}

/// Each in the newest version that the server has.
async fn served_among(client: &Client, wanted: BTreeSet<Kind>) -> Result<Served, Error> {
    let (mut kinds, mut resources) = (Served::new(), BTreeMap::new());
    for kind in wanted {
        for &api_version in [kind.api_version()].iter().chain(kind.earlier_api_versions()) {
            if !resources.contains_key(api_version) {
                let group = resource(api_version, "");
                resources.insert(api_version, client.resources(&group.group, &group.version).await?);
            }
            if resources[api_version].iter().any(|served| served.name == kind.plural()) {
                kinds.insert(kind, api_version);
                break;
            }
        }
    }
    Ok(kinds)
}

async fn readable_among(client: &Client, wanted: BTreeSet<Kind>) -> Result<Served, Error> {
    let mut served = served_among(client, wanted).await?;
    for kind in Vec::from_iter(served.keys().copied()) {
        if is_hidden(client, kind, &served).await? {
            served.remove(&kind);
        }
    }
    Ok(served)
}

/// Whether the kind is served, but may not be listed.
async fn is_hidden(client: &Client, kind: Kind, served: &Served) -> Result<bool, Error> {
    let Some(api_version) = served.get(&kind) else { return Ok(false) };
    Ok(!client.can(Access::new("list", &resource(api_version, kind.plural()))).await?)
}

async fn missing_permissions(client: &Client, config: &Config, writes: bool) -> Result<Vec<MissingPermission>, Error> {
    let mut missing = Vec::new();
    for plugin in config.plugins() {
        for Permission { verb, kind, subresource } in plugin.permissions() {
            let resource = resource(kind.api_version(), kind.plural());
            let is_needed = writes || !verb.is_write();
            if is_needed && !client.can(Access { subresource, ..Access::new(verb.name(), &resource) }).await? {
                missing.push(MissingPermission {
                    plugin: plugin.name,
                    verb: verb.name(),
                    resource: subresource
                        .map_or(resource.to_string(), |subresource| format!("{resource}/{subresource}")),
                    chart_switch: plugin.chart_switch(),
                });
            }
        }
    }
    Ok(missing)
}
