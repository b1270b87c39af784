//! Many pushers on the repositories of one gate, killed at random in the middle of `request`, `approve` and `promote`.
//!
//! `STORM_KILLS` makes the long run, with 32 pushers on 8 repositories. `STORM_SEED` changes the choices, though the
//! scheduler has a say in what each of them hits.

use std::collections::BTreeMap;
use std::sync::{Mutex, RwLock};
use std::time::{Duration, Instant};

use super::killer::run_and_kill;
use super::{Acknowledged, acknowledged};
use crate::harness::{BINARY, MAIN, Run, World, skip};

/// How often a command that nobody kills may fail before its ref counts as stuck. It can lose a race for the queue's tail.
const PATIENCE: usize = 30;

struct Storm {
    world: World,
    kills_wanted: usize,
    shops: Vec<Shop>,
    tally: Mutex<BTreeMap<String, usize>>,
}

#[derive(Default)]
struct Shop {
    acknowledged: Mutex<Vec<Acknowledged>>,
    /// The files whose requests were approved, and so must land. No other may.
    approved: Mutex<Vec<String>>,
    /// Each command holds it to read, so that whoever holds it to write knows that no git is running.
    in_use: RwLock<()>,
}

struct Pusher<'a> {
    storm: &'a Storm,
    shop: usize,
    clone: String,
    rng: fastrand::Rng,
    /// How long each command last took, which is the span that its kills are spread over.
    took: BTreeMap<String, Duration>,
}

#[test]
fn random_kills_among_many_pushers_land_nothing_unapproved_lose_nothing_and_freeze_nothing() {
    if !std::path::Path::new("/proc/thread-self/children").exists() {
        return skip("/proc does not list a process's children here");
    }
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<usize>().expect(name));
    let (kills_wanted, pushers, shops) = number("STORM_KILLS").map_or((40, 6, 2), |kills| (kills, 32, 8));
    let (storm, seed) = (Storm::new(kills_wanted, shops), number("STORM_SEED").unwrap_or(1));
    std::thread::scope(|threads| {
        for n in 0..pushers {
            let (clone, rng) = (format!("clone{n}"), fastrand::Rng::with_seed((seed * 1000 + n) as u64));
            let pusher = Pusher { storm: &storm, shop: n % shops, clone, rng, took: BTreeMap::new() };
            threads.spawn(move || pusher.work());
        }
    });
    (0..shops).for_each(|shop| storm.assert_settled(shop));
    println!("{} kills, {pushers} pushers, {shops} repositories: {:#?}", storm.kills(), storm.tally.lock().unwrap());
}

impl Storm {
    fn new(kills_wanted: usize, shops: usize) -> Self {
        let world = World::ungated("");
        std::fs::write(world.path("policy.toml"), world.policy(MAIN)).unwrap();
        let gate = world.gate_flags("../gate").join("' '");
        for n in 0..shops {
            let init = format!(
                "git clone -q --bare --template= ../shop.git ../shop{n}.git
                 countersign init ../shop{n}.git '{gate}' --policy ../policy.toml --remote git.example.com/shop{n}"
            );
            world.sh(&init).ok();
        }
        Self { world, kills_wanted, shops: (0..shops).map(|_| Shop::default()).collect(), tally: Mutex::default() }
    }

    fn count(&self, what: &str, more: usize) {
        *self.tally.lock().unwrap().entry(what.to_owned()).or_default() += more;
    }

    fn kills(&self) -> usize {
        self.tally.lock().unwrap().iter().filter(|(what, _)| what.starts_with("killed")).map(|(_, count)| count).sum()
    }

    /// A git that is killed as it moves a branch or prunes a ref leaves its own lock, gate or no gate, for a person to remove.
    fn remove_gits_locks(&self, shop: usize, clone: &str) {
        let _alone = self.shops[shop].in_use.write().unwrap();
        let on_server = ["HEAD.lock", "refs/heads/main.lock"].map(|lock| format!("shop{shop}.git/{lock}"));
        let in_clone = ["packed-refs.lock", "refs/remotes/origin/main.lock"].map(|lock| format!("{clone}/.git/{lock}"));
        for lock in on_server.iter().chain(&in_clone) {
            let removed = std::fs::remove_file(self.world.path(lock)).is_ok();
            self.count("git's own locks removed", removed.into());
        }
    }

    fn assert_settled(&self, n: usize) {
        let (world, shop, clone) = (&self.world, &self.shops[n], format!("clone{n}"));
        self.remove_gits_locks(n, &clone);
        // Any statement makes the gate take up what the last kills left.
        let request = "git commit -q --allow-empty -m Last && countersign request --key ../keys/helper";
        world.sh_in(&clone, &format!("git fetch -q && git checkout -q --detach origin/main && {request}")).ok();
        let acknowledged = shop.acknowledged.lock().unwrap();
        let log = world.assert_sound(&clone, &acknowledged);

        let server = |script: &str| world.sh_in(&format!("shop{n}.git"), script).ok();
        let mut approved = shop.approved.lock().unwrap().clone();
        approved.push("README".to_owned());
        approved.sort();
        assert_eq!(server("git ls-tree --name-only main"), approved.join("\n"));
        server("git fsck --connectivity-only --no-dangling");
        assert_eq!(server("git for-each-ref refs/countersign/inbox"), "");
        let open = world.sh_in(&clone, "countersign list --json").json();
        for held in server("git for-each-ref --format='%(refname:lstrip=3)' refs/countersign/requests").lines() {
            assert!(open.as_array().unwrap().iter().any(|open| open["id"] == held), "{held} is held for good");
        }
        self.count("acknowledged statements", acknowledged.len());
        self.count("entries", log.len());
        self.count("landings", approved.len() - 1);
    }
}

impl Pusher<'_> {
    fn work(mut self) {
        let (storm, world) = (self.storm, &self.storm.world);
        world.sh(&format!("git clone -q --no-local --template= ../shop{}.git ../{}", self.shop, self.clone)).ok();
        for round in 0.. {
            let file = format!("{}-{round}", self.clone);
            let commit = format!("git checkout -q --detach origin/main; echo {file} > {file}; git add {file}");
            if world.sh_in(&self.clone, "git fetch -q").status != 0 {
                storm.remove_gits_locks(self.shop, &self.clone);
            }
            world.sh_in(&self.clone, &format!("{commit}; git commit -qm {file}")).ok();
            let id = self.insist("helper", &["request"]).json()["id"].as_str().unwrap().to_owned();
            if self.rng.u8(..5) == 0 {
                self.try_without_approval(&id);
            } else {
                storm.shops[self.shop].approved.lock().unwrap().push(file);
                self.land(&id);
            }
            if storm.kills() >= storm.kills_wanted {
                return;
            }
        }
    }

    fn land(&mut self, id: &str) {
        // A move is in the queue for good once it is approved, so anyone's `promote` may land it from then on.
        drop(self.insist("bob", &["approve", id, "--yes"]));
        assert_eq!(self.insist("", &["promote", id]).json()["state"], "landed");
    }

    fn try_without_approval(&mut self, id: &str) {
        for _ in 0..2 {
            assert_ne!(self.run("git", "", &["push", "-q", "-f", "origin", "HEAD:main"]).0.status, 0);
            self.storm.count("unapproved pushes tried", 1);
        }
        drop(self.insist("carol", &["deny", id, "-m", "no"]));
    }

    /// Repeats a command until it succeeds, or is told that an earlier try did.
    fn insist(&mut self, who: &str, args: &[&str]) -> Run {
        let (shop, mut failures) = (&self.storm.shops[self.shop], 0);
        loop {
            let (run, killed) = self.run(BINARY, who, &[args, &["--json"]].concat());
            shop.acknowledged.lock().unwrap().extend(acknowledged(&run));
            let said = |words: &str| run.err.contains(words);
            if run.status == 0 || (args[0] == "approve" && said("(already-used)")) {
                return run;
            }
            if said("main.lock") || said("HEAD.lock") || said("packed-refs.lock") {
                self.storm.remove_gits_locks(self.shop, &self.clone);
            }
            if !killed {
                failures += 1;
                let code = run.err.split_once("refused (").and_then(|(_, rest)| rest.split(')').next());
                self.storm.count(&format!("{} repeated after {}", args[0], code.unwrap_or("a failure of git")), 1);
                assert!(failures < PATIENCE, "{} is stuck: {}", run.command, run.err);
            }
        }
    }

    /// Returns whether any of it was killed.
    fn run(&mut self, program: &str, who: &str, args: &[&str]) -> (Run, bool) {
        let (storm, world) = (self.storm, &self.storm.world);
        let _in_use = storm.shops[self.shop].in_use.read().unwrap();
        let mut command = world.command(program);
        command.args(args).current_dir(world.path(&self.clone)).env("COUNTERSIGN_KEY", world.path("keys").join(who));
        let span = self.took.get(args[0]).copied().unwrap_or(Duration::from_millis(200));
        let spared = storm.kills() >= storm.kills_wanted || self.rng.u8(..3) == 0;
        let (delay, started) = (if spared { Duration::MAX } else { span.mul_f64(self.rng.f64()) }, Instant::now());
        let (run, victim) = run_and_kill(&mut command, delay, &mut self.rng);
        match victim {
            Some(victim) => storm.count(&format!("killed: {victim}"), 1),
            None => drop(self.took.insert(args[0].to_owned(), started.elapsed())),
        }
        (run, victim.is_some())
    }
}
