use crate::Release;
use crate::testing::{Scenario, ask};

/// An image is worth its size times the share of nodes that have it. With one container, 23 MiB of worth scores 0 and
/// 1000 MiB scores 100, so 500 MiB scores 100 * (500 - 23) / (1000 - 23) = 48.
#[test]
fn scores_the_worth_of_the_images_that_a_node_has() {
    Scenario::of("ImageLocality")
        .define("$1000Mi", "sizeBytes: 1048576000")
        .define("$app", "{names: ['app:1', 'app:latest', 'host:5000/app:latest'], $1000Mi}")
        .given("image: 'app:1'; Node a, images: [$app]; Node b")
        .check(
            ask::scores,
            &[
                ("on one node of two", "", "a=48 b=0"),
                ("on both", "Node b, images: [$app]", "a=100 b=100"),
                ("on one node of four", "Node c; Node d", "a=23 b=0 c=0 d=0"),
                ("another tag", "image: 'app:2'", "a=0 b=0"),
                ("no tag means latest", "image: app", "a=48 b=0"),
                ("a registry's port is no tag", "image: 'host:5000/app'", "a=48 b=0"),
                ("negligible", "Node a, images: [{names: ['app:1'], sizeBytes: 40000000}]", "a=0 b=0"),
                ("huge", "Node a, images: [{names: ['app:1'], sizeBytes: 9000000000}]", "a=100 b=0"),
                ("each container raises the top", "initContainers: [{image: other}]", "a=24 b=0"),
                ("init containers add their worth", "initContainers: [{image: app}]", "a=49 b=0"),
                ("listed twice, counted once", "Node a, images: [$app, $app]", "a=48 b=0"),
                ("the first node's size holds", "Node b, images: [{names: ['app:1'], sizeBytes: 1}]", "a=100 b=100"),
                ("a node drops it", "Node b, images: [$app]; then; Node b, images: []", "a=48 b=0"),
                (
                    "its size goes with it",
                    "then; Node a, images: [{names: ['app:1'], sizeBytes: 524288000}]",
                    "a=23 b=0",
                ),
                ("no node has any image", "Node a, images: []", "a=0 b=0"),
            ],
        );
}

#[test]
fn image_volumes_count_from_1_36_and_raise_the_top_from_1_37() {
    let scenario = Scenario::of("ImageLocality")
        .given("Node a, images: [{names: ['model:1'], sizeBytes: 1048576000}]; Node b")
        .given("volumes: [{name: weights, image: {reference: 'model:1'}}]");
    for (release, expected) in [(Release::V1_35, "a=0 b=0"), (Release::V1_36, "a=48 b=0"), (Release::V1_37, "a=24 b=0")]
    {
        scenario.clone().in_release(release).check(ask::scores, &[(&release.to_string(), "", expected)]);
    }
}
