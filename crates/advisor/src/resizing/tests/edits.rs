//! What follows a change that somebody else makes: to the template, the policy or the autoscalers.

use super::*;

#[test]
fn a_new_pod_shrinks_once_it_has_started_but_a_new_release_is_tried_anew() {
    let mut cluster = shrunk(Mode::InPlace);
    cluster.add_pod();
    cluster.after(599);
    assert_eq!(cluster.mib(), [750, 750, 750, 1000]);
    cluster.after(1);
    assert_eq!(cluster.mib(), [750; 4]);

    cluster.workload.release = "next".into();
    cluster.roll_out(cluster.workload.template.clone());
    cluster.after(0);
    cluster.after(HOUR);
    assert_eq!(cluster.mib(), [1000; 4]);
}

#[test]
fn growth_in_place_outlives_a_release_and_reaches_a_template_that_may_be_changed() {
    for (mode, in_template) in [(Mode::InPlace, 1000), (Mode::Template, 1250)] {
        let mut cluster = oversized(mode);
        cluster.advice = None;
        cluster.kill(0);
        cluster.after(0);
        cluster.workload.release = "next".into();
        cluster.roll_out(cluster.workload.template.clone());
        cluster.after(0);
        cluster.after(HOUR);
        assert_eq!((cluster.mib(), &cluster.workload.template), (vec![1250; 3], &sizes(resources(1000, in_template))));
    }
}

#[test]
fn it_does_not_fight_whoever_edits_the_template() {
    let mut cluster = shrunk(Mode::Template);
    cluster.roll_out(sizes(resources(1000, 1000)));
    assert_eq!(cluster.after(0).state, State::OnHold);

    let mut cluster = shrunk(Mode::InPlace);
    cluster.roll_out(sizes(resources(1000, 3000)));
    cluster.after(0);
    assert_eq!((cluster.after(HOUR).state, cluster.mib()), (State::Settled, vec![3000; 3]));
    assert_eq!(cluster.undo(true), Err(UndoError::NotResized));

    let mut cluster = oversized(Mode::Template);
    cluster.workload.revision = Some("1".into());
    cluster.after(0);
    cluster.workload.revision = Some("3".into());
    assert_eq!(cluster.after(0).message, "somebody undid its rollout");
}

#[test]
fn a_change_is_taken_back_when_its_policy_goes() {
    let mut cluster = oversized(Mode::InPlace);
    cluster.after(0);
    cluster.policy = None;
    cluster.after(0);
    assert_eq!((cluster.mib(), &cluster.journal().hold), (vec![1000; 3], &None));
}

#[test]
fn a_new_bound_or_autoscaler_ends_a_change_and_spares_new_pods() {
    let edits: [fn(&mut Pretend); 3] = [
        |cluster| cluster.spec().min_allowed = from_value(json!({"memory": "1000Mi"})).unwrap(),
        |cluster| cluster.spec().resources = vec![ResourceName::Cpu],
        |cluster| cluster.advice.as_mut().unwrap().managed_elsewhere = vec![("app".into(), ResourceName::Memory)],
    ];
    for edit in edits {
        let mut cluster = oversized(Mode::InPlace);
        cluster.after(0);
        edit(&mut cluster);
        cluster.after(HOUR);
        assert_eq!(cluster.mib(), [1000; 3]);

        let mut cluster = shrunk(Mode::InPlace);
        edit(&mut cluster);
        cluster.add_pod();
        cluster.after(HOUR);
        assert_eq!(cluster.mib(), [750, 750, 750, 1000]);
    }
}

#[test]
fn a_release_that_does_not_roll_out_leaves_no_pod_small() {
    let mut cluster = shrunk(Mode::InPlace);
    (cluster.workload.release, cluster.workload.is_rolling, cluster.workload.rolls_out_by_itself) =
        ("next".into(), true, false);
    cluster.after(0);
    assert_eq!(cluster.mib(), [1000; 3]);
}

#[test]
fn an_edit_of_the_cpu_keeps_the_growth_of_the_memory() {
    let mut cluster = oversized(Mode::InPlace);
    cluster.kill(0);
    cluster.after(0);
    cluster.roll_out(sizes(resources(1100, 1000)));
    cluster.after(0);
    assert_eq!(cluster.pods[0].sizes, sizes(resources(1100, 1250)));
}

#[test]
fn an_undo_goes_back_one_change_or_all_and_holds() {
    let mut cluster = shrunk(Mode::InPlace);
    cluster.advise(resources(200, 300));
    for seconds in [DAY, HOUR, HOUR] {
        cluster.after(seconds);
    }
    assert_eq!(cluster.mib(), [563; 3]);
    assert_eq!((cluster.undo(false), cluster.mib()), (Ok(()), vec![750; 3]));
    assert_eq!(cluster.undo(false), Err(UndoError::NoPrevious));
    assert_eq!((cluster.undo(true), cluster.mib()), (Ok(()), vec![1000; 3]));
    cluster.kill(0);
    assert_eq!((cluster.after(0).state, cluster.mib()), (State::OnHold, vec![1000; 3]));
}

#[test]
fn an_edit_that_does_not_roll_out_leaves_no_pod_small() {
    let edited = || {
        let mut cluster = shrunk(Mode::InPlace);
        (cluster.workload.template, cluster.workload.is_rolling) = (sizes(resources(1100, 1000)), true);
        cluster
    };
    let mut stuck = edited();
    stuck.after(0);
    stuck.kill(1);
    stuck.after(0);
    assert_eq!(stuck.mib(), [750, 1000, 750]);
    (stuck.workload.template, stuck.workload.is_rolling) = (sizes(resources(1000, 1000)), false);
    stuck.after(0);
    assert_eq!(stuck.mib(), [1000; 3]);

    let mut abandoned = edited();
    abandoned.policy = None;
    assert_eq!((abandoned.undo(true), abandoned.mib()), (Ok(()), vec![1000; 3]));
    assert_eq!(abandoned.workload.template, sizes(resources(1100, 1000)));
}

#[test]
fn a_release_that_brings_the_first_size_back_is_no_undo() {
    let mut cluster = shrunk(Mode::Template);
    cluster.workload.release = "next".into();
    cluster.roll_out(sizes(resources(1000, 1000)));
    cluster.after(0);
    cluster.kill(0);
    cluster.after(0);
    assert_eq!((cluster.mib(), &cluster.journal().hold), (vec![1250; 3], &None));
}

#[test]
fn a_change_of_mode_writes_no_size_that_the_policy_forbids() {
    for (least, expected) in [("500Mi", 750), ("900Mi", 1000)] {
        let mut cluster = shrunk(Mode::InPlace);
        cluster.spec().mode = Mode::Template;
        cluster.spec().min_allowed = from_value(json!({"memory": least})).unwrap();
        cluster.after(0);
        assert_eq!(
            (cluster.mib(), &cluster.workload.template),
            (vec![expected; 3], &sizes(resources(expected, expected)))
        );
    }
}

#[test]
fn what_a_vertical_autoscaler_does_to_a_pod_stands() {
    let mut cluster = shrunk(Mode::InPlace);
    cluster.advice.as_mut().unwrap().is_left_alone = true;
    cluster.pods[0].sizes = sizes(resources(200, 400));
    cluster.kill(1);
    cluster.after(0);
    assert_eq!((cluster.mib(), &cluster.journal().hold), (vec![400, 750, 750], &None));
}

#[test]
fn harm_after_a_change_of_mode_takes_the_size_back_with_the_template() {
    let mut cluster = shrunk(Mode::InPlace);
    cluster.spec().mode = Mode::Template;
    cluster.after(0);
    cluster.kill(0);
    assert_eq!(cluster.after(0).state, State::OnHold);
    cluster.record(Entry { journal: Journal { hold: None, ..cluster.journal().clone() }, template: None });
    cluster.after(HOUR);
    assert_eq!((cluster.mib(), &cluster.workload.template), (vec![1000; 3], &sizes(resources(1000, 1000))));
}

#[test]
fn an_edit_of_the_cpu_does_not_forget_the_first_memory() {
    let mut cluster = shrunk(Mode::Template);
    cluster.roll_out(sizes(resources(1100, 750)));
    cluster.after(0);
    assert_eq!((cluster.undo(true), &cluster.workload.template), (Ok(()), &sizes(resources(1100, 1000))));
}

#[test]
fn an_edit_that_drops_the_limit_leaves_no_pod_small_and_a_default_limit_still_grows() {
    let mut cluster = shrunk(Mode::InPlace);
    cluster.workload.template = sizes(json!({"requests": {"cpu": "1", "memory": "1000Mi"}}));
    (cluster.workload.is_rolling, cluster.workload.rolls_out_by_itself) = (true, false);
    cluster.after(0);
    assert_eq!(cluster.mib(), [1000; 3]);

    // They are as a LimitRange makes the new pods, too.
    cluster.workload.is_rolling = false;
    cluster.after(HOUR);
    cluster.kill(0);
    cluster.after(0);
    assert_eq!(cluster.mib(), [1250; 3]);
}
