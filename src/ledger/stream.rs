//! The published form of a ledger: JSON Lines of blobs and entries, closed by a signed checkpoint.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::json;

use super::Book;
use crate::error::{Context, Error, Result};
use crate::judge::Dispute;
use crate::statement::{Checkpoint, Digest, RefName};

/// One line, told by how it starts.
pub enum StreamLine<'a> {
    Entry(&'a str),
    Blob(&'a str),
    Checkpoint(&'a str),
}

/// A blob comes before the first entry that names it.
pub fn blob_line(body: &[u8]) -> String {
    match std::str::from_utf8(body) {
        Ok(text) => json!({"blob": text}).to_string(),
        Err(_) => json!({"blob64": STANDARD.encode(body)}).to_string(),
    }
}

impl<'a> StreamLine<'a> {
    pub fn of(line: &'a str) -> Self {
        match line {
            _ if line.starts_with(r#"{"blob"#) => Self::Blob(line),
            _ if line.starts_with(r#"{"payload"#) => Self::Checkpoint(line),
            _ => Self::Entry(line),
        }
    }

    pub fn blob(line: &str) -> Result<Vec<u8>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "lowercase")]
        enum Blob {
            Blob(String),
            Blob64(String),
        }
        match serde_json::from_str(line).context("a blob is damaged")? {
            Blob::Blob(text) => Ok(text.into_bytes()),
            Blob::Blob64(encoded) => STANDARD.decode(encoded).context("a blob is damaged"),
        }
    }
}

/// Follows the hashes from entry to entry.
#[derive(Debug, Clone, PartialEq)]
pub struct Chain {
    pub seq: u64,
    pub hash: Digest,
}

impl Chain {
    pub fn start() -> Self {
        Self { seq: 0, hash: Digest::zero() }
    }

    /// At the last entry of `book`, or at the start if there is none yet.
    pub fn of(book: Option<&Book>) -> Self {
        book.map_or_else(Self::start, |book| Self { seq: book.header.seq, hash: book.header.hash.clone() })
    }

    /// Takes the next entry, given its `seq` and `prev`.
    pub fn follow(&mut self, line: &str, seq: u64, prev: &Digest) -> Result<()> {
        self.check_next(seq, prev)?;
        *self = Self { seq, hash: Digest::of(line) };
        Ok(())
    }

    /// Whether an entry with this `seq` and `prev` is the next.
    pub fn check_next(&self, seq: u64, prev: &Digest) -> Result<()> {
        if seq != self.seq + 1 {
            return Err(Error::Unknown(format!(
                "entry {} is missing or out of order: entry {seq} stands in its place",
                self.seq + 1
            )));
        }
        if *prev != self.hash {
            return Err(Error::Unknown(format!(
                "entry {} or entry {seq} was changed: the hash of the first is not the one that the second records",
                self.seq
            )));
        }
        Ok(())
    }

    /// Whether the entries so far are exactly those that the gate signed for.
    pub fn ends_at(&self, checkpoint: &Checkpoint) -> Result<()> {
        if checkpoint.seq != self.seq {
            return Err(Error::Unknown(format!(
                "the gate signed entry {}, but the ledger ends at entry {}",
                checkpoint.seq, self.seq
            )));
        }
        if checkpoint.hash != self.hash {
            return Err(Error::Unknown(format!(
                "entry {} or one before it was changed: it is not the one that the gate signed",
                self.seq
            )));
        }
        Ok(())
    }
}

/// For a reader, which keeps what the entries add up to and not the entries.
impl Book<'_> {
    /// Forgets the entries that are yet to be saved, and gives the blobs that are published with them.
    pub fn take_named_blobs(&mut self) -> BTreeSet<Digest> {
        self.unsaved.drain(..).flat_map(|(_, blobs)| blobs).collect()
    }

    pub fn save_state(&self) -> Result<()> {
        self.rows.put("", self.header.clone());
        self.rows.save()
    }

    pub fn has_disputes(&self, name: &RefName) -> Result<bool> {
        Ok(!self.rows.keys::<Dispute>(&format!("{name} "))?.is_empty())
    }
}
