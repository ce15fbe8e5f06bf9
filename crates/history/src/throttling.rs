//! How much a workload's pods are throttled, minute by minute.

use saihai_economy::history::{Period, Sample};
use saihai_manifests::WorkloadName;
use saihai_objects::Text;

use crate::queries::{LEAST_PERIODS_AN_HOUR, PERIODS, THROTTLED_PERIODS, Topic};
use crate::{Error, Store};

const STEP_SECONDS: i64 = 60;
/// The API server cuts a long name before it adds the end that tells pods apart.
const NAME_KEPT_IN_PODS: usize = 47;

pub struct Throttled {
    pub pod: Text,
    pub container: Text,
    /// The share of its periods, over the five minutes before each time.
    pub shares: Vec<Sample>,
}

impl Store {
    pub async fn records_throttling(&self, period: Period) -> Result<bool, Error> {
        Ok(self.metrics(period).await?.tell_of(Topic::Throttling))
    }

    /// It may have the pods of other workloads whose names start alike.
    pub async fn read_throttling(&self, workload: &WorkloadName, period: Period) -> Result<Vec<Throttled>, Error> {
        let start_of_name = regex::escape(workload.name.get(..NAME_KEPT_IN_PODS).unwrap_or(&workload.name));
        let pods = self.selector.clone().and("namespace", "=", &workload.namespace);
        let pods = pods.and("pod", "=~", &format!("{start_of_name}.*")).and("container", "!=", "");
        let periods = format!("(rate({PERIODS}{pods}[5m]) > {LEAST_PERIODS_AN_HOUR} / 3600)");
        let query = format!("max by (pod, container) (rate({THROTTLED_PERIODS}{pods}[5m]) / {periods})");
        let first = period.end.0 - period.seconds() / STEP_SECONDS * STEP_SECONDS;
        let all = self.range(&query, first, period.end.0, STEP_SECONDS).await?.data.result.unwrap_or_default();
        let of = |series: crate::store::Series| Throttled {
            pod: series.label("pod"),
            container: series.label("container"),
            shares: series.values,
        };
        Ok(all.into_iter().map(of).collect())
    }
}
