//! Table tests for plugins.
//!
//! A [`Scenario`] is a profile and a small cluster. Each row of a table has a name, adds to the scenario, and says
//! what a question about the pod `p` should answer:
//!
//! ```
//! use saihai_engine::testing::{Scenario, ask};
//!
//! Scenario::of("NodePorts").given("Node a; Node b; Pod web, nodeName: a, ports: [{hostPort: 80}]").check(
//!     ask::fitting_nodes,
//!     &[
//!         ("the port is taken", "ports: [{hostPort: 80}]", "b"),
//!         ("its holder has gone", "ports: [{hostPort: 80}]; delete Pod web", "a b"),
//!     ],
//! );
//! ```
//!
//! Scenarios and rows are statements with `;` between them. Fields are flow-style YAML without the outer braces.
//! A name is in the namespace `default`, unless it is written as `namespace/name`.
//!
//! | Statement | Meaning |
//! |---|---|
//! | `Kind name, fields` | Makes the object, or merges the fields into it; `null` removes one |
//! | `fields` | The same for the pod under test, `Pod p` |
//! | `Arguments, fields` | The arguments of the plugin under test |
//! | `delete Kind name` | Removes the object |
//! | `place Pod name` | Schedules another pod, and lets it keep all that it reserves |
//! | `then` | The scheduler acts here, so that what follows is a change to a cluster that it has seen |
//!
//! A field goes where it belongs: `labels`, `annotations` and the like into the metadata, a node's `allocatable` and
//! `images` into its status, a pod's `requests`, `limits`, `ports` and `image` into its one container, and all others
//! but `status` into the spec. A node is big and has a hostname label. An object's uid is `uid-` and its name.

pub mod ask;
mod script;
mod signing;
mod trial;

use saihai_objects::{Kind, Time};

use self::script::Statement;
pub use self::trial::Trial;
use crate::{Cluster, Features, Gate, Profile, ProfileError, ProfileSpec, Registration, Registry, Release, Scheduler};

/// A case's name, its statements, and the answer that is expected.
pub type Row<'a, Answer = &'a str> = (&'a str, &'a str, Answer);

/// A profile and a cluster, which each row of a table starts from.
#[derive(Clone)]
pub struct Scenario {
    /// The plugin under test.
    plugin: String,
    extensions: Vec<Registration>,
    features: Features,
    profile: ProfileSpec,
    now: Time,
    definitions: Vec<(String, String)>,
    statements: Vec<Statement>,
}

fn default_profile() -> ProfileSpec {
    ProfileSpec::upstream_default(&Registry::upstream(Features::default()))
}

impl Scenario {
    /// A profile of one of kube-scheduler's plugins alone, with a weight of 1.
    pub fn of(plugin: &str) -> Self {
        Self::empty(plugin, &[]).with_plugin(plugin)
    }

    /// The same for a plugin that is not kube-scheduler's.
    pub fn of_extension(plugin: Registration) -> Self {
        Self::empty(plugin.name, &[plugin]).with_plugin(plugin.name)
    }

    /// kube-scheduler's default profile, with this plugin in it at a weight of 1.
    pub fn in_default_profile(plugin: &str) -> Self {
        Self::empty(plugin, &[]).with_default_profile()
    }

    fn empty(plugin: &str, extensions: &[Registration]) -> Self {
        let scenario = Self {
            plugin: plugin.into(),
            extensions: extensions.to_vec(),
            features: Features::default(),
            profile: ProfileSpec { plugins: Default::default(), ..default_profile() },
            now: Time::default(),
            definitions: Vec::new(),
            statements: Vec::new(),
        };
        scenario.given("Pod p")
    }

    /// Turns on all of kube-scheduler's plugins beside the one under test.
    pub fn with_default_profile(mut self) -> Self {
        self.profile = default_profile();
        let plugin = self.plugin.clone();
        self.with_plugin(&plugin)
    }

    /// Turns on another plugin, after those that are on.
    pub fn with_plugin(mut self, plugin: &str) -> Self {
        let registry = self.registry();
        self.profile.enable(registry.get(plugin).unwrap_or_else(|| panic!("no plugin is named {plugin:?}")), 1);
        self
    }

    /// The same for a plugin that is not kube-scheduler's.
    pub fn with_extension(mut self, plugin: Registration) -> Self {
        self.extensions.push(plugin);
        self.with_plugin(plugin.name)
    }

    /// By the rules of a release, in which the plugin under test may have more extension points.
    pub fn in_release(mut self, release: Release) -> Self {
        self.features = self.features.pinned_to(release);
        let plugin = self.plugin.clone();
        self.with_plugin(&plugin)
    }

    /// [`Self::of`] for a plugin that came with a later release.
    pub fn of_release(release: Release, plugin: &str) -> Self {
        Self::empty(plugin, &[]).in_release(release)
    }

    pub fn with_gate(mut self, gate: Gate, is_on: bool) -> Self {
        self.features = self.features.with(gate, is_on);
        self
    }

    fn registry(&self) -> Registry {
        Registry::upstream(self.features).with(&self.extensions)
    }

    fn scheduler(&self, profile: ProfileSpec) -> Result<Scheduler, ProfileError> {
        Ok(Scheduler::new([Profile::new(profile, &self.registry())?].into(), Cluster::new(7)))
    }

    /// Sets the cluster's clock.
    pub fn at(mut self, now: Time) -> Self {
        self.now = now;
        self
    }

    /// Lets a name such as `$east` stand for `text` in later definitions, statements and expected answers.
    pub fn define(mut self, name: &str, text: &str) -> Self {
        self.definitions.push((name.into(), self.expand(text)));
        // The longest first, so that `$zone` does not match the start of `$zones`.
        self.definitions.sort_by_key(|(name, _)| std::cmp::Reverse(name.len()));
        self
    }

    /// Adds statements.
    pub fn given(mut self, statements: &str) -> Self {
        self.statements.extend(self.parse(statements));
        self
    }

    /// Plays the scenario and then `statements`, for a test that needs more than a table.
    pub fn trial(&self, statements: &str) -> Trial {
        self.play(&self.parse(statements))
    }

    /// Holds each row's answer to a question, such as those in [`ask`].
    #[track_caller]
    pub fn check(&self, question: impl Fn(&mut Trial) -> String, rows: &[Row<'_>]) {
        self.compare(rows, |statements| question(&mut self.trial(statements)));
    }

    /// Each row has the fields of the plugin's arguments, and expects their error or `ok`.
    #[track_caller]
    pub fn check_arguments(&self, rows: &[Row<'_>]) {
        self.compare(rows, |fields| {
            match self.scheduler(self.profile_with(&self.parse(&format!("Arguments, {fields}")))) {
                Ok(_) => "ok".into(),
                Err(refusal) => refusal.error.to_string(),
            }
        });
    }

    /// Each row changes the cluster after the pod was rejected or held, and says whether that wakes it. Statements
    /// before a `then` come before the rejection.
    #[track_caller]
    pub fn check_wakes(&self, rows: &[Row<'_, bool>]) {
        let in_words = |wakes: bool| if wakes { "wakes" } else { "stays parked" };
        let rows: Vec<Row<'_>> = rows.iter().map(|&(name, change, wakes)| (name, change, in_words(wakes))).collect();
        self.compare(&rows, |statements| {
            let statements = self.parse(statements);
            let start = statements.iter().position(Statement::is_then).map_or(0, |then| then + 1);
            let (before, changes) = statements.split_at(start);
            self.play(before).is_woken_by(changes).map_or("the pod fits, so it is not parked", in_words).into()
        });
    }

    /// Each row changes the cluster after the pod has reserved its node, and expects the next step at preBind: `wait`,
    /// `done`, `fail: message` or `write Kind key {patch}`. At each `then` a step is taken, and its write is stored.
    #[track_caller]
    pub fn check_steps(&self, rows: &[Row<'_>]) {
        self.compare(rows, |statements| {
            let mut trial = self.play(&[]);
            let reservation = trial.prepare(&self.parse(statements));
            trial.describe_next_step(&reservation)
        });
    }

    /// As [`Self::check_steps`], for the writes that undo the steps taken, or `nothing`.
    #[track_caller]
    pub fn check_undoing(&self, rows: &[Row<'_>]) {
        self.compare(rows, |statements| {
            let mut trial = self.play(&[]);
            let reservation = trial.prepare(&self.parse(statements));
            trial.describe_undoing(&reservation)
        });
    }

    fn expand(&self, text: &str) -> String {
        let one_line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        self.definitions.iter().fold(one_line, |text, (name, meaning)| text.replace(name, meaning))
    }

    fn parse(&self, statements: &str) -> Vec<Statement> {
        script::parse(&self.expand(statements), &[Kind::BUILT_IN, &self.registry().custom_kinds()].concat())
    }

    fn profile_with(&self, more: &[Statement]) -> ProfileSpec {
        let mut profile = self.profile.clone();
        for statement in self.statements.iter().chain(more) {
            if let Statement::Arguments(fields) = statement {
                script::merge(profile.args.entry(self.plugin.clone()).or_default(), fields);
            }
        }
        profile
    }

    fn play(&self, more: &[Statement]) -> Trial {
        let mut scheduler = self.scheduler(self.profile_with(more)).unwrap_or_else(|error| panic!("{error}"));
        scheduler.cluster.now = self.now;
        let mut trial = Trial::new(scheduler, &self.plugin);
        for statement in self.statements.iter().chain(more) {
            trial.run(statement);
        }
        trial
    }

    /// Fails with every row whose answer differs.
    #[track_caller]
    fn compare(&self, rows: &[Row<'_>], answer: impl Fn(&str) -> String) {
        let mut differences = String::new();
        for (name, statements, expected) in rows {
            let (expected, found) = (self.expand(expected), answer(statements));
            if found != expected {
                differences += &format!("\n{name}\n  expected: {expected}\n     found: {found}");
            }
        }
        assert!(differences.is_empty(), "{differences}\n");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "\na wrong row\n  expected: b\n     found: a\n")]
    fn a_failure_names_the_row_and_both_answers() {
        let rows = [("a right row", "", "a"), ("a wrong row", "", "b")];
        Scenario::of("NodePorts").given("Node a").check(ask::fitting_nodes, &rows);
    }
}
