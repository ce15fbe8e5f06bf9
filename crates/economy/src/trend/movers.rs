//! What moved a cost between the start of a span of days and its end.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Account, Day, Figures, IDLE};
use crate::prices::cents;

/// The same days of the week are compared where that can be done, so that a weekend is no change.
const WEEK: usize = 7;

/// In dollars a day. The four causes add up to `per_day`, but for rounding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Movement {
    pub per_day: f64,
    pub replicas: f64,
    pub requests: f64,
    pub price: f64,
    pub idle: f64,
}

impl Movement {
    /// A cost is pods, times each one's requests, times their price. Those are changed one at a time, in that order.
    fn add(&mut self, before: &Figures, after: &Figures, is_idle: bool) {
        let (start, end) = (before.cost_a_day(), after.cost_a_day());
        self.per_day += end - start;
        if is_idle {
            self.idle += end - start;
        } else if before.pods <= 0.0 || after.pods <= 0.0 {
            self.replicas += end - start;
        } else {
            let with_new_pods = start * after.pods / before.pods;
            let with_new_requests = if before.worth > 0.0 { start * after.worth / before.worth } else { end };
            self.replicas += with_new_pods - start;
            self.requests += with_new_requests - with_new_pods;
            self.price += end - with_new_requests;
        }
    }

    /// The cause that did most.
    pub fn main_cause(&self) -> &'static str {
        let causes =
            [("replicas", self.replicas), ("requests", self.requests), ("price", self.price), ("idle", self.idle)];
        causes.into_iter().max_by(|(_, a), (_, b)| a.abs().total_cmp(&b.abs())).map_or("", |(name, _)| name)
    }

    fn rounded(self) -> Self {
        let [per_day, replicas, requests, price, idle] =
            [self.per_day, self.replicas, self.requests, self.price, self.idle].map(cents);
        Self { per_day, replicas, requests, price, idle }
    }
}

/// Each account's means at the start and at the end.
pub struct Ends<'a> {
    pub days_each: usize,
    accounts: BTreeMap<&'a Account, [Figures; 2]>,
}

impl<'a> Ends<'a> {
    pub fn of(days: &[&'a Day]) -> Self {
        let days_each = days.len().saturating_sub(WEEK).clamp(days.len().min(1), WEEK);
        let mut accounts = BTreeMap::<_, [Figures; 2]>::new();
        for (end, days) in [&days[..days_each], &days[days.len() - days_each..]].into_iter().enumerate() {
            for (account, figures) in days.iter().flat_map(|day| day.means()) {
                accounts.entry(account).or_default()[end].add(&figures, 1.0 / days_each as f64);
            }
        }
        Self { days_each, accounts }
    }

    /// A workload is judged over all its pools in a group, so that a move to dearer nodes counts as price.
    pub fn movements(&self, group_of: impl Fn(&Account) -> Option<String>) -> BTreeMap<String, Movement> {
        let mut workloads = BTreeMap::<_, [Figures; 2]>::new();
        for (account, ends) in &self.accounts {
            let Some(group) = group_of(account) else { continue };
            let sums = workloads.entry((group, account.workload())).or_default();
            sums.iter_mut().zip(ends).for_each(|(sum, figures)| sum.add(figures, 1.0));
        }
        let mut groups = BTreeMap::<String, Movement>::new();
        for ((group, workload), [before, after]) in workloads {
            groups.entry(group).or_default().add(&before, &after, workload.kind == IDLE);
        }
        groups.into_iter().map(|(group, movement)| (group, movement.rounded())).collect()
    }
}
