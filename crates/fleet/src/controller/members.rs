//! Decides when each member is read, and keeps what the reads bring until the planner takes it.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use saihai_engine::Features;
use serde_json::Value;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::reading::{self, Progress};
use crate::api::ClusterId;
use crate::capacity::MemberSnapshot;

/// How often to look for members that are due to be read.
const POLL_PERIOD: Duration = Duration::from_millis(500);
/// Each read holds a copy of a cluster. Those of silent members hold none, and don't count.
const MAX_CONCURRENT_READS: usize = 16;
/// Nothing waits longer than this for a member's first reply. Its read goes on, in case it is only slow.
const MAX_SILENCE: Duration = Duration::from_secs(5);

pub(super) struct MemberReader {
    refresh_period: Duration,
    features: Features,
    followed: RefCell<HashMap<ClusterId, Followed>>,
    turns: Semaphore,
}

#[derive(Default)]
struct Followed {
    kubeconfig: Value,
    is_being_read: bool,
    last_read: Option<Instant>,
    /// What the planner has not taken yet.
    fresh_snapshot: Option<MemberSnapshot>,
}

impl MemberReader {
    pub fn new(refresh_period: Duration, features: Features) -> Self {
        Self { refresh_period, features, followed: RefCell::default(), turns: Semaphore::new(MAX_CONCURRENT_READS) }
    }

    /// From now on, these members are read and no others.
    pub fn follow(&self, kubeconfigs: HashMap<ClusterId, Value>) {
        let mut followed = self.followed.borrow_mut();
        followed.retain(|id, _| kubeconfigs.contains_key(id));
        for (id, kubeconfig) in kubeconfigs {
            followed.entry(id).or_default().kubeconfig = kubeconfig;
        }
    }

    /// What has been read since the last call.
    pub fn take_fresh_snapshots(&self) -> HashMap<ClusterId, MemberSnapshot> {
        let mut followed = self.followed.borrow_mut();
        followed.iter_mut().filter_map(|(id, member)| Some((id.clone(), member.fresh_snapshot.take()?))).collect()
    }

    pub async fn keep_reading(&self) {
        let mut reads = FuturesUnordered::new();
        let mut poll = interval(POLL_PERIOD);
        poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(()) = reads.next() => {}
                _ = poll.tick() => {
                    for (id, member) in self.followed.borrow_mut().iter_mut() {
                        let is_due = member.last_read.is_none_or(|time| time.elapsed() >= self.refresh_period);
                        if is_due && !member.is_being_read {
                            member.is_being_read = true;
                            reads.push(self.read(id.clone(), member.kubeconfig.clone()));
                        }
                    }
                }
            }
        }
    }

    async fn read(&self, id: ClusterId, kubeconfig: Value) {
        let turn = self.turns.acquire().await;
        let mut read = reading::start(kubeconfig, self.features);
        let snapshot = self.wait_for_snapshot(&id, &mut read, turn.ok()).await;
        self.update(&id, |member| {
            member.fresh_snapshot = Some(snapshot);
            member.last_read = Some(Instant::now());
        });
        // A provider's command may outlast the read. The next read waits for it.
        while read.recv().await.is_some() {}
        self.update(&id, |member| member.is_being_read = false);
    }

    async fn wait_for_snapshot(
        &self,
        id: &ClusterId,
        read: &mut UnboundedReceiver<Progress>,
        turn: Option<SemaphorePermit<'_>>,
    ) -> MemberSnapshot {
        let mut progress = match timeout(MAX_SILENCE, read.recv()).await {
            Ok(progress) => progress,
            Err(_) => {
                drop(turn);
                self.note_silence(id);
                read.recv().await
            }
        };
        if matches!(progress, Some(Progress::Answered)) {
            progress = read.recv().await;
        }
        match progress {
            Some(Progress::Finished(Ok(snapshot))) => snapshot,
            Some(Progress::Finished(Err(error))) => {
                tracing::warn!(member = %id, error = error.to_string(), "Cannot read a member");
                MemberSnapshot::Unreachable
            }
            Some(Progress::Answered) | None => {
                tracing::error!(member = %id, "The read of a member ended without a result");
                MemberSnapshot::Unreachable
            }
        }
    }

    /// Placements wait for a member's first snapshot, so a silent one is given its verdict early.
    fn note_silence(&self, id: &ClusterId) {
        tracing::warn!(member = %id, "A member is slow to answer");
        self.update(id, |member| {
            if member.last_read.is_none() {
                member.fresh_snapshot = Some(MemberSnapshot::Unreachable);
            }
        });
    }

    /// Does nothing if the member is no longer followed.
    fn update(&self, id: &ClusterId, change: impl FnOnce(&mut Followed)) {
        if let Some(member) = self.followed.borrow_mut().get_mut(id) {
            change(member);
        }
    }
}
