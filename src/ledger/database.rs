//! All that differs between SQLite and PostgreSQL. The SQL that uses it is written once, with `$1`, `$2` in order.

mod address;
mod postgres;
mod sqlite;
mod tls;

use std::borrow::Cow;
use std::time::Duration;

pub use address::Address;
pub use postgres::Postgres;
pub use sqlite::Sqlite;

use crate::error::{Error, Result};

/// How long a push waits for others to finish with the ledger.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);

/// One connection. It never connects again, so whoever has lost a lock with it can write nothing more.
pub trait Database: Send {
    /// For messages: it holds no secret.
    fn name(&self) -> String;

    fn query(&self, sql: &str, params: &[Value]) -> Result<Vec<Row>>;

    /// Runs statements that define tables, with their types spelled as for SQLite.
    fn define(&self, sql: &str) -> Result<()>;

    fn begin(&self, access: Access) -> Result<()>;

    /// Returns once what was written is on disk.
    fn commit(&self) -> Result<()>;

    /// Does now any upkeep that would soon fall to a commit. Outside a transaction only.
    fn tidy(&self) {}

    /// Does nothing outside a transaction.
    fn roll_back(&self);

    /// The number of the schema; 0 if there is none.
    fn version(&self) -> Result<i64>;

    fn set_version(&self, version: i64) -> Result<()>;

    /// Takes a lock that ends with the connection, if not before. False if another has it and `wait` is not set.
    fn lock(&self, name: &str, wait: bool) -> Result<bool>;

    fn unlock(&self, name: &str);

    /// Reads everything that is stored.
    fn check_integrity(&self) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// A steady view, which holds back no writer.
    Read,
    /// Takes the database's one write lock, and sees all that its last holder wrote.
    Write,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Value<'a> {
    Integer(i64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

pub type Row = Vec<Value<'static>>;

/// Rolls back unless committed.
pub struct Transaction<'a>(&'a dyn Database);

/// Held until dropped.
pub struct Lock<'a>(&'a dyn Database, String);

impl dyn Database {
    pub fn transaction(&self, access: Access) -> Result<Transaction<'_>> {
        self.begin(access).map(|()| Transaction(self))
    }

    /// Waits for whoever has it.
    pub fn hold(&self, name: &str) -> Result<Lock<'_>> {
        self.lock(name, true).map(|_| Lock(self, name.to_owned()))
    }

    pub fn try_hold(&self, name: &str) -> Result<Option<Lock<'_>>> {
        Ok(self.lock(name, false)?.then(|| Lock(self, name.to_owned())))
    }

    pub fn execute(&self, sql: &str, params: &[Value]) -> Result<()> {
        self.query(sql, params).map(drop)
    }

    /// `read` gives `None` for a row whose columns are not of the types that it expects.
    pub fn rows<T, const N: usize>(
        &self,
        sql: &str,
        params: &[Value],
        read: impl Fn([Value<'static>; N]) -> Option<T>,
    ) -> Result<Vec<T>> {
        let read = |row: Row| row.try_into().ok().and_then(&read);
        let rows: Option<Vec<T>> = self.query(sql, params)?.into_iter().map(read).collect();
        rows.ok_or_else(|| self.failure("a row is damaged"))
    }

    pub fn failure(&self, cause: impl std::fmt::Display) -> Error {
        failure(self.name(), cause)
    }
}

impl Transaction<'_> {
    /// Returns once what was written is on disk.
    pub fn commit(self) -> Result<()> {
        self.0.commit()
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.0.roll_back();
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        self.0.unlock(&self.1);
    }
}

impl Value<'_> {
    pub fn integer(self) -> Option<i64> {
        if let Self::Integer(integer) = self { Some(integer) } else { None }
    }

    pub fn text(self) -> Option<String> {
        if let Self::Text(text) = self { Some(text.into_owned()) } else { None }
    }

    pub fn bytes(self) -> Option<Vec<u8>> {
        if let Self::Bytes(bytes) = self { Some(bytes.into_owned()) } else { None }
    }
}

impl From<i64> for Value<'_> {
    fn from(integer: i64) -> Self {
        Self::Integer(integer)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl<'a> From<&'a [u8]> for Value<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Bytes(bytes.into())
    }
}

fn failure(name: impl std::fmt::Display, cause: impl std::fmt::Display) -> Error {
    Error::Unknown(format!("cannot use the ledger {name}: {cause}"))
}
