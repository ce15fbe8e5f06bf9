//! The I/O around the core, all on one thread: the API server runs out of capacity long before that thread does.

mod requests;
mod sending;
mod startup;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus_client::registry::Registry;
use saihai_client::{Client, Rate, Reflector, Relist};
use saihai_config::Config;
use saihai_engine::gangs::dialects::SucceededPod;
use saihai_lister::query_in;
use saihai_objects::{Kind, Resource};
use saihai_runtime::{Context, Page, wall_time};
use tokio::sync::{Mutex, Notify, mpsc, oneshot};
use tokio::task::{JoinSet, yield_now};

use self::sending::Sender;
use self::startup::{Discovered, Served, Setup};
use crate::controllers::Controllers;
use crate::core::Settings;
use crate::extenders::{self, Extenders};
use crate::metrics::Metrics;
use crate::mirror::{Follower, Mirror};
use crate::pod_resources::PodListing;
use crate::shadow::Shadow;

/// About a twentieth of a second of bindings.
const MAX_LOOKAHEAD: usize = 128;
/// On SIGTERM, how long the bindings in flight get, and then the events.
const DRAIN_TIME: Duration = Duration::from_secs(10);
const EVENT_DRAIN_TIME: Duration = Duration::from_secs(2);

const READINESS_PERIOD: Duration = Duration::from_millis(100);

pub struct Options {
    pub config: Config,
    pub seed: u64,
    pub rate: Option<Rate>,
    pub is_shadow: bool,
    pub evicts_for_taints: bool,
}

/// A follower, with what feeds it.
struct Following<F> {
    state: RefCell<(F, Mirror)>,
    /// Notified of anything that may give the follower work.
    has_news: Notify,
    origin: Instant,
}

impl<F: Follower + 'static> Following<F> {
    /// The watches end when the set of their tasks is dropped.
    fn start(follower: F, client: &Client, kinds: Served, metrics: &Metrics) -> (Rc<Self>, Vec<Relist>, JoinSet<()>) {
        let mirror = Mirror::new(&Vec::from_iter(kinds.keys().copied()), metrics);
        let mut watches = JoinSet::new();
        let following =
            Rc::new(Self { state: RefCell::new((follower, mirror)), has_news: Notify::new(), origin: Instant::now() });
        let follow = |(kind, api_version): (Kind, _)| {
            let query = query_in(kind, api_version);
            let query = if kind == SucceededPod::KIND { query.fields("status.phase=Succeeded") } else { query };
            let (reflector, following) = (Reflector::new(client, query), following.clone());
            let relist = reflector.relist_handle();
            let watch = reflector.run(move |event| {
                let (follower, mirror) = &mut *following.state.borrow_mut();
                mirror.handle(kind, event, follower, following.origin.elapsed());
                following.has_news.notify_one();
            });
            watches.spawn_local(async move { _ = watch.await });
            relist
        };
        let relists = kinds.into_iter().map(follow).collect();
        (following, relists, watches)
    }

    fn with<T>(&self, action: impl FnOnce(&mut F, Duration) -> T) -> T {
        action(&mut self.state.borrow_mut().0, self.origin.elapsed())
    }

    /// Keeps the process's readiness true to the mirror's, for ever.
    async fn report_readiness(&self, context: &Context) {
        let mut was_ready = false;
        loop {
            let is_ready = {
                let (follower, mirror) = &mut *self.state.borrow_mut();
                mirror.work(follower, self.origin.elapsed());
                mirror.is_usable(self.origin.elapsed())
            };
            if is_ready != was_ready {
                was_ready = is_ready;
                context.set_ready(is_ready);
                if is_ready {
                    tracing::info!(vectors = saihai_engine::vector_instructions(), "Caught up with the cluster");
                } else {
                    tracing::error!("Not ready: pods cannot be listed or watched");
                }
            }
            tokio::time::sleep(READINESS_PERIOD).await;
        }
    }
}

type PageRequests = mpsc::Receiver<oneshot::Sender<PodListing>>;

/// The scheduler's pages, and its work.
pub type Prepared<W> = (Vec<(&'static str, Page)>, W);

/// Registers the scheduler's metrics, and returns what [`saihai_runtime::Supervision`] needs to run it.
pub fn prepare(
    options: Options,
    registry: &mut Registry,
) -> Result<Prepared<impl AsyncFnOnce(Context) -> Result<(), startup::StartupError> + use<>>, extenders::Error> {
    let extenders = Arc::new(Extenders::new(&options.config.extenders)?);
    let metrics =
        Arc::new(Metrics::new(registry, options.config.profiles.iter().map(|profile| profile.name().as_str())));
    let (resources, requests) = resources_page();
    let configz = serde_json::json!({"componentconfig": options.config.effective()}).to_string();
    let configz: Page = Box::new(move || Box::pin(std::future::ready(configz.clone())));
    let work = async move |context: Context| {
        // A shadow takes no requests.
        let mut requests = Some(requests).filter(|_| !options.is_shadow);
        // Each round starts from nothing but the API server's objects, as a new process would.
        loop {
            let Setup { discovered, config, kinds } = tokio::select! {
                biased;
                () = context.stop_signal() => return Ok(()),
                setup = startup::set_up(&context.client, &options.config, !options.is_shadow) => setup?,
            };
            let (round, extenders) =
                (Round { context: &context, discovered, metrics: metrics.clone() }, extenders.clone());
            match &mut requests {
                Some(requests) => round.schedule(Options { config, ..options }, kinds, extenders, requests).await,
                None => round.shadow(Shadow::new(&config, options.seed, extenders, metrics.clone()), kinds).await,
            }
            context.set_ready(false);
        }
    };
    Ok((vec![("/metrics/resources", resources), ("/configz", configz)], work))
}

/// `/metrics/resources` is served on the supervisor's thread. That asks this one for the pods, and has a third write them
/// out, so that neither decisions nor the Lease wait for it.
fn resources_page() -> (Page, PageRequests) {
    let (ask, requests): (_, PageRequests) = mpsc::channel(1);
    // The lock lets one page be made at a time, which bounds the memory.
    let ask = Arc::new(Mutex::new(ask));
    let page: Page = Box::new(move || {
        let ask = ask.clone();
        Box::pin(async move {
            let ask = ask.lock_owned().await;
            let (reply, listing) = oneshot::channel();
            // A shadow takes no requests, and so lists no pods.
            _ = ask.send(reply).await;
            let listing = listing.await.unwrap_or_default();
            let render = move || {
                let _locked_until_done = ask;
                listing.render()
            };
            tokio::task::spawn_blocking(render).await.unwrap_or_default()
        })
    });
    (page, requests)
}

/// The work under one release's rules.
struct Round<'a> {
    context: &'a Context,
    discovered: Discovered,
    metrics: Arc<Metrics>,
}

impl Round<'_> {
    async fn end(&self) {
        tokio::select! {
            () = self.context.stop_signal() => {}
            () = self.discovered.outdated(&self.context.client) => {}
        }
    }

    async fn shadow(&self, shadow: Shadow, kinds: Served) {
        let context = self.context;
        let (following, _, _watches) = Following::start(shadow, &context.client, kinds, &self.metrics);
        let judge = async {
            loop {
                if following.with(|shadow, now| shadow.work(now)) {
                    yield_now().await;
                } else {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        };
        tokio::select! {
            () = judge => {}
            () = following.report_readiness(context) => {}
            () = self.end() => following.with(|shadow, _| shadow.summarise()),
        }
    }

    async fn schedule(&self, options: Options, kinds: Served, extenders: Arc<Extenders>, pages: &mut PageRequests) {
        let (context, metrics) = (self.context, self.metrics.clone());
        let Options { config, seed, rate, evicts_for_taints, .. } = options;
        let lookahead = rate.map_or(MAX_LOOKAHEAD, |rate| ((rate.qps / 4.0) as usize).clamp(4, MAX_LOOKAHEAD));
        let settings = Settings { config, extenders: extenders.clone(), seed, lookahead };
        let controllers = Controllers::new(settings, evicts_for_taints, metrics.clone());
        let (following, relists, _watches) = Following::start(controllers, &context.client, kinds.clone(), &metrics);
        let sender = Sender::new(following.clone(), context.client.clone(), kinds, extenders, rate, metrics);

        let lead = async {
            context.leadership().await;
            let (controllers, mirror) = &mut *following.state.borrow_mut();
            let now = following.origin.elapsed();
            // The last leader's final bindings may not have reached our watches, but a new list has them.
            if context.is_elected {
                mirror.catch_up(controllers, now);
                relists.iter().for_each(Relist::request);
            }
            controllers.set_leading(true, now);
            following.has_news.notify_one();
        };
        let serve_pages = async {
            while let Some(reply) = pages.recv().await {
                _ = reply.send(following.with(|controllers, _| controllers.core.pods()));
            }
        };
        let run = async {
            let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
            loop {
                let (has_more, deadline) = following
                    .with(|controllers, now| (controllers.work(now, wall_time()), controllers.next_deadline()));
                sender.dispatch();
                let deadline = tokio::time::Instant::from(following.origin + deadline);
                if timer.deadline() != deadline {
                    timer.as_mut().reset(deadline);
                }
                tokio::select! {
                    biased;
                    () = yield_now(), if has_more => {}
                    () = following.has_news.notified() => {}
                    () = timer.as_mut() => {}
                }
            }
        };
        let stop = async {
            self.end().await;
            following.with(|controllers, now| controllers.set_leading(false, now));
            sender.wait_for_jobs(DRAIN_TIME).await;
            sender.wait_for_events(EVENT_DRAIN_TIME).await;
        };
        tokio::select! {
            biased;
            _ = futures_util::future::join4(run, lead, serve_pages, following.report_readiness(context)) => {}
            () = stop => {}
        }
    }
}
