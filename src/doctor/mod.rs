//! Tests an installation. Each check ends as ok, failed or could-not-check, and says what it looked at.

mod forge;
mod hooks;
mod ledger;
mod permissions;
mod rules;

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;

use crate::error::{Error, Result, spelled};
use crate::gate::Gate;
use crate::git::Repo;
use crate::statement::Digest;

const IDLE_RULE: &str = "rule-matches-no-ref";

spelled! {
    pub enum Status {
        Ok = "ok",
        Failed = "failed",
        CouldNotCheck = "could-not-check",
    }
}

#[derive(Debug, Clone)]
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

/// Examines repositories one after another. What takes reading a whole gate is found once for all of that gate's.
#[derive(Default)]
pub struct Doctor {
    /// Whether the account that asks reaches the repository as a folder, from a clone.
    pushed_by_path: bool,
    admin_token: Option<String>,
    /// By the gate's folder.
    integrity: BTreeMap<PathBuf, Result<(), String>>,
    /// By the gate's folder and the policy.
    idle_rules: BTreeMap<(PathBuf, Digest), Check>,
}

impl Doctor {
    pub fn new(pushed_by_path: bool, admin_token: Option<String>) -> Self {
        Self { pushed_by_path, admin_token, ..Self::default() }
    }

    pub fn examine(&mut self, repo: &Repo, now: Timestamp) -> Vec<Check> {
        let gate = Gate::of(repo);
        // If the forge does not answer, its own checks say so.
        let _ = gate.as_ref().map(|gate| crate::forge::fetch_if_stale(gate, repo));
        let with_gate = |check: &dyn Fn(&Gate) -> Result<Found>| match &gate {
            Ok(gate) => check(gate),
            Err(cause) => Err(Error::Unknown(cause.to_string())),
        };
        let health = gate.as_ref().map_or_else(|cause| Ok(ledger::damaged(cause)), |gate| self.health(gate, repo));
        let idle_rules = gate
            .as_ref()
            .map_err(|cause| Error::Unknown(cause.to_string()))
            .and_then(|gate| self.idle_rules(gate, repo));
        let mut checks = match &gate {
            Ok(gate) if gate.is_mirror(repo.path()) => forge::examine(gate, repo, self.admin_token.clone()),
            _ => vec![Check::of("hook-not-running", hooks::running(repo))],
        };
        checks.extend([
            Check::of("open-permissions", with_gate(&|gate| permissions::closed(gate, repo, self.pushed_by_path))),
            idle_rules.unwrap_or_else(|cause| Check::of(IDLE_RULE, Err(cause))),
            Check::of("rule-cannot-be-met", with_gate(&|gate| rules::can_be_met(gate, repo))),
            Check::of("clock-wrong", with_gate(&|gate| ledger::clock(gate, repo, now))),
            Check::of("ledger-damaged", health),
            Check::of("unapproved-move", with_gate(&|gate| ledger::heads(gate, repo))),
        ]);
        checks
    }

    fn health(&mut self, gate: &Gate, repo: &Repo) -> Result<Found> {
        let check = || gate.store().check_integrity().map_err(|cause| cause.to_string());
        match self.integrity.entry(gate.folder().to_owned()).or_insert_with(check) {
            Ok(()) => ledger::health(gate, repo),
            Err(cause) => Ok(ledger::damaged(&Error::Unknown(cause.clone()))),
        }
    }

    fn idle_rules(&mut self, gate: &Gate, repo: &Repo) -> Result<Check> {
        let key = (gate.folder().to_owned(), gate.book(repo)?.header().policy.clone());
        Ok(self.idle_rules.entry(key).or_insert_with(|| Check::of(IDLE_RULE, rules::match_refs(gate, repo))).clone())
    }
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
