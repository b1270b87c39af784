//! Tells approvers of requests, decisions and alarms. A process of its own does it, so no push ever waits.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Gate;
use super::charter::Home;
use crate::disk;
use crate::error::{Context, Error, Result};
use crate::http;
use crate::ledger::{Book, Entry, Event, Record};
use crate::statement::{Envelope, RepositoryId};
use crate::text::visible;

const TIMEOUT: Duration = Duration::from_secs(10);
/// A message that still cannot be delivered after this long is dropped. The ledger has it.
const KEEP_TRYING: SignedDuration = SignedDuration::from_hours(24);

/// It lives in the gate and not in the policy: a URL is often a secret, and a command runs on the server.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    Url(String),
    Command(String),
}

#[derive(Clone, Serialize, Deserialize)]
struct Receiver {
    target: Target,
    since: Timestamp,
}

/// The last entry of a repository that needs no more telling.
#[derive(Clone, Serialize, Deserialize)]
struct Told(u64);

impl Record for Receiver {
    const KIND: &str = "receiver";
    const SHARED: bool = true;
}
/// Where the listener last served its page, which messages link to.
#[derive(Clone, Serialize, Deserialize)]
struct PageUrl(Option<String>);

impl Record for PageUrl {
    const KIND: &str = "page";
    const SHARED: bool = true;
}
impl Record for Told {
    const KIND: &str = "told";
}

impl Gate {
    /// `None` turns notifications off.
    pub fn set_receiver(&self, target: Option<Target>) -> Result<()> {
        let (transaction, shared) = (self.store.write()?, self.shared());
        match target {
            Some(target) => shared.put("", Receiver { target, since: Timestamp::now() }),
            None => shared.remove::<Receiver>(""),
        }
        shared.save()?;
        transaction.commit()
    }

    pub fn set_page_url(&self, url: Option<String>) -> Result<()> {
        let (transaction, shared) = (self.store.write()?, self.shared());
        shared.put("", PageUrl(url));
        shared.save()?;
        transaction.commit()
    }

    pub fn receiver(&self) -> Result<Option<Target>> {
        Ok(self.shared().get::<Receiver>("")?.map(|receiver| receiver.target.clone()))
    }

    /// Delivers what is due, in order, for one repository or all. What fails stays due.
    pub fn notify(&self, only: Option<&RepositoryId>) -> Result<()> {
        let homes = || self.shared().all::<Home>("").map(|homes| homes.iter().map(|home| home.0.clone()).collect());
        for repository in only.map_or_else(homes, |only| Ok(vec![only.clone()]))? {
            // If another process is at it, that one looks again after it lets go.
            while self.due(&repository)?.is_some()
                && let Some(_claim) = self.store.try_claim(&format!("notify-{repository}"))?
            {
                self.deliver_due(&repository)?;
            }
        }
        Ok(())
    }

    pub(super) fn wake_notifier(&self, book: &Book) -> Result<()> {
        if book.rows.get::<Receiver>("")?.is_some() {
            let mut command = Command::new(crate::program::whole().unwrap_or_default());
            command.args(["notify", "--repository", book.site().repository.as_str(), "--gate"]).arg(&self.folder);
            // git waits for whatever holds the hook's pipes. If this cannot start, the messages stay due.
            let child =
                command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn();
            // A hook exits first. The listener lives on, and would gather zombies.
            let _ = child.and_then(|mut child| std::thread::Builder::new().spawn(move || child.wait()));
        }
        Ok(())
    }

    fn due(&self, repository: &RepositoryId) -> Result<Option<(Book<'_>, Receiver, u64)>> {
        let Some(book) = Book::open(&self.store, repository)? else { return Ok(None) };
        let told = book.rows.get::<Told>("")?.map_or(0, |told| told.0);
        let receiver = book.rows.get::<Receiver>("")?.filter(|_| told < book.header().seq);
        Ok(receiver.map(|receiver| (book, Receiver::clone(&receiver), told)))
    }

    fn deliver_due(&self, repository: &RepositoryId) -> Result<()> {
        let Some((book, receiver, mut told)) = self.due(repository)? else { return Ok(()) };
        let mark = |seq: u64| {
            let transaction = self.store.write()?;
            book.rows.put("", Told(seq));
            book.rows.save()?;
            transaction.commit()
        };
        for (line, _) in self.store.entries(repository.as_str(), told, 1000)? {
            let entry: Entry<Envelope> = serde_json::from_str(&line).context("the ledger is damaged")?;
            told = entry.seq;
            if entry.at >= receiver.since
                && Timestamp::now().duration_since(entry.at) < KEEP_TRYING
                && let Some(message) = message(&book, &entry)?
            {
                receiver.target.send(&message)?;
                mark(told)?;
            }
        }
        mark(told)
    }
}

impl Target {
    pub fn send(&self, message: &Value) -> Result<()> {
        match self {
            Self::Url(url) => post(url, message),
            Self::Command(command) => run(command, message).context("the notification command failed"),
        }
    }
}

fn message(book: &Book, entry: &Entry<Envelope>) -> Result<Option<Value>> {
    let (alarm, requests) = match &entry.event {
        Event::Statement { requests, .. } => (false, requests.clone()),
        Event::Landed { of, .. } => (false, vec![of.request.clone()]),
        Event::Stale { request, .. } | Event::Closed { request, .. } => (false, vec![request.clone()]),
        Event::Policy { .. } | Event::Expired { .. } | Event::Renamed { .. } => (false, Vec::new()),
        Event::UnapprovedMove { .. } | Event::Recovered { .. } | Event::KeyRotated(_) => (true, Vec::new()),
        _ => return Ok(None),
    };
    let site = book.site();
    let mut lines = vec![format!(
        "{}{}: {}",
        if alarm { "ALARM " } else { "" },
        site.remote,
        entry.event.sentence(|envelope| envelope.unverified().ok())
    )];
    let (mut about, page) = (Vec::new(), book.rows.get::<PageUrl>("")?.and_then(|page| page.0.clone()));
    for id in requests {
        let ticket = book.ticket(&id)?;
        let standing = book.standing(&ticket, Timestamp::now())?;
        lines.extend(standing.next.iter().filter(|_| ticket.end.is_none()).map(|next| format!("next: {next}")));
        let url = page.as_ref().map(|page| format!("{page}/r/{id}"));
        lines.extend(url.clone());
        about.push(json!({"id": id, "url": url, "state": standing.state, "ref": ticket.request.name, "waiting_for": standing.waiting_for()}));
    }
    // Slack reads `<!channel>` and `<url|words>` in text, and Mattermost reads `@channel`.
    let escape = |line: &String| {
        visible(line).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('@', "\u{ff20}")
    };
    let text = lines.iter().map(escape).collect::<Vec<_>>().join("\n");
    Ok(Some(json!({
        "text": text, "mrkdwn": false, "unfurl_links": false,
        "event": entry.event.kind(), "alarm": alarm, "entry": entry.seq, "at": entry.at,
        "repository": site.repository, "remote": site.remote, "requests": about,
    })))
}

fn post(url: &str, message: &Value) -> Result<()> {
    let response = http::send(ureq::http::Request::post(url), Some(message.to_string().as_bytes()), TIMEOUT);
    let status = response.context("the notification URL failed")?.status();
    if status.is_success() { Ok(()) } else { Err(Error::Unknown(format!("the notification URL answered {status}"))) }
}

/// The message goes to standard input, never into the command line.
fn run(command: &str, message: &Value) -> std::io::Result<()> {
    let input = disk::input(format!("{message}\n"))?;
    let mut child = Command::new("sh").args(["-c", command]).stdin(input).spawn()?;
    let started = Instant::now();
    while started.elapsed() < TIMEOUT {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(std::io::Error::other(status.to_string())),
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    }
    child.kill()?;
    child.wait()?;
    Err(std::io::ErrorKind::TimedOut.into())
}
