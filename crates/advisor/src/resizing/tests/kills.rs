//! What follows an OOM kill.

use super::*;

#[test]
fn a_kill_grows_all_pods_at_once_in_any_window_and_only_once_and_not_for_ever() {
    let mut cluster = oversized(Mode::InPlace);
    cluster.spec().maintenance_windows = never_open();
    cluster.kill(0);
    cluster.after(0);
    cluster.after(60);
    assert_eq!(cluster.mib(), [1250; 3]);
    for _ in 0..9 {
        cluster.kill(1);
        cluster.after(0);
    }
    cluster.is_held_back("at the most that the policy allows");
    assert_eq!(cluster.mib(), [4000; 3]);
}

#[test]
fn a_kill_long_after_shrinking_brings_the_first_memory_back() {
    for mode in [Mode::InPlace, Mode::Template] {
        let mut cluster = shrunk(mode);
        cluster.after(20 * DAY);
        cluster.kill(0);
        assert_eq!((cluster.after(0).state, cluster.mib()), (State::OnHold, vec![1000; 3]));
        cluster.add_pod();
        cluster.after(0);
        cluster.kill(1);
        cluster.after(0);
        assert_eq!(cluster.mib(), [1250; 4], "a hold after shrinking lets it grow");
    }
}

#[test]
fn a_kill_of_a_pod_that_is_still_large_ends_the_shrinking_and_grows_all() {
    let mut cluster = oversized(Mode::InPlace);
    cluster.after(0);
    cluster.kill(0);
    cluster.after(0);
    assert_eq!(cluster.mib(), [1250; 3]);

    let mut cluster = shrunk(Mode::InPlace);
    cluster.add_pod();
    cluster.kill(3);
    cluster.after(0);
    assert_eq!(cluster.mib(), [1250; 4]);
}

#[test]
fn a_crash_long_after_shrinking_brings_the_first_memory_back() {
    let mut cluster = shrunk(Mode::InPlace);
    cluster.kill(0);
    (cluster.pods[0].deaths[0].is_oom_kill, cluster.pods[0].is_ready) = (false, false);
    assert_eq!(
        (cluster.after(0).message, cluster.mib()),
        ("app of web-1 exited, and is not ready".into(), vec![1000; 3])
    );
}

#[test]
fn a_pod_that_cannot_get_its_size_is_told_of_and_takes_nothing_from_the_others() {
    let mut cluster = oversized(Mode::InPlace);
    cluster.kill(0);
    (0..3).for_each(|_| assert!(cluster.step().is_none()));
    cluster.kubelet_says = Some("Deferred");
    cluster.after(0);
    assert_eq!(cluster.after(301).message, "web-3 has yet to get its size, since its resize is Deferred: no room");
    cluster.kill(0);
    cluster.after(0);
    assert_eq!(cluster.mib(), [1563; 3]);

    let mut cluster = oversized(Mode::InPlace);
    cluster.after(0);
    cluster.kubelet_says = Some("Deferred");
    cluster.kill(2);
    assert!(
        cluster.after(0).message.ends_with("and web-3 has yet to get its size, since its resize is Deferred: no room")
    );
}

#[test]
fn growth_that_is_being_written_into_the_template_is_never_taken_for_shrinking() {
    type Event = fn(&mut Pretend);
    let events: [(Event, i64); 3] = [
        (|cluster| cluster.policy = None, 1250),
        (
            |cluster| {
                cluster.pods[0].deaths = vec![Death { container: "app".into(), time: cluster.now, is_oom_kill: false }]
            },
            1250,
        ),
        (|cluster| cluster.kill(0), 1563),
    ];
    for (event, expected) in events {
        let mut cluster = oversized(Mode::Template);
        cluster.advice = None;
        cluster.kill(0);
        cluster.after(0);
        cluster.workload.is_complete = false;
        assert_eq!(cluster.after(HOUR).state, State::Changing);
        event(&mut cluster);
        cluster.after(1);
        assert_eq!((cluster.mib(), &cluster.workload.template), (vec![expected; 3], &sizes(resources(1000, 1250))));
        assert_eq!(cluster.journal().hold, None);
    }
}

#[test]
fn a_kill_at_a_lowered_size_holds_the_workload_even_if_it_cannot_grow() {
    let mut cluster = shrunk(Mode::InPlace);
    cluster.add_pod();
    cluster.now.0 += HOUR;
    cluster.kill(0);
    cluster.step();
    // Its growth is never proved, and somebody deletes the killed pod.
    assert!(matches!(cluster.with_situation(|situation| situation.next_step()), Step::Begin { is_urgent: true, .. }));
    cluster.pods.remove(0);
    assert_eq!((cluster.after(HOUR).state, cluster.mib()), (State::OnHold, vec![750, 750, 1000]));
}

#[test]
fn the_pod_that_was_killed_last_grows_first() {
    let mut cluster = oversized(Mode::InPlace);
    cluster.kill(0);
    cluster.kill(2);
    (0..2).for_each(|_| assert!(cluster.step().is_none()));
    assert_eq!(cluster.mib(), [1000, 1000, 1250]);
}

#[test]
fn a_request_with_no_limit_does_not_grow_for_ever() {
    let mut cluster = Pretend::new(&json!({"requests": {"memory": "1000Mi"}}), 1, START);
    cluster.policy = Some(Spec { mode: Mode::InPlace, ..Spec::default() });
    for _ in 0..9 {
        cluster.kill(0);
        cluster.after(0);
    }
    assert_eq!(cluster.pods[0].sizes, sizes(json!({"requests": {"memory": "4000Mi"}})));
}

#[test]
fn memory_can_be_restored_without_the_cpu() {
    let pod = shrunk(Mode::InPlace).pods.remove(0);
    let alone =
        |cpu, mib| PodResize { pod: pod.clone(), size: sizes(resources(cpu, mib)) }.memory_alone().map(|own| own.size);
    assert_eq!(
        [alone(1000, 1000), alone(750, 1000), alone(1000, 500)],
        [Some(sizes(resources(750, 1000))), None, None]
    );
}

#[test]
fn the_kill_of_an_init_container_is_told_of_and_is_no_harm() {
    let ended = |name, reason| json!({"name": name, "state": {"terminated": {"reason": reason, "finishedAt": START}}});
    let statuses = [ended("fetch", "Completed"), ended("migrate", "OOMKilled")];
    let pod = Pod::read(json!({"status": {"initContainerStatuses": statuses}}).to_string().as_bytes()).unwrap();
    assert_eq!((pod.last_kill().map(|kill| &*kill.container), pod.deaths.len()), (Some("migrate"), 0));
}
