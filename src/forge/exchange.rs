//! Gives each node's mirror the objects of open requests, whichever node admitted them.
//!
//! Branches come with every fetch, a pull request's commits from the forge, and a merge is computed again. Only commits
//! that came with a statement are nowhere else, so the database keeps those while their request is open.

use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::disk;
use crate::error::{Context, Error, Result};
use crate::gate::{Gate, landing};
use crate::git::Repo;
use crate::ledger::Record;
use crate::statement::ObjectId;

/// In base64, by the id of its request.
#[derive(Clone, Serialize, Deserialize)]
struct Pack(String);

impl Record for Pack {
    const KIND: &str = "pack";
}

/// Leaves in the database what only this mirror has, and takes from there what it lacks. It asks no forge.
///
/// Returns the pull requests whose commits it lacks.
pub fn exchange(gate: &Gate, mirror: &Repo) -> Result<Vec<u64>> {
    if !gate.is_one_of_several(mirror) {
        return Ok(Vec::new());
    }
    let steady = gate.store().read()?;
    let book = gate.book(mirror)?;
    let (view, mut spent) = (book.view()?, book.rows.keys::<Pack>("")?);
    let (mut lacking, mut packs) = (Vec::new(), Vec::new());
    for ticket in view.open_requests() {
        let (id, candidate) = (ticket.id.as_str(), &ticket.request.candidate);
        let is_kept = spent.iter().position(|kept| kept == id).map(|at| spent.swap_remove(at)).is_some();
        match (&ticket.request.pull, mirror.objects.has(candidate), is_kept) {
            (Some(pull), false, _) => lacking.push(pull.number),
            (None, true, false) if !candidate.is_zero() => packs.push((id, pack(mirror, candidate)?)),
            (None, false, true) => {
                let pack = book.rows.get::<Pack>(id)?.and_then(|pack| STANDARD.decode(&pack.0).ok());
                // Until the next fetch, the commits that it builds on may be missing.
                if let Err(cause) = git(mirror, &["index-pack", "--stdin", "--strict"], &pack.unwrap_or_default()) {
                    tracing::warn!(request = id, %cause, "cannot yet take a request's commits");
                }
            }
            _ => {}
        }
    }
    for slot in view.lanes.iter().flat_map(|lane| &lane.queue).filter(|slot| !mirror.objects.has(&slot.of.new)) {
        // What cannot be computed here does not land from here.
        let _ = landing(&mirror.objects, &book.question(&book.ticket(&slot.of.request)?, &slot.of.old));
    }
    drop(steady);
    if !packs.is_empty() || !spent.is_empty() {
        gate.note(mirror, |session| {
            packs.into_iter().for_each(|(id, pack)| session.book.rows.put(id, pack));
            spent.iter().for_each(|id| session.book.rows.remove::<Pack>(id));
            Ok(())
        })?;
    }
    Ok(lacking)
}

fn pack(mirror: &Repo, candidate: &ObjectId) -> Result<Pack> {
    let mut revisions = format!("{candidate}\n");
    for folder in ["refs/heads/", "refs/tags/"] {
        revisions.extend(mirror.list(folder)?.values().map(|id| format!("^{id}\n")));
    }
    Ok(Pack(STANDARD.encode(git(mirror, &["pack-objects", "--revs", "--stdout", "--quiet"], revisions.as_bytes())?)))
}

fn git(mirror: &Repo, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
    let run = || {
        let file = disk::input(input)?;
        Command::new("git").arg("--git-dir").arg(mirror.path()).args(arguments).stdin(file).output()
    };
    let output = run().context("cannot run git")?;
    let failed = || format!("git {} failed: {}", arguments[0], String::from_utf8_lossy(&output.stderr).trim());
    if output.status.success() { Ok(output.stdout) } else { Err(Error::Unknown(failed())) }
}
