//! Law 7: how approvals die and requests end. Whatever the cause, it goes through here, and it is for good.

use jiff::Timestamp;

use super::Book;
use crate::error::{Code, Result};
use crate::judge::{End, HumanApproval, Lane, Lapse, Signoff, Slot, State};
use crate::statement::Digest;

/// How many ended requests clients see without fetching the whole ledger.
const ENDED_IN_VIEW: usize = 4;

impl Book<'_> {
    /// Drops from `lane` whatever the judge would no longer count, and says what that was.
    pub(super) fn review(&mut self, lane: &mut Lane, now: Timestamp) -> Result<Vec<String>> {
        let mut what = Vec::new();
        for open in lane.open.clone().iter().filter(|open| now >= open.expires_at) {
            self.end(lane, &open.id, End::new(State::Expired, "it did not land within 7 days"))?;
            what.push(format!("request {} expired", open.id.short()));
        }
        for index in 0..lane.queue.len() {
            let slot = lane.queue[index].clone();
            let ticket = self.ticket(&slot.of.request)?;
            let court = self.court();
            let terms = court.terms(&lane.name, &ticket.requester, &slot.facts);
            let barred = court.admit_change(&ticket, &terms, &slot.facts, now).err();
            lane.queue[index].approvals.clear();
            for signoff in &slot.approvals {
                match barred.clone().or_else(|| HumanApproval::check(court, &terms, signoff, &ticket, now).err()) {
                    Some(refusal) => {
                        self.lapse(&slot, signoff, refusal.code, &refusal.fact)?;
                        what.push(refusal.fact);
                    }
                    None => lane.queue[index].approvals.push(signoff.clone()),
                }
            }
            if lane.queue[index].approvals.is_empty() {
                self.drop_from(lane, index)?;
                break;
            }
        }
        Ok(what)
    }

    pub(super) fn end(&mut self, lane: &mut Lane, id: &Digest, end: End) -> Result<()> {
        if let Some(index) = lane.position(id) {
            lane.queue[index].approvals.clear();
            self.drop_from(lane, index)?;
        }
        lane.open.retain(|open| open.id != *id);
        let mut ticket = self.ticket(id)?;
        ticket.end = Some(end);
        self.put_ticket(ticket);
        self.header.ended.retain(|ended| ended != id);
        self.header.ended.push_back(id.clone());
        if self.header.ended.len() > ENDED_IN_VIEW {
            self.header.ended.pop_front();
        }
        Ok(())
    }

    /// Cuts the queue at `index`. Each move behind the cut started from one that will not happen.
    pub(super) fn cut(&self, lane: &mut Lane, index: usize, because: &str) -> Result<()> {
        for slot in lane.queue.split_off(index) {
            for signoff in &slot.approvals {
                let why = format!(
                    "{} approved {} at {}, but {because}",
                    signoff.by.name,
                    lane.name.short(),
                    slot.of.old.short()
                );
                self.lapse(&slot, signoff, Code::StaleHead, &why)?;
            }
        }
        Ok(())
    }

    pub(super) fn lapse(&self, slot: &Slot, signoff: &Signoff, code: Code, why: &str) -> Result<()> {
        let mut ticket = self.ticket(&slot.of.request)?;
        ticket.lapses.retain(|lapse| lapse.approver != signoff.by.name);
        ticket.lapses.push(Lapse {
            approver: signoff.by.name.clone(),
            receipt: signoff.receipt.clone(),
            code,
            why: why.to_owned(),
            old: slot.of.old.clone(),
            new: slot.of.new.clone(),
            patch: slot.facts.patch.clone(),
        });
        self.put_ticket(ticket);
        Ok(())
    }

    fn drop_from(&self, lane: &mut Lane, index: usize) -> Result<()> {
        let because =
            format!("request {}, which was ahead of it, left the queue", lane.queue[index].of.request.short());
        self.cut(lane, index, &because)
    }
}
