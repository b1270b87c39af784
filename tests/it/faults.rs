//! What goes wrong on a real server, done to real git. Whatever it is, [`World::assert_sound`] holds afterwards.

mod clock;
mod disk;
mod git;
mod killer;
mod kills;
mod storm;

use std::collections::BTreeSet;

use serde_json::Value;

use crate::harness::{Run, World, skip};

/// A statement that a command said was recorded, and the entry that it named.
pub type Acknowledged = (String, u64);

impl World {
    /// Runs `script` in the clone `clone`, a folder of this world.
    fn sh_in(&self, clone: &str, script: &str) -> Run {
        self.sh(&format!("cd ../{clone}\n{script}"))
    }

    /// Holds the ledger that `clone` is served to what git itself shows. Returns its entries.
    ///
    /// main got from its baseline to its head by approved moves alone, no receipt was spent twice, nothing that was
    /// acknowledged is missing, nothing is frozen, and `verify` passes.
    #[track_caller]
    pub fn assert_sound(&self, clone: &str, acknowledged: &[Acknowledged]) -> Vec<Value> {
        self.sh_in(clone, "countersign verify --fresh").ok();
        let log = self.sh_in(clone, "countersign log --json").json().as_array().unwrap().clone();
        for (id, entry) in acknowledged {
            assert_eq!(log.get(*entry as usize - 1).map(|entry| &entry["id"]), Some(&id.as_str().into()), "lost");
        }
        let of_kind = |kind: &'static str| log.iter().filter(move |entry| entry["kind"] == kind);
        assert_eq!(of_kind("unapproved-move").next(), None, "an honest ref was frozen");

        let (mut head, mut spent) = (&log[0]["baselines"]["refs/heads/main"], BTreeSet::new());
        for landed in of_kind("landed").filter(|landed| landed["move"]["ref"] == "refs/heads/main") {
            let of = &landed["move"];
            let signs_it = |entry: &Value| {
                let statement: Value =
                    serde_json::from_slice(&crate::harness::statements::payload(&entry["envelope"])).unwrap();
                entry["seq"].as_u64() < landed["seq"].as_u64()
                    && statement["predicate"]["moves"].as_array().unwrap().contains(of)
            };
            assert!(of_kind("approve").any(signs_it), "nobody signed {of}");
            assert!(spent.insert(of["request"].to_string()), "{of} landed twice");
            assert_eq!(of["old"], *head);
            head = &of["new"];
        }
        let real = self.sh_in(clone, "git ls-remote origin refs/heads/main | cut -f1").ok();
        assert_eq!(*head, real, "main is not where its approved moves lead");
        log
    }

    /// Whether `program` is installed. If not, says that the test is skipped.
    pub fn has(&self, program: &str) -> bool {
        let found = self.sh(&format!("command -v {program}")).status == 0;
        if !found {
            skip(&format!("{program} is absent: install Debian's {program}"));
        }
        found
    }
}

/// What a signing command that ran with `--json` acknowledged, if anything.
pub fn acknowledged(run: &Run) -> Option<Acknowledged> {
    let said: Value = serde_json::from_str(&run.out).ok()?;
    Some((said["id"].as_str()?.to_owned(), said["entry"].as_u64()?))
}
