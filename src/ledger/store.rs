//! The ledger's storage: three tables, in SQLite or PostgreSQL.

mod copy;
mod moving;
pub mod schema;

use std::path::Path;

use super::database::{Access, Address, Database, Lock, Postgres, Sqlite, Transaction, Value};
use crate::error::{Error, Result};
use crate::statement::Digest;

const REPLICA: &str = "PRAGMA cache_size = -32768";

pub struct Store {
    database: Box<dyn Database>,
}

impl Store {
    /// Never makes a ledger: one that is missing must refuse, not start empty.
    pub fn open(path: &Path) -> Result<Self> {
        Self::in_database(Sqlite::open(path)?, false)
    }

    pub fn create(path: &Path) -> Result<Self> {
        Self::in_database(Sqlite::create(path, "PRAGMA journal_mode = WAL")?, true)
    }

    /// For one writer with one long transaction, which a write-ahead log would write twice and index in memory.
    pub fn create_replica(path: &Path) -> Result<Self> {
        Self::in_database(Sqlite::create(path, REPLICA)?, true)
    }

    /// A replica that is thrown away unless it is finished, and so needs no journal on disk to survive a crash.
    pub fn create_draft(path: &Path) -> Result<Self> {
        Self::in_database(Sqlite::create(path, &format!("{REPLICA}; PRAGMA journal_mode = MEMORY"))?, true)
    }

    /// `create`: makes the tables if there are none.
    pub fn connect(address: &Address, create: bool) -> Result<Self> {
        Self::in_database(Postgres::connect(address)?, create)
    }

    fn in_database(database: impl Database + 'static, create: bool) -> Result<Self> {
        schema::migrate(&database, schema::STEPS, create)?;
        Ok(Self { database: Box::new(database) })
    }

    /// Reads every page.
    pub fn check_integrity(&self) -> Result<()> {
        self.database.check_integrity()
    }

    /// Whether `error` is a failure to use this store, and not a judgment of what it holds.
    pub fn is_cause_of(&self, error: &Error) -> bool {
        matches!(error, Error::Unknown(said) if said.starts_with(&self.database.failure("").to_string()))
    }

    /// Takes the gate's one write lock.
    pub fn write(&self) -> Result<Transaction<'_>> {
        let transaction = self.database.transaction(Access::Write)?;
        // Whoever had the lock may have moved the ledger, or brought it to a newer schema.
        schema::check(&*self.database, self.database.version()?, schema::STEPS)?;
        Ok(transaction)
    }

    /// A steady view, which holds back no writer.
    pub fn read(&self) -> Result<Transaction<'_>> {
        self.database.transaction(Access::Read)
    }

    /// Does now any upkeep that would soon fall to a commit. Outside a transaction only.
    pub fn tidy(&self) {
        self.database.tidy();
    }

    /// Claims a piece of work against every other process that uses this store, on any machine.
    pub fn claim(&self, work: &str) -> Result<Lock<'_>> {
        self.database.hold(work)
    }

    /// `None` if another has claimed it.
    pub fn try_claim(&self, work: &str) -> Result<Option<Lock<'_>>> {
        self.database.try_hold(work)
    }

    /// Up to `most` entries after `seq`, each with the digests of its blobs.
    pub fn entries(&self, repository: &str, seq: u64, most: usize) -> Result<Vec<(String, Vec<Digest>)>> {
        let digests = |blobs: String| blobs.split(' ').filter_map(|digest| digest.parse().ok()).collect();
        self.database.rows(
            "SELECT line, blobs FROM entries WHERE repository = $1 AND seq > $2 ORDER BY seq LIMIT $3",
            &[repository.into(), seq.cast_signed().into(), (most as i64).into()],
            |[line, blobs]| Some((line.text()?, digests(blobs.text()?))),
        )
    }

    pub(super) fn append(&self, repository: &str, seq: u64, line: &str, blobs: &[Digest]) -> Result<()> {
        let blobs = blobs.iter().map(Digest::as_str).collect::<Vec<_>>().join(" ");
        let row = [repository.into(), seq.cast_signed().into(), line.into(), blobs.as_str().into()];
        self.database.execute("INSERT INTO entries VALUES ($1, $2, $3, $4)", &row)
    }

    pub(super) fn blob(&self, digest: &Digest) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT body FROM blobs WHERE digest = $1";
        Ok(self.database.rows(sql, &[digest.as_str().into()], |[body]| body.bytes())?.pop())
    }

    pub(super) fn put_blob(&self, digest: &Digest, body: &[u8]) -> Result<()> {
        let row = [digest.as_str().into(), body.into()];
        self.database.execute("INSERT INTO blobs VALUES ($1, $2) ON CONFLICT DO NOTHING", &row)
    }

    pub(super) fn record(&self, scope: &str, key: &str) -> Result<Option<String>> {
        Ok(self.texts("SELECT value FROM records WHERE scope = $1 AND key = $2", [scope, key])?.pop())
    }

    pub(super) fn keys(&self, scope: &str, prefix: &str) -> Result<Vec<String>> {
        let end = format!("{prefix}{}", char::MAX);
        self.texts("SELECT key FROM records WHERE scope = $1 AND key >= $2 AND key < $3", [scope, prefix, &end])
    }

    pub(super) fn put_record(&self, scope: &str, key: &str, value: Option<&str>) -> Result<()> {
        match value {
            Some(value) => self.database.execute(
                "INSERT INTO records VALUES ($1, $2, $3) ON CONFLICT (scope, key) DO UPDATE SET value = $3",
                &[scope.into(), key.into(), value.into()],
            ),
            None => {
                self.database.execute("DELETE FROM records WHERE scope = $1 AND key = $2", &[scope.into(), key.into()])
            }
        }
    }

    fn texts<const N: usize>(&self, sql: &str, params: [&str; N]) -> Result<Vec<String>> {
        // No key has a NUL, but a visitor can ask for one, and PostgreSQL would fail at the question.
        if params.iter().any(|param| param.contains('\0')) {
            return Ok(Vec::new());
        }
        self.database.rows(sql, &params.map(Value::from), |[text]| text.text())
    }
}
