//! `backup`, and `recover` after its copy is put in place.

use std::os::unix::fs::PermissionsExt;

use super::GATE;
use crate::harness::postgres::Ledger;
use crate::harness::{MAIN, World};

#[test]
fn a_restored_backup_judges_nothing_until_recover_even_if_nobody_shows_it_a_later_entry() {
    Ledger::Sqlite.test(restore_with_the_repository);
    Ledger::Postgres.test(restore_with_the_repository);
}

fn restore_with_the_repository() {
    let world = World::new();
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    assert_eq!(world.back_up().json()["entries"], 3);
    world.sh("cp -a ../shop.git ../as-it-was").ok();
    world.cs("bob", &["revoke", &id]).ok();
    world.sh("rm -rf ../shop.git && mv ../as-it-was ../shop.git").ok();
    world.restore();
    assert!(world.push("HEAD:main").refused("restored").contains("a backup taken at"));
    world.cs("", &["recover", "../shop.git", "-m", "restored"]).ok();
    world.push("HEAD:main").refused("stale-head");
    world.land(&id);
    world.assert_sound("work", &[]);
}

#[test]
fn each_backup_taken_while_pushes_go_on_is_a_whole_gate_with_all_that_was_acknowledged() {
    let world = World::new();
    let (sender, landed) = std::sync::mpsc::channel();
    let mut backups = Vec::new();
    std::thread::scope(|threads| {
        let world = &world;
        threads.spawn(move || {
            for n in 1..=6 {
                world.land(&world.propose(&format!("file{n}"), "1"));
                sender.send(n).unwrap();
            }
        });
        for landings in landed {
            let to = format!("../backup{landings}");
            let entries = world.cs("", &["backup", "--gate", GATE, "--to", &to, "--json"]).json()["entries"].clone();
            assert!(entries.as_u64().unwrap() > 4 * landings);
            backups.push((to, entries));
        }
    });
    // Latest first, so that each is behind what is published.
    for (backup, entries) in backups.iter().rev() {
        world.sh(&format!("rm -rf {GATE} && cp -a {backup} {GATE}")).ok();
        let recovered = world.cs("", &["recover", "../shop.git", "-m", "restored", "--json"]).json();
        assert_eq!(recovered["entry"], entries.as_u64().unwrap() + 1);
        let checks = world.cs("", &["doctor", "../shop.git"]).out;
        assert!(checks.contains("stands when judged again"), "{checks}");
    }
    world.land(&world.propose("after", "1"));
}

#[test]
fn a_backup_is_private_replaces_nothing_and_is_whole_or_absent() {
    let world = World::new();
    world.back_up().ok();
    for (path, mode) in [("backup", 0o700), ("backup/gate_key", 0o600), ("backup/ledger.sqlite", 0o600)] {
        assert_eq!(world.path(path).metadata().unwrap().permissions().mode() & 0o777, mode, "{path}");
    }
    assert_eq!(world.sh("ls -A ../backup | grep -v node").ok(), "gate_key\nledger.sqlite");
    world.back_up().fails(2, "replaces nothing");
    world.sh(&format!("rm -r ../backup {GATE}/gate_key")).ok();
    world.back_up().fails(3, "cannot read the gate's key");
    assert_eq!(world.sh("ls -A .. | grep -e backup -e unfinished || true").ok(), "");
}

#[test]
fn one_recover_starts_every_repository_of_a_gate_and_names_those_that_it_cannot() {
    let world = World::with_two_repositories();
    world.add_repository("gone");
    assert_eq!(world.back_up().json()["repositories"], 3);
    world.sh("rm -rf ../gate ../gone.git && cp -a ../backup ../gate").ok();
    let said = world.cs("", &["recover", "--gate", "../gate", "-m", "restored"]).fails(3, "2 ledgers recovered");
    assert!(said.contains("gone.git"), "{said}");
    world.land(&world.propose("a", "1"));
    world.sh("cd ../depot; git commit -q --allow-empty -m x; countersign request --key ../keys/helper").ok();
}

#[test]
fn a_gate_for_a_forge_comes_back_with_its_mirror_and_freezes_nothing_that_landed_since() {
    let world = World::on_github(MAIN, &[], &[]);
    let land = |path: &str| {
        let id = world.propose(path, "1");
        world.approve("bob", &id).ok();
        world.settle();
        assert_eq!(world.state(&id), "landed");
    };
    world.cs("", &["backup", "--gate", "../gate", "--to", "../backup"]).ok();
    land("a");
    world.listener().kill();
    world.sh("rm -rf ../gate && cp -a ../backup ../gate && countersign recover --gate ../gate -m restored").ok();
    world.listener().restart();
    land("b");
    assert!(world.entries("unapproved-move").is_empty());
}

#[test]
fn a_backup_takes_far_less_memory_than_its_attachments_have_bytes() {
    let world = World::new();
    let fill = "INSERT INTO blobs VALUES ($1, $2)";
    for n in 0..30 {
        world
            .ledger("shop.git/countersign")
            .execute(fill, &[n.to_string().as_str().into(), vec![n; 4 << 20][..].into()])
            .unwrap();
    }
    world.sh("ulimit -d 100000; countersign backup ../shop.git --to ../backup").ok();
    assert_eq!(
        world.ledger("backup").query("SELECT digest FROM blobs WHERE length(body) = 4194304", &[]).unwrap().len(),
        30
    );
}
