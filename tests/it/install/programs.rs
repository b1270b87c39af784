//! `countersign-hook`, and when it leaves a push to `countersign`.

use crate::harness::postgres::Ledger;
use crate::harness::{BINARY, HOOK_BINARY, MAIN, World};

/// A repository that is gated by copies of `programs` in the folder `bin`.
fn gated_by(programs: &[&str]) -> World {
    Ledger::only_sqlite();
    let world = World::ungated("");
    std::fs::write(world.path("policy.toml"), world.policy(MAIN)).unwrap();
    world.sh(&format!("install -D -t ../bin {}", shlex::try_join(programs.iter().copied()).unwrap())).ok();
    world.sh("../bin/countersign init ../shop.git --policy ../policy.toml --remote x/shop").ok();
    world
}

fn first_line(world: &World) -> String {
    world.read("shop.git/hooks/pre-receive").lines().next().unwrap().to_owned()
}

#[test]
fn the_hooks_name_the_quick_program_once_it_is_beside_the_other() {
    let world = gated_by(&[BINARY]);
    assert!(first_line(&world).ends_with("/bin/countersign hook:pre-receive"));
    world.land(&world.propose("a", "1"));

    world.sh(&format!("install '{HOOK_BINARY}' ../bin && ../bin/countersign init ../shop.git")).ok();
    assert!(first_line(&world).ends_with("/bin/countersign-hook hook:pre-receive"));
    // From here on, only the quick one can have judged.
    world.sh("chmod -x ../bin/countersign").ok();
    let id = world.propose("b", "2");
    world.push("HEAD:main").refused("no-receipt");
    world.land(&id);
}

#[test]
fn an_upgrade_that_forgets_the_quick_program_still_takes_effect() {
    let world = gated_by(&[BINARY, HOOK_BINARY]);
    let (before, id) = (world.main(), world.propose("a", "1"));
    world.approve("bob", &id).ok();
    // The same version, from other source.
    let other = format!("countersign {}+0000000000000000\0{:4000}", env!("CARGO_PKG_VERSION"), "");
    world.sh("rm ../bin/countersign").ok();
    world.script("bin/countersign", "echo \"the next release got $1 and $(cut -d' ' -f3)\"; exit 1");
    world.sh(&format!("printf '{}' >> ../bin/countersign", other.replace('\0', "\\0"))).ok();
    world.push("HEAD:main").fails(1, "the next release got hook:pre-receive and refs/heads/main");
    assert_eq!(world.main(), before);
}

#[test]
fn every_push_is_refused_if_either_program_is_gone() {
    for (gone, saying) in [("countersign", "cannot run the gate's program"), ("countersign-hook", "cannot exec")] {
        let world = gated_by(&[BINARY, HOOK_BINARY]);
        let (before, id) = (world.main(), world.propose("a", "1"));
        world.approve("bob", &id).ok();
        world.sh(&format!("rm ../bin/{gone}")).ok();
        world.push("HEAD:main").fails(1, saying);
        assert_eq!(world.main(), before);
        world.cs("", &["doctor", "../shop.git"]).fails(1, "failed: hook-not-running");
    }
}

#[test]
fn doctor_finds_either_program_open_to_others() {
    let world = gated_by(&[BINARY, HOOK_BINARY]);
    for program in ["countersign", "countersign-hook"] {
        world.cs("", &["doctor", "../shop.git"]).ok();
        world.sh(&format!("chmod o+w ../bin/{program}")).ok();
        let run = world.cs("", &["doctor", "../shop.git"]);
        assert!(run.out.contains(&format!("/bin/{program}")), "{}", run.out);
        run.fails(1, "failed: open-permissions");
        world.sh(&format!("chmod o-w ../bin/{program}")).ok();
    }
}

#[test]
fn the_quick_program_under_the_others_name_says_so() {
    let world = gated_by(&[BINARY, HOOK_BINARY]);
    for mistake in ["cp", "ln -s"] {
        world.sh(&format!("cd ../bin && rm countersign && {mistake} countersign-hook countersign")).ok();
        world.sh("timeout 20 ../bin/countersign --version").fails(3, "it is a copy of countersign-hook");
    }
}

#[test]
fn a_push_lands_in_a_jail_that_has_no_proc() {
    let world = gated_by(&[BINARY, HOOK_BINARY]);
    let jailed = |command: &str| world.sh(&format!("unshare -rm sh -ec 'mount -t tmpfs none /proc; {command}'"));
    if jailed("true").status != 0 {
        return crate::harness::skip("no mount can be made here");
    }
    world.approve("bob", &world.propose("a", "1")).ok();
    jailed("git push -q origin HEAD:main").ok();
    assert_eq!(world.entries("landed").len(), 1);
}
