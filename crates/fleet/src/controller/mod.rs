//! Keeps each Placement's status and PlacementDecisions as the planner wants them.
//!
//! This file has the controller's loops. They share one thread, and none holds a borrow across an `await`. What
//! takes long runs elsewhere: each read of a member, and each round of planning.

mod cache;
mod discovery;
mod events;
mod members;
mod metrics;
mod planning;
mod providers;
mod publishing;
mod reading;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus_client::registry::Registry;
use saihai_client::{Client, Query, Reflector, Resource};
use saihai_runtime::{Context, off_thread};
use tokio::sync::Notify;

use self::cache::Cache;
use self::discovery::PLACEMENTS;
pub use self::discovery::{DiscoveryError, discover};
use self::events::EventQueue;
use self::members::MemberReader;
use self::metrics::Metrics;
use self::planning::{Round, Snapshots};
pub use self::providers::{Providers, ProvidersError};
use crate::api::Placement;
use crate::member::Member;
use crate::slices::Slice;

/// Grace periods and soaks end without any event, so plans are made this often whatever happens.
const REPLAN_PERIOD: Duration = Duration::from_secs(2);
/// Changes come in bursts. Waiting this long after the first lets one round of planning serve them all.
const DEBOUNCE_TIME: Duration = Duration::from_millis(100);

pub struct Options {
    pub inventories: Vec<String>,
    pub providers: Providers,
    pub member_refresh: Duration,
    /// For every member.
    pub features: saihai_engine::Features,
}

pub struct Controller {
    options: Arc<Options>,
    placements: RefCell<Cache<Placement>>,
    members: RefCell<Cache<Member>>,
    slices: RefCell<Cache<Slice>>,
    member_reader: MemberReader,
    events: EventQueue,
    /// When the hub last dropped `status.decisionsAsStrings`, as it does under the first release's definition.
    strings_dropped_at: Cell<Option<Instant>>,
    cache_changed: Notify,
    metrics: Metrics,
}

impl Controller {
    pub fn new(options: Options, registry: &mut Registry) -> Self {
        Self {
            member_reader: MemberReader::new(options.member_refresh, options.features),
            options: Arc::new(options),
            placements: RefCell::new(Cache::new(Placement::read)),
            members: RefCell::new(Cache::new(Member::read)),
            slices: RefCell::new(Cache::new(Slice::read)),
            events: EventQueue::default(),
            strings_dropped_at: Cell::default(),
            cache_changed: Notify::new(),
            metrics: Metrics::register(registry),
        }
    }

    pub async fn run(self, context: Context) -> Result<(), DiscoveryError> {
        let client = &context.client;
        let profiles = discover(client, "clusterprofiles").await?;
        let decisions = discover(client, "placementdecisions").await?;
        if !client.serves(&PLACEMENTS).await? {
            return Err(DiscoveryError::PlacementsMissing);
        }
        context.set_ready(true);
        // The lists start only once we lead, so they hold the last leader's writes.
        let lead = async {
            context.leadership().await;
            tokio::join!(
                self.watch(client, PLACEMENTS, &self.placements),
                self.watch(client, profiles, &self.members),
                self.watch(client, decisions.clone(), &self.slices),
                self.member_reader.keep_reading(),
                self.events.keep_sending(client),
                self.keep_reconciling(client, &decisions),
            )
        };
        tokio::select! {
            _ = lead => {}
            () = context.stop_signal() => {}
        }
        Ok(())
    }

    async fn watch<T>(&self, client: &Client, resource: Resource, cache: &RefCell<Cache<T>>) {
        let reflector = Reflector::new(client, Query::all(resource));
        reflector
            .run(|event| {
                cache.borrow_mut().handle(event);
                self.cache_changed.notify_one();
            })
            .await;
    }

    async fn keep_reconciling(&self, client: &Client, decisions: &Resource) {
        let mut snapshots = Snapshots::default();
        loop {
            _ = tokio::time::timeout(REPLAN_PERIOD, self.cache_changed.notified()).await;
            tokio::time::sleep(DEBOUNCE_TIME).await;
            let Some(round) = self.next_round() else { continue };
            let outcome;
            (outcome, snapshots) = off_thread(move || (round.plan(&mut snapshots), snapshots)).await;
            self.member_reader.follow(outcome.members_to_read);
            self.metrics.unsatisfied.set(outcome.unsatisfied_placements);
            for change in outcome.changes {
                let key = change.placement.meta.key();
                if let Err(error) = self.publish(client, decisions, change).await {
                    self.metrics.write_errors.inc();
                    tracing::warn!(placement = %key, %error, "Cannot publish a decision; will try again");
                }
            }
        }
    }

    /// `None` while any cache is incomplete.
    fn next_round(&self) -> Option<Round> {
        let placements = self.placements.borrow();
        let members = self.members.borrow();
        let slices = self.slices.borrow();
        (placements.is_synced() && members.is_synced() && slices.is_synced()).then(|| Round {
            options: Arc::clone(&self.options),
            placements: placements.share(),
            members: members.share(),
            slices: slices.share(),
            fresh_snapshots: self.member_reader.take_fresh_snapshots(),
        })
    }
}
