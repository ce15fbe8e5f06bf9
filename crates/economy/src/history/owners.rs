//! Which workload a pod belonged to, though it may be long gone.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use saihai_manifests::WorkloadName;
use saihai_objects::{Key, Text};

use super::Source;
use crate::sizing::Subjects;

/// The API server cuts the start of a generated name to this length, and adds five characters.
const MAX_GENERATED_PREFIX: usize = 58;
const RANDOM_LENGTH: usize = 5;
/// Kubernetes spells hashes without vowels, so that they form no words.
const HASH_LETTERS: &str = "bcdfghjklmnpqrstvwxz0123456789";

/// The input's own pods come first, then what kube-state-metrics recorded, and then the forms of pods' names.
#[derive(Default)]
pub struct Owners {
    known: BTreeSet<WorkloadName>,
    batch: HashSet<WorkloadName>,
    autoscaled: HashSet<WorkloadName>,
    of_input_pods: HashMap<Key, WorkloadName>,
    /// From a pod, a ReplicaSet or a Job to its controller.
    recorded: HashMap<WorkloadName, WorkloadName>,
    /// For each namespace, how many containers it runs, and the names of those that run to an end.
    namespaces: BTreeMap<Text, (usize, BTreeSet<Text>)>,
}

/// Spark and Airflow make pods that no lasting object owns. Each gives its containers a fixed name.
pub(crate) fn framework_of(source: &Source) -> Option<WorkloadName> {
    let is_id = |text: &str, length| text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let without_id = |name| str::rsplit_once(name, '-').filter(|(_, id)| is_id(id, 16)).map_or(name, |(app, _)| app);
    let (kind, name) = match source.container.as_str() {
        "spark-kubernetes-driver" => ("SparkDriver", without_id(source.pod.strip_suffix("-driver")?)),
        "spark-kubernetes-executor" => ("SparkExecutor", without_id(source.pod.rsplit_once("-exec-")?.0)),
        "base" => ("AirflowTask", source.pod.rsplit_once('-').filter(|(_, id)| id.len() == 8 || is_id(id, 32))?.0),
        _ => return None,
    };
    Some(WorkloadName { namespace: source.namespace.clone(), kind: kind.into(), name: name.into() })
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_hash(text: &str) -> bool {
    (5..=10).contains(&text.len()) && text.chars().all(|letter| HASH_LETTERS.contains(letter))
}

impl Owners {
    pub fn of(subjects: &Subjects) -> Self {
        let mut owners = Self::default();
        for subject in subjects.iter() {
            let name = &subject.name;
            owners.known.insert(name.clone());
            owners.of_input_pods.extend(subject.pods.iter().map(|pod| (pod.clone(), name.clone())));
            let (count, batch_containers) = owners.namespaces.entry(name.namespace.clone()).or_default();
            *count += subject.replicas.max(1) * subject.spec.lasting_containers().count();
            if subject.is_batch() {
                owners.batch.insert(name.clone());
                batch_containers.extend(subject.spec.lasting_containers().map(|container| container.name.clone()));
            }
            if !subject.autoscalers.is_empty() {
                owners.autoscaled.insert(name.clone());
            }
        }
        owners
    }

    /// Those that have workloads, each with about how many containers it runs.
    pub fn namespaces(&self) -> impl Iterator<Item = (&Text, usize)> {
        self.namespaces.iter().map(|(name, (count, _))| (name, *count))
    }

    pub fn batch_containers(&self, namespace: &Text) -> impl Iterator<Item = &Text> {
        self.namespaces.get(namespace).into_iter().flat_map(|(_, names)| names)
    }

    /// Whether it is of a Job or a CronJob of the input.
    pub fn is_batch(&self, source: &Source) -> bool {
        !self.batch.is_empty() && self.workload_of(source).is_some_and(|workload| self.batch.contains(&workload))
    }

    /// Spark's applications and Airflow's tasks count between their runs too.
    pub(super) fn knows(&self, workload: &WorkloadName) -> bool {
        self.known.contains(workload) || matches!(&*workload.kind, "SparkDriver" | "SparkExecutor" | "AirflowTask")
    }

    pub(super) fn is_autoscaled(&self, workload: &WorkloadName) -> bool {
        self.autoscaled.contains(workload)
    }

    pub fn note_owner(&mut self, owned: WorkloadName, owner: WorkloadName) {
        self.recorded.insert(owned, owner);
    }

    pub fn workload_of(&self, source: &Source) -> Option<WorkloadName> {
        let Source { namespace, pod, .. } = source;
        if let Some(workload) = self.of_input_pods.get(&Key::new(namespace.clone(), pod.clone())) {
            return Some(workload.clone());
        }
        let as_pod = WorkloadName { namespace: namespace.clone(), kind: "Pod".into(), name: pod.clone() };
        match self.recorded.get(&as_pod) {
            Some(owner) => self.through_owner(owner).or_else(|| framework_of(source)),
            None => self.by_name(namespace, pod).or_else(|| framework_of(source)),
        }
    }

    fn through_owner(&self, owner: &WorkloadName) -> Option<WorkloadName> {
        let parent = self.recorded.get(owner);
        match [parent, Some(owner)].into_iter().flatten().find(|name| self.known.contains(name)) {
            Some(known) => Some(known.clone()),
            None if parent.is_none() && matches!(&*owner.kind, "ReplicaSet" | "ReplicationController" | "Job") => {
                self.parent_by_name(&owner.namespace, &owner.name)
            }
            None => None,
        }
    }

    fn find(&self, namespace: &Text, kinds: &[&str], name: &str) -> Option<WorkloadName> {
        let named = |&kind: &&str| WorkloadName { namespace: namespace.clone(), kind: kind.into(), name: name.into() };
        kinds.iter().map(named).find(|workload| self.known.contains(workload))
    }

    /// The longest name wins, so that `api` does not get the pods of `api-v2`.
    fn by_name(&self, namespace: &Text, pod: &str) -> Option<WorkloadName> {
        let generated = || {
            let (owner, suffix) = pod.rsplit_once('-')?;
            let of_stateful_set = is_number(suffix).then(|| self.find(namespace, &["StatefulSet"], owner)).flatten();
            if of_stateful_set.is_some() || suffix.len() != RANDOM_LENGTH {
                return of_stateful_set;
            }
            self.find(namespace, &["DaemonSet", "Job", "ReplicaSet", "ReplicationController"], owner)
                .or_else(|| self.parent_by_name(namespace, owner))
        };
        // A file of usage may well give the workload's own name.
        let plain = || self.find(namespace, &["Deployment", "StatefulSet", "DaemonSet", "CronJob", "Rollout"], pod);
        plain().or_else(generated).or_else(|| self.by_cut_name(namespace, pod))
    }

    fn parent_by_name(&self, namespace: &Text, set: &str) -> Option<WorkloadName> {
        let (parent, suffix) = set.rsplit_once('-')?;
        let by_hash = || self.find(namespace, &["Deployment", "Rollout"], parent).filter(|_| is_hash(suffix));
        if !is_number(suffix) {
            return by_hash();
        }
        // The pods of an Indexed Job have their index after the Job's name.
        let of_indexed_run = || {
            let (cron_job, _) = parent.rsplit_once('-').filter(|(_, minutes)| is_number(minutes))?;
            self.find(namespace, &["CronJob"], cron_job)
        };
        self.find(namespace, &["CronJob", "DeploymentConfig", "Job"], parent).or_else(by_hash).or_else(of_indexed_run)
    }

    /// A long name loses its hash, or even its end. It counts if it can be only one workload's.
    fn by_cut_name(&self, namespace: &Text, pod: &str) -> Option<WorkloadName> {
        let prefix = pod.get(..MAX_GENERATED_PREFIX).filter(|_| pod.len() == MAX_GENERATED_PREFIX + RANDOM_LENGTH)?;
        let first = WorkloadName { namespace: namespace.clone(), kind: Text::default(), name: Text::default() };
        let could_be = |workload: &&WorkloadName| {
            let rest = prefix.strip_prefix(&*workload.name).and_then(|rest| rest.strip_prefix('-'));
            workload.name.starts_with(prefix) || rest.is_some_and(|hash| !hash.contains('-'))
        };
        let mut found = self.known.range(first..).take_while(|other| other.namespace == *namespace).filter(could_be);
        found.next().filter(|_| found.next().is_none()).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: &str = "kube-prometheus-stack-production-europe-kube-state-metrics";

    fn name(text: &str) -> WorkloadName {
        let (kind, name) = text.split_once('/').unwrap();
        WorkloadName { namespace: "shop".into(), kind: kind.into(), name: name.into() }
    }

    fn owners() -> Owners {
        let long = format!("Deployment/{LONG}");
        let known = ["Deployment/api", "DaemonSet/api-v2", "StatefulSet/db", "CronJob/report", "Job/load", &long];
        Owners { known: known.map(name).into(), ..Owners::default() }
    }

    fn owner(owners: &Owners, pod: &str, container: &str) -> Option<WorkloadName> {
        owners.workload_of(&Source { namespace: "shop".into(), pod: pod.into(), container: container.into() })
    }

    #[test]
    fn dead_pods_are_told_by_their_names() {
        for (pod, container, workload) in [
            ("api-6b7c9d5f4-x2k9q", "app", Some("Deployment/api")),
            ("api", "app", Some("Deployment/api")),
            ("api-v2-x2k9q", "app", Some("DaemonSet/api-v2")),
            ("api-proxy-x2k9q", "app", None),
            ("api-gateway-6b7c9d5f4-x2k9q", "app", None),
            ("db-12", "app", Some("StatefulSet/db")),
            ("db-backup", "app", None),
            ("report-29012345-x2k9q", "app", Some("CronJob/report")),
            ("report-29012345-3-x2k9q", "app", Some("CronJob/report")),
            ("load-7-x2k9q", "app", Some("Job/load")),
            (&format!("{LONG}x2k9q"), "app", Some(&format!("Deployment/{LONG}"))),
            ("etl-5f3a9c8b1d2e4f60-driver", "spark-kubernetes-driver", Some("SparkDriver/etl")),
            ("etl-driver", "spark-kubernetes-driver", Some("SparkDriver/etl")),
            ("etl-5f3a9c8b1d2e4f60-exec-14", "spark-kubernetes-executor", Some("SparkExecutor/etl")),
            ("sales-load-k3j9x0aa", "base", Some("AirflowTask/sales-load")),
        ] {
            assert_eq!(owner(&owners(), pod, container), workload.map(name), "{pod}");
        }
    }

    #[test]
    fn a_recorded_owner_beats_the_name() {
        let mut owners = owners();
        for (owned, owner) in [
            ("Pod/by-hand-x2k9q", "Job/by-hand"),
            ("Job/by-hand", "CronJob/report"),
            ("Pod/api-6b7c9d5f4-x2k9q", "DaemonSet/api-6b7c9d5f4"),
            ("Pod/odd", "ReplicaSet/api-6b7c9d5f4"),
        ] {
            owners.note_owner(name(owned), name(owner));
        }
        assert_eq!(owner(&owners, "by-hand-x2k9q", "app"), Some(name("CronJob/report")));
        assert_eq!(owner(&owners, "api-6b7c9d5f4-x2k9q", "app"), None);
        assert_eq!(owner(&owners, "odd", "app"), Some(name("Deployment/api")));
    }
}
