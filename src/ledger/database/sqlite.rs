//! A database in a file. Its named locks are files beside it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, FromSqlError, ValueRef};
use rusqlite::{Connection, OpenFlags, params_from_iter};

use super::{Access, Database, LOCK_PATIENCE, Row, Value, failure};
use crate::error::{Context, Result};

/// Every hook is a new process, which reads the whole write-ahead log on opening; so the log is kept short.
const LOG_BYTES: u64 = 256 << 10;

pub struct Sqlite {
    connection: Connection,
    path: PathBuf,
    locks: RefCell<BTreeMap<String, File>>,
}

impl Sqlite {
    /// Never makes the file.
    pub fn open(path: &Path) -> Result<Self> {
        Self::connect(path, OpenFlags::empty())
    }

    /// Makes the file if need be. `settings` are pragmas.
    pub fn create(path: &Path, settings: &str) -> Result<Self> {
        let database = Self::connect(path, OpenFlags::SQLITE_OPEN_CREATE)?;
        database.batch(settings)?;
        Ok(database)
    }

    /// Moves the log of a database that nobody has open into it, so that its one file is all of it.
    pub fn fold_log(path: &Path) -> Result<()> {
        let database = Self::open(path)?;
        database.sql(|db| db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false))?;
        database.batch("PRAGMA wal_checkpoint(TRUNCATE)")
    }

    fn connect(path: &Path, flags: OpenFlags) -> Result<Self> {
        let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags).map_err(|cause| failure(path.display(), cause))?;
        let database = Self { connection, path: path.to_owned(), locks: RefCell::default() };
        database.sql(|db| {
            db.busy_timeout(LOCK_PATIENCE)?;
            // A commit is on disk once the log is synced. Moving the log into the database can wait for `LOG_BYTES`.
            db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            db.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        })?;
        Ok(database)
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

    fn batch(&self, sql: &str) -> Result<()> {
        self.sql(|db| db.execute_batch(sql))
    }

    fn sql<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&self.connection).map_err(|cause| failure(self.path.display(), cause))
    }
}

impl Database for Sqlite {
    fn name(&self) -> String {
        self.path.display().to_string()
    }

    fn query(&self, sql: &str, params: &[Value]) -> Result<Vec<Row>> {
        self.sql(|db| {
            let mut statement = db.prepare_cached(sql)?;
            let columns = statement.column_count();
            let row = |row: &rusqlite::Row| (0..columns).map(|column| row.get(column)).collect();
            statement.query_map(params_from_iter(params), row)?.collect()
        })
    }

    fn define(&self, sql: &str) -> Result<()> {
        self.batch(sql)
    }

    fn begin(&self, access: Access) -> Result<()> {
        self.batch(if access == Access::Read { "BEGIN" } else { "BEGIN IMMEDIATE" })
    }

    fn commit(&self) -> Result<()> {
        self.batch("COMMIT")?;
        self.shorten_log();
        Ok(())
    }

    fn roll_back(&self) {
        if !self.connection.is_autocommit() {
            let _ = self.batch("ROLLBACK");
        }
    }

    fn version(&self) -> Result<i64> {
        self.sql(|db| db.prepare_cached("PRAGMA user_version")?.query_row([], |row| row.get(0)))
    }

    fn set_version(&self, version: i64) -> Result<()> {
        self.batch(&format!("PRAGMA user_version = {version}"))
    }

    fn lock(&self, name: &str, wait: bool) -> Result<bool> {
        let path = self.path.with_file_name(format!("{name}.lock"));
        // Another member of the group may have made it.
        let file = File::open(&path).or_else(|_| File::create(&path)).context(path.display())?;
        match if wait { file.lock().map_err(TryLockError::Error) } else { file.try_lock() } {
            Err(TryLockError::WouldBlock) => return Ok(false),
            taken => taken.context(path.display())?,
        }
        self.locks.borrow_mut().insert(name.to_owned(), file);
        Ok(true)
    }

    fn unlock(&self, name: &str) {
        // Closing it would leave it held by any child that another thread has just forked.
        let _ = self.locks.borrow_mut().remove(name).map(|file| file.unlock());
    }

    fn check_integrity(&self) -> Result<()> {
        match self.sql(|db| db.query_row("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0)))? {
            verdict if verdict == "ok" => Ok(()),
            verdict => Err(failure(self.path.display(), verdict)),
        }
    }
}

impl rusqlite::ToSql for Value<'_> {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Integer(integer) => integer.to_sql(assign),
            Self::Text(text) => text.as_ref().to_sql(assign),
            Self::Bytes(bytes) => bytes.as_ref().to_sql(assign),
        }
    }
}

impl rusqlite::types::FromSql for Value<'static> {
    fn column_result(value: ValueRef<'_>) -> Result<Self, FromSqlError> {
        match value {
            ValueRef::Integer(integer) => Ok(Self::Integer(integer)),
            ValueRef::Blob(bytes) => Ok(Self::Bytes(bytes.to_vec().into())),
            other => Ok(Self::Text(other.as_str()?.to_owned().into())),
        }
    }
}
