//! The gate: the policy in force, a signing key and the ledger. It admits, claims, settles and publishes.

mod backup;
mod charter;
mod directory;
mod enrol;
mod home;
mod inbox;
mod key;
mod mend;
mod mirrors;
mod node;
pub mod notify;
mod observe;
mod publish;
mod push;
mod recover;
mod refusals;
mod rotate;
mod session;
mod survey;
mod wire;

use std::path::{Path, PathBuf};

pub use backup::Backup;
pub use directory::MIRRORS;
pub use enrol::{Enrolled, Setup};
pub use inbox::{CANDIDATE_SUFFIX, CHECKPOINT_FILE, Delivery, INBOX, Outcome, STATEMENT_FILE};
pub use key::{KEY_FILE, NEXT_KEY_FILE, nonce};
pub use mend::damaged_refs;
pub use node::{NODE_FILE, URL_FILE};
pub use observe::landing;
pub use publish::{HELD, LEDGER_REF, SEGMENT_FILE, STATE_REF, VIEW_FILE};
pub use push::{Push, Report, Update, is_reserved};
pub use recover::{Recovered, Recovery, RestoreCheck};
pub use rotate::Rotation;
pub use session::{Clock, Session};
pub use wire::{Admission, MAX_POST_BYTES, Post, Promotion};

use crate::error::{Context, Error, Result};
use crate::git::Repo;
use crate::ledger::Store;
use crate::ledger::database::Address;

/// The key in a repository's own configuration that names its gate, relative to the repository.
pub const GATE_SETTING: &str = "countersign.gate";
const LEDGER_FILE: &str = "ledger.sqlite";

type Connector = fn(&Address) -> Result<Store>;

pub struct Gate {
    folder: PathBuf,
    /// Empty unless its ledger is, or once was, in PostgreSQL.
    node: String,
    address: Option<Address>,
    store: Store,
}

impl Gate {
    /// `place` is its folder, or the `postgres://` URL of its ledger.
    pub fn open(place: &Path) -> Result<Self> {
        Self::at(place, Store::open, connect)
    }

    /// The gate that `init` gave to `repo`.
    pub fn of(repo: &Repo) -> Result<Self> {
        Self::of_with(repo, connect)
    }

    /// As [`Self::of`], for a program that has no client of PostgreSQL: `postgres` says what happens instead.
    pub fn of_with(repo: &Repo, postgres: Connector) -> Result<Self> {
        let ungated = || Error::Unknown(format!("{} has no gate: run `countersign init` on it", repo.path().display()));
        share_with_group(repo)?;
        Self::at(&repo.path().join(repo.setting(GATE_SETTING)?.ok_or_else(ungated)?), Store::open, postgres)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn store(&self) -> &Store {
        &self.store
    }
}

fn connect(address: &Address) -> Result<Store> {
    Store::connect(address, false)
}

/// The repository's group, if that may write to it, as under `core.sharedRepository`.
///
/// If so, it may write what this process makes: libgit2 ignores that setting, and one folder of objects that only its
/// maker can write would fail other people's pushes.
fn share_with_group(repo: &Repo) -> Result<Option<u32>> {
    use rustix::fs::Mode;
    let objects = rustix::fs::stat(repo.path().join("objects")).context(repo.path().display())?;
    let shared = Mode::from_raw_mode(objects.st_mode).contains(Mode::WGRP);
    if shared {
        rustix::process::umask(rustix::process::umask(Mode::RWXO) - Mode::RWXG);
    }
    Ok(shared.then_some(objects.st_gid))
}
