//! Copies a whole store into another, of either kind.

use super::super::database::{Row, Value};
use super::Store;
use super::schema::TABLES;
use crate::error::{Error, Result};

/// Bounds the memory that a copy takes, and spares a server a round trip for each row.
const ROWS_AT_ONCE: usize = 100;
/// A hundred attachments could be most of a gigabyte.
const BLOB_BYTES_AT_ONCE: i64 = 8 << 20;

impl Store {
    /// Copies all that it holds, as of one moment, into an empty store: all of it, or none. It holds back no writer.
    pub fn copy_into(&self, target: &Self) -> Result<()> {
        let (_steady, transaction) = (self.read()?, target.write()?);
        self.copy_rows(target)?;
        transaction.commit()
    }

    /// As [`Self::copy_into`], within the open transactions of both.
    pub fn copy_rows(&self, target: &Self) -> Result<()> {
        if !target.is_empty()? {
            return Err(Error::Usage(format!("{} already holds a gate", target.database.name())));
        }
        for (table, key) in TABLES {
            let (order, mut last) = (key.join(", "), Row::new());
            loop {
                let after =
                    if last.is_empty() { String::new() } else { format!("WHERE ({order}) > {}", marks(0, key.len())) };
                let rest = format!("FROM {table} {after} ORDER BY {order}");
                let count = if table == "blobs" { self.blobs_at_once(&rest, &last)? } else { ROWS_AT_ONCE };
                let rows = self.database.query(&format!("SELECT * {rest} LIMIT {count}"), &last)?;
                let Some(end) = rows.last() else { break };
                last = end[..key.len()].to_vec();
                let tuples: Vec<String> = (0..rows.len()).map(|row| marks(row * end.len(), end.len())).collect();
                let values: Vec<Value> = rows.into_iter().flatten().collect();
                target.database.execute(&format!("INSERT INTO {table} VALUES {}", tuples.join(", ")), &values)?;
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> Result<bool> {
        for (table, key) in TABLES {
            if !self.database.query(&format!("SELECT {} FROM {table} LIMIT 1", key[0]), &[])?.is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// How many of the blobs that `rest` selects to take next: at least one, however large.
    fn blobs_at_once(&self, rest: &str, last: &Row) -> Result<usize> {
        let sizes = format!("SELECT CAST(length(body) AS BIGINT) {rest} LIMIT {ROWS_AT_ONCE}");
        let mut bytes = 0;
        let fits = |size: &i64| {
            bytes += size;
            bytes <= BLOB_BYTES_AT_ONCE
        };
        Ok(self.database.rows(&sizes, last, |[size]| size.integer())?.into_iter().take_while(fits).count().max(1))
    }
}

/// `($3, $4)` for two after two.
fn marks(after: usize, count: usize) -> String {
    format!("({})", (after + 1..=after + count).map(|number| format!("${number}")).collect::<Vec<_>>().join(", "))
}
