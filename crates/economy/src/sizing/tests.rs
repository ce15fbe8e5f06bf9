use saihai_objects::Time;
use saihai_testbed::node;
use serde_json::{Value, json};

use super::*;
use crate::MIB;
use crate::history::{HOUR, Measure, Owners, Reading, Sample, Source, Summary};
use crate::testing::{autoscaler, object, requests, with, workload, world};

const END: i64 = 1_800_000_000;
const WEEK: i64 = 7 * 24;
const POD: &str = "web-6b7c9d5f4-x2k9q";

/// Writes the history of containers called `app`.
struct Past(History);

impl Past {
    fn record(&mut self, pod: &str, measure: Measure, samples: &[Sample]) -> &mut Self {
        self.0.record(
            &Source { namespace: "default".into(), pod: pod.into(), container: "app".into() },
            measure,
            samples,
        );
        self
    }

    /// From so many hours ago to so many, with the cores for each age in seconds.
    fn ran(&mut self, pod: &str, (from, to): (i64, i64), cores: impl Fn(i64) -> f64, mib: i64) -> &mut Self {
        let (start, since) = (END - from * HOUR, self.0.period.start);
        let times = || (start + 300..=END - to * HOUR).step_by(300);
        self.record(
            pod,
            Measure::Cpu { step: 300, since },
            &Vec::from_iter(times().map(|time| (time, cores(time - start)))),
        );
        self.record(pod, Measure::Memory, &Vec::from_iter(times().map(|time| (time, (mib * MIB) as f64))))
    }

    fn steady(&mut self, cores: f64, mib: i64) -> &mut Self {
        self.ran(POD, (WEEK, 0), |_| cores, mib)
    }
}

/// On two nodes of 4 CPUs and 16 GiB.
fn sizing(objects: &[Value], write: impl FnOnce(&mut Past) -> &mut Past) -> Sizing {
    let (mut world, policies) = world(&[&[node("n1").build(), node("n2").build()], objects].concat());
    let subjects = Subjects::of(&world, &policies, None);
    let mut past = Past(History::new(Period::ending(Time(END), WEEK * HOUR), Owners::of(&subjects)));
    write(&mut past);
    rightsize(&mut world, &subjects, &policies, &past.0, &Settings::default())
}

fn advice(objects: &[Value], write: impl FnOnce(&mut Past) -> &mut Past) -> ContainerAdvice {
    sizing(objects, write).containers.remove(0)
}

fn web(resources: Value) -> Value {
    workload("Deployment", "web", 2, resources)
}

fn bounded(requests: [&str; 2], limits: [&str; 2]) -> Value {
    web(
        json!({"requests": {"cpu": requests[0], "memory": requests[1]}, "limits": {"cpu": limits[0], "memory": limits[1]}}),
    )
}

/// Millicores and MiB.
fn size(advice: &ContainerAdvice) -> Option<(i64, i64)> {
    advice.recommended.map(|size| (size.cpu_millis, size.memory_bytes / MIB))
}

fn limits(advice: &ContainerAdvice) -> (Option<i64>, Option<i64>) {
    let limits = advice.recommended_limits.unwrap();
    (limits.cpu_millis, limits.memory_bytes.map(|bytes| bytes / MIB))
}

#[track_caller]
fn assert_left_alone(advice: &ContainerAdvice, reason: &str) {
    assert!(
        advice.recommended.is_none() && advice.reason.as_ref().is_some_and(|own| own.contains(reason)),
        "{advice:#?}"
    );
}

#[test]
fn a_wasteful_container_is_cut_to_its_use_and_keeps_its_limits() {
    let report = sizing(&[bounded(["2", "4Gi"], ["3", "6Gi"])], |past| past.steady(0.4, 1000));
    let advice = &report.containers[0];
    assert_eq!((size(advice), limits(advice)), (Some((405, 1196)), (Some(3000), Some(6144))));
    assert_eq!((advice.rolls_out, report.freed_per_month), (Some(true), 91.13));
    let container = &report.patches[0].patch["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["resources"]["requests"], json!({"cpu": "405m", "memory": "1196Mi"}));
}

#[test]
fn thin_history_lowers_nothing() {
    let objects = [web(requests("2", "4Gi"))];
    assert_left_alone(&advice(&objects, |past| past), "no history");
    assert_left_alone(&advice(&objects, |past| past.ran(POD, (30, 0), |_| 0.1, 100)), "too little history: 30 hours");
    assert_left_alone(&advice(&objects, |past| past.ran(POD, (WEEK, 48), |_| 0.1, 100)), "the last 48 hours");
    let with_a_hole = advice(&objects, |past| past.ran(POD, (WEEK, 128), |_| 0.1, 100).ran(POD, (40, 0), |_| 0.1, 100));
    assert_left_alone(&with_a_hole, "80 of 168 hours");
    assert_left_alone(&advice(&objects, |past| past.ran(POD, (WEEK, 0), |_| f64::NAN, 100)), "memory but no CPU");
    let from_one_shard = advice(&objects, |past| {
        past.0.note_partial(&"default".into(), "a store is down");
        past.steady(0.1, 100)
    });
    assert_left_alone(&from_one_shard, "a store is down");
}

#[test]
fn thin_history_still_raises_what_it_shows_to_be_short() {
    let advice = advice(&[web(requests("2", "512Mi"))], |past| past.ran(POD, (5, 0), |_| 0.1, 1000));
    assert_eq!((size(&advice), advice.risks[0].kind), (Some((2000, 1196)), RiskKind::MemoryAboveRequest));
}

#[test]
fn a_kill_raises_the_limit_however_long_ago_and_however_low_the_peak() {
    let killed = [(END - 160 * HOUR, 1.0)];
    let advice = advice(&[bounded(["2", "1Gi"], ["3", "1Gi"])], |past| {
        past.steady(0.1, 300).record(POD, Measure::OomKills, &killed)
    });
    assert_eq!((size(&advice), limits(&advice)), (Some((2000, 1280)), (Some(3000), Some(1280))));
    assert_eq!(advice.risks[0].kind, RiskKind::OomKilled);
}

#[test]
fn a_kill_that_only_the_pod_tells_of_counts_too() {
    let mut pod = saihai_testbed::pod(POD).cpu("2").memory("4Gi").on("n1").set("spec.containers.0.name", "app").build();
    let end = json!({"terminated": {"reason": "OOMKilled", "finishedAt": Time(END - HOUR)}});
    pod["metadata"]["uid"] = "1".into();
    pod["status"] = json!({"phase": "Running", "containerStatuses": [{"name": "app", "lastState": end}]});
    assert_eq!(size(&advice(&[pod], |past| past.steady(0.1, 300))), Some((2000, 5120)));
}

#[test]
fn throttling_raises_the_limit_and_lowers_nothing() {
    let throttled = [(END - HOUR, 0.4)];
    let advice = advice(&[bounded(["1", "4Gi"], ["2", "6Gi"])], |past| {
        past.steady(0.1, 300).record(POD, Measure::Throttling, &throttled)
    });
    assert_eq!((size(&advice), limits(&advice)), (Some((1000, 4096)), (Some(3000), Some(6144))));
}

/// A new pod every hour, which takes two cores to start.
fn churning(past: &mut Past) -> &mut Past {
    let cores = |age| if age <= 600 { 2.0 } else { 0.1 };
    (0..WEEK).fold(past, |past, hour| past.ran(&format!("web-6b7c9d5f4-{hour:05}"), (hour + 1, hour), cores, 300))
}

#[test]
fn starting_sets_no_request_but_keeps_a_limit() {
    assert_eq!(size(&advice(&[web(requests("2", "1Gi"))], churning)), Some((103, 426)));
    let guaranteed = advice(&[bounded(["2500m", "1Gi"], ["2500m", "1Gi"])], |past| {
        past.ran(POD, (WEEK, 0), |age| if age <= 300 { 1.0 } else { 0.1 }, 300)
    });
    assert_eq!((size(&guaranteed), limits(&guaranteed)), (Some((2500, 426)), (Some(2500), Some(426))));
}

#[test]
fn a_leader_is_not_sized_as_its_followers() {
    let advice = advice(&[workload("StatefulSet", "db", 1, requests("2", "1Gi"))], |past| {
        (0..30).fold(past, |past, pod| {
            past.ran(&format!("db-{pod}"), (WEEK, 0), |_| if pod == 0 { 1.0 } else { 0.05 }, 300)
        })
    });
    assert_eq!(size(&advice), Some((1008, 426)));
}

#[test]
fn the_qos_class_and_whole_cpus_stay() {
    let whole = advice(&[bounded(["3", "4Gi"], ["3", "4Gi"])], |past| past.steady(0.9, 2000));
    assert_eq!((size(&whole), limits(&whole)), (Some((2000, 2500)), (Some(2000), Some(2500))));
    let burstable = advice(&[bounded(["100m", "1Gi"], ["405m", "1Gi"])], |past| past.steady(0.4, 500));
    assert_eq!((size(&burstable), limits(&burstable)), (Some((405, 646)), (Some(507), Some(646))));
    let best_effort = sizing(&[web(json!({}))], |past| past.steady(0.4, 500));
    assert_eq!((size(&best_effort.containers[0]), best_effort.patches.len()), (Some((405, 646)), 0));
    assert_eq!(best_effort.containers[0].risks[0].kind, RiskKind::NoRequests);
}

#[test]
fn a_limit_range_is_respected() {
    let range = |item| object("v1", "LimitRange", json!({"limits": [item]}));
    let of_containers =
        range(json!({"type": "Container", "min": {"memory": "1Gi"}, "maxLimitRequestRatio": {"cpu": "4"}}));
    let objects = [of_containers, bounded(["2", "4Gi"], ["3", "6Gi"])];
    assert_eq!(size(&advice(&objects, |past| past.steady(0.1, 100))), Some((750, 1024)));
    let objects = [range(json!({"type": "Pod", "min": {"cpu": "1"}})), web(requests("2", "4Gi"))];
    assert_left_alone(&advice(&objects, |past| past.steady(0.1, 100)), "minimum cpu usage per Pod");
}

#[test]
fn a_size_that_no_node_or_quota_has_room_for_gets_no_patch() {
    let quota = object("v1", "ResourceQuota", json!({"hard": {"requests.memory": "3Gi"}}));
    for (objects, mib, why) in [(vec![], 20_000, "Insufficient memory"), (vec![quota], 2000, "quota")] {
        let report = sizing(&[objects, vec![web(requests("1", "1Gi"))]].concat(), |past| past.steady(0.5, mib));
        let advice = &report.containers[0];
        assert_eq!((advice.rolls_out, report.patches.len()), (Some(false), 0));
        assert!(advice.notes[0].contains(why), "{:?}", advice.notes);
    }
}

#[test]
fn a_workload_may_grow_into_the_room_that_another_frees() {
    let objects = [
        workload("StatefulSet", "db", 2, requests("500m", "1Gi")),
        workload("StatefulSet", "old", 2, requests("3", "1Gi")),
    ];
    let report =
        sizing(&objects, |past| past.ran("db-0", (WEEK, 0), |_| 3.0, 500).ran("old-0", (WEEK, 0), |_| 0.1, 500));
    assert_eq!(Vec::from_iter(report.patches.iter().map(|patch| &*patch.name)), ["old", "db"]);
}

#[test]
fn an_autoscaler_gets_a_target_that_scales_at_the_same_use() {
    let report = sizing(&[workload("Deployment", "web", 4, requests("1", "596Mi")), autoscaler(1, 9, 50)], |past| {
        past.steady(0.4, 454)
    });
    assert_eq!(size(&report.containers[0]), Some((405, 596)));
    assert_eq!(
        Vec::from_iter(report.patches.iter().map(|patch| &*patch.kind)),
        ["Deployment", "HorizontalPodAutoscaler"]
    );
    assert_eq!(report.patches[1].patch[0]["value"], 123);
    // That of one replica, which is its minimum.
    assert_eq!(report.freed_per_month, 13.73);
}

#[test]
fn keda_is_patched_and_not_the_autoscaler_that_it_makes() {
    let triggers =
        json!([{"type": "kafka"}, {"type": "cpu", "metricType": "Utilization", "metadata": {"value": "50"}}]);
    let keda =
        object("keda.sh/v1alpha1", "ScaledObject", json!({"scaleTargetRef": {"name": "web"}, "triggers": triggers}));
    let mut made = autoscaler(1, 9, 50);
    made["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "name": "own", "uid": "1"}]);
    let patches = sizing(&[web(requests("1", "1Gi")), keda, made.clone()], |past| past.steady(0.4, 500)).patches;
    assert_eq!(patches[1].patch, json!([{"op": "replace", "path": "/spec/triggers/1/metadata/value", "value": "123"}]));
    assert_eq!(patches.len(), 2);
    assert_eq!(size(&advice(&[web(requests("1", "1Gi")), made], |past| past.steady(0.4, 500))), Some((1000, 646)));
}

#[test]
fn what_a_vertical_autoscaler_manages_is_left_to_it() {
    let objects = |mode| {
        let spec = json!({"targetRef": {"kind": "Deployment", "name": "web"}, "updatePolicy": {"updateMode": mode}});
        [web(requests("2", "4Gi")), object("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", spec)]
    };
    assert_left_alone(&advice(&objects("Initial"), |past| past.steady(0.4, 500)), "VerticalPodAutoscaler own");
    assert_eq!(size(&advice(&objects("Off"), |past| past.steady(0.4, 500))), Some((405, 646)));
}

#[test]
fn a_cron_job_is_sized_by_its_runs_with_their_starts() {
    let job = with(workload("Job", "report", 1, requests("2", "4Gi")), "restartPolicy", "Never".into());
    let cron_job = object(
        "batch/v1",
        "CronJob",
        json!({"schedule": "@daily", "jobTemplate": {"spec": {"template": job["spec"]["template"]}}}),
    );
    let cores = |age| if age <= 600 { 1.0 } else { 0.1 };
    let report = sizing(&[cron_job], |past| {
        (0..7)
            .fold(past, |past, day| past.ran(&format!("own-2901234{day}-x2k9q"), (24 * day + 1, 24 * day), cores, 300))
    });
    assert_eq!(size(&report.containers[0]), Some((1003, 426)));
    assert!(report.patches[0].patch["spec"]["jobTemplate"]["spec"]["template"].is_object());
}

#[test]
fn risks_rank_above_waste_and_an_idle_gpu_is_one() {
    let gpu = json!({"requests": {"cpu": "100m", "memory": "1Gi"}, "limits": {"nvidia.com/gpu": "1"}});
    let idle = Vec::from_iter((0..48).map(|hour| (END - hour * HOUR, 1.0)));
    let report = sizing(&[web(requests("2", "4Gi")), workload("StatefulSet", "model", 1, gpu)], |past| {
        past.steady(0.1, 100).record("model-0", Measure::Gpu, &idle)
    });
    assert_eq!(report.containers[0].risks[0].message, "its GPU was busy in 0 of 48 hours");
}

#[test]
fn a_limit_does_not_fall_below_where_an_autoscaler_acts() {
    let advice =
        advice(&[bounded(["1500m", "1Gi"], ["1500m", "1Gi"]), autoscaler(1, 9, 70)], |past| past.steady(0.1, 300));
    assert_eq!((size(&advice), advice.autoscaler_targets.len()), (Some((1500, 426)), 0));
}

#[test]
fn larger_pods_must_not_let_a_quota_stop_an_autoscaler() {
    let quota = object("v1", "ResourceQuota", json!({"hard": {"requests.memory": "4Gi"}}));
    let advice = advice(&[web(requests("405m", "256Mi")), autoscaler(2, 10, 70), quota], |past| past.steady(0.4, 1000));
    assert_eq!(advice.notes, ["it gets no patch, since quota own would stop its autoscaler at 3 replicas, and not 10"]);
}

#[test]
fn a_new_release_that_uses_more_sets_the_size() {
    let advice = advice(&[web(requests("2", "1Gi"))], |past| {
        past.ran(POD, (WEEK, 4), |_| 0.1, 300).ran("web-7d8f6c5b9-x2k9q", (4, 0), |_| 1.8, 300)
    });
    assert_eq!(size(&advice), Some((1811, 426)));
}

/// A StatefulSet as a cluster has it, with two pods that have this status.
fn shards(status: Value) -> Vec<Value> {
    let mut set = workload("StatefulSet", "db", 2, requests("1", "4Gi"));
    set["metadata"]["uid"] = "db".into();
    let shard = |name: &str| {
        let owner = json!([{"kind": "StatefulSet", "name": "db", "uid": "db", "controller": true}]);
        let metadata = json!({"namespace": "default", "name": name, "uid": name, "labels": {"app": "db"}, "ownerReferences": owner});
        let spec = json!({"nodeName": "n1", "containers": set["spec"]["template"]["spec"]["containers"]});
        json!({"kind": "Pod", "metadata": metadata, "spec": spec, "status": status})
    };
    vec![shard("db-0"), shard("db-1"), set]
}

#[test]
fn a_pod_that_fails_or_has_no_samples_lowers_nothing() {
    let ready = json!({"phase": "Running", "startTime": Time(END - 9 * HOUR), "conditions": [{"type": "Ready", "status": "True"}]});
    assert_left_alone(&advice(&shards(ready), |past| past.ran("db-0", (WEEK, 0), |_| 0.1, 9)), "db-1 has no samples");
    let crashing = json!({"phase": "Running", "containerStatuses": [{"name": "app", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]});
    assert_left_alone(&advice(&shards(crashing), |past| past.ran("db-0", (WEEK, 0), |_| 0.1, 9)), "db-0 is failing");
}

#[test]
fn a_patch_keeps_the_order_of_containers_and_an_init_container_cancels_its_saving() {
    let sidecar =
        json!({"name": "app", "image": "proxy", "restartPolicy": "Always", "resources": requests("1", "1Gi")});
    let first = json!({"name": "first", "image": "certificates", "resources": requests("2", "4Gi")});
    let web = with(
        with(web(json!({})), "initContainers", json!([first, sidecar])),
        "containers",
        json!([{"name": "main", "image": "main"}]),
    );
    let report = sizing(&[web], |past| past.steady(0.1, 100));
    let spec = &report.patches[0].patch["spec"]["template"]["spec"];
    assert_eq!(
        (&spec["initContainers"][0], &spec["initContainers"][1]["name"]),
        (&json!({"name": "first"}), &json!("app"))
    );
    assert_eq!((&spec["containers"], report.freed_per_month), (&Value::Null, 0.0));
}

#[test]
fn replicas_are_counted_though_each_is_scraped_at_its_own_moment() {
    let (world, policies) = world(&[web(requests("1", "1Gi")), autoscaler(1, 9, 70)]);
    let period = Period::ending(Time(END), WEEK * HOUR);
    let mut past = Past(History::new(period, Owners::of(&Subjects::of(&world, &policies, None))));
    for pod in 0..5 {
        let samples = Vec::from_iter((1..9).rev().map(|hour| (END - hour * HOUR + 70 * pod, 0.1)));
        past.record(&format!("web-6b7c9d5f4-{pod:05}"), Measure::Cpu { step: HOUR, since: period.start }, &samples);
    }
    assert_eq!(past.0.peak_replicas(&world.workloads[0].name()), Some(5));
}

#[test]
fn a_rollout_that_borrows_its_template_is_patched_at_the_lender() {
    let reference = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "workloadRef": reference});
    let objects =
        [workload("Deployment", "web", 0, requests("1", "1Gi")), object("argoproj.io/v1alpha1", "Rollout", spec)];
    let report = sizing(&objects, |past| past.ran("own-6b7c9d5f4-x2k9q", (WEEK, 0), |_| 0.1, 100));
    assert_eq!(Vec::from_iter(report.patches.iter().map(|own| (&*own.kind, &*own.name))), [("Deployment", "web")]);
    assert_eq!(report.containers.len(), 1);
}

#[test]
fn daily_summaries_give_the_sizes_that_their_samples_do() {
    let objects = [web(requests("2", "2Gi"))];
    let cores = |age: i64| 0.2 + 0.1 * ((age / 300 * 7919 % 100) as f64 / 100.0);
    let from_samples = advice(&objects, |past| past.ran(POD, (WEEK, 0), cores, 500));
    let from_summaries = advice(&objects, |past| {
        let workload = WorkloadName { namespace: "default".into(), kind: "Deployment".into(), name: "web".into() };
        let (mut days, start) = (BTreeMap::new(), END - WEEK * HOUR);
        for time in (start + 300..=END).step_by(300) {
            let (millicores, started) = (1000.0 * cores(time - start), Some(Time(start)));
            let reading = Reading {
                pod: &POD.into(),
                time: Time(time),
                seconds: 300,
                millicores,
                memory_bytes: 500 * MIB,
                started,
            };
            days.entry(time / DAY).or_insert_with(|| Summary::new(workload.clone(), "app".into())).add(&reading);
        }
        for (day, summary) in days {
            past.0.add_summary(day, &serde_json::from_value(json!(summary.abridged())).unwrap());
        }
        past
    });
    assert_eq!(from_summaries.recommended, from_samples.recommended);
    assert_eq!((from_summaries.hours_of_history, from_summaries.reason), (168, None));
}

#[test]
fn a_kill_raises_the_limit_once_if_it_is_known_when_that_was_done() {
    let (world, policies) = world(&[web(json!({"limits": {"memory": "1000Mi"}}))]);
    let subjects = Subjects::of(&world, &policies, None);
    let mut past = Past(History::new(Period::ending(Time(END), WEEK * HOUR), Owners::of(&subjects)));
    past.steady(0.1, 300).record(POD, Measure::OomKills, &[(END - 10 * HOUR, 1.0)]);
    let limit_if_raised = |hours_ago: i64| {
        let mut subject = subjects.iter().next().unwrap().clone();
        subject.raised.insert("memory".into(), Time(END - hours_ago * HOUR));
        let advice = advise(&subject, &past.0, &policies, &Settings::default()).remove(0);
        advice.recommended_limits.unwrap_or(advice.current_limits).memory_bytes
    };
    assert_eq!([20, 9].map(limit_if_raised), [Some(1250 * MIB), Some(1000 * MIB)]);
}
