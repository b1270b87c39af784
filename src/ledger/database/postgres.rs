//! A database on a server. Its locks are advisory locks, which the server frees when their holder dies.
//!
//! Each connection drives a small runtime of its own, so it must not be used on a worker thread of another.

use std::cell::Cell;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Error as PostgresError};

use super::{Access, Address, Database, LOCK_PATIENCE, Row, Value, failure};
use crate::error::{Context, Result};

/// Longer than any wait for a lock, so that only a server that has stopped answering meets it.
const SILENCE: Duration = LOCK_PATIENCE.saturating_add(Duration::from_secs(15));
/// A receipt must be spent for good before a ref moves, whatever the server's default. The keepalives have the server
/// free the locks of a machine that has vanished.
const SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = 25000; SET default_transaction_isolation = 'read committed';";
/// In order. SQLite compares text by its bytes, and ranges of keys rely on that.
const TYPES: [(&str, &str); 4] = [
    ("INTEGER PRIMARY KEY AUTOINCREMENT", "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"),
    (" INTEGER", " BIGINT"),
    (" TEXT", " TEXT COLLATE \"C\""),
    (" BLOB", " BYTEA"),
];
const MOST_IDLE: usize = 8;

/// Connections that wait for their next use, with their URLs. `None` in a process that is too short-lived to keep any.
static IDLE: Mutex<Option<Vec<(String, Connection)>>> = Mutex::new(None);

pub struct Postgres {
    address: Address,
    /// `None` only while it is dropped.
    connection: Option<Connection>,
    in_transaction: Cell<bool>,
    /// After an error the server answers COMMIT by rolling back, and after a silence nobody knows what it did.
    failed: Cell<bool>,
}

struct Connection {
    client: Client,
    /// Ends with the reason why the connection did.
    traffic: JoinHandle<Result<(), PostgresError>>,
    runtime: Runtime,
}

impl Postgres {
    pub fn connect(address: &Address) -> Result<Self> {
        let with = |connection| Self {
            address: address.clone(),
            connection: Some(connection),
            in_transaction: Cell::new(false),
            failed: Cell::new(false),
        };
        let is_ours = |(url, _): &(String, Connection)| url == address.secret_url();
        if let Some((_, kept)) = idle(|all| all.iter().rposition(is_ours).map(|at| all.remove(at))) {
            if kept.run(address.patience(), kept.client.check_connection()).is_ok() {
                return Ok(with(kept));
            }
            // The others were lost with it, and each would take as long to find that out.
            idle(|all| Some(std::mem::take(all)));
        }
        Connection::open(address).map(with).map_err(|cause| failure(address, cause))
    }

    /// From now on, this process uses its connections again.
    pub fn keep_connections() {
        IDLE.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_default();
    }

    fn batch(&self, sql: &str) -> Result<()> {
        self.run(async |client| client.batch_execute(sql).await)
    }

    fn is_so(&self, question: &str) -> Result<bool> {
        self.run(async |client| client.query_typed_one(question, &[]).await?.try_get(0))
    }

    fn run<T>(&self, work: impl AsyncFnOnce(&Client) -> Result<T, PostgresError>) -> Result<T> {
        let connection = self.connection.as_ref().filter(|_| !self.failed.get());
        let connection = connection.ok_or_else(|| failure(&self.address, "the connection has failed"))?;
        connection.run(SILENCE, work(&connection.client)).map_err(|cause| {
            self.failed.set(true);
            // So that its locks go now, and not when it is dropped.
            connection.traffic.abort();
            connection.runtime.block_on(tokio::task::yield_now());
            failure(&self.address, cause)
        })
    }
}

impl Database for Postgres {
    fn name(&self) -> String {
        self.address.to_string()
    }

    fn query(&self, sql: &str, params: &[Value]) -> Result<Vec<Row>> {
        let params: Vec<_> = params.iter().map(typed).collect();
        // With its types given, a statement takes one round trip, and needs no preparing.
        self.run(async |client| client.query_typed(sql, &params).await?.iter().map(values).collect())
    }

    fn define(&self, sql: &str) -> Result<()> {
        if !self.is_so("SELECT current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII')")? {
            return Err(failure(&self.address, "its encoding cannot hold every name: make it with `createdb -E UTF8`"));
        }
        self.batch(&TYPES.iter().fold(sql.to_owned(), |sql, (theirs, ours)| sql.replace(theirs, ours)))
    }

    fn begin(&self, access: Access) -> Result<()> {
        if self.in_transaction.replace(true) {
            return Err(failure(&self.address, "cannot start a transaction within a transaction"));
        }
        match access {
            Access::Read => self.batch("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"),
            // A snapshot would date from before the wait. The time-out frees the lock of a process that has hung.
            Access::Write => self.batch(&format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5min';
                 SELECT pg_advisory_xact_lock({})",
                number("write")
            )),
        }
    }

    fn commit(&self) -> Result<()> {
        self.in_transaction.set(false);
        self.batch("COMMIT")
    }

    fn roll_back(&self) {
        if self.in_transaction.replace(false) {
            let _ = self.batch("ROLLBACK");
        }
    }

    fn version(&self) -> Result<i64> {
        // Not `to_regclass`, whose cache may date from before the wait for the write lock.
        let exists =
            "SELECT EXISTS (SELECT FROM pg_class WHERE relname = 'schema_version' AND pg_table_is_visible(oid))";
        if !self.is_so(exists)? {
            return Ok(0);
        }
        self.run(async |client| client.query_typed_one("SELECT version FROM schema_version", &[]).await?.try_get(0))
    }

    fn set_version(&self, version: i64) -> Result<()> {
        self.batch(&format!(
            "CREATE TABLE IF NOT EXISTS schema_version (version BIGINT NOT NULL);
             DELETE FROM schema_version; INSERT INTO schema_version VALUES ({version})"
        ))
    }

    fn lock(&self, name: &str, wait: bool) -> Result<bool> {
        match wait {
            true => self.batch(&format!("SELECT pg_advisory_lock({})", number(name))).map(|()| true),
            false => self.is_so(&format!("SELECT pg_try_advisory_lock({})", number(name))),
        }
    }

    fn unlock(&self, name: &str) {
        let _ = self.batch(&format!("SELECT pg_advisory_unlock({})", number(name)));
    }

    /// The server checks each page as it is read, and only its admin can ask for more.
    fn check_integrity(&self) -> Result<()> {
        self.batch("SELECT count(line) FROM entries; SELECT count(body) FROM blobs; SELECT count(value) FROM records")
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let is_sound = !self.failed.get() && !self.in_transaction.get();
        idle(|all| {
            let kept = self.connection.take_if(|_| is_sound && all.len() < MOST_IDLE)?;
            all.push((self.address.secret_url().to_owned(), kept));
            Some(())
        });
        // Without its client it says goodbye, which spares the server's log a complaint.
        if let Some(Connection { client, traffic, runtime }) = self.connection.take() {
            drop(client);
            let _ = runtime.block_on(async { tokio::time::timeout(Duration::from_secs(1), traffic).await });
        }
    }
}

impl Connection {
    fn open(address: &Address) -> Result<Self, String> {
        let tls = address.tls().map_err(|cause| cause.to_string())?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.context("cannot start").map_err(|cause| cause.to_string())?;
        // The library's own time-out is for each host, and ends before the greeting.
        let patience = address.patience().saturating_mul(address.config().get_hosts().len().max(1) as u32);
        let (client, traffic) = match within(&runtime, patience, address.config().connect(tls)) {
            Ok(connected) => connected,
            Err(cause) => {
                // A look-up of the name may still be running.
                runtime.shutdown_background();
                return Err(cause);
            }
        };
        let connection = Self { client, traffic: runtime.spawn(traffic), runtime };
        let settings = format!("{SETTINGS} SET lock_timeout = {}", LOCK_PATIENCE.as_millis());
        connection.run(patience, connection.client.batch_execute(&settings))?;
        Ok(connection)
    }

    fn run<T>(&self, patience: Duration, work: impl Future<Output = Result<T, PostgresError>>) -> Result<T, String> {
        within(&self.runtime, patience, work)
    }
}

fn within<T>(
    runtime: &Runtime,
    patience: Duration,
    work: impl Future<Output = Result<T, PostgresError>>,
) -> Result<T, String> {
    match runtime.block_on(async { tokio::time::timeout(patience, work).await }) {
        Ok(done) => done.map_err(|cause| in_words(&cause)),
        Err(_) => Err(format!("the server gave no answer in {} s", patience.as_secs())),
    }
}

/// Without the server's details, which may quote what was stored.
pub(super) fn in_words(error: &PostgresError) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(said), _) => said.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

fn idle<T>(work: impl FnOnce(&mut Vec<(String, Connection)>) -> Option<T>) -> Option<T> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner).as_mut().and_then(work)
}

fn typed<'a>(value: &'a Value) -> (&'a (dyn ToSql + Sync), Type) {
    match value {
        Value::Integer(integer) => (integer, Type::INT8),
        Value::Text(text) => (text, Type::TEXT),
        Value::Bytes(bytes) => (bytes, Type::BYTEA),
    }
}

fn values(row: &tokio_postgres::Row) -> Result<Row, PostgresError> {
    let value = |(at, column): (usize, &tokio_postgres::Column)| match *column.type_() {
        Type::INT8 => row.try_get(at).map(Value::Integer),
        Type::BYTEA => row.try_get(at).map(|bytes: Vec<u8>| Value::Bytes(bytes.into())),
        _ => row.try_get(at).map(|text: String| Value::Text(text.into())),
    };
    row.columns().iter().enumerate().map(value).collect()
}

/// Advisory locks go by number. Every release must give a name the same one.
fn number(name: &str) -> i64 {
    Sha256::digest(format!("countersign {name}"))[..7].iter().fold(0, |number, byte| number << 8 | i64::from(*byte))
}
