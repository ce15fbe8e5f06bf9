//! Asks Prometheus whether the workloads that are being shrunk have come to be throttled.

use std::collections::BTreeMap;

use saihai_economy::history::{HOUR, Period};
use saihai_history::Store;
use saihai_objects::Time;
use saihai_runtime::wall_time;

use super::Controller;
use crate::resizing::{Stage, Throttling, Workload};

/// It reaches over a restart of the advisor, and bounds the query for a canary that waits for days.
const LONGEST_LOOK_BACK: i64 = 6 * HOUR;

impl Controller {
    pub(super) async fn keep_checking_throttling(&self, store: &Store) {
        loop {
            tokio::time::sleep(self.options.survey_interval / 20).await;
            let mut found = BTreeMap::new();
            for workload in Vec::from_iter(self.all_workloads()) {
                match self.check_throttling(store, &workload).await {
                    Ok(throttling) => found.extend(throttling.map(|own| (workload.name.clone(), own))),
                    Err(error) => self.fail("throttling", error),
                }
            }
            self.throttling.replace(found);
        }
    }

    async fn check_throttling(
        &self,
        store: &Store,
        workload: &Workload,
    ) -> Result<Option<Throttling>, saihai_history::Error> {
        let Some(resized) = workload.journal().and_then(|journal| journal.resized.as_ref()) else { return Ok(None) };
        let shrinking =
            resized.change.as_ref().filter(|change| !matches!(change.stage, Stage::Growing | Stage::Restoring));
        let Some(since) = shrinking.map(|change| change.since) else { return Ok(None) };
        let now = wall_time();
        let mut series = store.read_throttling(&workload.name, Period::ending(since, HOUR)).await?;
        let after = Period { start: since.max(Time(now.0 - LONGEST_LOOK_BACK)).min(now), end: now };
        series.extend(store.read_throttling(&workload.name, after).await?);
        let pods = self.pods.in_namespace(&workload.name.namespace);
        let pods = Vec::from_iter(pods.iter().map(|pod| &**pod).filter(|pod| workload.owns(pod)));
        Ok(Some(Throttling::judge(&series, &pods, &resized.size, since, now)))
    }
}
