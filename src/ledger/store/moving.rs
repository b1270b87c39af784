//! A SQLite ledger on its way to another database. Once it has gone it takes no write, so the chain cannot fork.

use std::path::Path;

use super::super::database::{Access, Sqlite};
use super::Store;
use super::schema::{self, SEALED, STEPS, TABLES};
use crate::error::Result;

/// It may be sealed already, by a move that was cut short.
pub struct Leaving(Store);

impl Store {
    pub fn leaving(path: &Path) -> Result<Leaving> {
        let leaving = Leaving(Self { database: Box::new(Sqlite::open(path)?) });
        if !leaving.is_sealed()? {
            schema::migrate(&*leaving.0.database, STEPS, false)?;
        }
        Ok(leaving)
    }
}

impl Leaving {
    pub fn is_sealed(&self) -> Result<bool> {
        Ok(self.0.database.version()? == SEALED)
    }

    /// Copies it into the open transaction of `target`, does `adapt`, and seals it, all under its write lock.
    pub fn copy_and_seal(&self, target: &Store, adapt: impl FnOnce() -> Result<()>) -> Result<()> {
        let database = &self.0.database;
        let transaction = database.transaction(Access::Write)?;
        self.0.copy_rows(target)?;
        adapt()?;
        // A hook of an earlier release that is waiting for the lock has read the version, and will not read it again.
        for (table, _) in TABLES {
            for change in ["INSERT", "UPDATE", "DELETE"] {
                database.define(&format!(
                    "CREATE TRIGGER IF NOT EXISTS sealed_{table}_{change} BEFORE {change} ON {table}
                     BEGIN SELECT RAISE(ABORT, 'it has moved to PostgreSQL'); END"
                ))?;
            }
        }
        database.set_version(SEALED)?;
        transaction.commit()
    }
}
