//! A running `countersign serve`.

use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hmac::{Hmac, KeyInit, Mac};
use serde_json::Value;

use super::{BINARY, World};

pub const SECRET: &str = "the webhook's secret, for tests";

pub struct Listener {
    pub url: String,
    log: PathBuf,
    child: Mutex<(Command, Child)>,
}

/// Waits for what other processes are to bring about.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        match look() {
            Some(found) => return found,
            None => assert!(started.elapsed() < Duration::from_secs(60), "it never happened that {what}"),
        }
        std::thread::sleep(Duration::from_millis(15));
    }
}

/// The status and the body; `None` if nobody answered. An empty body makes it a GET.
pub fn http(url: &str, headers: &[(&str, &str)], body: &[u8]) -> Option<(u16, String)> {
    exchange(if body.is_empty() { "GET" } else { "POST" }, url, headers, body)
}

pub fn exchange(method: &str, url: &str, headers: &[(&str, &str)], body: &[u8]) -> Option<(u16, String)> {
    let request = axum::http::Request::builder().method(method).uri(url);
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let agent = ureq::config::Config::builder().proxy(None).http_status_as_error(false).build().new_agent();
    let mut response = agent.run(request.body(body).unwrap()).ok()?;
    Some((response.status().as_u16(), response.body_mut().read_to_string().ok()?))
}

pub fn signature(secret: &str, body: &[u8]) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(body);
    format!("sha256={}", hex::encode(mac.finalize().into_bytes()))
}

/// Sends a signed webhook, and returns its status.
pub fn deliver(url: &str, body: &[u8]) -> Option<u16> {
    http(&format!("{url}/webhook"), &[("x-hub-signature-256", &signature(SECRET, body))], body)
        .map(|(status, _)| status)
}

impl Listener {
    /// Serves the gate in `gate`, a path in the world, on a free port.
    pub fn start(world: &World, gate: &str, flags: &[&str]) -> Self {
        Self::with_secret(world, gate, flags, Some(SECRET))
    }

    pub fn with_secret(world: &World, gate: &str, flags: &[&str], secret: Option<&str>) -> Self {
        let log = tempfile::NamedTempFile::new_in(world.path("")).unwrap().keep().unwrap().1;
        let command = |address: &str| {
            let mut command = world.command(BINARY);
            command.args(["serve", "--listen", address, "--gate"]).arg(world.path(gate)).args(flags);
            command.envs(secret.map(|secret| ("COUNTERSIGN_WEBHOOK_SECRET", secret)));
            command.stderr(std::fs::File::options().append(true).open(&log).unwrap());
            command
        };
        let mut child = command("127.0.0.1:0").spawn().unwrap();
        let address = eventually("it listens", || {
            let said = std::fs::read_to_string(&log).unwrap();
            assert!(child.try_wait().unwrap().is_none(), "{said}");
            said.lines()
                .find_map(|line| Some(serde_json::from_str::<Value>(line).ok()?["address"].as_str()?.to_owned()))
        });
        Self { url: format!("http://{address}"), child: Mutex::new((command(&address), child)), log }
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().unwrap().1.id()
    }

    /// SIGKILL.
    pub fn kill(&self) {
        let child = &mut self.child.lock().unwrap_or_else(std::sync::PoisonError::into_inner).1;
        let _ = child.kill();
        child.wait().unwrap();
    }

    /// SIGTERM. Returns whether it exited with status 0.
    pub fn terminate(&self) -> bool {
        Command::new("sh").args(["-c", &format!("kill {}", self.pid())]).status().unwrap();
        self.child.lock().unwrap().1.wait().unwrap().success()
    }

    /// On the same port, as soon as that is free.
    pub fn restart(&self) {
        self.kill();
        let (command, child) = &mut *self.child.lock().unwrap();
        eventually("it listens again", || {
            if child.try_wait().unwrap().is_some() {
                *child = command.spawn().unwrap();
            }
            self.get("/healthz").filter(|(status, _)| *status == 200)
        });
    }

    pub fn get(&self, path: &str) -> Option<(u16, String)> {
        http(&format!("{}{path}", self.url), &[], b"")
    }

    pub fn metric(&self, name: &str) -> u64 {
        let (metrics, name) = (self.get("/metrics").unwrap().1, format!("countersign_{name} "));
        metrics.lines().find_map(|line| line.strip_prefix(&name)?.parse().ok()).unwrap_or(0)
    }

    /// Whether it has nothing left to do.
    pub fn is_idle(&self) -> bool {
        self.metric("deliveries_waiting") == 0 && self.metric("repositories_due") == 0
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            eprintln!("the listener's last words:\n{}", log.lines().rev().take(12).collect::<Vec<_>>().join("\n"));
        }
    }
}
