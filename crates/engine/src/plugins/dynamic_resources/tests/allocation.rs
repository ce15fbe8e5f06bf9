//! Which devices a claim gets.

use saihai_objects::ResourceClaim;

use super::{exactly, requests, three_gpus};
use crate::testing::{Trial, ask};

/// Each request with its device, as in `r=g0 r=g1`, or the decision if the pod does not fit.
pub fn devices(trial: &mut Trial) -> String {
    let decision = ask::decision(trial);
    if decision != "on a" {
        return decision;
    }
    let reserved = trial.placement().reservation.objects;
    let allocations = reserved.iter().filter_map(|object| object.get::<ResourceClaim>()?.status.allocation.as_ref());
    let results = allocations.flat_map(|allocation| &allocation.devices.results);
    results.map(|result| format!("{}={}", result.request, result.device)).collect::<Vec<_>>().join(" ")
}

fn many_devices(count: usize) -> String {
    format!("ResourceSlice local, devices: [{}];", crate::join((0..count).map(|n| format!("{{name: g{n}}}"))))
}

#[test]
fn takes_the_first_free_devices_that_suit() {
    three_gpus().define("$all", "allocationMode: All").define("$taken", "ResourceClaim other, $holdsG0").check(
        devices,
        &[
            ("one by default", "", "r=g0"),
            ("a count", &exactly("allocationMode: ExactCount, count: 3"), "r=g0 r=g1 r=g2"),
            ("too many", &exactly("count: 4"), "$cannot"),
            ("the request's selector", &exactly("count: 2, $big"), "r=g0 r=g2"),
            ("the class's", "DeviceClass gpu, $small", "r=g1"),
            ("both", &(exactly("$big") + "DeviceClass gpu, $small"), "$cannot"),
            ("another claim holds one", "$taken", "r=g1"),
            (
                "an earlier pod has taken one",
                "ResourceClaim other, devices: {requests: [$one]};
                 Pod q, resourceClaims: [{resourceClaimName: other}]; place Pod q",
                "r=g1",
            ),
            ("two requests", &requests("$one, {name: s, exactly: {$gpu}}"), "r=g0 s=g1"),
            ("it backtracks", &requests("$one, {name: s, exactly: {$gpu, count: 2, $big}}"), "r=g1 s=g0 s=g2"),
            (
                "two claims",
                "resourceClaims: [{resourceClaimName: gpus}, {resourceClaimName: more}];
                 ResourceClaim more, devices: {requests: [$one]}",
                "r=g0 r=g1",
            ),
            (
                "one claim, named twice",
                "resourceClaims: [{resourceClaimName: gpus}, {resourceClaimName: gpus}]",
                "r=g0",
            ),
            ("All", &exactly("allocationMode: All, $big"), "r=g0 r=g2"),
            ("All, and one more", &requests("{name: s, exactly: {$gpu, $all, $big}}, $one"), "s=g0 s=g2 r=g1"),
            ("All must be free", &(exactly("allocationMode: All") + "$taken"), "$cannot"),
            (
                "the last of them too",
                &requests("{name: s, exactly: {$gpu, $small}}, {name: r, exactly: {$gpu, $all}}"),
                "$cannot",
            ),
            ("All needs a match", &(exactly("allocationMode: All, $big") + "DeviceClass gpu, $small"), "$cannot"),
        ],
    );
}

#[test]
fn first_available_takes_the_first_alternative_that_lets_all_be_met() {
    let either =
        |first: &str| format!("{{name: r, firstAvailable: [{{name: best, $gpu, {first}}}, {{name: any, $gpu}}]}}");
    three_gpus().check(
        devices,
        &[
            ("the first", &requests(&either("count: 2, $big")), "r/best=g0 r/best=g2"),
            ("the second", &requests(&either("count: 3, $big")), "r/any=g0"),
            (
                "for a later request's sake",
                &requests(&(either("count: 3") + ", {name: s, exactly: {$gpu}}")),
                "r/any=g0 s=g1",
            ),
            (
                "after All",
                &requests(&(either("allocationMode: All") + ", {name: s, exactly: {$gpu}}")),
                "r/any=g0 s=g1",
            ),
        ],
    );
}

#[test]
fn first_available_needs_its_gate() {
    three_gpus().with_gate(crate::Gate::DraPrioritizedList, false).check(
        ask::decision,
        &[
            ("exactly", &requests("$one"), "on a"),
            (
                "firstAvailable",
                &requests("{name: r, firstAvailable: [{name: any, $gpu}]}"),
                "0/1 nodes are available: resource claim default/gpus, request r: has subrequests, but the
                 DRAPrioritizedList feature is disabled. no new claims to deallocate",
            ),
        ],
    );
}

#[test]
fn match_attribute_needs_the_same_value_on_each_device() {
    three_gpus()
        .define("$numa", "matchAttribute: $driver/numa")
        .define("$rules", "$claim, devices: {constraints")
        .given(&requests("$one, {name: s, firstAvailable: [{name: any, $gpu}]}"))
        .check(
            devices,
            &[
                ("over all requests", "$rules: [{$numa}]}", "r=g1 s/any=g2"),
                ("over those named", "$rules: [{$numa, requests: [r, s]}]}", "r=g1 s/any=g2"),
                ("a subrequest", "$rules: [{$numa, requests: [r, s/any]}]}", "r=g1 s/any=g2"),
                ("only one is named", "$rules: [{$numa, requests: [s]}]}", "r=g0 s/any=g1"),
                ("another attribute", "$rules: [{matchAttribute: $driver/big}]}", "r=g0 s/any=g2"),
                ("both", "$rules: [{$numa}, {matchAttribute: $driver/big}]}", "$cannot"),
                ("an attribute that none has", "$rules: [{matchAttribute: other.example.com/numa}]}", "$cannot"),
            ],
        );
}

#[test]
fn admin_access_neither_needs_nor_takes_a_free_device() {
    three_gpus()
        .define("$admin", "{name: admin, exactly: {$gpu, adminAccess: true}}")
        .define(
            "$twoClaims",
            "resourceClaims: [{resourceClaimName: gpus}, {resourceClaimName: more}]; ResourceClaim more",
        )
        .check(
            devices,
            &[
                ("a device in use", &(requests("$admin") + "ResourceClaim other, $holdsG0"), "admin=g0"),
                (
                    "an administrator's device is free",
                    "ResourceClaim other, status: {allocation: {devices: {results: [{$g0, adminAccess: true}]}}}",
                    "r=g0",
                ),
                ("after another claim of the pod", "$twoClaims, devices: {requests: [$admin]}", "r=g0 admin=g0"),
                ("before one", &(requests("$admin") + "$twoClaims, devices: {requests: [$one]}"), "admin=g0 r=g0"),
                ("one claim gets a device once", &requests("$one, $admin"), "r=g0 admin=g1"),
                ("in either order", &requests("$admin, $one"), "admin=g0 r=g1"),
            ],
        );
}

#[test]
fn selectors_read_attributes_and_capacity_by_domain() {
    let selecting = |expression: &str| exactly(&format!(r#"selectors: [{{cel: {{expression: "{expression}"}}}}]"#));
    three_gpus()
        .define("$own", "device.attributes['$driver']")
        .given(
            "ResourceSlice local, devices: [{name: g0, capacity: {memory: {value: 16Gi}}, attributes:
                {cores: {int: 8}, model: {string: t4}, firmware: {version: 1.2.3}, pci.example.com/bus: {int: 2}}}]",
        )
        .check(
            devices,
            &[
                ("a number", &selecting("$own.cores == 8"), "r=g0"),
                ("a string", &selecting("$own.model == 'a100'"), "$cannot"),
                ("a version", &selecting("$own.firmware.isGreaterThan(semver('1.2.0'))"), "r=g0"),
                ("a quantity", &selecting("device.capacity['$driver'].memory.isLessThan(quantity('17Gi'))"), "r=g0"),
                ("another domain", &selecting("device.attributes['pci.example.com'].bus == 2"), "r=g0"),
                ("an unknown domain is empty", &selecting("!has(device.attributes['example.org'].bus)"), "r=g0"),
            ],
        );
    let answer = devices(&mut three_gpus().trial(&selecting("device.attributes['$driver'].missing")));
    assert!(answer.contains("claim default/gpus, request r: selector #1: CEL runtime error"), "{answer}");
}

#[test]
fn only_the_newest_generation_of_a_pool_counts() {
    three_gpus()
        .define("$second", "ResourceSlice second, nodeName: a, driver: $driver, devices: [{name: h0}], pool")
        .define("$ofTwo", "ResourceSlice local, pool: {resourceSliceCount: 2}")
        .given(&exactly("allocationMode: All"))
        .check(devices, &[
            ("two slices", "$ofTwo; $second: {name: a, generation: 1, resourceSliceCount: 2}", "r=g0 r=g1 r=g2 r=h0"),
            ("a newer one", "$second: {name: a, generation: 2, resourceSliceCount: 1}", "r=h0"),
            (
                "another pool, with the same names",
                "$second: {name: b, generation: 2, resourceSliceCount: 1}; ResourceSlice second, devices: [{name: g0}]",
                "r=g0 r=g1 r=g2 r=g0",
            ),
            (
                "All can't know an incomplete pool",
                "$ofTwo",
                "$error claim default/gpus, request r: asks for all devices,
                 but resource pool a is currently being updated",
            ),
            ("a count can use one", &(requests("$one") + "$ofTwo"), "r=g0"),
            (
                "a name twice",
                "ResourceSlice local, devices: [{name: g0}, {name: g0}]",
                "$error pool a is invalid: duplicate device name g0",
            ),
        ]);
}

#[test]
fn a_claim_holds_at_most_32_devices() {
    let too_large_at_first = requests("{name: r, firstAvailable: [{name: most, $gpu, count: 33}, {name: any, $gpu}]}");
    let scenario = three_gpus().given("DeviceClass gpu, selectors: []").given(&many_devices(33));
    scenario.check(
        ask::decision,
        &[
            ("32", &exactly("count: 32"), "on a"),
            (
                "33",
                &requests("$one, {name: s, exactly: {$gpu, count: 32}}"),
                "$error claim default/gpus: number of requested devices 33 exceeds the claim limit of 32",
            ),
        ],
    );
    scenario.check(devices, &[("an alternative that is too large", &too_large_at_first, "r/any=g0")]);
}

/// The second request needs the first device, which the first one tries in each of its 79 pairs before it lets go.
#[test]
fn a_long_search_draws_on_the_spare_steps() {
    let others = crate::join((1..80).map(|n| format!("{{name: g{n}}}")));
    three_gpus()
        .define("$marked", r#"selectors: [{cel: {expression: "has(device.attributes['$driver'].mark)"}}]"#)
        .given("DeviceClass gpu, selectors: []")
        .given(&format!("ResourceSlice local, devices: [{{name: g0, attributes: {{mark: {{int: 1}}}}}}, {others}]"))
        .check(
            devices,
            &[(
                "over 6,000 steps",
                &requests("{name: r, exactly: {$gpu, count: 2}}, {name: s, exactly: {$gpu, $marked}}"),
                "r=g1 r=g2 s=g0",
            )],
        );
}

/// Each of the 1,140 ways to pick 3 of the 20 free devices is followed by a look at all 500. That passes the limit on
/// steps, which stands in for upstream's `filterTimeout`.
#[test]
fn a_hopeless_search_gives_up() {
    let taken = crate::join((20..500).map(|n| format!("{{device: g{n}, driver: $driver, pool: a}}")));
    three_gpus()
        .define("$never", "selectors: [{cel: {expression: 'false'}}]")
        .given("DeviceClass gpu, selectors: []")
        .given(&many_devices(500))
        .given(&format!("ResourceClaim other, status: {{allocation: {{devices: {{results: [{taken}]}}}}}}"))
        .given(&requests("{name: r, exactly: {$gpu, count: 3}}, {name: s, exactly: {$gpu, $never}}"))
        .check(ask::rejections, &[("the reason", "", "a: timed out trying to allocate devices (unresolvable)")]);
}

#[test]
fn a_request_for_all_devices_that_breaks_a_constraint_is_an_error() {
    let error = "$error claim default/gpus, request r: cannot add device $driver/a/g1 because a claim constraint would \
        not be satisfied";
    three_gpus()
        .given("$claim, devices: {constraints: [{matchAttribute: $driver/numa}]}")
        .check(devices, &[("two NUMA nodes", &exactly("allocationMode: All"), error)]);
}
