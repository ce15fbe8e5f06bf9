//! The cluster as it was last read, and which part of the console answers each of the page's questions.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use saihai_config::Config;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::reading::Reading;
use crate::tuning::{self, ProfileSettings};
use crate::views::{nodes, pods, what_if, workloads};
use crate::{ClusterSource, Error, money};

/// Slow questions have threads of their own, so that none holds up a view.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Quick,
    Refresh,
    Trial,
    Prices,
    History,
    Plan,
}

impl Lane {
    pub const ALL: [Self; 6] = [Self::Quick, Self::Refresh, Self::Trial, Self::Prices, Self::History, Self::Plan];

    pub fn of(route: &str) -> Self {
        match route {
            "refresh" => Self::Refresh,
            "tune" | "what-if" => Self::Trial,
            "cost" | "trend" => Self::Prices,
            "sizing" | "usage" => Self::History,
            "plan" => Self::Plan,
            _ => Self::Quick,
        }
    }
}

pub struct Session<'a> {
    source: &'a dyn ClusterSource,
    /// As it was given, for a cluster whose version may change.
    config: Config,
    reading: Mutex<Arc<Reading<'a>>>,
    /// Why the last refresh failed, if it did. A page that is opened later must say so too.
    refresh_failure: Mutex<Option<String>>,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(Error::MalformedRequest)
}

impl<'a> Session<'a> {
    pub fn open(source: &'a dyn ClusterSource, config: Config) -> Result<Self, Error> {
        let reading = Reading::new(source, &config, None)?;
        Ok(Self { source, config, reading: Mutex::new(Arc::new(reading)), refresh_failure: Mutex::default() })
    }

    pub(crate) fn answer(&self, route: &str, body: &[u8]) -> Result<String, Error> {
        let reading = &lock(&self.reading).clone();
        let with_links = |answer: Value| reading.catalog.with_links(answer);
        let answer = match route {
            "refresh" if self.source.is_live() => self.refresh(reading)?,
            "overview" => reading.overview(lock(&self.refresh_failure).as_deref()),
            "search" => reading.catalog.search(&parse(body)?),
            "nodes" => json!(reading.tiles),
            "node" => nodes::node(reading, &parse(body)?)?,
            "causes" => with_links(json!(reading.pending)),
            "pending" => reading.pending.first_of_each_cause(),
            "pods" => reading.catalog.pods(&parse(body)?),
            "pod" => with_links(pods::pod(reading, &parse(body)?)?),
            "group" => with_links(pods::group(reading, &parse(body)?)?),
            "workloads" => with_links(json!({"workloads": reading.workloads})),
            "workload" => with_links(workloads::workload(reading, &parse(body)?)?),
            "audit" => with_links(json!(reading.audit)),
            "cost" => money::cost(reading)?,
            "trend" => money::trend(reading)?,
            "sizing" => money::sizing(reading)?,
            "usage" => money::usage(reading, &parse(body)?)?,
            "plan" => with_links(money::plan(reading)?),
            "what-if" => with_links(what_if::answer(reading, &parse(body)?)?),
            "controls" => json!(Vec::from_iter(reading.config.profiles.iter().map(ProfileSettings::of))),
            "tune" => tuning::preview(reading, &parse(body)?)?,
            _ => return Err(Error::UnknownRoute(route.into())),
        };
        Ok(answer.to_string())
    }

    /// Works out the slow answers before anyone asks, in the order in which they are likely to be wanted.
    /// A failure is kept with the answer, and told to whoever asks.
    pub(crate) fn work_ahead(&self) {
        let answers: [fn(&Reading<'_>); 4] = [
            |reading| _ = money::cost(reading),
            |reading| _ = money::sizing(reading),
            // Extenders are somebody else's servers, and are not asked about every pod unless the user wants that.
            |reading| _ = reading.config.extenders.is_empty().then(|| tuning::untuned_afresh(reading)),
            |reading| _ = money::plan(reading),
        ];
        let reading = lock(&self.reading).clone();
        let is_current = || Arc::ptr_eq(&reading, &lock(&self.reading));
        answers.into_iter().take_while(|_| is_current()).for_each(|answer| answer(&reading));
    }

    /// Until the new reading is whole, and if it fails, every other question is answered from the old one.
    fn refresh(&self, old: &Reading<'_>) -> Result<Value, Error> {
        let outcome = Reading::new(self.source, &self.config, Some(old));
        *lock(&self.refresh_failure) = outcome.as_ref().err().map(Error::to_string);
        let new = Arc::new(outcome?);
        let overview = new.overview(None);
        let _freed_outside_the_lock = std::mem::replace(&mut *lock(&self.reading), new);
        Ok(overview)
    }
}
