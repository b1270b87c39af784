//! Lands approved moves in the order of their queue, once CI has passed on exactly the commit that will land.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::hosted::{Pass, busy_lanes, is_mirrored};
use super::mirror::Turn;
use super::pulls::Tracked;
use super::{CHECK_NAME, Required, Run};
use crate::error::{Code, Error, Refusal, Result};
use crate::judge::State;
use crate::ledger::Record;
use crate::policy::Pattern;
use crate::statement::{Move, ObjectId, RefName};
use crate::text::listed;

/// Where CI finds the commits that wait for it: one branch for each request.
pub const QUEUE: &str = "refs/heads/countersign/queue/";

/// The branches under [`QUEUE`] that may be on the forge. Zeros: its push was begun, and may or may not have worked.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Staged(BTreeMap<String, ObjectId>);

impl Record for Staged {
    const KIND: &str = "staged";
}

impl Pass<'_> {
    /// `again`: pushes the queue's branches even if they should be there, in case someone has removed one.
    pub fn land(&mut self, again: bool) -> Result<()> {
        let (mut waiting, mut outcome) = (Vec::new(), Ok(()));
        let mut landed = false;
        for lane in self.read(busy_lanes)? {
            match self.land_lane(&lane.name, &mut landed) {
                Ok(moves) => waiting.extend(moves),
                Err(failure) => outcome = Err(failure),
            }
        }
        // Others may now conflict, or have stopped conflicting.
        if landed {
            self.raise_requests(false)?;
        }
        // After a failure it is not known what still waits, so no branch is taken from under CI.
        self.stage(&waiting, again, outcome.is_ok()).and(outcome)
    }

    /// Returns the moves that wait for CI.
    fn land_lane(&mut self, name: &RefName, landed: &mut bool) -> Result<Vec<Move>> {
        while let Some(of) = self.approved(name)?.into_iter().next() {
            if !is_mirrored(name) {
                let fact = format!("{name} is neither a branch nor a tag that the forge can protect");
                let next = format!("run `countersign withdraw {}`", of.request.short());
                self.holds.insert(of.request, Refusal::new(Code::ReservedRef, fact, next));
                break;
            }
            if let Some(hold) = self.await_checks(&of)? {
                self.holds.insert(of.request, hold);
                return self.approved(name);
            }
            // The delivery that said it was closed or pushed to may have been lost.
            if let Some(pull) = self.read(|book| Ok(book.ticket(&of.request)?.request.pull))? {
                self.read_pull(pull.number)?;
                self.read(|book| Tracked::get(book, pull.number))?.map(|now| self.raise(now, false)).transpose()?;
                if self.approved(name)?.first() != Some(&of) {
                    continue;
                }
            }
            match self.swap(&of) {
                Ok(()) => *landed = true,
                Err(Error::Refused(_)) => break,
                Err(failure) => {
                    let fact = format!("the push of {} to {} did not go through", of.new.short(), name.short());
                    let next = "the gate tries again until the approval expires; its log has the forge's answer";
                    self.holds.insert(of.request, Refusal::new(Code::Unavailable, fact, next));
                    return Err(failure);
                }
            }
        }
        Ok(Vec::new())
    }

    /// The front of the queue, as far as each move has its quorum. CI runs nothing that no human has approved.
    fn approved(&self, name: &RefName) -> Result<Vec<Move>> {
        self.read(|book| {
            let mut moves = Vec::new();
            for slot in book.lane(name)?.queue {
                match book.standing(&book.ticket(&slot.of.request)?, Timestamp::now())?.state {
                    State::Approved | State::Promoting => moves.push(slot.of),
                    _ => break,
                }
            }
            Ok(moves)
        })
    }

    /// Claims, pushes and reads back. What the push reports does not matter: a timeout may hide a success.
    fn swap(&self, of: &Move) -> Result<()> {
        self.write(|session| {
            let grant = session.book.judge(&of.name, &of.old, &of.new, session.now)?;
            session.book.claim(grant, &[])
        })?;
        let pushed = self.mirror().push_move(of);
        self.read_back(&Turn::wait(self.repo.path())?)?;
        if self.read(|book| Ok(book.lane(&of.name)?.head))? != of.new {
            return pushed.and(Err(Error::Unknown(format!("the forge took the push, but {} is elsewhere", of.name))));
        }
        tracing::info!(repository = %of.repository, request = %of.request, name = %of.name, new = %of.new, "landed");
        Ok(())
    }

    /// Why the forge's own rules would not yet take the move.
    fn await_checks(&self, of: &Move) -> Result<Option<Refusal>> {
        let Some(branch) = of.name.as_str().strip_prefix("refs/heads/").filter(|_| !of.new.is_zero()) else {
            return Ok(None);
        };
        let mut required = self.forge.required_checks(self.name(), branch)?;
        // Ours passes only once the move has landed.
        required.retain(|check| check.name != CHECK_NAME);
        if required.is_empty() {
            return Ok(None);
        }
        let mut runs = self.forge.results(self.name(), &of.new)?;
        runs.retain(|run| run.name != CHECK_NAME);
        let those = |passed| -> Vec<_> {
            required.iter().filter(|check| check.passed(&runs) == passed).map(|check| &check.name).collect()
        };
        let (id, new, failed, running) = (of.request.short(), of.new.short(), those(Some(false)), those(None));
        Ok(if !failed.is_empty() {
            let next = format!("run the check again, or free the queue with `countersign withdraw {id}`");
            Some(Refusal::new(Code::ChecksFailed, format!("{} failed on {new}", listed(failed, "and")), next))
        } else if !running.is_empty() {
            let next = format!("it lands by itself when they pass; `countersign wait {id} --promote` waits for that");
            Some(Refusal::new(Code::ChecksPending, format!("{} must pass on {new}", listed(running, "and")), next))
        } else {
            None
        })
    }

    /// Puts each of `waiting` on its branch and, if `tidy`, deletes the others.
    fn stage(&self, waiting: &[Move], again: bool, tidy: bool) -> Result<()> {
        let zero = self.repo.zero();
        let had = self.read(|book| Ok(book.rows.get::<Staged>("")?.as_deref().cloned().unwrap_or_default().0))?;
        let branch = |of: &Move| (of.request.as_str()[..16].to_owned(), of.new.clone());
        let mut wanted: BTreeMap<_, _> = had.keys().filter(|_| tidy).map(|name| (name.clone(), zero.clone())).collect();
        wanted.extend(waiting.iter().filter(|of| !of.new.is_zero()).map(branch));
        wanted.retain(|name, id| again || id.is_zero() || had.get(name) != Some(id));
        if wanted.is_empty() {
            return Ok(());
        }
        let mut staged = had;
        staged.extend(wanted.keys().map(|name| (name.clone(), zero.clone())));
        self.keep("", Some(Staged(staged.clone())))?;
        self.mirror().push_queue(wanted.iter())?;
        staged.retain(|name, _| !wanted.contains_key(name));
        staged.extend(wanted.into_iter().filter(|(_, id)| !id.is_zero()));
        self.keep("", Some(Staged(staged)))
    }
}

impl Required {
    /// Every run that it names must pass, and there must be one. `None`: not yet known.
    fn passed(&self, runs: &[Run]) -> Option<bool> {
        let glob = Pattern::new(&self.name).ok().filter(|_| self.is_glob);
        let named = |run: &&Run| {
            (run.name.eq_ignore_ascii_case(&self.name) || glob.as_ref().is_some_and(|glob| glob.matches(&run.name)))
                && self.app.is_none_or(|app| run.app == Some(app))
        };
        let results: Vec<Option<bool>> = runs.iter().filter(named).map(|run| run.passed).collect();
        if results.contains(&Some(false)) { Some(false) } else { results.into_iter().min().flatten() }
    }
}
