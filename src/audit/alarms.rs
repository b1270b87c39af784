//! The entries by which something happened that no approval in this ledger covers.

use std::rc::Rc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, spelled};
use crate::ledger::{Book, Entry, Event, Heads, PolicySource, Record};
use crate::statement::{Digest, Signed};

spelled! {
    pub enum Cause {
        UnapprovedMove = "unapproved-move",
        Recovered = "recovered",
        /// The policy changed in the gate's first repository, whose ledger alone can show that this was approved.
        PolicyFromElsewhere = "policy-from-elsewhere",
        /// Rules select a repository by its remote, and only the gate says that the forge changed that.
        Renamed = "renamed",
        /// The gate took a new key that its old one did not vouch for.
        KeyLost = "key-lost",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Alarm {
    pub entry: u64,
    pub hash: Digest,
    pub at: Timestamp,
    pub cause: Cause,
    pub text: String,
    /// What a `recover` put in place without any human's signature. A gate could forge anything this way.
    pub imposed: Vec<String>,
}

impl Record for Alarm {
    const KIND: &str = "alarm";
}

/// Oldest first.
pub(super) fn all(book: &Book) -> Result<Vec<Alarm>> {
    Ok(book.rows.all::<Alarm>("")?.into_iter().map(Rc::unwrap_or_clone).collect())
}

/// Looks at an entry before the book takes it.
pub(super) fn watch(book: &Book, entry: &Entry, line: &str) -> Result<()> {
    let (cause, imposed) = match &entry.event {
        Event::UnapprovedMove { name, expected, .. } if book.lane(name)?.head != *expected => {
            return Err(Error::Unknown(format!("the ledger did not have {} at {}", name.short(), expected.short())));
        }
        Event::UnapprovedMove { .. } => (Cause::UnapprovedMove, Vec::new()),
        Event::Recovered { baselines, .. } => (Cause::Recovered, moved(book, baselines)?),
        Event::Policy { source: PolicySource::Recover { .. }, policy, .. } => {
            let changed = *policy != book.header().policy;
            (
                Cause::Recovered,
                changed.then(|| format!("put the policy {} in force", policy.short())).into_iter().collect(),
            )
        }
        Event::Policy { .. } if book.site().policy_ref.is_none() => (Cause::PolicyFromElsewhere, Vec::new()),
        Event::Renamed { .. } => (Cause::Renamed, Vec::new()),
        Event::KeyRotated(step) if step.sig.is_none() => (Cause::KeyLost, Vec::new()),
        _ => return Ok(()),
    };
    let text = entry.event.sentence(|signed: &Signed| Some(signed.statement().clone()));
    keep(book, Alarm { entry: entry.seq, hash: Digest::of(line), at: entry.at, cause, text, imposed });
    Ok(())
}

/// Lays the loss of an entry that the gate had signed at the door of the last `recover`.
pub(super) fn blame_recovery(book: &Book, lost: u64) -> Result<()> {
    const DROPPED: &str = "dropped entry";
    if let Some(mut alarm) = all(book)?.into_iter().rfind(|alarm| alarm.cause == Cause::Recovered)
        && !alarm.imposed.iter().any(|what| what.starts_with(DROPPED))
    {
        alarm.imposed.push(format!("{DROPPED} {lost}, which the gate had signed"));
        keep(book, alarm);
    }
    Ok(())
}

fn keep(book: &Book, alarm: Alarm) {
    book.rows.put(&format!("{:020}", alarm.entry), alarm);
}

fn moved(book: &Book, baselines: &Heads) -> Result<Vec<String>> {
    let moves = super::verify::differences(book, baselines)?.into_iter();
    Ok(moves
        .map(|(lane, to)| format!("took {} from {} to {}", lane.name.short(), lane.head.short(), to.short()))
        .collect())
}
