//! One Deployment in memory, with a kubelet and a controller that do at once what they are asked.

use saihai_advisor::api::Spec;
use saihai_advisor::resizing::{Advice, Entry, Journal, Pod, Situation, Sizes, Standing, Step, Throttling, Workload};
use saihai_objects::Time;
use serde_json::{Value, json};

pub struct Pretend {
    pub workload: Workload,
    pub pods: Vec<Pod>,
    pub policy: Option<Spec>,
    pub advice: Option<Advice>,
    pub throttling: Option<Throttling>,
    pub refusal: Option<String>,
    pub now: Time,
    /// What the kubelet answers to a resize, in place of doing it.
    pub kubelet_says: Option<&'static str>,
    pods_made: usize,
}

impl Pretend {
    /// Its one container is called `app`, and its pods have been ready for a day.
    pub fn new(resources: &Value, replicas: usize, now: Time) -> Self {
        let template = json!({"spec": {"containers": [{"name": "app", "resources": resources}]}});
        let object =
            json!({"metadata": {"name": "web", "namespace": "shop"}, "spec": {"selector": {}, "template": template}});
        let mut pretend = Self {
            workload: Workload::read("Deployment", object.to_string().as_bytes()).expect("it is a Deployment"),
            pods: Vec::new(),
            policy: None,
            advice: None,
            throttling: None,
            refusal: None,
            now: Time(now.0 - 86_400),
            kubelet_says: None,
            pods_made: 0,
        };
        (0..replicas).for_each(|_| pretend.add_pod());
        (pretend.now, pretend.workload.is_complete) = (now, true);
        pretend
    }

    pub fn add_pod(&mut self) {
        self.pods_made += 1;
        let name = format!("web-{}", self.pods_made);
        let metadata = json!({"name": name, "uid": name, "creationTimestamp": self.now});
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let object = json!({"metadata": metadata, "spec": {"nodeName": "node"}, "status": status});
        let pod = Pod::read(object.to_string().as_bytes()).expect("it is a pod");
        let sizes = self.workload.template.map(|_, mut setting| {
            setting.request = setting.request.or(setting.limit);
            setting
        });
        self.pods.push(Pod { sizes, ..pod });
    }

    pub fn roll_out(&mut self, template: Sizes) {
        self.workload.template = template;
        for _ in std::mem::take(&mut self.pods) {
            self.add_pod();
        }
    }

    pub fn with_situation<T>(&self, ask: impl FnOnce(Situation<'_>) -> T) -> T {
        ask(Situation {
            workload: &self.workload,
            pods: &Vec::from_iter(&self.pods),
            policy: self.policy.as_ref(),
            advice: self.advice.as_ref(),
            throttling: self.throttling.as_ref(),
            refusal: self.refusal.as_deref(),
            lost_journal: None,
            now: self.now,
        })
    }

    /// The journal goes through its text, as it would through the annotation.
    pub fn record(&mut self, Entry { journal, template }: Entry) {
        self.workload.journal = Journal::read(&json!(journal).to_string()).map(Some);
        if let Some(template) = template.filter(|template| *template != self.workload.template) {
            self.roll_out(template);
        }
    }

    /// Makes one write, as if any plan were proved. Gives the standing if there is none to make.
    pub fn step(&mut self) -> Option<Standing> {
        match self.with_situation(|situation| situation.next_step()) {
            Step::Wait(standing) => return Some(standing),
            Step::Record(entry) => self.record(*entry),
            Step::Begin { mut plans, .. } => self.record(plans.remove(0).entry),
            Step::Resize(mut resizes) => {
                let resize = resizes.remove(0);
                for pod in self.pods.iter_mut().filter(|pod| pod.uid == resize.pod.uid) {
                    (pod.sizes, pod.is_actuated) = (resize.size.clone(), self.kubelet_says.is_none());
                    pod.resize_problem = self.kubelet_says.map(|reason| (reason.into(), "no room".into()));
                }
            }
        }
        None
    }

    /// Lets so many seconds pass, and then makes all the writes that are due.
    pub fn after(&mut self, seconds: i64) -> Standing {
        self.now.0 += seconds;
        (0..100).find_map(|_| self.step()).expect("the writes come to an end")
    }
}
