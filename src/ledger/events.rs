//! Takes the entries that the gate writes on its own account, and replays entries of every kind.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};

use super::{Book, Entry, Event, FORMAT, Header, Heads, PolicySource, Rows};
use crate::error::{Context, Error, Result};
use crate::judge::{CLAIM_PATIENCE, Case, End, Facts, Frozen, Grant, Lane, Listing, State, judge};
use crate::statement::{After, Digest, KeyId, Move, ObjectId, RefName, Succession};

impl<'s> Book<'s> {
    /// Starts a ledger. `rows` must hold the blob of its policy.
    pub fn begin(rows: Rows<'s>, init: Event, at: Timestamp) -> Result<Self> {
        let entry = Entry { seq: 1, prev: Digest::zero(), at, event: init };
        Self::replay_first(rows, &serde_json::to_string(&entry).context("cannot write an entry")?, &entry)
    }

    pub fn replay_first(rows: Rows<'s>, line: &str, entry: &Entry) -> Result<Self> {
        let Event::Init { format, site, policy, revoked, baselines } = &entry.event else {
            return Err(unsound("a ledger starts with init"));
        };
        if *format != FORMAT {
            return Err(Error::Unknown(format!(
                "the ledger has format {format}, and this release reads {FORMAT}: upgrade countersign"
            )));
        }
        let hash = Digest::of(line);
        let header = Header {
            site: site.clone(),
            seq: 0,
            hash: Digest::zero(),
            at: entry.at,
            policy: policy.clone(),
            due_policy: None,
            revoked: revoked.clone(),
            origin: After::entry(1, &hash),
            busy: BTreeSet::new(),
            ended: VecDeque::new(),
            recovered: None,
        };
        let mut book = Self::with(rows, header)?;
        book.take_baselines(baselines)?;
        book.append(line, hash, entry.at, vec![policy.clone()]);
        Ok(book)
    }

    /// Appends any entry but a statement. The new line goes through the same checks as one that is replayed.
    pub fn record(&mut self, event: Event, now: Timestamp) -> Result<u64> {
        let (entry, line) = self.line(event, now)?;
        self.replay(&line, &entry)?;
        Ok(entry.seq)
    }

    /// Asks the judge about moving a ref, without recording anything.
    pub fn judge(&self, name: &RefName, old: &ObjectId, new: &ObjectId, now: Timestamp) -> Result<Grant> {
        let lane = self.lane(name)?;
        let grant =
            judge(self.court(), &Case { lane: &lane, old, new, ticket: self.ticket_for(&lane, new)?.as_ref() }, now)?;
        self.check_successor(grant.claim().policy.as_ref())?;
        Ok(grant)
    }

    /// Records leave to move a ref. A quick retry of the same move stands on the earlier claim.
    pub fn claim(&mut self, grant: Grant, pusher: &[String]) -> Result<()> {
        let claim = grant.claim();
        let claims = self.lane(&claim.of.name)?.claims;
        if !claims.iter().any(|earlier| {
            earlier.of == claim.of
                && earlier.approvers == claim.approvers
                && claim.at.duration_since(earlier.at) < CLAIM_PATIENCE
        }) {
            let (approvals, rules) = (grant.votes().to_vec(), grant.rules().to_vec());
            self.record(Event::Claim { of: claim.of.clone(), approvals, rules, pusher: pusher.to_vec() }, claim.at)?;
        }
        Ok(())
    }

    /// Records whatever time has ended on a ref.
    pub fn expire(&mut self, name: &RefName, now: Timestamp) -> Result<()> {
        let what = self.clone().review(&mut self.lane(name)?, now)?;
        if !what.is_empty() {
            self.record(Event::Expired { name: name.clone(), what }, now)?;
        }
        Ok(())
    }

    /// Takes the next entry, judging it at its recorded time. After an error the book must be dropped.
    pub fn replay(&mut self, line: &str, entry: &Entry) -> Result<()> {
        let (hash, now) = (Digest::of(line), entry.at);
        if entry.seq != self.header.seq + 1 || entry.prev != self.header.hash {
            return Err(unsound(&format!("it does not follow entry {}", self.header.seq)));
        }
        let origin = After::entry(entry.seq, &hash);
        let mut blobs = Vec::new();
        match &entry.event {
            Event::Init { .. } => return Err(unsound("a ledger has one init")),
            Event::Statement { verb, id, by, requests, facts, envelope } => {
                let mut answers = facts.iter().cloned();
                let signer = self
                    .take(envelope, now, &mut |_, _| answers.next().ok_or_else(|| unsound("its facts are missing")))?;
                let statement = envelope.statement();
                if (verb.as_str(), id, by, requests)
                    != (statement.verb(), envelope.id(), &signer, &statement.requests(id))
                {
                    return Err(unsound("it misreports its statement or who signed it"));
                }
                blobs = self.blobs_of(envelope, facts)?;
            }
            Event::Claim { of, approvals, rules, .. } => {
                let grant = self.judge(&of.name, &of.old, &of.new, now)?;
                if (&grant.claim().of, grant.votes(), grant.rules()) != (of, approvals, rules)
                    || self.header.due_policy.is_some()
                {
                    return Err(unsound("it is not the judge's verdict under the policy in force"));
                }
                let mut lane = self.lane(&of.name)?;
                lane.claims.retain(|earlier| earlier.of != *of);
                lane.claims.push(grant.claim().clone());
                self.put_lane(lane);
            }
            Event::Landed { of, approvers } => self.land(of, approvers)?,
            Event::UnapprovedMove { name, found, people, .. } => self.edit_lane(name, |book, lane| {
                book.cut(lane, 0, "it has since moved without approval")?;
                lane.claims.clear();
                lane.frozen = Some(Frozen { found: found.clone(), people: people.clone() });
                Ok(())
            })?,
            Event::Expired { name, .. } => self.edit_lane(name, |book, lane| book.review(lane, now).map(drop))?,
            Event::Stale { request, .. } if self.ticket(request)?.end.is_some() => {
                return Err(unsound("its request had ended already"));
            }
            Event::Stale { request, why } => {
                self.edit_lane(&self.ticket(request)?.request.name, |book, lane| {
                    book.end(lane, request, End::new(State::Stale, why))
                })?;
            }
            Event::Closed { request, why } => self.close(request, why)?,
            Event::Renamed { remote } => self.rename(remote)?,
            Event::Policy { policy, source, baselines } => {
                self.change_policy(policy, source, baselines, origin, now)?;
                blobs.push(policy.clone());
            }
            Event::KeyRevoked { key, .. } => self.revoke_key(key, now)?,
            Event::KeyRotated(step) => self.rotate_key(step)?,
            Event::Recovered { baselines, .. } => self.recover(baselines, origin, now)?,
            Event::Refused { .. } | Event::Repeated { .. } => {}
        }
        self.append(line, hash, now, blobs);
        Ok(())
    }

    pub(super) fn revoke_key(&mut self, key: &KeyId, now: Timestamp) -> Result<()> {
        self.header.revoked.insert(key.clone());
        self.reconsider(now)
    }

    fn rotate_key(&mut self, step: &Succession) -> Result<()> {
        let site = &mut self.header.site;
        if step.old != site.gate_key || site.has_had_key(&step.new) || (step.sig.is_some() && !step.is_vouched()) {
            return Err(unsound("it is not the gate's key that hands over, or not to a new one"));
        }
        site.gate_key = step.new.clone();
        site.lineage.0.push(step.clone());
        Ok(())
    }

    fn land(&mut self, of: &Move, approvers: &[String]) -> Result<()> {
        self.edit_lane(&of.name, |book, lane| {
            let claim = std::mem::take(&mut lane.claims)
                .into_iter()
                .find(|claim| claim.of == *of && claim.approvers == approvers);
            book.header.due_policy =
                claim.ok_or_else(|| unsound("no claim lets this move land"))?.policy.or(book.header.due_policy.take());
            if lane.queue.first().is_some_and(|slot| slot.of == *of) {
                lane.queue.remove(0);
            } else {
                book.cut(lane, 0, &format!("{} is now at {}", of.name.short(), of.new.short()))?;
            }
            (lane.head, lane.after) = of.end();
            let why = format!("it moved {} to {}", of.name.short(), of.new.short());
            book.end(lane, &of.request, End { state: State::Landed, why, landed: Some(of.clone()) })
        })
    }

    fn change_policy(
        &mut self,
        digest: &Digest,
        source: &PolicySource,
        baselines: &Heads,
        origin: After,
        now: Timestamp,
    ) -> Result<()> {
        let due = self.header.due_policy.take();
        if matches!(source, PolicySource::Move { .. })
            && self.site().policy_ref.is_some()
            && due.as_ref() != Some(digest)
        {
            return Err(unsound("no landed move brought this policy"));
        }
        // What has expired under the old policy must not come back under a more patient one.
        self.reconsider(now)?;
        let before = self.policy(&self.header.policy)?;
        self.policy = self.policy(digest)?;
        self.header.policy = digest.clone();
        if baselines.keys().any(|name| before.protects(name.as_str())) {
            return Err(unsound("it takes a new baseline for a ref that was already protected"));
        }
        for name in self.rows.keys::<Lane>("")? {
            if !self.policy.protects(&name) {
                let mut lane = self.lane(&name.parse().map_err(Error::Unknown)?)?;
                for open in lane.open.clone() {
                    self.end(&mut lane, &open.id, End::new(State::Withdrawn, "its ref is no longer protected"))?;
                }
                self.header.busy.remove(&lane.name);
                self.rows.remove::<Lane>(&name);
            }
        }
        self.header.origin = origin;
        self.take_baselines(baselines)?;
        self.reconsider(now)
    }

    /// Holds every open request and approval to the policy and the keys as they now are.
    fn reconsider(&mut self, now: Timestamp) -> Result<()> {
        for name in self.header.busy.clone() {
            self.edit_lane(&name, |book, lane| {
                for open in lane.open.clone() {
                    let mut ticket = book.ticket(&open.id)?;
                    let unknown =
                        book.court().holder(&ticket.requester.key).err().filter(|_| ticket.request.pull.is_none());
                    book.find_witnesses(&name, &mut ticket.facts)?;
                    book.put_ticket(ticket);
                    if let Some(unknown) = unknown {
                        book.end(lane, &open.id, End::new(State::Withdrawn, unknown.fact))?;
                    }
                }
                lane.queue.iter_mut().try_for_each(|slot| book.find_witnesses(&name, &mut slot.facts))?;
                book.review(lane, now).map(drop)
            })?;
        }
        Ok(())
    }

    fn find_witnesses(&self, name: &RefName, facts: &mut Facts) -> Result<()> {
        facts.witnesses = self.policy.witnesses(name, self.rows.json_blob::<Listing>(&facts.listing)?.paths());
        Ok(())
    }

    fn recover(&mut self, baselines: &Heads, origin: After, now: Timestamp) -> Result<()> {
        // Clients order ledgers by this, so it must grow even when the clock has been set back.
        let after_last = self.header.recovered.and_then(|last| last.checked_add(SignedDuration::from_millis(1)).ok());
        (self.header.origin, self.header.recovered) = (origin, Some(now).max(after_last));
        for lane in self.rows.all::<Lane>("")? {
            let mut lane = Rc::unwrap_or_clone(lane);
            self.cut(&mut lane, 0, "`recover` has since voided every approval")?;
            let absent = Lane::new(lane.name, self.site().zero.clone(), self.header.origin.clone());
            self.put_lane(Lane { open: lane.open, ..absent });
        }
        self.take_baselines(baselines)?;
        Ok(())
    }

    fn take_baselines(&mut self, baselines: &Heads) -> Result<()> {
        for (name, head) in baselines {
            self.put_lane(Lane { head: head.clone(), ..self.lane(name)? });
        }
        Ok(())
    }

    pub(super) fn edit_lane(
        &mut self,
        name: &RefName,
        edit: impl FnOnce(&mut Self, &mut Lane) -> Result<()>,
    ) -> Result<()> {
        let mut lane = self.lane(name)?;
        edit(self, &mut lane)?;
        self.put_lane(lane);
        Ok(())
    }
}

pub(super) fn unsound(why: &str) -> Error {
    Error::Unknown(why.to_owned())
}
