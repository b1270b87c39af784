//! A book with the objects that it speaks of: what reviewing and drafting need, in a clone or at the gate.

use jiff::Timestamp;

use super::{Client, Snapshot};
use crate::error::Result;
use crate::git::{Objects, Repo};
use crate::judge::{Lane, Ticket};
use crate::ledger::Book;
use crate::statement::{Digest, ObjectId, RefName};

pub struct Reading<'a> {
    pub book: &'a Book<'a>,
    pub now: Timestamp,
    objects: &'a Objects,
    /// A clone holds only part of what the gate does, and fetches the rest.
    clone: Option<(&'a Client, &'a Snapshot)>,
}

impl Client {
    pub fn reading<'a>(&'a self, snapshot: &'a Snapshot) -> Reading<'a> {
        Reading { book: &snapshot.book, now: snapshot.now, objects: &self.repo.objects, clone: Some((self, snapshot)) }
    }
}

impl<'a> Reading<'a> {
    pub fn at_gate(book: &'a Book<'a>, repo: &'a Repo, now: Timestamp) -> Self {
        Self { book, now, objects: &repo.objects, clone: None }
    }

    pub fn objects(&self) -> &Objects {
        self.objects
    }

    pub fn ticket(&self, id: &Digest) -> Result<Ticket> {
        self.clone.map_or_else(|| self.book.ticket(id), |(client, snapshot)| client.find(snapshot, id.as_str()))
    }

    pub(super) fn blob(&self, digest: &Digest) -> Result<Vec<u8>> {
        match self.clone {
            Some((client, snapshot)) => client.blob(snapshot, digest),
            None => Ok(self.book.rows.blob(digest)?.to_vec()),
        }
    }

    pub(super) fn need(&self, name: &RefName, id: &ObjectId) -> Result<()> {
        self.clone.map_or(Ok(()), |(client, _)| client.need(name, id))
    }

    /// A clone's view holds only the default branch and busy refs.
    pub(super) fn lane(&self, name: &RefName) -> Result<Lane> {
        match self.clone {
            Some((client, _)) if self.book.rows.get::<Lane>(name.as_str())?.is_none() => {
                client.with_history(|book| book.lane(name))
            }
            _ => self.book.lane(name),
        }
    }
}
