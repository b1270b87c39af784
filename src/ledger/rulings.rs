//! Takes the receipts that are not approvals: objections, and the ways to take something back.

use std::rc::Rc;

use jiff::Timestamp;

use super::{Book, Look, Question};
use crate::error::{Code, Refusal, Result};
use crate::judge::{Actor, Dispute, End, Lane, Listing, Marks, Objection, State, Ticket};
use crate::statement::{Decision, Digest, Ruling};

impl Book<'_> {
    pub(super) fn take_ruling(
        &mut self,
        id: &Digest,
        ruling: &Ruling,
        by: &Actor,
        now: Timestamp,
        look: &mut Look,
    ) -> Result<()> {
        self.court().check_site(&ruling.repository, &ruling.remote)?;
        let ticket = self.ticket(&ruling.request)?;
        let mut lane = self.lane(&ticket.request.name)?;
        self.court().admit_ruling(
            ruling,
            by,
            &ticket,
            lane.slot(&ticket.id).map_or(&ticket.facts, |slot| &slot.facts),
            now,
        )?;
        match ruling.decision {
            Decision::Withdraw => {
                self.end(&mut lane, &ticket.id, End::new(State::Withdrawn, format!("{} withdrew it", by.name)))?
            }
            Decision::Approve | Decision::Revoke => self.revoke(&mut lane, ticket, by, ruling.issued_at)?,
            Decision::Lift => {
                ruling.objections.iter().try_for_each(|objection| self.lift(&lane, &ticket, objection, by))?
            }
            Decision::Deny | Decision::RequestChanges | Decision::Defer => {
                let (decision, reason, until) = (ruling.decision, ruling.reason.clone(), ruling.until);
                let objection = Objection {
                    id: id.clone(),
                    decision,
                    by: by.name.clone(),
                    reason,
                    at: now,
                    until,
                    request: ticket.id.clone(),
                    blocks: true,
                };
                let dispute = self.dispute(&lane, &ticket, objection, look)?;
                self.object(&mut lane, &ticket, dispute, now)?;
            }
        }
        self.review(&mut lane, now)?;
        // An objection may outlive the protection of its ref, which must not bring the lane back.
        if self.policy.protects(lane.name.as_str()) {
            self.put_lane(lane);
        }
        Ok(())
    }

    /// Pins down the change that is objected to: the request's own edits, without those that it is stacked on.
    fn dispute(&self, lane: &Lane, ticket: &Ticket, objection: Objection, look: &mut Look) -> Result<Dispute> {
        // Part of it may have landed since it was asked for. If it can no longer be read, the objection still stands.
        let question = Question { land: None, ..self.question(ticket, &lane.head) };
        let facts = look(self, &question).unwrap_or_else(|_| ticket.facts.clone());
        let (listing, mut marks): (Listing, Marks) =
            (self.rows.json_blob(&facts.listing)?, self.rows.json_blob(&facts.marks)?);
        for open in &lane.open {
            let below = self.ticket(&open.id)?;
            if listing.commits.contains(&below.request.candidate) {
                marks.subtract(&self.rows.json_blob(&below.facts.marks)?);
            }
        }
        Ok(Dispute {
            objection,
            seq: self.header.seq + 1,
            requester: ticket.requester.name.clone(),
            candidate: ticket.request.candidate.clone(),
            patches: vec![ticket.facts.patch.clone(), facts.patch],
            marks,
        })
    }

    fn object(&mut self, lane: &mut Lane, ticket: &Ticket, dispute: Dispute, now: Timestamp) -> Result<()> {
        self.rows.put(&format!("{} {}", lane.name, dispute.objection.id), dispute.clone());
        let disputes = [Rc::new(dispute)];
        for id in concerned(lane, &[&ticket.id]) {
            let mut ticket = self.ticket(&id)?;
            let facts = lane.slot(&id).map(|slot| &slot.facts).into_iter().chain([&ticket.facts]);
            let bearings: Vec<_> =
                facts.map(|facts| self.objections_to(&ticket, facts, &disputes, now)).collect::<Result<_>>()?;
            let Some(objection) = bearings.into_iter().flatten().max_by_key(|objection| objection.blocks) else {
                continue;
            };
            let end = objection.end().filter(|_| objection.blocks && ticket.end.is_none());
            ticket.objections.push(objection);
            self.put_ticket(ticket);
            if let Some(end) = end {
                self.end(lane, &id, end)?;
            }
        }
        Ok(())
    }

    fn lift(&self, lane: &Lane, ticket: &Ticket, objection: &Digest, by: &Actor) -> Result<()> {
        let key = format!("{} {objection}", lane.name);
        let Some(dispute) = self.rows.get::<Dispute>(&key)? else {
            let fact = format!("no objection {} stands on {}", objection.short(), lane.name.short());
            return Err(
                Refusal::new(Code::AlreadyUsed, fact, format!("run `countersign show {}`", ticket.id.short())).into()
            );
        };
        let original = self.ticket(&dispute.objection.request)?;
        self.court().admit_lift(by, &dispute.objection, &[ticket, &original])?;
        self.rows.remove::<Dispute>(&key);
        for id in concerned(lane, &[&ticket.id, &original.id]) {
            let mut ticket = self.ticket(&id)?;
            ticket.objections.retain(|each| each.id != *objection);
            self.put_ticket(ticket);
        }
        Ok(())
    }

    fn revoke(&self, lane: &mut Lane, mut ticket: Ticket, by: &Actor, issued_at: Timestamp) -> Result<()> {
        let (id, since) = (ticket.id.clone(), ticket.revoked.entry(by.name.clone()).or_insert(issued_at));
        *since = issued_at.max(*since);
        self.put_ticket(ticket);
        if let Some(slot) = lane.queue.iter_mut().find(|slot| slot.of.request == id) {
            for signoff in slot.approvals.extract_if(.., |signoff| signoff.by.name == by.name).collect::<Vec<_>>() {
                self.lapse(
                    slot,
                    &signoff,
                    Code::Revoked,
                    &format!("{} revoked her approval of request {}", by.name, id.short()),
                )?;
            }
        }
        Ok(())
    }
}

/// The lane's open requests, and those `named` even if they have ended.
fn concerned(lane: &Lane, named: &[&Digest]) -> std::collections::BTreeSet<Digest> {
    lane.open.iter().map(|open| &open.id).chain(named.iter().copied()).cloned().collect()
}
