//! Lands approved requests in the order of their queue, and waits for those that are not yet approved.

use std::time::{Duration, Instant};

use super::{Client, Reading, Summary};
use crate::error::{Code, Error, Result};
use crate::judge::{Case, State, Ticket, check_open, judge};
use crate::statement::Move;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    Approved,
    Landed,
}

impl Client {
    /// Pushes the request's move after those queued before it, telling `landed` of each. Doing it twice is harmless.
    pub fn promote(&self, id: &str, landed: &mut dyn FnMut(&Move)) -> Result<Summary> {
        let mut failed: Option<(Move, Error)> = None;
        loop {
            let snapshot = self.sync_changes(false)?;
            let ticket = self.find(&snapshot, id)?;
            let mut summary = self.reading(&snapshot).summary(&ticket)?;
            if summary.standing.state == State::Landed {
                return Ok(summary);
            }
            let moves = self.reading(&snapshot).moves_up_to(&ticket)?;
            if let Some((_, failure)) = failed.take().filter(|(of, _)| moves.first() == Some(of)) {
                return Err(failure);
            }
            for of in moves {
                self.need(&of.name, &of.old)?;
                match self.push_move(&of) {
                    Ok(()) => landed(&of),
                    // Someone else may have landed it first, or moved the ref behind the gate's back. Look again.
                    Err(failure) => {
                        if !matches!(failure, Error::Refused(_)) {
                            let _ = self.wake(&snapshot.envelope);
                        }
                        failed = Some((of, failure));
                        break;
                    }
                }
            }
            if failed.is_none() {
                (summary.standing.state, summary.standing.next, summary.standing.ahead) = (State::Landed, None, 0);
                return Ok(summary);
            }
        }
    }

    /// Polls until the request gets that far. Refuses as soon as it has ended any other way.
    pub fn wait(
        &self,
        id: &str,
        until: Until,
        patience: Option<Duration>,
        landed: &mut dyn FnMut(&Move),
    ) -> Result<Summary> {
        let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            let snapshot = self.sync()?;
            let ticket = self.find(&snapshot, id)?;
            let summary = self.reading(&snapshot).summary(&ticket)?;
            match summary.standing.state {
                State::Landed => return Ok(summary),
                State::Approved | State::Promoting if until == Until::Approved => return Ok(summary),
                State::Approved | State::Promoting if self.reading(&snapshot).moves_up_to(&ticket).is_ok() => {
                    match self.promote(id, landed) {
                        // An approval can die between the look and the push; the request then waits for another.
                        Err(Error::Refused(_)) if self.reading(&self.sync()?).moves_up_to(&ticket).is_err() => {}
                        Err(Error::Refused(refusal)) if refusal.code == Code::ChecksPending => {}
                        done => return done,
                    }
                }
                _ if ticket.end.is_some() => check_open(&ticket, snapshot.now)?,
                _ => {}
            }
            let left = patience.map_or(pause, |patience| patience.saturating_sub(started.elapsed()));
            if left.is_zero() {
                let (id, state) = (ticket.id.short(), summary.standing.state);
                let flag = if until == Until::Landed { " --promote" } else { "" };
                return Err(Error::Unknown(format!(
                    "request {id} is still {state}: run `countersign wait {id}{flag}` to go on waiting"
                )));
            }
            std::thread::sleep(pause.min(left));
            pause = LONGEST_PAUSE.min(pause * 5 / 4);
        }
    }
}

impl Reading<'_> {
    /// The queue up to and including the request, if the judge would let each move through in its turn.
    pub fn moves_up_to(&self, ticket: &Ticket) -> Result<Vec<Move>> {
        let (court, mut lane) = (self.book.court(), self.book.lane(&ticket.request.name)?);
        let mut moves = Vec::new();
        loop {
            let (current, new) = match lane.queue.first().filter(|_| lane.slot(&ticket.id).is_some()) {
                Some(slot) => (self.book.ticket(&slot.of.request)?, slot.of.new.clone()),
                None => {
                    (self.book.ticket(&ticket.id).unwrap_or_else(|_| ticket.clone()), ticket.request.candidate.clone())
                }
            };
            let case = Case { lane: &lane, old: &lane.head, new: &new, ticket: Some(&current) };
            let ahead =
                (current.id != ticket.id).then(|| format!("it is queued ahead of request {}", ticket.id.short()));
            let of = judge(court, &case, self.now).map_err(|refusal| refusal.with(ahead))?.claim().of.clone();
            lane.queue.remove(0);
            (lane.head, lane.after) = of.end();
            moves.push(of);
            if current.id == ticket.id {
                return Ok(moves);
            }
        }
    }
}
