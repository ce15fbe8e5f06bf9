mod edits;
mod kills;

use saihai_economy::history::{DAY, HOUR};
use saihai_history::Throttled;
use saihai_objects::Time;
use serde_json::{Value, from_value, json};

use super::pretend::Pretend;
use super::replay::{Trace, replay};
use super::*;
use crate::api::{Mode, ResourceName, Spec, State, Window};

const START: Time = Time(1_800_000_000);
const MIB: i64 = 1 << 20;

/// Memory's limit equals its request.
fn resources(millicores: i64, mib: i64) -> Value {
    let memory = format!("{mib}Mi");
    json!({"requests": {"cpu": format!("{millicores}m"), "memory": memory}, "limits": {"memory": memory}})
}

fn sizes(resources: Value) -> Sizes {
    from_value(json!({"app": resources})).unwrap()
}

/// Three pods of one CPU and 1000 MiB, which need 200m and 300 MiB.
fn oversized(mode: Mode) -> Pretend {
    let mut cluster = Pretend::new(&resources(1000, 1000), 3, START);
    cluster.policy = Some(Spec { mode, ..Spec::default() });
    cluster.advise(resources(200, 300));
    cluster
}

/// After one whole step.
fn shrunk(mode: Mode) -> Pretend {
    let mut cluster = oversized(mode);
    for seconds in [0, HOUR, 1, HOUR] {
        cluster.after(seconds);
    }
    assert_eq!((cluster.mib(), cluster.journal().change()), (vec![750; 3], None));
    cluster
}

impl Pretend {
    fn advise(&mut self, wanted: Value) {
        let given = self.with_situation(|situation| situation.size());
        self.advice = Some(Advice { given, wanted: sizes(wanted), sees_throttling: true, ..Advice::default() });
    }

    fn spec(&mut self) -> &mut Spec {
        self.policy.as_mut().unwrap()
    }

    fn journal(&self) -> &Journal {
        self.workload.journal().unwrap()
    }

    fn mib(&self) -> Vec<i64> {
        self.pods.iter().map(|pod| pod.sizes.get(&("app".into(), ResourceName::Memory)).limit.unwrap() / MIB).collect()
    }

    fn kill(&mut self, pod: usize) {
        self.now.0 += 10;
        self.pods[pod].deaths = vec![Death { container: "app".into(), time: self.now, is_oom_kill: true }];
    }

    fn undo(&mut self, to_original: bool) -> Result<(), UndoError> {
        self.record(self.journal().undone(&self.workload.template, to_original, self.now)?);
        self.after(0);
        Ok(())
    }

    #[track_caller]
    fn is_held_back(&mut self, why: &str) {
        let (before, standing) = (self.mib(), self.after(0));
        assert!(standing.state == State::HeldBack && standing.message.contains(why), "{standing:?}");
        assert_eq!(self.mib(), before);
    }
}

fn never_open() -> Vec<Window> {
    vec![Window { start: "01:00".into(), end: "01:01".into(), ..Window::default() }]
}

#[test]
fn nothing_is_written_without_a_policy_that_asks_for_it() {
    let mut cluster = oversized(Mode::Recommend);
    cluster.kill(0);
    assert_eq!(cluster.step().unwrap().message, "app cpu 1 → 200m, app memory 1000Mi → 300Mi");
    cluster.policy = None;
    assert_eq!(cluster.step().unwrap().state, State::Settled);
}

#[test]
fn one_pod_shrinks_by_a_step_then_the_rest_and_the_next_step_waits_for_a_day() {
    let mut cluster = oversized(Mode::InPlace);
    assert_eq!((cluster.after(0).state, cluster.mib()), (State::Changing, vec![1000, 1000, 750]));
    cluster.after(HOUR - 1);
    assert_eq!(cluster.mib(), [1000, 1000, 750]);
    cluster.after(1);
    assert_eq!((cluster.mib(), &cluster.workload.template), (vec![750; 3], &sizes(resources(1000, 1000))));
    cluster.after(HOUR);
    cluster.advise(resources(200, 300));
    cluster.is_held_back("it rests until");
    cluster.after(DAY);
    assert_eq!(cluster.mib(), [750, 750, 563]);
}

#[test]
fn a_template_changes_only_after_one_pod_has_done_well_and_an_undo_gives_back_its_very_text() {
    let mut cluster = Pretend::new(&json!({"limits": {"memory": "1000Mi"}}), 2, START);
    let original = cluster.workload.template.clone();
    cluster.policy = Some(Spec { mode: Mode::Template, ..Spec::default() });
    cluster.advise(resources(200, 300));
    cluster.after(0);
    assert_eq!((cluster.mib(), &cluster.workload.template), (vec![1000, 750], &original));
    cluster.after(HOUR);
    assert_eq!(
        cluster.workload.template,
        sizes(json!({"requests": {"memory": "750Mi"}, "limits": {"memory": "750Mi"}}))
    );
    cluster.undo(false).unwrap();
    assert_eq!((cluster.mib(), &cluster.workload.template), (vec![1000; 2], &original));
}

#[test]
fn any_harm_at_any_stage_restores_the_size_and_holds_the_workload() {
    type Harm = fn(&mut Pretend);
    let harms: [(Harm, &str); 5] = [
        (|cluster| cluster.kill(2), "was OOM-killed"),
        (
            |cluster| {
                cluster.pods[2].deaths = vec![Death { container: "app".into(), time: cluster.now, is_oom_kill: false }]
            },
            "restarted",
        ),
        (|cluster| (cluster.pods[2].is_ready, cluster.now.0) = (false, cluster.now.0 + 601), "read"),
        (
            |cluster| {
                let pod = &mut cluster.pods[2];
                (pod.is_evicted_for_memory, pod.ready_changed) = (true, cluster.now);
            },
            "evicted",
        ),
        (
            |cluster| {
                let since = cluster.journal().change().unwrap().since;
                cluster.throttling =
                    Some(Throttling { since, checked: cluster.now, found: Some("it was throttled".into()) });
            },
            "throttled",
        ),
    ];
    for (harm, cause) in harms {
        for (mode, hours) in [(Mode::InPlace, 0), (Mode::InPlace, 1), (Mode::Template, 0), (Mode::Template, 1)] {
            let mut cluster = oversized(mode);
            cluster.after(0);
            cluster.after(hours * HOUR);
            harm(&mut cluster);
            let standing = cluster.after(1);
            assert!(
                standing.state == State::OnHold && standing.message.contains(cause),
                "{mode:?} {hours}: {standing:?}"
            );
            cluster.after(30 * DAY);
            assert_eq!((cluster.mib(), &cluster.workload.template), (vec![1000; 3], &sizes(resources(1000, 1000))));
        }
    }
}

#[test]
fn an_infeasible_resize_is_taken_back_at_once_and_a_deferred_one_after_a_while() {
    for (reason, patience) in [("Infeasible", 0), ("Deferred", 301)] {
        let mut cluster = oversized(Mode::InPlace);
        cluster.advise(resources(1000, 2000));
        cluster.kubelet_says = Some(reason);
        cluster.after(0);
        if patience > 0 {
            assert_eq!((cluster.after(patience - 1).state, cluster.mib()), (State::Changing, vec![2000; 3]));
        }
        assert!(cluster.after(1).message.contains(reason));
        assert_eq!((cluster.mib(), cluster.journal().may_grow()), (vec![1000; 3], false));
    }
}

#[test]
fn it_says_what_holds_a_change_back() {
    type Hindrance = fn(&mut Pretend);
    let hindrances: [(Hindrance, &str); 7] = [
        (|cluster| cluster.workload.owner = Some("Argo CD".into()), "Argo CD would undo"),
        (|cluster| cluster.workload.rolls_out_by_itself = false, "paused"),
        (|cluster| cluster.workload.is_rolling = true, "rolling out"),
        (|cluster| cluster.spec().maintenance_windows = never_open(), "no maintenance window"),
        (|cluster| cluster.pods[0].is_ready = false, "web-1 has not been ready"),
        (|cluster| cluster.pods[0].sizes = sizes(resources(900, 1000)), "web-1 has another size"),
        (
            |cluster| cluster.pods[0].needs_restart = ResourceName::BOTH.map(|own| ("app".into(), own)).into(),
            "would restart",
        ),
    ];
    for (hinder, why) in hindrances {
        let mut cluster = oversized(Mode::Template);
        hinder(&mut cluster);
        cluster.is_held_back(why);
    }
    let mut forced = oversized(Mode::Template);
    (forced.workload.owner, forced.spec().force) = (Some("Argo CD".into()), true);
    assert_eq!(forced.after(0).state, State::Changing);
}

#[test]
fn small_differences_and_the_bounds_stop_a_move() {
    let goal = |wanted: Value, edit: fn(&mut Spec)| {
        let mut cluster = oversized(Mode::InPlace);
        cluster.advise(wanted);
        edit(cluster.spec());
        cluster.with_situation(|situation| situation.goal())
    };
    assert_eq!(goal(resources(860, 1090), |_| {}), None);
    let at_least = |spec: &mut Spec| spec.min_allowed = from_value(json!({"cpu": "500m", "memory": "2Gi"})).unwrap();
    assert_eq!(goal(resources(200, 300), at_least), Some(sizes(resources(500, 1000))));
    let at_most = |spec: &mut Spec| spec.max_allowed = from_value(json!({"cpu": "500m", "memory": "1500Mi"})).unwrap();
    assert_eq!(goal(resources(3000, 3000), at_most), Some(sizes(resources(1000, 1500))));
    assert_eq!(
        goal(resources(200, 300), |spec| spec.resources = vec![ResourceName::Cpu]),
        Some(sizes(resources(200, 1000)))
    );
}

#[test]
fn a_cpu_limit_falls_only_under_the_eyes_of_prometheus() {
    let guaranteed =
        |cpu: &str| json!({"limits": {"cpu": cpu, "memory": "1000Mi"}, "requests": {"cpu": cpu, "memory": "1000Mi"}});
    let mut cluster = Pretend::new(&guaranteed("6"), 2, START);
    cluster.policy = Some(Spec { mode: Mode::InPlace, ..Spec::default() });
    cluster.advise(guaranteed("1"));
    cluster.advice.as_mut().unwrap().sees_throttling = false;
    cluster.is_held_back("no history would show throttling");
    cluster.advise(guaranteed("1"));
    cluster.after(0);
    assert!(cluster.after(DAY).message.contains("waiting for Prometheus"));
    cluster.throttling = Some(Throttling { since: START, checked: cluster.now, found: None });
    cluster.after(0);
    assert_eq!(cluster.pods[0].sizes, sizes(guaranteed("5")));
}

#[test]
fn throttling_is_new_only_if_the_hour_before_had_much_less() {
    let cluster = oversized(Mode::InPlace);
    let is_new = |before: f64, after: f64| {
        let shares = vec![(START.0 - 60, before), (START.0 + 60, after)];
        let series = [Throttled { pod: "web-1".into(), container: "app".into(), shares }];
        Throttling::judge(&series, &Vec::from_iter(&cluster.pods), &cluster.workload.template, START, START)
            .found
            .is_some()
    };
    assert_eq!([is_new(0.0, 0.3), is_new(0.25, 0.3), is_new(0.0, 0.2)], [true, false, false]);
}

#[test]
fn owners_are_told_by_their_marks_and_a_copied_journal_is_not_its_own() {
    let read = |metadata: Value| {
        let object = json!({"metadata": metadata, "spec": {"selector": {}, "template": {"spec": {}}}});
        Workload::read("Deployment", object.to_string().as_bytes()).unwrap()
    };
    for (metadata, owner) in [
        (json!({"annotations": {"argocd.argoproj.io/tracking-id": "a"}}), Some("Argo CD")),
        (json!({"managedFields": [{"manager": "argocd-controller"}]}), Some("Argo CD")),
        (
            json!({"labels": {"helm.toolkit.fluxcd.io/name": "a"}, "annotations": {"meta.helm.sh/release-name": "a"}}),
            Some("Flux"),
        ),
        (json!({"ownerReferences": [{"kind": "Kafka", "name": "events"}]}), Some("Kafka events")),
        (json!({"annotations": {"meta.helm.sh/release-name": "a"}}), None),
    ] {
        assert_eq!(read(metadata).owner.as_deref(), owner);
    }
    let with_journal = |text: &str| read(json!({"uid": "copy", "annotations": {ANNOTATION: text}})).journal;
    assert_eq!(with_journal(&json!(Journal::new("first".into())).to_string()), Ok(None));
    assert!(with_journal(r#"{"version": 2}"#).unwrap_err().contains("version 2"));
}

#[test]
fn sizes_do_not_flap_under_noisy_and_shifting_usage() {
    let mut resizes = 0;
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut series = |usual: f64| {
            let levels = Vec::from_iter((0..10).map(|_| usual * (0.5 + 1.5 * random.f64())));
            Vec::from_iter(
                (0..40 * 24).map(|hour| (hour * HOUR, levels[hour as usize / 96] * (0.7 + 0.6 * random.f64()))),
            )
        };
        let outcome = replay(&Trace { step: HOUR, cpu: series(0.5), memory: series(1e9) }, 6 * HOUR, seed);
        assert_eq!(outcome.flaps(), 0, "seed {seed}: {outcome:?}");
        assert!(
            outcome.resizes.len() < outcome.recommendations && outcome.weeks > 5.0 && outcome.start == 0,
            "seed {seed}: {outcome:?}"
        );
        resizes += outcome.resizes.len();
    }
    assert!(resizes > 12);
}
