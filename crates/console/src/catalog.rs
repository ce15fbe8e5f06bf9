//! Every pod, workload and node by name: for searching, and for making links of the names in a sentence.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use saihai_analysis::World;
use saihai_manifests::{Dump, WorkloadName};
use saihai_objects::{Pod, Text};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::views::nodes::NodeTile;
use crate::views::pending::Pending;
use crate::views::workloads::WorkloadRow;

const RESULTS_OF_EACH_KIND: usize = 20;
const MAX_PAGE: usize = 5000;
/// The fields of answers that hold sentences.
const PROSE: [&str; 10] =
    ["interruptions", "node", "summary", "message", "notes", "changes", "fix", "detail", "cause", "victims"];

/// The parts of a page's address, such as `["pod", namespace, name]`.
type Page = Vec<Text>;

#[derive(Serialize)]
pub struct PodRow {
    pub namespace: Text,
    pub name: Text,
    /// Empty if it is pending.
    pub node: Text,
    /// Its place among the causes, if it is pending.
    pub cause: Option<usize>,
    /// Whether its controller has yet to make it.
    #[serde(rename = "isForeseen")]
    is_foreseen: bool,
    #[serde(skip)]
    pub workload: WorkloadName,
}

struct Entry {
    page: Page,
    detail: String,
    /// All that it can be found by, in lower case.
    words: String,
}

#[derive(Deserialize)]
#[serde(default)]
pub struct Query {
    text: String,
    cause: Option<usize>,
    /// As the kind, the namespace and the name.
    workload: Option<[Text; 3]>,
    count: usize,
}

impl Default for Query {
    fn default() -> Self {
        Self { text: String::new(), cause: None, workload: None, count: RESULTS_OF_EACH_KIND }
    }
}

impl Query {
    /// Every word must occur, in any case and order.
    fn matcher(&self) -> impl Fn(&str) -> bool {
        let wanted = Vec::from_iter(self.text.to_lowercase().split_whitespace().map(String::from));
        move |words| wanted.iter().all(|word| words.contains(word))
    }
}

pub struct Catalog {
    /// Each with its words. The pending ones come first.
    pods: Vec<(PodRow, String)>,
    others: Vec<Entry>,
    /// `None` for a name that several pods have.
    pages: HashMap<String, Option<Page>>,
}

impl Catalog {
    pub fn new(
        (dump, world): (&Dump, &World),
        nodes: &[NodeTile],
        pending: &Pending,
        workloads: &[WorkloadRow],
        namespace: Option<&str>,
    ) -> Self {
        let in_input = HashSet::<_>::from_iter(dump.all::<Pod>().map(|pod| pod.meta.key()));
        let waiting = pending.pods.iter().map(|(key, (cause, workload))| PodRow {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            node: Text::default(),
            cause: Some(*cause),
            is_foreseen: !in_input.contains(key),
            workload: workload.clone(),
        });
        // The model's controllers have had their first turn, in which a rollout deletes pods that still run.
        let is_leaving = |pod: &&Arc<Pod>| {
            pod.is_bound() && !pod.is_finished() && world.cluster().placed_pod(&pod.meta.key()).is_none()
        };
        let placed = world.cluster().placed_pods().chain(dump.all::<Pod>().filter(is_leaving));
        let placed = placed.filter(|pod| namespace.is_none_or(|own| pod.meta.namespace == own));
        let placed = placed.filter(|pod| !pending.pods.contains_key(&pod.meta.key())).map(|pod| PodRow {
            namespace: pod.meta.namespace.clone(),
            name: pod.meta.name.clone(),
            node: pod.node_name.clone(),
            cause: None,
            is_foreseen: false,
            workload: world.owner_of(pod).unwrap_or_else(|| WorkloadName::of(pod)),
        });
        let mut pods = Vec::from_iter(waiting.chain(placed));
        pods.sort_by(|a, b| {
            (a.cause.is_none(), &a.namespace, &a.name).cmp(&(b.cause.is_none(), &b.namespace, &b.name))
        });

        let mut pages = HashMap::new();
        let mut others = Vec::new();
        for WorkloadRow { kind, namespace, name, running, wanted, .. } in workloads {
            let page = vec!["workload".into(), kind.clone(), namespace.clone(), name.clone()];
            pages.insert(format!("{namespace}/{name}"), Some(page.clone()));
            let words = format!("{kind} {namespace}/{name}").to_lowercase();
            others.push(Entry { page, detail: format!("{kind}, {running} of {wanted} on nodes"), words });
        }
        for gang in &pending.gangs {
            let page = vec!["group".into(), gang.namespace.clone(), gang.name.clone()];
            let words = format!("podgroup {}/{}", gang.namespace, gang.name).to_lowercase();
            pages.entry(format!("{}/{}", gang.namespace, gang.name)).or_insert(Some(page.clone()));
            others.push(Entry { page, detail: format!("{} on nodes, {} pending", gang.running, gang.pending), words });
        }
        for PodRow { namespace, name, .. } in &pods {
            let page = vec!["pod".into(), namespace.clone(), name.clone()];
            pages.entry(format!("{namespace}/{name}")).or_insert(Some(page.clone()));
            pages.entry(name.to_string()).and_modify(|known| *known = None).or_insert(Some(page));
        }
        for NodeTile { name, zone, pool, taints, .. } in nodes {
            let page = vec!["node".into(), name.clone()];
            pages.insert(name.to_string(), Some(page.clone()));
            let words = format!("{name} {zone} {pool} {}", taints.join(" ")).to_lowercase();
            others.push(Entry { page, detail: format!("{zone}, {pool}"), words });
        }
        // A name that could be a word of the sentence stays a word.
        pages.retain(|name, _| !name.chars().all(char::is_alphabetic) && name.parse::<f64>().is_err());
        let with_words = |pod: PodRow| {
            let words = format!("{}/{} {}", pod.namespace, pod.name, pod.node).to_lowercase();
            (pod, words)
        };
        Self { pods: pods.into_iter().map(with_words).collect(), others, pages }
    }

    /// How many pods match, and the first of them.
    pub fn pods(&self, query: &Query) -> Value {
        let matches = query.matcher();
        let is_wanted = |(pod, words): &&(PodRow, String)| {
            let WorkloadName { kind, namespace, name } = &pod.workload;
            query.cause.is_none_or(|cause| pod.cause == Some(cause))
                && query.workload.as_ref().is_none_or(|own| own.each_ref() == [kind, namespace, name])
                && matches(words)
        };
        let found = Vec::from_iter(self.pods.iter().filter(is_wanted).map(|(pod, _)| pod));
        json!({"total": found.len(), "rows": found[..found.len().min(query.count).min(MAX_PAGE)]})
    }

    /// The same for each of the other kinds.
    pub fn search(&self, query: &Query) -> Value {
        let matches = query.matcher();
        let mut by_kind = BTreeMap::<&str, Vec<&Entry>>::new();
        for entry in self.others.iter().filter(|entry| matches(&entry.words)) {
            by_kind.entry(&entry.page[0]).or_default().push(entry);
        }
        let shown = |found: Vec<&Entry>| {
            let rows =
                found.iter().take(query.count.min(MAX_PAGE)).map(|own| json!({"page": own.page, "detail": own.detail}));
            json!({"total": found.len(), "rows": Value::from_iter(rows)})
        };
        by_kind.into_iter().map(|(kind, found)| (kind, shown(found))).collect()
    }

    /// Adds `links`: the page of each name that occurs in one of the answer's sentences.
    pub fn with_links(&self, mut answer: Value) -> Value {
        let mut links = BTreeMap::new();
        self.find_names(&answer, false, &mut links);
        answer["links"] = json!(links);
        answer
    }

    fn find_names<'a>(&'a self, value: &Value, is_prose: bool, links: &mut BTreeMap<&'a str, &'a Page>) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.find_names(item, is_prose, links)),
            Value::Object(fields) => {
                fields.iter().for_each(|(name, field)| self.find_names(field, PROSE.contains(&&**name), links));
            }
            Value::String(text) if is_prose => {
                let words = text.split(|letter: char| !(letter.is_ascii_alphanumeric() || "._/-".contains(letter)));
                let known = words.filter_map(|word| self.pages.get_key_value(word.trim_end_matches('.')));
                links.extend(known.filter_map(|(name, page)| Some((name.as_str(), page.as_ref()?))));
            }
            _ => {}
        }
    }
}
