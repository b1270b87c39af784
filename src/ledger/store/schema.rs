//! The tables, as the steps that lead to them. A schema's number is how many steps it has taken.

use super::super::database::{Access, Database};
use crate::error::Result;

/// A released step never changes: a change to the tables is a new step at the end, and a line in [`TABLES`].
pub const STEPS: &[&str] = &["
    -- The ledger itself. `blobs` names the blobs that are published with the entry.
    CREATE TABLE entries (repository TEXT NOT NULL, seq INTEGER NOT NULL, line TEXT NOT NULL, blobs TEXT NOT NULL,
                          PRIMARY KEY (repository, seq));
    -- Policies, listings and attachments, by SHA-256.
    CREATE TABLE blobs (digest TEXT PRIMARY KEY, body BLOB NOT NULL);
    -- What the entries add up to, as JSON. The scope is a repository's id, or empty for the whole gate.
    CREATE TABLE records (scope TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (scope, key));
"];
/// Each table after the last step, and its primary key, whose columns come first.
pub(super) const TABLES: [(&str, &[&str]); 3] =
    [("entries", &["repository", "seq"]), ("blobs", &["digest"]), ("records", &["scope", "key"])];
/// The number of a ledger that has gone to another database. No release opens it.
pub(super) const SEALED: i64 = -1;

/// Takes the steps that `database` has yet to take: all of them, or none. Only with `create` may that be the first.
pub fn migrate(database: &(dyn Database + 'static), steps: &[&str], create: bool) -> Result<()> {
    let due = |version: i64| {
        let taken = usize::try_from(version).ok().filter(|taken| create || *taken > 0);
        taken.and_then(|taken| steps.get(taken..)).filter(|due| !due.is_empty())
    };
    let mut version = database.version()?;
    if due(version).is_some() {
        let transaction = database.transaction(Access::Write)?;
        // Another process may have taken them while this one waited.
        version = database.version()?;
        if let Some(due) = due(version) {
            due.iter().try_for_each(|step| database.define(step))?;
            version = steps.len() as i64;
            database.set_version(version)?;
        }
        transaction.commit()?;
    }
    check(database, version, steps)
}

pub(super) fn check(database: &(dyn Database + 'static), version: i64, steps: &[&str]) -> Result<()> {
    let known = steps.len() as i64;
    Err(match version {
        _ if version == known => return Ok(()),
        0 => database.failure("it is empty, or not a countersign ledger"),
        SEALED => database.failure("it has moved to PostgreSQL; if that was cut short, repeat `countersign move-gate`"),
        _ => database.failure(format!("it has schema {version}, and this release reads {known}: upgrade countersign")),
    })
}
