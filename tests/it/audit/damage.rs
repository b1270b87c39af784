//! An exported ledger, damaged at random in each way that `verify` claims to catch.

use countersign::statement::Digest;
use serde_json::{Value, json};

use crate::harness::{MAIN, POLICY, Run, World};

const ROUNDS: usize = 12;

/// Each entry's lines: its blobs, then itself. The checkpoint is apart.
#[derive(Clone)]
struct Ledger {
    entries: Vec<Vec<String>>,
    checkpoint: String,
}

struct Lab {
    world: World,
    key: String,
    whole: Ledger,
    rng: fastrand::Rng,
}

impl Lab {
    /// A ledger with a refusal, an attachment, a denial, a merge and a change of policy among its landings.
    fn new(seed: u64) -> Self {
        let world = World::new();
        world.commit("a", "1");
        world.push("HEAD:main").refused("no-receipt");
        let (first, second) = (world.request("helper", &["--evidence", "README"]), world.propose("b", "2"));
        world.cs("carol", &["deny", &world.propose("c", "3"), "-m", "No"]).ok();
        world.land(&first);
        world.land(&second);
        world.land(&world.propose(POLICY, &(world.policy(MAIN) + "expires = '4h'\n")));
        world.land(&world.propose("d", "4"));
        world.sh("install -m 600 ../shop.git/countersign/gate_key ../keys/gate").ok();

        let export = world.cs("", &["log", "--export"]).ok();
        let mut lines: Vec<String> = export.lines().map(str::to_owned).collect();
        let checkpoint = lines.pop().unwrap();
        let entries = lines.split_inclusive(|line| line.starts_with("{\"seq\"")).map(<[_]>::to_vec).collect();
        std::fs::write(world.path("seen.jsonl"), &checkpoint).unwrap();
        let lab = Self {
            key: world.gate_key(),
            world,
            whole: Ledger { entries, checkpoint },
            rng: fastrand::Rng::with_seed(seed),
        };
        lab.verify(&lab.whole, &["--checkpoint", "seen.jsonl"]).ok();
        lab
    }

    /// Outside any clone.
    fn verify(&self, ledger: &Ledger, more: &[&str]) -> Run {
        let text = ledger.entries.concat().join("\n") + "\n" + &ledger.checkpoint;
        std::fs::write(self.world.path("ledger.jsonl"), text).unwrap();
        let mut command = self.world.command(crate::harness::BINARY);
        command.current_dir(self.world.path("")).args(["verify", "--ledger", "ledger.jsonl", "--gate-key", &self.key]);
        Run::of(command.args(more))
    }

    /// Returns the refusal's first line.
    #[track_caller]
    fn fails_at(&self, ledger: &Ledger, seq: usize, more: &[&str]) -> String {
        let said = self.verify(ledger, more).fails(1, "countersign: refused (");
        let first = said.lines().next().unwrap();
        let words: Vec<&str> = first.split([' ', ':', ',']).collect();
        assert!(
            words.windows(2).any(|pair| pair == ["entry", &seq.to_string()]),
            "entry {seq} is not named in: {first}"
        );
        first.to_owned()
    }

    /// What a gate that holds the key can do: number and chain the entries from `index` on afresh, and sign the end.
    fn forge(&self, mut ledger: Ledger, index: usize, signer: &str) -> Ledger {
        for index in index..ledger.entries.len() {
            let prev = ledger.hash(index - 1);
            ledger.edit(index, |entry| (entry["seq"], entry["prev"]) = (json!(index + 1), json!(prev)));
        }
        let (seq, old) = (ledger.entries.len(), serde_json::from_str(&ledger.checkpoint).unwrap());
        let end = |checkpoint: &mut Value| {
            (checkpoint["seq"], checkpoint["hash"]) = (json!(seq), json!(ledger.hash(seq - 1)))
        };
        Ledger { checkpoint: self.world.resign(&old, signer, end).to_string(), ..ledger }
    }

    fn any_entry(&mut self) -> usize {
        self.rng.usize(..self.whole.entries.len())
    }

    fn any_of_kind(&mut self, kind: &str) -> usize {
        let is = |index: &usize| ["event", "verb"].iter().any(|field| self.whole.entry(*index)[field] == kind);
        let found: Vec<usize> = (0..self.whole.entries.len()).filter(is).collect();
        found[self.rng.usize(..found.len())]
    }
}

impl Ledger {
    fn entry(&self, index: usize) -> Value {
        serde_json::from_str(self.entries[index].last().unwrap()).unwrap()
    }

    fn edit(&mut self, index: usize, edit: impl FnOnce(&mut Value)) {
        let mut entry = self.entry(index);
        edit(&mut entry);
        *self.entries[index].last_mut().unwrap() = entry.to_string();
    }

    fn hash(&self, index: usize) -> Digest {
        Digest::of(self.entries[index].last().unwrap())
    }
}

#[test]
fn any_edited_dropped_reordered_or_cut_off_entry_fails_and_is_named() {
    let mut lab = Lab::new(6);
    let count = lab.whole.entries.len();
    for round in 0..count * ROUNDS {
        let (index, mut edited) = (round % count, lab.whole.clone());
        let line = lab.rng.usize(..edited.entries[index].len());
        let line = &mut edited.entries[index][line];
        let at = lab.rng.usize(..line.len());
        let other = std::iter::repeat_with(|| lab.rng.alphanumeric()).find(|c| !line[at..].starts_with(*c)).unwrap();
        line.replace_range(at..=at, &other.to_string());
        lab.fails_at(&edited, index + 1, &[]);
    }
    for index in 0..count {
        let mut dropped = lab.whole.clone();
        dropped.entries.remove(index);
        lab.fails_at(&dropped, index + 1, &[]);

        let mut thinned = lab.whole.clone();
        thinned.entries[index].remove(lab.rng.usize(..lab.whole.entries[index].len()));
        lab.fails_at(&thinned, index + 1, &[]);

        let (mut reordered, other) = (lab.whole.clone(), (index + lab.rng.usize(1..count)) % count);
        reordered.entries.swap(index, other);
        lab.fails_at(&reordered, index.min(other) + 1, &[]);

        let mut cut = Ledger { entries: lab.whole.entries[..=index].to_vec(), checkpoint: String::new() };
        assert!(lab.fails_at(&cut, index + 1, &[]).contains("cut off"));
        let line = cut.entries[index].last_mut().unwrap();
        line.truncate(lab.rng.usize(1..line.len()));
        lab.fails_at(&cut, index + 1, &[]);

        let mut repeated = lab.whole.clone();
        repeated.entries.insert(index, repeated.entries[index].clone());
        lab.fails_at(&repeated, index + 1, &[]);
    }
}

#[test]
fn any_rollback_fork_or_other_signer_fails_and_is_named() {
    let mut lab = Lab::new(7);
    let (count, seen) = (lab.whole.entries.len(), ["--checkpoint", "seen.jsonl"]);
    for _ in 0..ROUNDS {
        let (kept, mut back) = (lab.rng.usize(1..count), lab.whole.clone());
        back.entries.truncate(kept);
        let back = lab.forge(back, kept, "gate");
        lab.verify(&back, &[]).ok();
        assert!(lab.fails_at(&back, kept, &seen).contains("rolled back"));

        // Longer than what was seen, and sound in itself: a refusal that never happened, in the middle.
        let (at, mut fork) = (lab.any_entry().max(1), lab.whole.clone());
        let refusal = lab.any_of_kind("refused");
        fork.entries.insert(at, fork.entries[refusal].clone());
        let time = fork.entry(at - 1)["at"].clone();
        fork.edit(at, |entry| entry["at"] = time);
        let fork = lab.forge(fork, at, "gate");
        lab.verify(&fork, &[]).ok();
        assert!(lab.fails_at(&fork, count, &seen).contains("forked"));
    }
    assert!(lab.fails_at(&lab.forge(lab.whole.clone(), count, "mallory"), count, &[]).contains("the trusted one is"));
    let excuse = |end: &mut Value| end["recovered"] = json!("2030-01-01T00:00:00Z");
    let checkpoint =
        lab.world.resign(&serde_json::from_str(&lab.whole.checkpoint).unwrap(), "gate", excuse).to_string();
    assert!(lab.fails_at(&Ledger { checkpoint, ..lab.whole.clone() }, count, &[]).contains("its last `recover`"));
}

#[test]
fn any_landing_that_the_gate_signs_without_a_valid_human_receipt_fails_and_is_named() {
    let mut lab = Lab::new(8);
    for _ in 0..ROUNDS {
        let approval = lab.any_of_kind("approve");
        let (claim, landed) = (approval + 1, approval + 2);
        assert_eq!(lab.whole.entry(landed)["event"], "landed");
        let caught = |index: usize, code: &str, edit: &dyn Fn(&mut Ledger)| {
            let mut ledger = lab.whole.clone();
            edit(&mut ledger);
            let said = lab.fails_at(&lab.forge(ledger, approval, "gate"), index + 1, &[]);
            assert!(said.contains(&format!("refused ({code})")), "{said}");
        };
        caught(approval, "no-receipt", &|ledger| drop(ledger.entries.remove(approval)));
        caught(approval, "no-receipt", &|ledger| drop(ledger.entries.drain(approval..=claim)));
        let other = json!(&Digest::of([lab.rng.clone().u8(..)]).as_str()[..40]);
        caught(claim, "no-receipt", &|ledger| ledger.edit(claim, |entry| entry["move"]["new"] = other.clone()));
        caught(landed, "no-receipt", &|ledger| ledger.edit(landed, |entry| entry["move"]["new"] = other.clone()));
        caught(landed, "no-receipt", &|ledger| ledger.edit(landed, |entry| entry["approvers"] = json!(["carol"])));
        caught(claim, "quorum-not-met", &|ledger| {
            ledger.edit(claim, |entry| entry["at"] = json!("2099-01-01T00:00:00Z"))
        });
        caught(landed + 1, "stale-head", &|ledger| ledger.entries.insert(landed + 1, ledger.entries[claim].clone()));
        for (who, code) in
            [("reviewbot", "not-human"), ("alice", "self-approval"), ("mallory", "unknown-key"), ("gate", "not-human")]
        {
            let receipt =
                lab.world.resign(&lab.whole.entry(approval)["envelope"], who, |it| it["approver"] = json!(who));
            caught(approval, code, &|ledger| ledger.edit(approval, |entry| entry["envelope"] = receipt.clone()));
        }
    }
}

#[test]
fn an_export_saved_on_windows_verifies_or_says_why_not() {
    let lab = Lab::new(9);
    let (text, key) = (lab.world.read("ledger.jsonl"), &lab.key);
    let verify = |bytes: Vec<u8>| {
        std::fs::write(lab.world.path("saved.jsonl"), bytes).unwrap();
        lab.world.verify(&["--ledger", "../saved.jsonl", "--gate-key", key])
    };
    verify(format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n")).into_bytes()).ok();
    verify(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()).fails(2, "it is UTF-16");
    verify(Vec::new()).fails(1, "cut off after entry 0");
    lab.world.verify(&["--ledger", "../absent", "--gate-key", key]).fails(2, "cannot read ../absent");
    lab.world.sh("cd .. && countersign verify --ledger ledger.jsonl").fails(2, "cannot vouch for itself");
    lab.world.verify(&["--ledger", "../ledger.jsonl", "--gate-key", "../keys/bob.pub"]).fails(1, "the trusted one is");
}
