//! Law 12: `verify`, `log`, `report`, `doctor` and `drill`.

mod commits;
mod damage;
mod dishonest;
mod doctor;
mod drill;
mod hosted;
mod log;
mod report;
mod verify;

use countersign::error::Result;
use countersign::gate::{Gate, Session};
use countersign::git::Repo;
use countersign::ledger::Event;
use jiff::{SignedDuration, Timestamp};

use crate::harness::{Run, World};

impl World {
    fn verify(&self, args: &[&str]) -> Run {
        self.cs("", &[&["verify"], args].concat())
    }

    fn gate_key(&self) -> String {
        self.entries("init")[0]["site"]["gate_key"].as_str().unwrap().to_owned()
    }

    /// Does `work` as the gate, with its clock so many hours ahead, and publishes.
    fn as_gate(&self, hours: i64, work: impl FnOnce(&mut Session) -> Result<()>) {
        let repo = Repo::open(&self.path("shop.git")).unwrap();
        let gate = Gate::of(&repo).unwrap();
        gate.session(&repo, &|| Timestamp::now() + SignedDuration::from_hours(hours), &[], work).unwrap();
        gate.publish(&repo).unwrap();
    }

    /// Puts a commit on main behind the gate's back.
    fn sneak(&self, path: &str) -> String {
        self.start_over();
        let commit = self.commit(path, "unapproved");
        self.bypass("refs/heads/main", &commit);
        commit
    }
}

/// An entry that changes nothing but the time of the last one.
fn idle_entry() -> Event {
    Event::Refused { code: countersign::error::Code::Malformed, fact: "nothing".to_owned(), pusher: Vec::new() }
}
