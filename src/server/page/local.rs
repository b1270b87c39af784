//! With no daemon: a command serves the page on localhost until it has what it came for.

use std::net::{SocketAddr, TcpListener};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect};
use axum::routing::get;
use axum::{Json, Router};
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::super::locked;
use super::desk::{Desk, Enrolled};
use super::{Address, Page, passkeys, routes};
use crate::audit::Report;
use crate::client::{Client, Reading, Scrutiny};
use crate::error::{Context, Error, Result};
use crate::gate::{Outcome, nonce};
use crate::ledger::{Entry, Header};
use crate::statement::{Digest, Envelope, KeyId, Passkey, RepositoryId};

const PATIENCE: Duration = Duration::from_secs(30 * 60);

/// Where a command serves the page. By default, any free port of localhost.
#[derive(Default)]
pub struct Venue {
    pub listen: Option<SocketAddr>,
    /// The URL that leads to `listen`, for a passkey that is to work on a listener there.
    pub url: Option<String>,
}

/// A clone, which reaches its gate as every command does.
struct InClone {
    client: Mutex<Client>,
    /// As last fetched: a visitor who is not signed in must not make this process connect.
    passkeys: Vec<Enrolled>,
    done: Sender<Outcome>,
}

/// Shows the requests, and returns what the gate made of the first decision.
pub fn decide_in_browser(client: Client, requests: &[Digest]) -> Result<Outcome> {
    let (listener, address) = Venue::default().bind()?;
    let snapshot = client.sync()?;
    let mut enrolled = Enrolled::all(snapshot.book.court().policy, &snapshot.book.header().revoked);
    enrolled.retain(|each| *each.passkey.origin() == address.origin);
    let Some(first) = enrolled.first() else {
        return Err(Error::Usage(
            "the policy lists no passkey for localhost: run `countersign enrol NAME --browser`".to_owned(),
        ));
    };
    // Whoever ran the command can read the clone already. If she can only be one person, she need not sign in.
    let sole = enrolled.iter().all(|each| each.name == first.name).then(|| first.passkey.id());
    let (done, decided) = channel(1);
    let page = Arc::new(Page::new(
        address.clone(),
        Box::new(InClone { client: Mutex::new(client), passkeys: enrolled, done }),
    )?);
    let cookie = Arc::new(Mutex::new(sole.map(|key| page.sessions.open(key, &address)).transpose()?));
    let target = format!("/r/{}", requests.iter().map(Digest::as_str).collect::<Vec<_>>().join(","));
    let secret = format!("/once/{}", nonce()?);
    let enter = move || async move {
        (locked(&cookie).take().map(|cookie| [(header::SET_COOKIE, cookie)]), Redirect::to(&target))
    };
    serve_until(listener, routes(page).route(&secret, get(enter)), &format!("{}{secret}", address.url), decided)
}

/// Has the browser make a passkey, and returns its public half.
pub fn make_passkey(name: &str, venue: &Venue) -> Result<Passkey> {
    let (listener, address) = venue.bind()?;
    let (secret, html, origin, (done, made)) =
        (nonce()?, passkeys::for_command(name), address.origin.clone(), channel(1));
    let url = format!("{}/once/{secret}", address.url);
    let secret = Digest::of(secret);
    let knows = move |given: &str| if Digest::of(given) == secret { Ok(()) } else { Err(StatusCode::NOT_FOUND) };
    let also_knows = knows.clone();
    let show = move |Path(given): Path<String>| async move { knows(&given).map(|()| Html(html)) };
    let take = move |Path(given): Path<String>, Json(passkey): Json<Passkey>| async move {
        also_knows(&given)?;
        let taken = *passkey.origin() == origin && done.try_send(passkey).is_ok();
        taken.then(|| Json(json!({})).into_response()).ok_or(StatusCode::BAD_REQUEST)
    };
    serve_until(listener, address.guard(Router::new().route("/once/{secret}", get(show).post(take))), &url, made)
}

impl Venue {
    fn bind(&self) -> Result<(TcpListener, Address)> {
        let listen = self.listen.unwrap_or(([127, 0, 0, 1], 0).into());
        let listener = TcpListener::bind(listen).context(format_args!("cannot listen on {listen}"))?;
        let bound = listener.set_nonblocking(true).and_then(|()| listener.local_addr()).context("cannot listen")?;
        Ok((listener, Address::new(&self.url.clone().unwrap_or_else(|| format!("http://{bound}")))?))
    }
}

fn serve_until<T>(listener: TcpListener, routes: Router, url: &str, mut done: Receiver<T>) -> Result<T> {
    eprintln!("Open {url}");
    let opener = std::env::var("BROWSER")
        .unwrap_or_else(|_| if cfg!(target_os = "macos") { "open" } else { "xdg-open" }.to_owned());
    // If no browser opens, she has the address.
    let _ = Command::new(opener).arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start")?;
    runtime.block_on(async {
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let serving = axum::serve(tokio::net::TcpListener::from_std(listener).context("cannot listen")?, routes);
        let serving = tokio::spawn(serving.with_graceful_shutdown(async { drop(stopped.await) }).into_future());
        let got = tokio::time::timeout(PATIENCE, done.recv()).await.ok().flatten();
        drop(stop);
        let _ = tokio::time::timeout(Duration::from_secs(2), serving).await;
        got.ok_or_else(|| Error::Unknown("nothing came from the browser in half an hour".to_owned()))
    })
}

impl Desk for InClone {
    fn passkeys(&self) -> Result<Vec<Enrolled>> {
        Ok(self.passkeys.clone())
    }

    fn repositories(&self, _: &KeyId) -> Result<Vec<Header>> {
        Ok(vec![locked(&self.client).sync()?.book.header().clone()])
    }

    fn find(&self, _: &KeyId, id: &str) -> Result<Option<(RepositoryId, Digest)>> {
        let client = locked(&self.client);
        let ticket = client.find(&client.sync()?, id)?;
        Ok(Some((ticket.request.repository, ticket.id)))
    }

    fn read(&self, _: &KeyId, _: &RepositoryId, work: &mut dyn FnMut(&Reading) -> Result<()>) -> Result<()> {
        let client = locked(&self.client);
        work(&client.reading(&client.sync_changes(true)?))
    }

    fn send(&self, _: &KeyId, _: &RepositoryId, envelope: &[u8]) -> Result<Outcome> {
        locked(&self.client).send(envelope, &[])
    }

    fn land(&self, _: &KeyId, _: &RepositoryId, request: &Digest) -> Result<()> {
        locked(&self.client).promote(request.as_str(), &mut |_| {}).map(drop)
    }

    fn entries(
        &self,
        _: &KeyId,
        _: &RepositoryId,
        seq: u64,
        each: &mut dyn FnMut(Entry<Envelope>) -> bool,
    ) -> Result<()> {
        let mut entries = Vec::new();
        locked(&self.client).read_ledger(|_, entry| {
            entries.extend(entry.filter(|entry| entry.seq < seq).cloned());
            Ok(())
        })?;
        entries.into_iter().rev().all(each);
        Ok(())
    }

    fn report(&self, _: &KeyId, _: &RepositoryId) -> Result<Report> {
        let (replica, heads) = locked(&self.client).audit(&Scrutiny::default())?;
        replica.audited()?.report(None, Some(&heads), Timestamp::now())
    }

    fn close(&self, outcome: &Outcome) -> bool {
        self.done.try_send(outcome.clone()).is_ok()
    }
}
