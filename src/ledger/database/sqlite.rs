//! A database in a file. Its named locks are files beside it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, FromSqlError, ValueRef};
use rusqlite::{Connection, OpenFlags, params_from_iter};

use super::{Access, Database, LOCK_PATIENCE, Row, Value, failure};
use crate::error::{Context, Result};

/// Every hook is a new process, which reads the whole write-ahead log on opening; so the log is kept short.
const LOG_PAGES: i64 = 64;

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
        configure();
        let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags).map_err(|cause| failure(path.display(), cause))?;
        let database = Self { connection, path: path.to_owned(), locks: RefCell::default() };
        database.sql(|db| {
            db.busy_timeout(LOCK_PATIENCE)?;
            // A commit is on disk once the log is synced. Moving the log into the database can wait for `LOG_PAGES`.
            db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            db.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        })?;
        Ok(database)
    }

    /// The commit before it is already durable, so a failure here loses nothing and the next commit tries again.
    ///
    /// The file keeps its length, because writing over its blocks takes half as long to sync as adding new ones.
    fn shorten_log(&self, most: i64) {
        let pages = self.connection.query_row("PRAGMA wal_checkpoint(NOOP)", [], |row| row.get::<_, i64>(1));
        if pages.is_ok_and(|pages| pages > most) && self.connection.busy_timeout(Duration::ZERO).is_ok() {
            // Only a write starts the log afresh, and the next process would not know that it may.
            let _ = self
                .batch("PRAGMA journal_size_limit = 1048576; PRAGMA wal_checkpoint(RESTART); BEGIN IMMEDIATE")
                .and_then(|()| self.set_version(self.version()?))
                .and_then(|()| self.batch("COMMIT"));
            self.roll_back();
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
        self.shorten_log(LOG_PAGES);
        Ok(())
    }

    fn tidy(&self) {
        self.shorten_log(LOG_PAGES / 3);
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

/// A hook reads a dozen pages and exits, so SQLite is to take memory as it needs it, and to keep no count of that.
fn configure() {
    use rusqlite::ffi::{SQLITE_CONFIG_LOOKASIDE, SQLITE_CONFIG_MEMSTATUS, SQLITE_CONFIG_PAGECACHE, sqlite3_config};
    static ONCE: Once = Once::new();
    // SAFETY: each takes these arguments, and `Once` holds back every other connection until they are set.
    ONCE.call_once(|| unsafe {
        sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
        sqlite3_config(SQLITE_CONFIG_LOOKASIDE, 0, 0);
        sqlite3_config(SQLITE_CONFIG_PAGECACHE, std::ptr::null_mut::<u8>(), 0, 0);
    });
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
