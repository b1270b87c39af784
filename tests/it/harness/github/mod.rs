//! A stateful stand-in for GitHub, with one repository that is a real bare one. It is the only fake in these tests.
//!
//! It follows GitHub's documentation and OpenAPI schema, and knows nothing that they do not say.

mod http;
mod rest;
pub mod schema;
mod state;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use serde_json::Value;

pub use state::{APP, Fault, Mail, Pull, REPOSITORY, State, account};

use super::Run;
use super::listener::deliver;

pub struct GitHub {
    pub url: String,
    state: Arc<Mutex<State>>,
    /// Held while deliveries are on their way.
    posting: Arc<Mutex<()>>,
    runtime: Option<tokio::runtime::Runtime>,
}

/// The App's private key, in the form in which GitHub hands it out.
pub fn app_key() -> &'static str {
    static KEY: OnceLock<String> = OnceLock::new();
    KEY.get_or_init(|| {
        let folder = tempfile::tempdir().unwrap();
        let mut keygen = std::process::Command::new("ssh-keygen");
        Run::of(
            keygen.args(["-q", "-t", "rsa", "-b", "2048", "-m", "PEM", "-N", "", "-f", "key"]).current_dir(&folder),
        )
        .ok();
        std::fs::read_to_string(folder.path().join("key")).unwrap()
    })
}

impl GitHub {
    pub fn start(bare: &Path) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (state, posting) = (Arc::new(Mutex::new(State::new(bare, &url))), Arc::new(Mutex::new(())));
        let router = axum::Router::new().fallback(http::answer).with_state(state.clone());
        runtime.spawn(axum::serve(listener, router).into_future());
        let (alive, turn) = (Arc::downgrade(&state), posting.clone());
        std::thread::spawn(move || {
            while let Some(state) = alive.upgrade() {
                post(&state, &turn);
                drop(state);
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        Self { url, state, posting, runtime: Some(runtime) }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Sends what is in the outbox, and returns whether there was anything.
    pub fn flush(&self) -> bool {
        post(&self.state, &self.posting)
    }

    /// The latest of the gate's check runs on a commit; null if there is none.
    pub fn check(&self, commit: &str) -> Value {
        self.state().check_runs.iter().rfind(|run| run["head_sha"] == commit).cloned().unwrap_or_default()
    }
}

impl Drop for GitHub {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
        let state = self.state();
        if !std::thread::panicking() {
            let faults: Vec<String> = state.exchanges.iter().filter_map(schema::faults).flatten().collect();
            assert!(faults.is_empty(), "these break GitHub's OpenAPI schema: {faults:#?}");
            let passes_unearned = |run: &&Value| ["neutral", "skipped"].iter().any(|end| run["conclusion"] == *end);
            assert_eq!(state.check_runs.iter().find(passes_unearned), None);
        }
    }
}

/// As on GitHub, a delivery that fails is not tried again.
fn post(state: &Mutex<State>, turn: &Mutex<()>) -> bool {
    let _turn = lock(turn);
    let (url, bodies) = {
        let mut state = lock(state);
        (state.webhook.clone(), if state.mail == Mail::Hold { Vec::new() } else { std::mem::take(&mut state.outbox) })
    };
    for body in bodies.iter().filter(|_| !url.is_empty()) {
        deliver(&url, body.to_string().as_bytes());
    }
    !bodies.is_empty()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
