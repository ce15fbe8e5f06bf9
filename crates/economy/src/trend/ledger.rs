//! The mean cost of each workload on each day.
//!
//! Clusters keep a [`Day`] as JSON, so a field's name and meaning must stay as they are.

use std::collections::BTreeMap;

use saihai_analysis::World;
use saihai_manifests::WorkloadName;
use saihai_objects::Text;
use serde::{Deserialize, Serialize};

use crate::cost::{Share, offers, shares};
use crate::prices::{HOURS_A_MONTH, Prices, UnitPrices, pool_of};
use crate::sizing::{ContainerAdvice, Ownership};

/// No name in Kubernetes has brackets, so these can't be anyone's.
pub const IDLE: &str = "(idle)";
pub const OTHER: &str = "(other)";
/// Past this many in a day, workloads share one account for each namespace and pool.
const MAX_ACCOUNTS: usize = 5000;

/// A workload's pods in one pool, or what is idle in that pool.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default)]
pub struct Account {
    pub namespace: Text,
    pub kind: Text,
    pub name: Text,
    pub pool: Text,
}

impl Account {
    pub fn workload(&self) -> WorkloadName {
        WorkloadName { namespace: self.namespace.clone(), kind: self.kind.clone(), name: self.name.clone() }
    }
}

/// Money is in dollars an hour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Figures {
    pub cost: f64,
    pub pods: f64,
    /// Its requests at fixed unit prices, which tells a change of size from one of price.
    pub worth: f64,
    pub waste: f64,
    /// How many of its containers are at risk.
    pub risks: f64,
}

impl Figures {
    pub fn add(&mut self, other: &Self, weight: f64) {
        self.cost += weight * other.cost;
        self.pods += weight * other.pods;
        self.worth += weight * other.worth;
        self.waste += weight * other.waste;
        self.risks += weight * other.risks;
    }

    pub fn cost_a_day(&self) -> f64 {
        24.0 * self.cost
    }
}

/// The accounts as they are now. They add up to the nodes' price.
pub fn measure(world: &mut World, prices: &Prices, advice: &[ContainerAdvice]) -> BTreeMap<Account, Figures> {
    let offers = offers(world);
    let ownership = Ownership::in_world(world);
    let mut accounts = BTreeMap::<Account, Figures>::new();
    let mut pod_counts = BTreeMap::<WorkloadName, f64>::new();
    for ((_, info), offered) in world.cluster().nodes().zip(offers) {
        let pool = pool_of(&info.node);
        for Share { pod, amounts: [cores, gib, gpus], per_hour: cost } in shares(info, offered, prices) {
            let (account, figures) = match pod.map(|pod| ownership.of(pod)) {
                Some(workload) => {
                    *pod_counts.entry(workload.clone()).or_default() += 1.0;
                    let WorkloadName { namespace, kind, name } = workload;
                    let worth = UnitPrices::ON_DEMAND.of(cores, gib, gpus);
                    (
                        Account { namespace, kind, name, pool: pool.clone() },
                        Figures { pods: 1.0, worth, ..Figures::default() },
                    )
                }
                None => (
                    Account { kind: IDLE.into(), pool: pool.clone(), ..Account::default() },
                    Figures { waste: cost, ..Figures::default() },
                ),
            };
            accounts.entry(account).or_default().add(&Figures { cost, ..figures }, 1.0);
        }
    }

    let mut of_workloads = BTreeMap::<WorkloadName, (f64, f64)>::new();
    for container in advice {
        let (freed, risks) = of_workloads.entry(container.workload()).or_default();
        *freed += container.freed_per_month.max(0.0) / HOURS_A_MONTH;
        *risks += f64::from(container.risks.iter().any(|risk| risk.kind.threatens_service()));
    }
    for (account, figures) in &mut accounts {
        let workload = account.workload();
        if let Some(((freed, risks), pods)) = of_workloads.get(&workload).zip(pod_counts.get(&workload)) {
            let share = figures.pods / pods;
            // What is freed is reckoned at unit prices, and a pod on a spot node pays far less than those.
            let freed_share = (share * freed / figures.worth.max(f64::MIN_POSITIVE)).min(1.0);
            (figures.waste, figures.risks) = (freed_share * figures.cost, share * risks);
        }
    }
    accounts
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Day {
    /// How often the cluster was measured.
    measurements: u32,
    /// The sums over those measurements.
    sums: Vec<(Account, Figures)>,
}

impl Day {
    pub fn add(&mut self, accounts: &BTreeMap<Account, Figures>) {
        let mut sums = BTreeMap::from_iter(std::mem::take(&mut self.sums));
        let mut dearest_first = Vec::from_iter(accounts);
        dearest_first.sort_by(|(_, a), (_, b)| b.cost.total_cmp(&a.cost));
        for (account, figures) in dearest_first {
            let has_own = sums.len() < MAX_ACCOUNTS || sums.contains_key(account) || account.kind == IDLE;
            let shared = || Account { kind: OTHER.into(), name: Text::default(), ..account.clone() };
            sums.entry(if has_own { account.clone() } else { shared() }).or_default().add(figures, 1.0);
        }
        self.measurements = self.measurements.saturating_add(1);
        self.sums = sums.into_iter().collect();
    }

    pub fn means(&self) -> impl Iterator<Item = (&Account, Figures)> {
        self.sums.iter().map(|(account, sum)| {
            let mut mean = Figures::default();
            mean.add(sum, 1.0 / f64::from(self.measurements.max(1)));
            (account, mean)
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// Counted from 1970, in UTC.
    pub days: BTreeMap<i64, Day>,
}

impl Ledger {
    /// For each group of accounts, its figures on every measured day up to `last`: zero where it had none.
    pub fn series<G: Ord>(
        &self,
        last: i64,
        group_of: impl Fn(&Account) -> Option<G>,
    ) -> BTreeMap<G, BTreeMap<i64, Figures>> {
        let empty = BTreeMap::from_iter(self.days.range(..=last).map(|(&day, _)| (day, Figures::default())));
        let mut groups = BTreeMap::new();
        for (&number, day) in self.days.range(..=last) {
            for (account, figures) in day.means() {
                if let Some(group) = group_of(account) {
                    groups.entry(group).or_insert_with(|| empty.clone()).entry(number).or_default().add(&figures, 1.0);
                }
            }
        }
        groups
    }
}
