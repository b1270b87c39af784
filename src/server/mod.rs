//! `countersign serve`: takes webhooks and statements, serves the ledger, and keeps each forge in step with the gate.
//!
//! Like the hook, it decides nothing.

mod deliveries;
mod git;
mod metrics;
mod page;
mod peers;
mod reader;
mod reply;
mod schedule;
mod statements;
mod webhook;
mod worker;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use tokio::signal::unix::{SignalKind, signal};

pub use deliveries::bring_deliveries;
pub use git::http_backend;
pub use page::{Venue, decide_in_browser, make_passkey};
pub use peers::{is_listening, only_listener};
pub use webhook::MAX_DELIVERY_BYTES;

use crate::error::{Context, Result};
use crate::forge::Hosted;
use crate::gate::Gate;
use crate::ledger::database::Postgres;

/// How long work in hand gets to finish after SIGTERM. Whatever is cut short is done again at the next start.
const GRACE: Duration = Duration::from_secs(20);
/// How many requests may use the gate at once. Each takes a connection, and PostgreSQL allows 100 by default.
const THREADS: usize = 64;
const THREADS_ON_POSTGRES: usize = 16;

pub struct Settings {
    /// Its folder, or its database.
    pub gate: PathBuf,
    pub listen: SocketAddr,
    /// Where people reach it, without a closing slash. `None`: where it listens.
    pub url: Option<String>,
    /// `None` turns `/webhook` off.
    pub secret: Option<Vec<u8>>,
    /// How often everything is read from each forge afresh.
    pub reconcile: Duration,
    /// How long a forge may stay silent.
    pub patience: Duration,
}

/// What all handlers and workers share.
pub struct Server {
    pub url: String,
    settings: Settings,
    /// Whether it may be one of several.
    is_shared: bool,
    deliveries: deliveries::Deliveries,
    schedule: schedule::Schedule,
    hosted: Mutex<BTreeMap<PathBuf, Arc<Hosted>>>,
    metrics: metrics::Metrics,
    /// One permit for each KiB of large bodies in memory.
    room: tokio::sync::Semaphore,
}

/// Every route but those of the page.
fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(metrics::serve))
        .route("/webhook", post(webhook::receive))
        .route("/session", get(reader::session))
        .route("/statements", post(statements::submit))
        .route("/moves", post(statements::promote))
        .route("/git/{remote}/info/refs", get(git::fetch))
        .route("/git/{remote}/git-upload-pack", post(git::fetch))
}

/// Runs until SIGTERM or SIGINT.
pub fn serve(mut settings: Settings) -> Result<()> {
    let gate = Gate::open(&settings.gate)?;
    gate.check_key_is_shared()?;
    settings.gate = gate.folder().canonicalize().context(gate.folder().display())?;
    let is_shared = gate.is_shared();
    let _alone = (!is_shared).then(|| only_listener(&settings.gate)).transpose()?;
    Postgres::keep_connections();
    let threads = if is_shared { THREADS_ON_POSTGRES } else { THREADS };
    let runtime = tokio::runtime::Builder::new_multi_thread().max_blocking_threads(threads).enable_all().build();
    let runtime = runtime.context("cannot start")?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind(settings.listen));
    let listener = listener.context(format_args!("cannot listen on {}", settings.listen))?;
    let address = listener.local_addr().context("cannot listen")?;
    let server = Arc::new(Server {
        url: settings.url.clone().unwrap_or_else(|| format!("http://{address}")),
        deliveries: deliveries::Deliveries::open(&gate)?,
        schedule: schedule::Schedule::default(),
        hosted: Mutex::default(),
        metrics: metrics::Metrics::default(),
        room: tokio::sync::Semaphore::new(reply::ROOM_KIB),
        settings,
        is_shared,
    });
    gate.set_page_url(page::url(&server.url))?;
    drop(gate);
    if is_shared {
        peers::join(&server)?;
    }
    let routes = routes().with_state(server.clone()).merge(page::of_listener(server.clone())?);
    worker::start(&server)?;

    let served: std::io::Result<()> = runtime.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        tracing::info!(%address, url = server.url, webhook = server.settings.secret.is_some(), "listening");
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let serving = axum::serve(listener, routes);
        let serving = tokio::spawn(serving.with_graceful_shutdown(async { drop(stopped.await) }).into_future());
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("stopping");
        drop(stop);
        let _ = tokio::time::timeout(GRACE, serving).await;
        Ok(())
    });
    server.schedule.stop(GRACE);
    runtime.shutdown_background();
    served.context("cannot serve")
}

impl Server {
    /// Does `work` on a thread that may block.
    pub async fn with_gate<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &Gate) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let server = self.clone();
        tokio::task::spawn_blocking(move || work(&server, &server.gate()?)).await.context("the work was cut short")?
    }

    fn gate(&self) -> Result<Gate> {
        Gate::open(&self.settings.gate)
    }
}

/// Says nothing of forges: one that is down is no reason to restart the listener.
async fn health(State(server): State<Arc<Server>>) -> Result<&'static str> {
    let checked = server.with_gate(|server, gate| gate.decrees().and(gate.key_id()).and(server.deliveries.backlog()));
    checked.await.map(|_| "ok\n").map_err(reply::kept_private)
}

/// No lock here guards anything that a panic could leave half done.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
