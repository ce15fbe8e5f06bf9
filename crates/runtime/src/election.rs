//! Leader election on a Lease, by client-go's rules, so that we can share one with kube-scheduler.

use std::time::{Duration, Instant};

use saihai_client::{Client, Error, Fence, Request, Resource};
use saihai_objects::parse_duration;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{hostname, micro_time, parse_bool};

const LEASES: Resource = Resource::new("coordination.k8s.io", "v1", "leases");
/// A candidate waits up to this many retry periods longer, so that candidates drift apart.
const JITTER: f64 = 1.2;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Leader election")]
pub struct ElectionArgs {
    /// Work only while holding a Lease [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = parse_bool)]
    leader_elect: Option<bool>,
    /// How long others wait after the last renewal that they saw [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    leader_elect_lease_duration: Option<Duration>,
    /// How long the leader goes on without a renewal [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    leader_elect_renew_deadline: Option<Duration>,
    /// The wait between tries [default: 2s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    leader_elect_retry_period: Option<Duration>,
    #[arg(long, hide = true, value_parser = ["leases"])]
    leader_elect_resource_lock: Option<String>,
    /// The Lease's name
    #[arg(long, value_name = "NAME")]
    leader_elect_resource_name: Option<String>,
    /// The Lease's namespace [default: kube-system]
    #[arg(long, value_name = "NAME")]
    leader_elect_resource_namespace: Option<String>,
}

/// What applies where no flag is given.
#[derive(Default)]
pub struct ElectionDefaults {
    pub is_off: bool,
    pub name: String,
    pub namespace: Option<String>,
    pub lease_duration: Option<Duration>,
    pub renew_deadline: Option<Duration>,
    pub retry_period: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Election {
    pub namespace: String,
    pub name: String,
    lease_duration: Duration,
    renew_deadline: Duration,
    retry_period: Duration,
}

impl ElectionArgs {
    /// `None` if there is to be no election.
    pub fn resolve(self, defaults: ElectionDefaults) -> Result<Option<Election>, String> {
        let seconds = |flag: Option<Duration>, default: Option<Duration>, usual| {
            flag.or(default).unwrap_or(Duration::from_secs(usual))
        };
        let election = Election {
            namespace: self.leader_elect_resource_namespace.or(defaults.namespace).unwrap_or("kube-system".into()),
            name: self.leader_elect_resource_name.unwrap_or(defaults.name),
            lease_duration: seconds(self.leader_elect_lease_duration, defaults.lease_duration, 15),
            renew_deadline: seconds(self.leader_elect_renew_deadline, defaults.renew_deadline, 10),
            retry_period: seconds(self.leader_elect_retry_period, defaults.retry_period, 2),
        };
        if !self.leader_elect.unwrap_or(!defaults.is_off) {
            Ok(None)
        } else if election.lease_duration <= election.renew_deadline
            || election.lease_duration.as_secs() > i32::MAX as u64
        {
            Err("the lease duration must be longer than the renew deadline".into())
        } else if election.retry_period.is_zero()
            || election.renew_deadline.as_secs_f64() <= election.retry_period.as_secs_f64() * JITTER
        {
            Err(format!("the renew deadline must be longer than {JITTER} retry periods, and those above 0"))
        } else {
            Ok(Some(election))
        }
    }
}

pub(crate) struct Candidate {
    election: Election,
    client: Client,
    identity: String,
    fence: Fence,
    /// The Lease as we last saw it, and when we first saw its spec so. Other machines' clocks are never trusted.
    observed: Option<(Value, Instant)>,
}

impl Candidate {
    pub fn new(election: Election, client: &Client, fence: Fence) -> Self {
        let random =
            fastrand::Rng::with_seed(std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())).u128(..);
        Self {
            election,
            client: client.separate(),
            identity: format!("{}_{random:032x}", hostname()),
            fence,
            observed: None,
        }
    }

    pub async fn acquire(&mut self) {
        tracing::info!(
            lease = format!("{}/{}", self.election.namespace, self.election.name),
            "Trying to become the leader"
        );
        while !self.try_for_lease().await {
            let jitter = f64::from(jiff::Timestamp::now().subsec_microsecond() % 1000) / 1000.0;
            sleep(self.election.retry_period.mul_f64(1.0 + JITTER * jitter)).await;
        }
        tracing::info!(identity = self.identity, "Became the leader");
    }

    /// Renews until the renew deadline passes without success.
    pub async fn hold(&mut self) {
        loop {
            sleep(self.election.retry_period).await;
            if !self.fence.is_open()
                || !(self.try_for_lease().await || self.fence.is_open() && self.holder() == self.identity)
            {
                return self.fence.close();
            }
        }
    }

    /// Lets the next candidate take over at once.
    pub async fn release(&mut self) {
        self.fence.close();
        // A renewal that was cut short may have changed the Lease's version.
        if self.holder() == self.identity && self.fetch().await.is_ok() && self.holder() == self.identity {
            let spec = json!({"holderIdentity": "", "leaseDurationSeconds": 1, "renewTime": micro_time()});
            _ = self.write(spec).await.inspect_err(|error| tracing::warn!(%error, "Cannot release the lease"));
        }
    }

    fn holder(&self) -> &str {
        self.observed.as_ref().and_then(|(lease, _)| lease["spec"]["holderIdentity"].as_str()).unwrap_or_default()
    }

    async fn try_for_lease(&mut self) -> bool {
        let started = Instant::now();
        let outcome =
            self.acquire_or_renew().await.inspect_err(|error| tracing::warn!(%error, "Cannot get or renew the lease"));
        let is_ours = outcome.unwrap_or(false);
        if is_ours {
            self.fence.open_until(started + self.election.renew_deadline);
        }
        is_ours
    }

    async fn acquire_or_renew(&mut self) -> Result<bool, Error> {
        self.fetch().await?;
        let mut spec = json!({
            "holderIdentity": self.identity, "renewTime": micro_time(),
            "leaseDurationSeconds": self.election.lease_duration.as_secs_f64().ceil() as i64,
        });
        if self.holder() != self.identity {
            let mut transitions = 0;
            if let Some((lease, since)) = &self.observed {
                let duration = Duration::from_secs(lease["spec"]["leaseDurationSeconds"].as_u64().unwrap_or(0));
                if !self.holder().is_empty() && since.elapsed() < duration {
                    return Ok(false);
                }
                transitions = lease["spec"]["leaseTransitions"].as_i64().unwrap_or(0) + 1;
            }
            (spec["acquireTime"], spec["leaseTransitions"]) = (json!(micro_time()), json!(transitions));
        }
        self.write(spec).await.map(|()| true)
    }

    async fn fetch(&mut self) -> Result<(), Error> {
        match self.send(Request::get(LEASES.object_path(Some(&self.election.namespace), &self.election.name))).await {
            Err(error) if error.is_not_found() => self.observed = None,
            outcome => outcome?,
        }
        Ok(())
    }

    /// Changes these fields of the spec, provided that the Lease is still as we saw it.
    async fn write(&mut self, fields: Value) -> Result<(), Error> {
        let Election { namespace, name, .. } = &self.election;
        let Some((mut lease, _)) = self.observed.clone() else {
            let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}, "spec": fields});
            return self.send(Request::post(LEASES.path(Some(namespace)), lease.to_string())).await;
        };
        let mut spec = lease["spec"].as_object().cloned().unwrap_or_default();
        spec.extend(fields.as_object().cloned().unwrap_or_default());
        lease.as_object_mut().map(|lease| lease.insert("spec".into(), spec.into()));
        self.send(Request::put(LEASES.object_path(Some(namespace), name), lease.to_string())).await
    }

    async fn send(&mut self, request: Request) -> Result<(), Error> {
        let lease: Value = self.client.json(request.timeout(self.election.renew_deadline / 2)).await?;
        let unchanged = self.observed.take().filter(|(known, _)| known["spec"] == lease["spec"]);
        self.observed = Some((lease, unchanged.map_or_else(Instant::now, |(_, since)| since)));
        Ok(())
    }
}
