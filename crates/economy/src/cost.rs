//! Whose cost each node is. The lines add up to the nodes' price, since what nobody requests is a line too.

use std::collections::BTreeMap;
use std::str::FromStr;

use saihai_analysis::usage::gpus_of_device_classes;
use saihai_analysis::{Preamble, World};
use saihai_engine::cluster::NodeInfo;
use saihai_objects::{Pod, Resources, Text};
use serde::Serialize;

use crate::GIB;
use crate::prices::{self, PodBilling, Price, PriceSource, Prices, UnitPrices, cents};
use crate::sizing::Ownership;

#[derive(Clone, Debug, PartialEq)]
pub enum GroupBy {
    Namespace,
    Workload,
    Pool,
    /// The pod's, or else its namespace's.
    Label(Text),
}

#[derive(Debug, thiserror::Error)]
#[error("use namespace, workload, pool, or label:KEY")]
pub struct UnknownGrouping;

impl FromStr for GroupBy {
    type Err = UnknownGrouping;

    fn from_str(text: &str) -> Result<Self, UnknownGrouping> {
        match text.split_once([':', '=']) {
            Some(("label", key)) if !key.is_empty() => Ok(Self::Label(key.into())),
            None if text == "namespace" => Ok(Self::Namespace),
            None if text == "workload" => Ok(Self::Workload),
            None if text == "pool" => Ok(Self::Pool),
            _ => Err(UnknownGrouping),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    /// No name in Kubernetes has brackets, so `(idle)` and its like can't be anyone's.
    pub name: String,
    pub pods: usize,
    pub cpu_cores: f64,
    pub memory_gib: f64,
    pub gpus: f64,
    #[serde(flatten)]
    pub price: Price,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cost {
    #[serde(flatten)]
    pub preamble: Preamble,
    pub total: Price,
    /// How many nodes have their price from each source.
    pub price_sources: BTreeMap<PriceSource, usize>,
    /// The dearest first, and idle last.
    pub lines: Vec<Line>,
}

/// Cores, GiB and GPUs.
fn amounts(resources: &Resources) -> [f64; 3] {
    [resources.cpu as f64 / 1000.0, resources.memory as f64 / GIB, prices::gpus(resources)]
}

/// The price of one core, GiB and GPU on this node: the usual proportions, scaled to add up to its price.
fn rates(info: &NodeInfo, offered: [f64; 3], per_hour: f64) -> [f64; 3] {
    let (requested, unit) = (amounts(&info.used.requests), UnitPrices::ON_DEMAND);
    let cards = Some(prices::cards(&info.node)).filter(|cards| *cards > 0.0).unwrap_or(offered[2]);
    let worth = [unit.of(offered[0], 0.0, 0.0), unit.of(0.0, offered[1], 0.0), unit.of(0.0, 0.0, cards)];
    // On a node that is overfull, the pods share what there is. Otherwise idle would come out negative.
    std::array::from_fn(|resource| match offered[resource].max(requested[resource]) {
        amount if amount > 0.0 && worth[resource] > 0.0 => {
            per_hour * worth[resource] / worth.iter().sum::<f64>() / amount
        }
        _ => 0.0,
    })
}

impl Line {
    fn add(&mut self, [cores, gib, gpus]: [f64; 3], per_hour: f64) {
        (self.cpu_cores, self.memory_gib, self.gpus) =
            (self.cpu_cores + cores, self.memory_gib + gib, self.gpus + gpus);
        self.price.per_hour += per_hour;
    }
}

/// A part of a node, and of its price.
pub(crate) struct Share<'a> {
    /// `None` for the part that is idle.
    pub pod: Option<&'a Pod>,
    /// Cores, GiB and GPUs.
    pub amounts: [f64; 3],
    pub per_hour: f64,
}

/// The cores, GiB and GPUs of each node, in order.
pub(crate) fn offers(world: &mut World) -> Vec<[f64; 3]> {
    let cluster = &mut world.scheduler.cluster;
    let ids = Vec::from_iter(cluster.nodes().map(|(id, _)| id));
    let offer = |id| {
        let [cores, gib, gpus] = amounts(&cluster.node(id).node.allocatable);
        [cores, gib, gpus + gpus_of_device_classes(cluster, id)]
    };
    ids.into_iter().map(offer).collect()
}

/// They add up to the node's price.
pub(crate) fn shares<'a>(info: &'a NodeInfo, offered: [f64; 3], prices: &Prices) -> Vec<Share<'a>> {
    let (per_hour, billing) = (prices.of_node(info).0, PodBilling::of(&info.node));
    let rates = rates(info, offered, per_hour);
    let of_pod = |pod: &'a Pod| {
        let requested = amounts(&pod.footprint().requests);
        let by_requests = || requested.iter().zip(rates).map(|(amount, rate)| amount * rate).sum();
        Share {
            pod: Some(pod),
            amounts: requested,
            per_hour: billing.map_or_else(by_requests, |own| own.per_hour(pod)),
        }
    };
    let mut shares = Vec::from_iter(info.pods().map(|pod| of_pod(pod)));
    let left = shares.iter().fold(per_hour, |left, share| left - share.per_hour);
    let requested = amounts(&info.used.requests);
    let free = std::array::from_fn(|resource| (offered[resource] - requested[resource]).max(0.0));
    shares.push(Share { pod: None, amounts: if billing.is_some() { [0.0; 3] } else { free }, per_hour: left.max(0.0) });
    shares
}

/// In dollars a month, of what pods request. The nodes' price changes only once nodes are added or removed.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CostChange {
    pub before_per_month: f64,
    pub after_per_month: f64,
    /// Those that change by a dollar or more, the most first.
    pub workloads: Vec<LineChange>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LineChange {
    pub name: String,
    pub per_month: f64,
}

impl CostChange {
    pub fn between(before: &mut World, after: &mut World, prices: &Prices) -> Self {
        let (mut changes, mut totals) = (BTreeMap::<String, f64>::new(), [0.0; 2]);
        for ((world, sign), total) in [(before, -1.0), (after, 1.0)].into_iter().zip(&mut totals) {
            for line in cost(world, prices, &GroupBy::Workload, None).lines.into_iter().filter(|line| line.pods > 0) {
                *total += line.price.per_month;
                *changes.entry(line.name).or_default() += sign * line.price.per_month;
            }
        }
        let changes = changes.into_iter().map(|(name, change)| LineChange { name, per_month: cents(change) });
        let mut workloads = Vec::from_iter(changes.filter(|line| line.per_month.abs() >= 1.0));
        workloads.sort_by(|a, b| b.per_month.abs().total_cmp(&a.per_month.abs()));
        Self { before_per_month: cents(totals[0]), after_per_month: cents(totals[1]), workloads }
    }
}

/// With a `namespace`, all other pods share one line.
pub fn cost(world: &mut World, prices: &Prices, by: &GroupBy, namespace: Option<&str>) -> Cost {
    world.come_to_rest();
    let offers = offers(world);
    let (cluster, ownership) = (world.cluster(), Ownership::in_world(world));
    let name_of = |pod: &Pod, info: &NodeInfo| match by {
        _ if namespace.is_some_and(|name| pod.meta.namespace != name) => "(other namespaces)".into(),
        GroupBy::Namespace => pod.meta.namespace.to_string(),
        GroupBy::Workload => ownership.of(pod).to_string(),
        GroupBy::Pool => prices::pool_of(&info.node).to_string(),
        GroupBy::Label(key) => {
            let of_namespace = || cluster.namespace_labels(&pod.meta.namespace).get(key).cloned();
            let value = pod.meta.labels.get(key).cloned().or_else(of_namespace).filter(|value| !value.is_empty());
            value.map_or("(no label)".into(), String::from)
        }
    };
    let (mut used, mut idle) = (BTreeMap::<String, Line>::new(), BTreeMap::<String, Line>::new());
    for ((_, info), offered) in cluster.nodes().zip(offers) {
        for Share { pod, amounts, per_hour } in shares(info, offered, prices) {
            let line = match pod {
                Some(pod) => used.entry(name_of(pod, info)),
                None if *by == GroupBy::Pool => idle.entry(format!("(idle) {}", prices::pool_of(&info.node))),
                None => idle.entry("(idle)".into()),
            };
            let line = line.or_default();
            line.add(amounts, per_hour);
            line.pods += usize::from(pod.is_some());
        }
    }
    let mut lines: Vec<Line> = [used, idle].into_iter().flat_map(dearest_first).collect();
    let total = round_to_add_up(&mut lines);
    Cost {
        preamble: world.preamble(),
        total,
        price_sources: prices.sources(cluster.nodes().map(|(_, info)| info)),
        lines,
    }
}

fn dearest_first(lines: BTreeMap<String, Line>) -> Vec<Line> {
    let mut lines: Vec<Line> = lines.into_iter().map(|(name, line)| Line { name, ..line }).collect();
    lines.sort_by(|a, b| {
        b.price.per_month.total_cmp(&a.price.per_month).then(b.price.per_hour.total_cmp(&a.price.per_hour))
    });
    lines
}

/// Rounds the running sum and not each line, so that the rounded lines add up to the rounded total.
fn round_to_add_up(lines: &mut [Line]) -> Price {
    let (mut sum, mut before) = (0.0, Price::default());
    for line in lines {
        sum += line.price.per_hour;
        let after = Price::hourly(sum);
        line.price = Price {
            per_month: cents(after.per_month - before.per_month),
            ..Price::hourly(after.per_hour - before.per_hour)
        };
        [line.cpu_cores, line.memory_gib, line.gpus] = [line.cpu_cores, line.memory_gib, line.gpus].map(cents);
        before = after;
    }
    before
}

#[cfg(test)]
mod tests {
    use saihai_testbed::{namespace, node, pod};
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{machine, prices, world};

    fn lines(objects: &[Value], by: &str) -> Vec<(String, f64)> {
        let report = cost(&mut world(objects).0, &prices(), &by.parse().unwrap(), None);
        assert_eq!(cents(report.lines.iter().map(|line| line.price.per_month).sum()), report.total.per_month);
        report.lines.into_iter().map(|line| (line.name, line.price.per_month)).collect()
    }

    fn named(lines: &[(&str, f64)]) -> Vec<(String, f64)> {
        lines.iter().map(|&(name, price)| (name.into(), price)).collect()
    }

    #[test]
    fn the_lines_add_up_to_the_price_with_idle_as_one_of_them() {
        let mut shop = namespace("shop");
        shop["metadata"]["labels"] = json!({"team": "sales"});
        let half = pod("shop/web").cpu("2").memory("8Gi").on("n1").build();
        let quarter = pod("job").cpu("1").memory("4Gi").on("n1").build();
        let objects = [machine("n1", "m.4", "a").build(), shop, half, quarter];
        assert_eq!(lines(&objects, "namespace"), named(&[("shop", 73.0), ("default", 36.5), ("(idle)", 36.5)]));
        assert_eq!(lines(&objects, "label:team"), named(&[("sales", 73.0), ("(no label)", 36.5), ("(idle)", 36.5)]));
        assert_eq!(lines(&objects, "pool"), named(&[("general", 109.5), ("(idle) general", 36.5)]));
    }

    #[test]
    fn idle_is_never_negative() {
        let objects = [machine("n1", "m.4", "a").build(), pod("big").cpu("9").memory("40Gi").on("n1").build()];
        assert_eq!(lines(&objects, "workload"), named(&[("Pod default/big", 146.0), ("(idle)", 0.0)]));
    }

    #[test]
    fn a_node_without_a_price_is_estimated() {
        let report = cost(&mut world(&[node("n1").build()]).0, &prices(), &GroupBy::Pool, None);
        assert_eq!(report.total.per_hour, 0.194236);
        assert_eq!(report.price_sources, [(PriceSource::Estimate, 1)].into());
    }

    #[test]
    fn a_fargate_pod_pays_for_the_next_size_up() {
        let fargate = node("f").label("eks.amazonaws.com/compute-type", "fargate").build();
        let objects = [fargate, pod("web").cpu("600m").memory("2Gi").on("f").build()];
        // One core and 3 GiB.
        assert_eq!(lines(&objects, "namespace"), named(&[("default", 39.28), ("(idle)", 0.0)]));
    }
}
