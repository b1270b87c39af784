//! One repository's state, and the entries that have yet to be saved.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Entry, Event, Record, Rows, Store, policy};
use crate::error::{Code, Context, Refusal, Result};
use crate::judge::{Court, Dispute, Lane, Site, Standing, Ticket};
use crate::policy::Policy;
use crate::statement::{After, Checkpoint, Digest, KeyId, ObjectId, RefName, RepositoryId};

#[derive(Clone)]
pub struct Book<'s> {
    pub rows: Rows<'s>,
    pub(super) header: Header,
    pub(super) policy: Rc<Policy>,
    /// Each line, with the blobs that go with it.
    pub(super) unsaved: Vec<(Rc<str>, Vec<Digest>)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub site: Site,
    /// The last entry, its hash and its time.
    pub seq: u64,
    pub hash: Digest,
    pub at: Timestamp,
    pub policy: Digest,
    /// A policy that has landed, and that the next entry must put in force.
    pub due_policy: Option<Digest>,
    pub revoked: BTreeSet<KeyId>,
    /// The entry that last took baselines. A protected ref with no lane was absent then.
    pub origin: After,
    pub busy: BTreeSet<RefName>,
    /// The requests that ended last, oldest first.
    pub ended: VecDeque<Digest>,
    pub recovered: Option<Timestamp>,
}

/// The request that last named an object id for a ref, so that a refused push can be told what became of it.
#[derive(Clone, Serialize, Deserialize)]
struct Target(Digest);

impl Record for Header {
    const KIND: &str = "header";
}
impl Record for Lane {
    const KIND: &str = "lane";
}
impl Record for Ticket {
    const KIND: &str = "request";
}
impl Record for Dispute {
    const KIND: &str = "objection";
}
impl Record for Target {
    const KIND: &str = "target";
}

impl Header {
    /// The checkpoint at its last entry. `view`: the digest of the view that goes with it.
    pub fn checkpoint(&self, view: Digest) -> Checkpoint {
        Checkpoint {
            repository: self.site.repository.clone(),
            remote: self.site.remote.clone(),
            seq: self.seq,
            hash: self.hash.clone(),
            view,
            recovered: self.recovered,
            lineage: self.site.lineage.clone(),
        }
    }
}

impl<'s> Book<'s> {
    /// `None` if the store holds no entry for the repository.
    pub fn open(store: &'s Store, repository: &RepositoryId) -> Result<Option<Self>> {
        let rows = Rows::new(Some(store), repository.as_str());
        rows.get::<Header>("")?.map(|header| Self::with(rows, Rc::unwrap_or_clone(header))).transpose()
    }

    pub(super) fn with(rows: Rows<'s>, header: Header) -> Result<Self> {
        Ok(Self { policy: policy(&rows, &header.policy)?, rows, header, unsaved: Vec::new() })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn site(&self) -> &Site {
        &self.header.site
    }

    pub fn court(&self) -> Court<'_> {
        Court { policy: &self.policy, revoked: &self.header.revoked, site: &self.header.site }
    }

    /// The policy with this digest, which need not be the one in force.
    pub fn policy(&self, digest: &Digest) -> Result<Rc<Policy>> {
        policy(&self.rows, digest)
    }

    pub fn lane(&self, name: &RefName) -> Result<Lane> {
        let absent = || Lane::new(name.clone(), self.site().zero.clone(), self.header.origin.clone());
        Ok(self.rows.get(name.as_str())?.map_or_else(absent, Rc::unwrap_or_clone))
    }

    pub fn ticket(&self, id: &Digest) -> Result<Ticket> {
        let unknown = || {
            Refusal::new(
                Code::WrongMove,
                format!("this repository has no request {}", id.short()),
                "run `countersign list`",
            )
        };
        Ok(Rc::unwrap_or_clone(self.rows.get(id.as_str())?.ok_or_else(unknown)?))
    }

    /// The request that a push of `new` is most likely meant to land.
    pub fn ticket_for(&self, lane: &Lane, new: &ObjectId) -> Result<Option<Ticket>> {
        let id = match lane.queue.iter().find(|slot| slot.of.new == *new) {
            Some(slot) => Some(slot.of.request.clone()),
            None => self.rows.get::<Target>(&format!("{} {new}", lane.name))?.map(|target| target.0.clone()),
        };
        id.map(|id| self.ticket(&id)).transpose()
    }

    pub fn standing(&self, ticket: &Ticket, now: Timestamp) -> Result<Standing> {
        Ok(self.court().standing(ticket, &self.lane(&ticket.request.name)?, now))
    }

    /// Records whatever time has ended, on every ref.
    pub fn expire_all(&mut self, now: Timestamp) -> Result<()> {
        self.header.busy.clone().iter().try_for_each(|name| self.expire(name, now))
    }

    pub fn has_unsaved_entries(&self) -> bool {
        !self.unsaved.is_empty()
    }

    /// Does all of `work`, or none of it.
    pub fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut trial = self.clone();
        let done = work(&mut trial)?;
        *self = trial;
        Ok(done)
    }

    /// Writes into the store's open transaction.
    pub fn save(&mut self) -> Result<()> {
        if let Some(store) = self.rows.store.filter(|_| self.has_unsaved_entries()) {
            let first = self.header.seq + 1 - self.unsaved.len() as u64;
            for ((line, blobs), seq) in self.unsaved.drain(..).zip(first..) {
                store.append(self.header.site.repository.as_str(), seq, &line, &blobs)?;
            }
            self.rows.put("", self.header.clone());
        }
        self.rows.save()
    }

    pub(super) fn line(&self, event: Event, at: Timestamp) -> Result<(Entry, String)> {
        let entry = Entry { seq: self.header.seq + 1, prev: self.header.hash.clone(), at, event };
        let line = serde_json::to_string(&entry).context("cannot write an entry")?;
        Ok((entry, line))
    }

    pub(super) fn append(&mut self, line: &str, hash: Digest, at: Timestamp, blobs: Vec<Digest>) {
        (self.header.seq, self.header.hash, self.header.at) = (self.header.seq + 1, hash, at);
        self.unsaved.push((line.into(), blobs));
    }

    pub(super) fn put_lane(&mut self, lane: Lane) {
        match lane.is_busy() {
            true => self.header.busy.insert(lane.name.clone()),
            false => self.header.busy.remove(&lane.name),
        };
        self.rows.put(lane.name.clone().as_str(), lane);
    }

    pub(super) fn put_ticket(&self, ticket: Ticket) {
        self.rows.put(ticket.id.clone().as_str(), ticket);
    }

    pub(super) fn put_target(&self, name: &RefName, new: &ObjectId, request: &Digest) {
        self.rows.put(&format!("{name} {new}"), Target(request.clone()));
    }
}
