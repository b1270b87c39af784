//! Takes signed statements into the book.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Book, Event, Record};
use crate::error::{Code, Refusal, Result};
use crate::judge::{
    Actor, Court, Dispute, Facts, HumanApproval, Lane, Listing, Marks, Objection, Open, Proposal, REQUEST_LIFETIME,
    Signoff, Slot, Ticket, check_open,
};
use crate::policy::Land;
use crate::statement::{
    Action, Adoption, After, Approval, Digest, Move, ObjectId, RefName, Request, Signed, Statement, malformed,
};

/// What the judge needs to know from git objects.
pub struct Question<'a> {
    pub id: &'a Digest,
    pub request: &'a Request,
    pub old: &'a ObjectId,
    /// `None`: the change as proposed, before any merge or squash.
    pub land: Option<Land>,
    /// For a ref that is yet to be made: the commit whose history needs no approval.
    pub reviewed: Option<ObjectId>,
}

/// Answers a [`Question`]: at the gate from the repository, in a replay from the entry.
pub type Look<'a> = dyn FnMut(&Book, &Question) -> Result<Facts> + 'a;

/// The entry that admitted a statement.
#[derive(Clone, Serialize, Deserialize)]
struct Admitted(u64);

impl Record for Admitted {
    const KIND: &str = "admitted";
}

impl Book<'_> {
    /// Returns the statement's entry. Sending one twice is harmless, unless what it said no longer holds.
    pub fn admit(&mut self, signed: &Signed, now: Timestamp, look: &mut Look) -> Result<u64> {
        if let Some(admitted) = self.rows.get::<Admitted>(signed.id().as_str())? {
            return self.check_still_holds(signed, now).map(|()| admitted.0);
        }
        self.attempt(|book| {
            let mut facts = Vec::new();
            let by = book.take(signed, now, &mut |book, question| {
                look(book, question).inspect(|found| facts.push(found.clone()))
            })?;
            let (id, statement) = (signed.id().clone(), signed.statement());
            let blobs = book.blobs_of(signed, &facts)?;
            let event = Event::Statement {
                verb: statement.verb().to_owned(),
                requests: statement.requests(&id),
                id,
                by,
                facts,
                envelope: signed.clone(),
            };
            let (_, line) = book.line(event, now)?;
            book.append(&line, Digest::of(&line), now, blobs);
            Ok(book.header.seq)
        })
    }

    pub fn has_admitted(&self, statement: &Digest) -> Result<bool> {
        Ok(self.rows.get::<Admitted>(statement.as_str())?.is_some())
    }

    /// What to ask git about landing `ticket` on `old`.
    pub fn question<'a>(&self, ticket: &'a Ticket, old: &'a ObjectId) -> Question<'a> {
        let land = self.court().terms(&ticket.request.name, &ticket.requester, &ticket.facts).land;
        let reviewed = ticket.facts.base.clone().filter(|_| ticket.facts.action == Action::Create);
        Question { id: &ticket.id, request: &ticket.request, old, land: Some(land), reviewed }
    }

    pub(super) fn take(&mut self, signed: &Signed, now: Timestamp, look: &mut Look) -> Result<Actor> {
        let (id, by) = (signed.id(), self.court().author(signed)?);
        if self.has_admitted(id)? {
            return Err(spent(signed).into());
        }
        match signed.statement() {
            Statement::Request(request) => self.take_request(id, request, &by, now, look)?,
            Statement::Approval(approval) => self.take_approval(id, approval, &by, now, look)?,
            Statement::Ruling(ruling) => self.take_ruling(id, ruling, &by, now, look)?,
            Statement::Adoption(adoption) => self.take_adoption(id, adoption, &by, now)?,
            Statement::KeyRevocation(revocation) => {
                self.court().admit_key_revocation(revocation, signed.signer(), &by)?;
                self.revoke_key(&revocation.key, now)?;
            }
            Statement::Checkpoint(_) => return Err(malformed("a checkpoint is not a statement to submit").into()),
        }
        self.rows.put(id.as_str(), Admitted(self.header.seq + 1));
        Ok(by)
    }

    /// The blobs that a reader needs for this statement and has not had with its request.
    pub(super) fn blobs_of(&self, signed: &Signed, facts: &[Facts]) -> Result<Vec<Digest>> {
        let of = |facts: &Facts| {
            [&facts.listing, &facts.marks].into_iter().chain(&facts.policy).cloned().collect::<Vec<_>>()
        };
        let mut blobs: Vec<Digest> = facts.iter().flat_map(of).collect();
        if let Statement::Request(request) = signed.statement() {
            blobs.extend(request.attachments.iter().map(|attachment| attachment.sha256.clone()));
        } else {
            for id in signed.statement().requests(signed.id()) {
                let had = of(&self.ticket(&id)?.facts);
                blobs.retain(|blob| !had.contains(blob));
            }
        }
        Ok(blobs)
    }

    /// Law 11: a policy that could not be lived with is refused, whoever approves it.
    pub(super) fn check_successor(&self, proposed: Option<&Digest>) -> Result<()> {
        let Some(proposed) = proposed else { return Ok(()) };
        Ok(Court { policy: &*self.policy(proposed)?, ..self.court() }.check_successor()?)
    }

    /// How each of `disputes` bears on `ticket`, going by `facts`.
    pub(super) fn objections_to(
        &self,
        ticket: &Ticket,
        facts: &Facts,
        disputes: &[std::rc::Rc<Dispute>],
        now: Timestamp,
    ) -> Result<Vec<Objection>> {
        if disputes.is_empty() {
            return Ok(Vec::new());
        }
        let (listing, marks): (Listing, Marks) =
            (self.rows.json_blob(&facts.listing)?, self.rows.json_blob(&facts.marks)?);
        let change = Proposal { ticket, facts, listing: &listing, marks: &marks };
        Ok(disputes.iter().filter_map(|dispute| dispute.bearing(&change, now)).collect())
    }

    pub fn disputes(&self, name: &RefName) -> Result<Vec<std::rc::Rc<Dispute>>> {
        self.rows.all(&format!("{name} "))
    }

    fn take_request(
        &mut self,
        id: &Digest,
        request: &Request,
        by: &Actor,
        now: Timestamp,
        look: &mut Look,
    ) -> Result<()> {
        let mut lane = self.lane(&request.name)?;
        let mut open = 0;
        for name in &self.header.busy {
            open += self.lane(name)?.open.iter().filter(|open| open.requester == by.name).count();
        }
        self.court().admit_request(request, by, &lane, open, now)?;
        let question =
            Question { id, request, old: &lane.head, land: None, reviewed: self.reviewed_head(&request.name)? };
        let mut ticket = Ticket {
            id: id.clone(),
            request: request.clone(),
            requester: by.clone(),
            opened_at: now,
            seq: self.header.seq + 1,
            facts: look(self, &question)?,
            objections: Vec::new(),
            lapses: Vec::new(),
            revoked: Default::default(),
            end: None,
        };
        ticket.objections = self.check_change(&ticket, &ticket.facts, now)?;
        self.court().terms(&lane.name, by, &ticket.facts).check_feasible()?;
        let expires_at = now.saturating_add(REQUEST_LIFETIME).unwrap_or(now);
        lane.open.push(Open { id: id.clone(), requester: by.name.clone(), expires_at });
        self.put_target(&lane.name, &request.candidate, id);
        self.put_ticket(ticket);
        self.put_lane(lane);
        Ok(())
    }

    fn take_approval(
        &mut self,
        id: &Digest,
        approval: &Approval,
        by: &Actor,
        now: Timestamp,
        look: &mut Look,
    ) -> Result<()> {
        self.court().admit_approval(approval, by)?;
        let mut seen = std::collections::BTreeSet::new();
        for signed in &approval.moves {
            let ticket = self.ticket(&signed.request)?;
            let mut lane = self.lane(&ticket.request.name)?;
            let place = lane.place(&ticket.id, seen.insert(lane.name.clone()) && approval.next);
            self.court().admit_place(signed, approval, &ticket, &lane, &place, now)?;
            if !place.taken {
                let facts = look(self, &self.question(&ticket, &place.old))?;
                self.check_change(&ticket, &facts, now)?;
                self.cut(&mut lane, place.index, &format!("request {} was put ahead of it", ticket.id.short()))?;
                let of = Move::new(
                    &ticket.id,
                    &ticket.request,
                    (&place.old, &place.after),
                    &facts.new,
                    facts.action,
                    &facts.listing,
                );
                self.put_target(&lane.name, &of.new, &ticket.id);
                lane.queue.push(Slot { of, facts, approvals: Vec::new() });
            }
            let (court, slot) = (self.court(), &mut lane.queue[place.index]);
            court.admit_move(signed, &slot.of)?;
            let signoff =
                Signoff { receipt: id.clone(), by: by.clone(), admitted_at: now, expires_at: approval.expires_at };
            HumanApproval::check(
                court,
                &court.terms(&slot.of.name, &ticket.requester, &slot.facts),
                &signoff,
                &ticket,
                now,
            )?;
            slot.approvals.retain(|earlier| earlier.by.name != by.name);
            slot.approvals.push(signoff);
            self.put_lane(lane);
        }
        Ok(())
    }

    fn take_adoption(&mut self, id: &Digest, adoption: &Adoption, by: &Actor, now: Timestamp) -> Result<()> {
        let lane = self.lane(&adoption.name)?;
        self.court().admit_adoption(adoption, by, &lane, now)?;
        self.put_lane(Lane {
            head: adoption.new.clone(),
            after: After::entry(self.header.seq + 1, id),
            frozen: None,
            ..lane
        });
        Ok(())
    }

    /// Refuses a change that no approval could let through. Returns the objections to show with one that passes.
    fn check_change(&self, ticket: &Ticket, facts: &Facts, now: Timestamp) -> Result<Vec<Objection>> {
        let (court, name) = (self.court(), &ticket.request.name);
        let ticket =
            Ticket { objections: self.objections_to(ticket, facts, &self.disputes(name)?, now)?, ..ticket.clone() };
        court.admit_change(&ticket, &court.terms(name, &ticket.requester, facts), facts, now)?;
        self.check_successor(facts.policy.as_ref())?;
        Ok(ticket.objections)
    }

    /// The head of a ref that every rule for `name` takes as reviewed.
    fn reviewed_head(&self, name: &RefName) -> Result<Option<ObjectId>> {
        let court = self.court();
        let lists: Vec<_> = court
            .policy
            .rules
            .iter()
            .filter(|rule| rule.names(name.as_str()))
            .map(|rule| court.reviewed_on(rule))
            .collect();
        let shared = lists.iter().flat_map(|list| *list).find(|on| lists.iter().all(|list| list.contains(on)));
        Ok(shared.map(|on| self.lane(on)).transpose()?.and_then(|lane| lane.head.present().cloned()))
    }

    fn check_still_holds(&self, signed: &Signed, now: Timestamp) -> Result<()> {
        match signed.statement() {
            Statement::Request(_) => check_open(&self.ticket(signed.id())?, now)?,
            Statement::Adoption(adoption) if self.lane(&adoption.name)?.frozen.is_some() => {
                return Err(spent(signed).into());
            }
            Statement::Approval(approval) => {
                for each in &approval.moves {
                    let ticket = self.ticket(&each.request)?;
                    check_open(&ticket, now)?;
                    let lane = self.lane(&each.name)?;
                    if !lane
                        .slot(&ticket.id)
                        .is_some_and(|slot| slot.approvals.iter().any(|live| live.receipt == *signed.id()))
                    {
                        let lapse = ticket.lapses.iter().find(|lapse| lapse.receipt == *signed.id());
                        let again = format!("run `countersign approve {}` again", ticket.id.short());
                        return Err(lapse
                            .map_or_else(|| spent(signed), |lapse| Refusal::new(lapse.code, &lapse.why, again))
                            .into());
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn spent(signed: &Signed) -> Refusal {
    let fact = format!("the statement {} was admitted before, and no longer holds", signed.id().short());
    Refusal::new(Code::AlreadyUsed, fact, format!("sign a new one with `countersign {}`", signed.statement().verb()))
}
