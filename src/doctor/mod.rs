//! Tests an installation. Each check ends as ok, failed or could-not-check, and says what it looked at.

mod forge;
mod hooks;
mod ledger;
mod permissions;
mod rules;

use jiff::Timestamp;

use crate::error::{Error, Result, spelled};
use crate::gate::Gate;
use crate::git::Repo;

spelled! {
    pub enum Status {
        Ok = "ok",
        Failed = "failed",
        CouldNotCheck = "could-not-check",
    }
}

#[derive(Debug)]
pub struct Check {
    /// The fault that it looks for.
    pub name: &'static str,
    pub status: Status,
    /// What was found.
    pub fact: String,
    /// How to mend a failure.
    pub next: Option<String>,
}

/// What a check found, if it could look. A failure cannot be made without the way to mend it.
pub enum Found {
    Sound(String),
    Fault { fact: String, mend: String },
}

/// `pushed_by_path`: the account that asks reaches the repository as a folder, from a clone.
pub fn examine(repo: &Repo, pushed_by_path: bool, admin_token: Option<String>, now: Timestamp) -> Vec<Check> {
    let gate = Gate::of(repo);
    let with_gate = |check: &dyn Fn(&Gate) -> Result<Found>| match &gate {
        Ok(gate) => check(gate),
        Err(cause) => Err(Error::Unknown(cause.to_string())),
    };
    let health = gate.as_ref().map_or_else(|cause| Ok(ledger::damaged(cause)), |gate| ledger::health(gate, repo));
    let mut checks = match &gate {
        Ok(gate) if gate.is_mirror(repo.path()) => forge::examine(gate, repo, admin_token),
        _ => vec![Check::of("hook-not-running", hooks::running(repo))],
    };
    checks.extend([
        Check::of("open-permissions", with_gate(&|gate| permissions::closed(gate, repo, pushed_by_path))),
        Check::of("rule-matches-no-ref", with_gate(&|gate| rules::match_refs(gate, repo))),
        Check::of("rule-cannot-be-met", with_gate(&|gate| rules::can_be_met(gate, repo))),
        Check::of("clock-wrong", with_gate(&|gate| ledger::clock(gate, repo, now))),
        Check::of("ledger-damaged", health),
        Check::of("unapproved-move", with_gate(&|gate| ledger::heads(gate, repo))),
    ]);
    checks
}

impl Check {
    pub fn of(name: &'static str, found: Result<Found>) -> Self {
        let (status, fact, next) = match found {
            Ok(Found::Sound(fact)) => (Status::Ok, fact, None),
            Ok(Found::Fault { fact, mend }) => (Status::Failed, fact, Some(mend)),
            Err(Error::Refused(refusal)) => (Status::CouldNotCheck, refusal.fact, Some(refusal.next)),
            Err(cause) => (Status::CouldNotCheck, cause.to_string(), None),
        };
        Self { name, status, fact, next }
    }
}

impl Found {
    pub fn fault(fact: impl ToString, mend: impl ToString) -> Self {
        Self::Fault { fact: fact.to_string(), mend: mend.to_string() }
    }
}
