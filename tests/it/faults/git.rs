//! What git and its users do around the gate: garbage collection, pushes that land in part or break off, and loops.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::harness::World;

/// Under a push's quarantine git would refuse to pack refs.
const GC: &str =
    "env -u GIT_QUARANTINE_PATH -u GIT_OBJECT_DIRECTORY -u GIT_ALTERNATE_OBJECT_DIRECTORIES git gc -q --prune=now";

impl World {
    /// Runs countersign in a new clone, which has nothing but what the server holds.
    fn as_a_newcomer(&self, command: &str) {
        self.sh(&format!(
            "rm -rf ../new; git init -q ../new; cd ../new; git remote add origin ../shop.git; countersign {command}"
        ))
        .ok();
    }

    /// An open request that can land only by a merge, whose commit the gate makes.
    fn propose_behind(&self, path: &str) -> String {
        let id = self.propose(path, "1");
        self.land(&self.propose(&format!("{path}-overtaken"), "1"));
        id
    }
}

#[test]
fn gc_before_and_after_every_hook_takes_nothing_that_open_work_needs() {
    let world = World::new();
    let id = world.propose_behind("a");
    let gc = format!("{GC} &&");
    let around = |work: &dyn Fn()| {
        world.sh_in("shop.git", GC).ok();
        world.with_hook_under("post-receive", &format!("sh -c '{gc} exec \"$@\"' sh"), work);
        world.sh_in("shop.git", GC).ok();
    };
    around(&|| world.as_a_newcomer(&format!("approve {id} --yes --key ../keys/bob")));
    around(&|| drop(world.propose("b", "2")));
    around(&|| world.as_a_newcomer(&format!("promote {id}")));
    world.as_a_newcomer("verify");
    world.assert_sound("work", &[]);
    assert_eq!(world.head("refs/countersign/inbox"), "");
}

#[test]
fn a_merge_that_gc_took_before_any_ref_held_it_is_made_again() {
    let world = World::new();
    let id = world.propose_behind("a");
    // Without its key the gate records the approval, and cannot publish it.
    world.sh("mv ../shop.git/countersign/gate_key ../gate_key").ok();
    world.approve("bob", &id).fails(3, "cannot read the gate's key");
    world.sh_in("shop.git", &format!("mv ../gate_key countersign; git for-each-ref --format='delete %(refname)' 'refs/countersign/requests/*-move' | git update-ref --stdin; {GC}")).ok();
    world.propose("b", "2");
    world.as_a_newcomer(&format!("promote {id}"));
    world.assert_sound("work", &[]);
}

#[test]
fn init_publishes_again_whatever_a_gc_that_raced_with_a_push_took() {
    let world = World::new();
    let id = world.propose("a", "1");
    for lost in ["ledger~1:entries.jsonl", "ledger", "state", "state^{tree}", "state:state.json"] {
        let remove = format!("rm -f objects/$(git rev-parse 'refs/countersign/{lost}' | sed 's|..|&/|')");
        world.sh_in("shop.git", &remove).ok();
        assert_ne!(world.sh_in("shop.git", "git fsck").status, 0, "{lost}");
        assert!(world.cs("", &["doctor", "../shop.git"]).out.contains("git has lost objects"), "{lost}");
        world.cs("", &["init", "../shop.git"]).ok();
        world.sh_in("shop.git", "git fsck --no-dangling").ok();
        world.as_a_newcomer("verify");
    }
    world.land(&id);
    world.assert_sound("work", &[]);
}

#[test]
fn of_two_approved_moves_in_one_push_the_declined_one_keeps_its_receipt_and_only_the_other_lands() {
    let world = World::new();
    let ids = [world.propose("a", "1"), world.request("helper", &["--to", "release/1"])];
    world.cs("bob", &["approve", &ids[0], &ids[1], "--yes"]).ok();
    world.script("shop.git/hooks/update", "[ $1 != refs/heads/main ]");
    let both = "HEAD:main HEAD:refs/heads/release/1";
    world.push(&format!("--atomic {both}")).fails(1, "hook declined");
    assert_eq!(world.head("refs/heads/release/1"), "");
    world.push(both).fails(1, "hook declined");
    assert_eq!(ids.each_ref().map(|id| world.state(id)), ["promoting", "landed"]);
    std::fs::remove_file(world.path("shop.git/hooks/update")).unwrap();
    world.push(both).ok();
    world.assert_sound("work", &[]);
    assert_eq!(world.entries("landed").len(), 2);
}

#[test]
fn a_push_that_breaks_off_records_nothing_and_can_be_repeated() {
    let world = World::new();
    world.commit("a", "1");
    for bytes in [40, 200, 600] {
        let cut = format!("f() {{ dd bs=1 count={bytes} 2>/dev/null | git-receive-pack \"$@\"; }}; f");
        world.sh(&format!("git config remote.origin.receivepack '{cut}'")).ok();
        world.cs("helper", &["request"]).fails(3, "git cannot push");
    }
    world.sh("git config --unset remote.origin.receivepack").ok();
    assert_eq!(world.assert_sound("work", &[]).len(), 1);
    world.land(&world.request("helper", &[]));
}

#[test]
fn agents_retrying_in_tight_loops_neither_fill_the_ledger_nor_keep_humans_out() {
    let world = World::new();
    let (wanted, looping) = (world.propose("a", "1"), world.propose("b", "2"));
    let candidate = world.sh("git rev-parse HEAD").ok();
    let done = AtomicBool::new(false);
    let tries: usize = std::thread::scope(|threads| {
        let retry = || {
            let push = |_: &usize| assert_ne!(world.push(&format!("-f {candidate}:main")).status, 0);
            (0..).take_while(|n| *n < 25 || !done.load(Ordering::Relaxed)).take(2000).inspect(push).count()
        };
        let agents = [threads.spawn(retry), threads.spawn(retry), threads.spawn(retry)];
        world.land(&wanted);
        world.cs("bob", &["deny", &looping, "-m", "stop"]).ok();
        done.store(true, Ordering::Relaxed);
        agents.into_iter().map(|agent| agent.join().unwrap()).sum()
    });
    let entries = world.assert_sound("work", &[]).len();
    assert!(entries < 30, "{tries} tries made {entries} entries");
}

#[test]
fn a_lock_that_a_killed_command_left_in_the_clone_stops_no_later_one() {
    let world = World::new();
    world.propose("a", "1");
    world.sh("touch -d '1 minute ago' .git/refs/countersign/remotes/origin/state.lock").ok();
    world.land(&world.propose("b", "2"));
}

#[test]
fn git_reads_the_objects_that_the_gate_writes_whether_small_large_or_synced() {
    for sync in [false, true] {
        let world = World::new();
        world.sh(&format!("git -C ../shop.git config core.fsyncObjectFiles {sync}; seq 100000 > ../evidence")).ok();
        world.commit("a", "1");
        world.land(&world.request("helper", &["--evidence", "../evidence"]));
        world.sh("git -C ../shop.git fsck --strict --no-dangling").ok();
        world.as_a_newcomer("verify");
        assert_eq!(world.sh("find ../shop.git/objects -name 'tmp_*' -o -type f -perm /222 -o -size +400k").ok(), "");
    }
}
