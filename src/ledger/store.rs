//! The ledger's storage: three tables in SQLite.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, OptionalExtension, params};

use crate::error::{Error, Result};
use crate::statement::Digest;

const SCHEMA_VERSION: i64 = 1;
const SCHEMA: &str = "
    -- The ledger itself. `blobs` names the blobs that are published with the entry.
    CREATE TABLE entries (repository TEXT NOT NULL, seq INTEGER NOT NULL, line TEXT NOT NULL, blobs TEXT NOT NULL,
                          PRIMARY KEY (repository, seq));
    -- Policies, listings and attachments, by SHA-256.
    CREATE TABLE blobs (digest TEXT PRIMARY KEY, body BLOB NOT NULL);
    -- What the entries add up to, as JSON. The scope is a repository's id, or empty for the whole gate.
    CREATE TABLE records (scope TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (scope, key));
";
/// How long a push waits for others to finish with the ledger.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);
/// Every hook is a new process, which reads the whole write-ahead log on opening; so the log is kept short.
const LOG_BYTES: u64 = 256 << 10;

pub struct Store {
    connection: Connection,
    path: PathBuf,
}

/// Rolls back unless committed.
pub struct Transaction<'a>(&'a Store);

impl Store {
    /// Never makes a ledger: one that is missing must refuse, not start empty.
    pub fn open(path: &Path) -> Result<Self> {
        let store = Self::connect(path, OpenFlags::empty())?;
        store.check_version()?;
        Ok(store)
    }

    pub fn create(path: &Path) -> Result<Self> {
        Self::create_with(path, "PRAGMA journal_mode = WAL")
    }

    /// For one writer with one long transaction, which a write-ahead log would write twice and index in memory.
    pub fn create_replica(path: &Path) -> Result<Self> {
        Self::create_with(path, "PRAGMA cache_size = -32768")
    }

    /// Reads every page.
    pub fn check_integrity(&self) -> Result<()> {
        match self.value::<String>("PRAGMA integrity_check(1)", [])? {
            Some(verdict) if verdict == "ok" => Ok(()),
            verdict => Err(failure(&self.path, &verdict.unwrap_or_default())),
        }
    }

    /// Whether `error` is a failure to use this store, and not a judgment of what it holds.
    pub fn is_cause_of(&self, error: &Error) -> bool {
        matches!(error, Error::Unknown(said) if said.starts_with(&failure(&self.path, &"").to_string()))
    }

    fn create_with(path: &Path, settings: &str) -> Result<Self> {
        let store = Self::connect(path, OpenFlags::SQLITE_OPEN_CREATE)?;
        store.sql(|db| db.execute_batch(settings))?;
        let transaction = store.write()?;
        if store.version()? == 0 {
            store.sql(|db| db.execute_batch(&format!("{SCHEMA} PRAGMA user_version = {SCHEMA_VERSION};")))?;
        }
        transaction.commit()?;
        store.check_version()?;
        Ok(store)
    }

    /// Takes the gate's one write lock.
    pub fn write(&self) -> Result<Transaction<'_>> {
        self.sql(|db| db.execute_batch("BEGIN IMMEDIATE"))?;
        Ok(Transaction(self))
    }

    /// A steady view, which holds back no writer.
    pub fn read(&self) -> Result<Transaction<'_>> {
        self.sql(|db| db.execute_batch("BEGIN"))?;
        Ok(Transaction(self))
    }

    /// Up to `most` entries after `seq`, each with the digests of its blobs.
    pub fn entries(&self, repository: &str, seq: u64, most: usize) -> Result<Vec<(String, Vec<Digest>)>> {
        self.sql(|db| {
            let mut query = db.prepare_cached(
                "SELECT line, blobs FROM entries WHERE repository = $1 AND seq > $2 ORDER BY seq LIMIT $3",
            )?;
            let digests = |blobs: String| blobs.split(' ').filter_map(|digest| digest.parse().ok()).collect();
            query
                .query_map(params![repository, seq.cast_signed(), most as i64], |row| {
                    Ok((row.get(0)?, digests(row.get(1)?)))
                })?
                .collect()
        })
    }

    pub(super) fn append(&self, repository: &str, seq: u64, line: &str, blobs: &[Digest]) -> Result<()> {
        let blobs = blobs.iter().map(Digest::as_str).collect::<Vec<_>>().join(" ");
        self.execute("INSERT INTO entries VALUES ($1, $2, $3, $4)", params![repository, seq.cast_signed(), line, blobs])
    }

    pub(super) fn blob(&self, digest: &Digest) -> Result<Option<Vec<u8>>> {
        self.value("SELECT body FROM blobs WHERE digest = $1", [digest.as_str()])
    }

    pub(super) fn put_blob(&self, digest: &Digest, body: &[u8]) -> Result<()> {
        self.execute("INSERT INTO blobs VALUES ($1, $2) ON CONFLICT DO NOTHING", params![digest.as_str(), body])
    }

    pub(super) fn record(&self, scope: &str, key: &str) -> Result<Option<String>> {
        self.value("SELECT value FROM records WHERE scope = $1 AND key = $2", [scope, key])
    }

    pub(super) fn keys(&self, scope: &str, prefix: &str) -> Result<Vec<String>> {
        self.sql(|db| {
            let mut query = db.prepare_cached("SELECT key FROM records WHERE scope = $1 AND key >= $2 AND key < $3")?;
            query.query_map([scope, prefix, &format!("{prefix}{}", char::MAX)], |row| row.get(0))?.collect()
        })
    }

    pub(super) fn put_record(&self, scope: &str, key: &str, value: Option<&str>) -> Result<()> {
        match value {
            Some(value) => self.execute(
                "INSERT INTO records VALUES ($1, $2, $3) ON CONFLICT (scope, key) DO UPDATE SET value = $3",
                [scope, key, value],
            ),
            None => self.execute("DELETE FROM records WHERE scope = $1 AND key = $2", [scope, key]),
        }
    }

    fn connect(path: &Path, flags: OpenFlags) -> Result<Self> {
        let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags).map_err(|cause| failure(path, &cause))?;
        let store = Self { connection, path: path.to_owned() };
        store.sql(|db| {
            db.busy_timeout(LOCK_PATIENCE)?;
            // A commit is on disk once the log is synced. Moving the log into the database can wait for `LOG_BYTES`.
            db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            db.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        })?;
        Ok(store)
    }

    fn version(&self) -> Result<i64> {
        Ok(self.value("PRAGMA user_version", [])?.unwrap_or(0))
    }

    fn check_version(&self) -> Result<()> {
        match self.version()? {
            SCHEMA_VERSION => Ok(()),
            0 => Err(failure(&self.path, &"it is empty, or not a countersign ledger")),
            newer => Err(failure(
                &self.path,
                &format!("it has schema {newer}, and this release reads {SCHEMA_VERSION}: upgrade countersign"),
            )),
        }
    }

    /// The commit before it is already durable, so a failure here loses nothing and the next commit tries again.
    fn shorten_log(&self) {
        let mut log = self.path.clone().into_os_string();
        log.push("-wal");
        if std::fs::metadata(log).is_ok_and(|log| log.len() > LOG_BYTES)
            && self.connection.busy_timeout(Duration::ZERO).is_ok()
        {
            let _ = self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
            let _ = self.connection.busy_timeout(LOCK_PATIENCE);
        }
    }

    fn value<T: rusqlite::types::FromSql>(&self, query: &str, params: impl rusqlite::Params) -> Result<Option<T>> {
        self.sql(|db| db.prepare_cached(query)?.query_row(params, |row| row.get(0)).optional())
    }

    fn execute(&self, statement: &str, params: impl rusqlite::Params) -> Result<()> {
        self.sql(|db| db.prepare_cached(statement)?.execute(params).map(drop))
    }

    fn sql<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&self.connection).map_err(|cause| failure(&self.path, &cause))
    }
}

impl Transaction<'_> {
    /// Returns once what was written is on disk.
    pub fn commit(self) -> Result<()> {
        self.0.sql(|db| db.execute_batch("COMMIT"))?;
        self.0.shorten_log();
        Ok(())
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.0.connection.is_autocommit() {
            let _ = self.0.connection.execute_batch("ROLLBACK");
        }
    }
}

fn failure(path: &Path, cause: &dyn std::fmt::Display) -> Error {
    Error::Unknown(format!("cannot use the ledger {}: {cause}", path.display()))
}
