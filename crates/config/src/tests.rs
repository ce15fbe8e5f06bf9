use saihai_engine::Point;

use super::*;

fn parse(yaml: &str) -> Result<Config, String> {
    Config::parse("c.yaml", yaml.as_bytes(), &saihai_extensions::registry(Features::default()))
        .map_err(|problem| problem.to_string())
}

fn profile(fields: &str) -> Result<Config, String> {
    parse(&format!("apiVersion: {API_VERSION}\nkind: {KIND}\nprofiles:\n- {fields}"))
}

fn at(config: &Config, point: Point) -> Vec<(&'static str, i64)> {
    config.profiles[0].spec.at(point).iter().map(|plugin| (plugin.name, plugin.weight)).collect()
}

#[test]
fn plugin_lists_merge_in_upstreams_order() {
    let named = profile("plugins: {multiPoint: {enabled: [{name: TaintToleration}]}, score: {enabled: [{name: ImageLocality, weight: 9}]}}").unwrap();
    assert_eq!(at(&named, Point::Score)[..3], [("ImageLocality", 9), ("TaintToleration", 1), ("NodeAffinity", 2)]);
    let moved = profile("plugins: {filter: {disabled: [{name: NodePorts}], enabled: [{name: NodePorts}]}, score: {disabled: [{name: '*'}]}}").unwrap();
    assert_eq!((at(&moved, Point::Filter).pop(), at(&moved, Point::Score)), (Some(("NodePorts", 1)), vec![]));
}

#[test]
fn a_fault_is_named_by_line_and_field() {
    let cases = [
        (
            "plugins: {score: {enabled: [{name: NodeAfinity}]}}",
            "c.yaml:4: profiles[0].plugins.score.enabled[0]: there is no plugin \"NodeAfinity\"; did you mean NodeAffinity?",
        ),
        ("plugins: {score: {enabled: [{name: NodePorts}]}}", "NodePorts does not run at score"),
        ("plugins: {multiPoint: {disabled: [{name: '*'}]}}", "plugins.queueSort: needs exactly one plugin"),
        (
            "pluginConfig: [{name: InterPodAffinity, args: {hardPodAffinityWeight: 101}}]",
            "profiles[0].pluginConfig[0].args.hardPodAffinityWeight: must be from 0 to 100",
        ),
        (
            "pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {}}}]",
            "args.scoringStrategy: missing field `type`",
        ),
        (
            "pluginConfig: [{name: Expression, args: {filters: [{name: a, expression: 'node.labels.x'}]}}]",
            "filters[0].expression: there is no node.labels.x",
        ),
        (
            "pluginConfig: [{name: Expression, args: {filters: [{name: a, expression: '1 + 1'}]}}]",
            "must give bool, not int",
        ),
        ("schedulerName: a\n- schedulerName: a", "c.yaml:5: profiles[1].schedulerName"),
        ("schedulerName: a\n  schedulerName: b", "c.yaml:5: the field schedulerName is given twice"),
        ("plugin: {}", "unknown field `plugin`"),
    ];
    for (fields, expected) in cases {
        let error = profile(fields).err().unwrap();
        assert!(error.contains(expected), "{expected} is not in {error}");
    }
}

#[test]
fn the_effective_configuration_means_the_same() {
    let config = profile(
        "plugins: {score: {enabled: [{name: ImageLocality, weight: 9}]}, filter: {disabled: [{name: NodePorts}]}}",
    )
    .unwrap();
    let again = Config::from_value(&config.effective(), &config.registry).unwrap();
    assert_eq!(at(&again, Point::Score), at(&config, Point::Score));
    assert_eq!(at(&again, Point::Filter).len(), at(&config, Point::Filter).len());
}

#[test]
fn a_policy_becomes_todays_plugins() {
    let policy = parse("kind: Policy\npredicates: [{name: GeneralPredicates}, {name: x, argument: {labelsPresence: {labels: [a], presence: true}}}]\npriorities: [{name: LeastRequestedPriority, weight: 2}, {name: MostRequestedPriority, weight: 3}, {name: EqualPriority, weight: 1}]").unwrap();
    let filters: Vec<&str> = at(&policy, Point::Filter).into_iter().map(|(name, _)| name).collect();
    assert_eq!(
        filters,
        [
            "NodeUnschedulable",
            "NodeName",
            "TaintToleration",
            "NodeAffinity",
            "NodePorts",
            "NodeResourcesFit",
            "DynamicResources",
            "NodeLabel"
        ]
    );
    assert_eq!(at(&policy, Point::Score), [("NodeResourcesFit", 2), ("NodeResourcesMostAllocated", 3)]);
    assert_eq!(policy.without_equivalent, ["the plugin NodeLabel", "the plugin NodeResourcesMostAllocated"]);
    assert_eq!(
        (policy.warnings.len(), &*policy.warnings[0].to_string()),
        (6, "the Policy leaves out NoDiskConflict, so the default filter VolumeRestrictions is off")
    );
    assert!(parse("kind: Policy\npriorities: [{name: Nope, weight: 1}]").err().unwrap().contains("priorities[0].name"));
}

#[test]
fn settings_for_sharing_gpus_warn_while_that_is_off() {
    let warnings = |is_on: bool| {
        let head = "apiVersion: saihai.dev/v1alpha1\nkind: Parameters\ngpuShare: {strategy: Spread}";
        parse(&format!("{head}\nenableGPUShare: {is_on}")).unwrap().warnings
    };
    assert_eq!([warnings(false), warnings(true)], [vec![Warning::GpuShareOff], Vec::new()]);
}

#[test]
fn parameters_set_the_acs_weights() {
    let parameters = |weights: &str| {
        parse(&format!("apiVersion: saihai.dev/v1alpha1\nkind: Parameters\nscorePluginWeights: [{weights}]"))
    };
    let config = parameters("{plugin: InnerPodAffinity, weight: 3}").unwrap();
    for expected in [("TaintToleration", 1), ("InterPodAffinity", 3), ("ServerlessScheduling", 2), ("ImageLocality", 1)]
    {
        assert!(at(&config, Point::Score).contains(&expected), "{expected:?}");
    }
    assert!(config.uses("ZoneRecommendation") && !config.uses("GPUShare"));
    assert!(parameters("{plugin: NodeAffinity, weight: 10001}").err().unwrap().contains("the weight of NodeAffinity"));
    assert!(parameters("{plugin: Nope, weight: 1}").err().unwrap().contains("\"Nope\""));
}
