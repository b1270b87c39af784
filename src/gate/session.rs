//! One locked, all-or-nothing piece of work on one repository's ledger.

use std::collections::BTreeSet;
use std::path::Path;

use jiff::Timestamp;

use super::Gate;
use super::charter::Decree;
use super::survey::Survey;
use crate::error::{Code, Error, Result};
use crate::git::Repo;
use crate::judge::{Lane, Listing};
use crate::ledger::{Book, Event, PolicySource};
use crate::statement::{Adoption, Digest, ObjectId, RefName, Request, Signed, Statement};

pub struct Session<'a> {
    pub(super) gate: &'a Gate,
    pub repo: &'a Repo,
    pub book: Book<'a>,
    /// Read once the lock is held, so that entries are in order of time.
    pub now: Timestamp,
    pub(super) decreed: bool,
    read: BTreeSet<RefName>,
}

/// The gate's clock. Tests of time pass another.
pub type Clock<'a> = &'a dyn Fn() -> Timestamp;

impl Gate {
    /// Catches up with policy, refs and time, then does `work`. All of it is on disk when this returns.
    ///
    /// If `work` refuses, only the refusal is recorded. If anything fails, nothing is.
    pub fn session<T>(
        &self,
        repo: &Repo,
        clock: Clock,
        pusher: &[String],
        work: impl FnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        self.transact(repo, clock, |session| {
            session.check_not_restored(self.published(repo).as_ref().map(|(_, envelope)| envelope))?;
            session.catch_up()?;
            Ok(session.recording_refusal(pusher, work))
        })?
    }

    pub(super) fn transact<T>(
        &self,
        repo: &Repo,
        clock: Clock,
        work: impl FnOnce(&mut Session) -> Result<Result<T>>,
    ) -> Result<Result<T>> {
        let transaction = self.store.write()?;
        let mut session =
            Session { gate: self, repo, book: self.book(repo)?, now: clock(), decreed: false, read: BTreeSet::new() };
        let outcome = match work(&mut session)? {
            Err(failure @ (Error::Unknown(_) | Error::Usage(_))) => return Err(failure),
            outcome => outcome,
        };
        if session.book.has_unsaved_entries() {
            session.count_repeats()?;
        }
        session.book.save()?;
        transaction.commit()?;
        if session.decreed {
            self.spread(repo, clock)?;
        }
        Ok(outcome)
    }

    /// Brings the other repositories up to a new decree. One that cannot be reached now catches up on its next push.
    ///
    /// A mirror is left to the listener, which fetches first: a baseline from its stale refs would freeze them.
    fn spread(&self, from: &Repo, clock: Clock) -> Result<()> {
        for home in
            self.homes()?.iter().filter(|home| Path::new(home) != from.path() && !self.is_mirror(Path::new(home)))
        {
            let _ = Repo::open(Path::new(home))
                .and_then(|repo| self.session(&repo, clock, &[], |_| Ok(())).and_then(|()| self.publish(&repo)));
        }
        Ok(())
    }
}

impl Session<'_> {
    /// Law 10: reads a protected ref, and records what that shows.
    pub fn read_back(&mut self, name: &RefName) -> Result<()> {
        if !self.book.court().policy.protects(name.as_str()) || !self.read.insert(name.clone()) {
            return Ok(());
        }
        if self.gate.is_stale(self.repo, &self.book)? {
            return self.book.expire(name, self.now);
        }
        let (lane, found) = (self.book.lane(name)?, self.repo.head(name.as_str())?);
        if let Some(claim) = lane.claims.iter().rfind(|claim| claim.of.new == found) {
            self.book.record(Event::Landed { of: claim.of.clone(), approvers: claim.approvers.clone() }, self.now)?;
            if let Some(policy) = claim.policy.clone() {
                let source =
                    PolicySource::Move { repository: claim.of.repository.clone(), request: claim.of.request.clone() };
                self.decree(Decree::Policy { policy, source })?;
            }
            self.end_stale_requests(name, Some(&claim.listing))?;
        } else if found != *lane.frozen.as_ref().map_or(&lane.head, |frozen| &frozen.found) {
            self.freeze(lane, found)?;
        }
        self.book.expire(name, self.now)
    }

    /// Admits a statement, or refuses it and changes nothing. Returns its entry.
    pub fn admit(&mut self, signed: &Signed, attachments: &[Vec<u8>]) -> Result<u64> {
        self.read_back_for(signed)?;
        let (repo, now, before) = (self.repo, self.now, self.book.header().seq);
        // A client sends back a checkpoint to make the gate look at its refs, which every session has done.
        if let Statement::Checkpoint(_) = signed.statement() {
            return Ok(before);
        }
        let seq = self.book.attempt(|book| {
            let seq = book.admit(signed, now, &mut |book, question| Gate::facts(repo, book, question))?;
            if let (Statement::Request(request), true) = (signed.statement(), seq > before) {
                super::inbox::keep_attachments(book, request, attachments)?;
                // A request that cannot land goes back to its requester now, not after someone has read it.
                let (ticket, head) = (book.ticket(signed.id())?, book.lane(&request.name)?.head);
                Survey::landing(&repo.objects, &book.rows, &book.question(&ticket, &head))?;
            }
            Ok(seq)
        })?;
        match signed.statement() {
            Statement::KeyRevocation(revocation) => {
                self.decree(Decree::KeyRevoked {
                    key: revocation.key.clone(),
                    repository: revocation.repository.clone(),
                })?;
            }
            Statement::Adoption(adoption) => self.end_stale_requests(&adoption.name, None)?,
            _ => {}
        }
        Ok(seq)
    }

    /// Refs with open requests are read in every session. This reads the one that a statement may add to them.
    pub(super) fn read_back_for(&mut self, signed: &Signed) -> Result<()> {
        match signed.statement() {
            Statement::Request(Request { name, .. }) => self.read_back(name),
            Statement::Adoption(Adoption { name, .. }) => {
                self.read_back(name)?;
                // A forge may say who moved a ref only after the gate has found it moved.
                let lane = self.book.lane(name)?;
                lane.frozen.clone().map_or(Ok(()), |frozen| self.freeze(lane, frozen.found))
            }
            _ => Ok(()),
        }
    }

    /// Records where a ref was found and who is behind that, unless the ledger has both already.
    fn freeze(&mut self, lane: Lane, found: ObjectId) -> Result<()> {
        let mut people = self.people_between(&lane.head, &found);
        // Moving it on, or back, clears nobody.
        people.extend(lane.frozen.iter().flat_map(|frozen| frozen.people.clone()));
        if lane.frozen.is_none_or(|frozen| frozen.found != found || frozen.people != people) {
            self.book
                .record(Event::UnapprovedMove { name: lane.name, expected: lane.head, found, people }, self.now)?;
        }
        Ok(())
    }

    /// A copy whose work is never saved.
    pub(super) fn rehearsal(&self) -> Self {
        Self { book: self.book.clone(), read: self.read.clone(), ..*self }
    }

    pub(super) fn catch_up(&mut self) -> Result<()> {
        self.follow()?;
        let header = self.book.header();
        let names: Vec<RefName> =
            header.site.policy_ref.iter().chain([&header.site.default_branch]).chain(&header.busy).cloned().collect();
        names.iter().try_for_each(|name| self.read_back(name))
    }

    /// Ends the open requests that cannot land on the ref's new head. `landed`: the listing of the move that put it there.
    pub(super) fn end_stale_requests(&mut self, name: &RefName, landed: Option<&Digest>) -> Result<()> {
        let lane = self.book.lane(name)?;
        let waiting: Vec<_> = lane.open.iter().filter(|open| lane.slot(&open.id).is_none()).collect();
        let landed: Option<Listing> =
            landed.filter(|_| !waiting.is_empty()).map(|digest| self.book.rows.json_blob(digest)).transpose()?;
        let landed = landed.as_ref().map(super::observe::Footprint::of);
        for open in waiting {
            let ticket = self.book.ticket(&open.id)?;
            let question = self.book.question(&ticket, &lane.head);
            if let Some(landed) = &landed
                && !landed.could_stale(&ticket, &question, &self.book.rows.json_blob(&ticket.facts.listing)?)
            {
                continue;
            }
            // Any other failure is left for its approver to meet: it must not undo the landing.
            if let Err(Error::Refused(refusal)) = super::landing(&self.repo.objects, &question)
                // Another node may have its commits.
                && !(refusal.code == Code::MissingObject && self.gate.is_one_of_several(self.repo))
            {
                self.book.record(Event::Stale { request: ticket.id, why: refusal.fact }, self.now)?;
            }
        }
        Ok(())
    }
}
