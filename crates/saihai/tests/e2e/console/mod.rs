//! The web console in a real browser. With `SCREENSHOTS` set to a folder, each view is saved there.

mod access;
mod live;
mod tuning;
mod views;
mod what_if;

use std::io::Write;
use std::path::Path;

use saihai_testbed::browser::Browser;
use saihai_testbed::{Process, node, pod};
use serde_json::{Value, json};

use crate::support::{command, saihai};

/// A console, and a browser that has it open.
pub struct Visit {
    pub browser: Browser,
    url: String,
    _console: Process,
}

impl Visit {
    pub fn start(args: &[&str]) -> Self {
        let console = Process::spawn("saihai ui", command().args(["ui", "--listen", "127.0.0.1:0"]).args(args));
        let url = console.wait_for_log("The console is at").rsplit(' ').next().unwrap().to_owned();
        let mut browser = Browser::start();
        browser.open(&url);
        browser.wait_for_text("What needs attention");
        Self { browser, url, _console: console }
    }

    pub fn go(&mut self, page: &str) -> &mut Self {
        self.browser.evaluate(&format!("location.hash = {}", json!(format!("#/{page}"))));
        self
    }

    /// By keyboard.
    #[track_caller]
    fn press(&mut self, selector: &str) -> &mut Self {
        self.browser.press(selector);
        self
    }

    #[track_caller]
    fn set(&mut self, field: &str, value: impl Into<Value>) -> &mut Self {
        self.browser.set(&format!("[name='{field}']"), value);
        self
    }

    fn back(&mut self) -> &mut Self {
        self.browser.evaluate("history.back()");
        self
    }

    fn count(&mut self, selector: &str) -> Value {
        self.browser.evaluate(&format!("document.querySelectorAll({}).length", json!(selector)))
    }

    /// Waits for `wanted`, and returns the page's text, in which nothing may have gone wrong.
    #[track_caller]
    pub fn see(&mut self, wanted: &str) -> String {
        let text = self.browser.wait_for_text(wanted);
        assert!(!["undefined", "NaN", "[object", "null"].iter().any(|leak| text.contains(leak)), "{text}");
        // The browser logs each refused question, such as that for a history where there is none.
        self.browser.problems.retain(|problem| !problem.to_string().contains("status of 400"));
        assert_eq!(self.browser.problems, [] as [Value; 0]);
        assert_eq!(self.count("main img"), 0);
        text
    }

    /// The same, and the page must fit a phone.
    #[track_caller]
    pub fn inspect(&mut self, wanted: &str, name: &str) -> String {
        let text = self.see(wanted);
        for (width, scheme) in [(390, "light"), (1280, "dark"), (1280, "light")] {
            let window = json!({"width": width, "height": 860, "deviceScaleFactor": 1, "mobile": false});
            self.browser.call("Emulation.setDeviceMetricsOverride", window);
            let overflow = "document.documentElement.scrollWidth - document.documentElement.clientWidth";
            assert_eq!(self.browser.evaluate(overflow), 0, "{name} is too wide for {width} px");
            if let Some(folder) = std::env::var_os("SCREENSHOTS") {
                let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
                self.browser.call("Emulation.setEmulatedMedia", media);
                self.browser.screenshot(&Path::new(&folder).join(format!("{name}-{width}-{scheme}.png")));
            }
        }
        text
    }

    /// What the last command on the page prints.
    #[track_caller]
    fn run_its_command(&mut self) -> String {
        let line = self.browser.evaluate("[...document.querySelectorAll('.command code')].at(-1).innerText");
        saihai(&Vec::from_iter(line.as_str().unwrap().split(' ').skip(1))).success().stdout
    }
}

fn file_of(objects: impl IntoIterator<Item = Value>) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(objects)});
    file.write_all(list.to_string().as_bytes()).unwrap();
    file
}
