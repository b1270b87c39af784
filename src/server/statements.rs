//! `POST /statements` and `POST /moves`: what a push does for a gate that is reached by git.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use jiff::Timestamp;

use super::Server;
use super::reader::Reader;
use crate::disk;
use crate::error::{Code, Context, Error, Refusal, Result};
use crate::forge::{Due, exchange};
use crate::gate::{Delivery, Gate, MAX_POST_BYTES, Outcome, Post, Promotion, Session};
use crate::git::Repo;
use crate::statement::{Move, ObjectId, Statement, malformed};

pub(super) async fn submit(State(server): State<Arc<Server>>, reader: Reader, body: Body) -> Result<Json<Outcome>> {
    let (body, _room) = server.read_body(body, MAX_POST_BYTES).await.map_err(|status| match status.as_u16() {
        413 => Post::too_large().into(),
        _ => Error::Unknown("the statement took over a minute to arrive".to_owned()),
    })?;
    let take = move |server: &Server, gate: &Gate| {
        let post = serde_json::from_slice::<Post>(&body);
        let post = post.map_err(|cause| malformed(format!("the post cannot be read: {cause}")))?;
        server.deliver(gate, &reader.repository, post.delivery(), post.pack()?, &[reader.key.to_string()])
    };
    server.with_gate(take).await.map(Json)
}

/// The listener lands approved moves unasked. This makes it look now, and says what came of it.
pub(super) async fn promote(
    State(server): State<Arc<Server>>,
    reader: Reader,
    Json(asked): Json<Promotion>,
) -> Result<Json<Move>> {
    let land = move |server: &Server, gate: &Gate| {
        if !gate.is_mirror(&reader.repository) {
            return Err(Error::Usage(format!("{} is gated by its hook: push the move to it", reader.remote)));
        }
        let holds = server.pass(gate, &reader.repository, &Due::default());
        if holds.is_err() {
            server.schedule.wake(&reader.repository, Due::default());
        }
        recorded(gate, &Repo::open(&reader.repository)?, &[reader.key.to_string()], |session| {
            let ticket = asked.request.as_ref().map(|id| session.book.ticket(id)).transpose()?;
            match ticket.and_then(|ticket| ticket.end?.landed) {
                Some(of) if (&of.name, &of.old, &of.new) == (&asked.name, &asked.old, &asked.new) => Ok(Ok(of)),
                _ => {
                    let grant = session.book.judge(&asked.name, &asked.old, &asked.new, session.now)?;
                    Ok(Err(grant.claim().of.request.clone()))
                }
            }
        })?
        .or_else(|granted| {
            let just_now = || Refusal::new(Code::ChecksPending, "it was approved only just now", "repeat the command");
            Err(holds?.remove(&granted).unwrap_or_else(just_now).into())
        })
    };
    server.with_gate(land).await.map(Json)
}

impl Server {
    /// Gives a statement to the gate, or has it record why that could not be read. `pack` holds a request's commits.
    ///
    /// `pusher`: the keys or accounts that the listener authenticated as bringing it.
    pub fn deliver(
        &self,
        gate: &Gate,
        repository: &Path,
        delivery: Result<Delivery>,
        pack: Option<Vec<u8>>,
        pusher: &[String],
    ) -> Result<Outcome> {
        let statement = delivery.as_ref().ok().map(|delivery| delivery.signed.statement());
        let is_request = matches!(statement, Some(Statement::Request(_)));
        let (is_mirror, decrees) = (gate.is_mirror(repository), gate.decrees()?);
        // Saying no never waits for a forge. The rest can do without one too: nothing lands until it answers.
        if is_mirror
            && !matches!(statement, None | Some(Statement::Ruling(_) | Statement::KeyRevocation(_)))
            && let Err(cause) = self.drain(gate).and_then(|()| self.hosted(repository)?.refresh(gate))
        {
            tracing::warn!(mirror = %repository.display(), %cause, "judging a statement by the refs as last fetched");
        }
        let arrivals = match (statement, pack) {
            (Some(Statement::Request(request)), Some(pack)) => unpack(repository, &pack, &request.candidate)?,
            _ => Vec::new(),
        };
        let outcome = recorded(gate, &Repo::open(repository)?, pusher, |session| {
            let delivery = delivery?;
            let (id, mut brought) = (delivery.signed.id(), arrivals.iter().map(ObjectId::as_str).collect::<Vec<_>>());
            if matches!(delivery.signed.statement(), Statement::Request(_)) && !session.book.has_admitted(id)? {
                brought.push(id.as_str());
            }
            session.remember_pusher(pusher, brought)?;
            session.deliver(&delivery)
        });
        if is_mirror && outcome.is_ok() && is_request {
            // Before the answer: once it is acknowledged, any node must be able to land it.
            exchange(gate, &Repo::open(repository)?)?;
        }
        self.metrics.statements.count(match &outcome {
            Ok(_) => "admitted",
            Err(Error::Refused(refusal)) => refusal.code.as_str(),
            Err(_) => "failed",
        });
        if gate.decrees()? != decrees {
            self.wake_all(gate)?;
        } else if is_mirror {
            self.schedule.wake(repository, Due::default());
        }
        outcome
    }
}

/// A refusal is published too.
fn recorded<T>(gate: &Gate, repo: &Repo, pusher: &[String], work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
    let done = gate.session(repo, &Timestamp::now, pusher, work);
    let published = gate.publish(repo);
    done.and_then(|done| published.map(|()| done))
}

/// Stores a pack, and returns the commits and tags under `candidate` that came with it.
fn unpack(repository: &Path, pack: &[u8], candidate: &ObjectId) -> Result<Vec<ObjectId>> {
    let before = Repo::open(repository)?;
    if before.objects.has(candidate) {
        return Ok(Vec::new());
    }
    let index = || {
        let input = disk::input(pack)?;
        Command::new("git")
            .arg("--git-dir")
            .arg(repository)
            .args(["index-pack", "--stdin", "--strict"])
            .stdin(input)
            .output()
    };
    let output = index().context("cannot run git")?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr).lines().map(str::to_owned).collect::<Vec<_>>();
        let next = "check them with `git fsck`; in a shallow clone, first run `git fetch --unshallow`";
        return Err(Refusal::new(Code::Malformed, "git does not take the request's commits", next).with(said).into());
    }
    Repo::open(repository)?.objects.arrivals([candidate].into_iter(), &before.objects)
}
