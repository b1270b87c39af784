//! Law 9's record of a refusal. An agent in a loop raises a count; it does not lengthen the ledger.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Session;
use crate::error::{Code, Error, Result};
use crate::ledger::{Event, Record};
use crate::statement::Digest;

/// How many different refusals are remembered.
const REMEMBERED: usize = 16;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Refusals(VecDeque<Repeats>);

#[derive(Clone, Serialize, Deserialize)]
struct Repeats {
    key: Digest,
    seq: u64,
    code: Code,
    uncounted: u64,
}

impl Record for Refusals {
    const KIND: &str = "refusals";
}

impl Session<'_> {
    /// Does `work`, and records its refusal if it refuses.
    pub fn recording_refusal<T>(&mut self, pusher: &[String], work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let refusal = match work(self) {
            Err(Error::Refused(refusal)) => refusal,
            other => return other,
        };
        let key = Digest::of(format!("{} {pusher:?} {}", refusal.code, refusal.fact));
        let mut refusals = self.refusals()?;
        if let Some(repeats) = refusals.0.iter_mut().find(|repeats| repeats.key == key) {
            repeats.uncounted += 1;
        } else {
            self.count_repeats()?;
            refusals = self.refusals()?;
            let event = Event::Refused { code: refusal.code, fact: refusal.fact.clone(), pusher: pusher.to_vec() };
            refusals.0.push_front(Repeats {
                key,
                seq: self.book.record(event, self.now)?,
                code: refusal.code,
                uncounted: 0,
            });
            refusals.0.truncate(REMEMBERED);
        }
        self.book.rows.put("", refusals);
        Err(refusal.into())
    }

    /// Appends the counts that the ledger lacks. Done only when it is being appended to anyway.
    pub(super) fn count_repeats(&mut self) -> Result<()> {
        let mut refusals = self.refusals()?;
        if refusals.0.iter().any(|repeats| repeats.uncounted > 0) {
            for repeats in refusals.0.iter_mut().filter(|repeats| repeats.uncounted > 0) {
                let times = std::mem::take(&mut repeats.uncounted);
                self.book.record(Event::Repeated { of: repeats.seq, code: repeats.code, times }, self.now)?;
            }
            self.book.rows.put("", refusals);
        }
        Ok(())
    }

    fn refusals(&self) -> Result<Refusals> {
        Ok(self.book.rows.get::<Refusals>("")?.as_deref().cloned().unwrap_or_default())
    }
}
