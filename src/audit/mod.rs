//! Law 12: checks a ledger without the gate's help, and says what it shows.
//!
//! There is one replay. It puts every entry to the gate's own [`Book`](crate::ledger::Book), and so to the one judge,
//! and keeps what they add up to in a [`Replica`]. `verify`, `report`, `doctor` and the client's look-ups all read that.

mod alarms;
mod evidence;
mod findings;
mod page;
mod provenance;
mod reader;
mod replay;
mod replica;
mod report;
mod source;
mod tally;
mod trail;
mod verify;

pub use alarms::{Alarm, Cause};
pub use findings::{Finding, Sign};
pub use page::{report_document, report_html};
pub use provenance::{Provenance, Route};
pub use replay::{Checks, Trust, check_gate_key};
pub use replica::{Audited, Replica};
pub use report::{Report, RuleStatus, report_of};
pub use source::{Published, Source};
pub use verify::{Verified, unrecorded, unrecorded_moves};

use crate::error::{Code, Error, Refusal};

/// A ledger that does not verify. `fact` names the entry.
pub fn broken(code: Code, fact: impl std::fmt::Display) -> Error {
    Refusal::new(code, fact, "trust nothing from that entry on: tell the server's admin, and keep your copy as it is")
        .into()
}
