//! A disk that is really full, one that has gone read-only, and a ledger that another program has locked.

use std::process::Command;

use super::acknowledged;
use crate::harness::postgres::Ledger;
use crate::harness::{Run, World, skip};

const INSIDE: &str = "COUNTERSIGN_TEST_MAY_MOUNT";
const PAGE: u64 = 4096;

/// Runs the calling test again where its mounts are its own, and go with it. True in that second run.
fn may_mount() -> bool {
    if std::env::var_os(INSIDE).is_some() {
        Ledger::only_sqlite();
        return true;
    }
    let apart = || {
        let mut unshare = Command::new("unshare");
        unshare.args(["--mount", "--map-root-user"]);
        unshare
    };
    let folder = tempfile::tempdir().unwrap();
    let mounted = apart().args(["mount", "-t", "tmpfs", "none"]).arg(folder.path()).output();
    if mounted.is_ok_and(|mounted| mounted.status.success()) {
        let test = std::thread::current().name().unwrap().to_owned();
        let said =
            Run::of(apart().arg(std::env::current_exe().unwrap()).args(["--exact", &test]).env(INSIDE, "1")).ok();
        assert!(said.contains("1 passed"), "{said}");
    } else {
        skip("`unshare --mount --map-root-user` may not mount a tmpfs here");
    }
    false
}

impl World {
    /// Puts `folder` on a small disk of its own.
    fn put_on_tmpfs(&self, folder: &str) {
        self.sh(&format!("cd ..; mv {folder} aside; mkdir {folder}; mount -t tmpfs -o size=8m none {folder}; cp -a aside/. {folder}; rm -rf aside")).ok();
    }

    /// Does `work` while the disk of `folder` has this many pages left.
    fn with_room<T>(&self, folder: &str, pages: u64, work: impl FnOnce() -> T) -> T {
        let (filler, disk) = (self.path(folder).join("filler"), rustix::fs::statvfs(self.path(folder)).unwrap());
        std::fs::write(&filler, vec![1; (disk.f_bavail * disk.f_frsize - pages * PAGE) as usize]).unwrap();
        let done = work();
        std::fs::remove_file(filler).unwrap();
        done
    }
}

#[test]
fn a_disk_that_fills_at_any_point_loses_nothing_and_work_goes_on_once_it_has_room() {
    if !may_mount() {
        return;
    }
    let (world, mut said, mut failures) = (World::new(), Vec::new(), String::new());
    world.put_on_tmpfs("shop.git");
    for pages in (0..36).step_by(3) {
        let mut twice = |who: &str, args: &[&str]| {
            let command = || world.cs(who, &[args, &["--json"]].concat());
            let (cramped, again) = (world.with_room("shop.git", pages, command), command());
            said.extend([&cramped, &again].into_iter().filter_map(acknowledged));
            failures += &cramped.err;
            again.json()
        };
        world.start_over();
        world.commit(&format!("file{pages}"), "1");
        let id = twice("helper", &["request"])["id"].as_str().unwrap().to_owned();
        assert_ne!(world.with_room("shop.git", pages, || world.push("HEAD:main")).status, 0);
        twice("bob", &["approve", &id, "--yes"]);
        assert_eq!(twice("", &["promote", &id])["state"], "landed");
    }
    assert!(failures.contains("disk is full") && failures.contains("No space left"), "{failures}");
    world.assert_sound("work", &said);
    world.sh("git -C ../shop.git fsck --no-dangling").ok();
}

#[test]
fn law_2_a_ledger_on_a_read_only_disk_refuses_and_can_still_be_read_by_clients() {
    if !may_mount() {
        return;
    }
    let world = World::new();
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    let before = world.main();
    world.sh("cd ../shop.git; mount --bind -o ro countersign countersign").ok();
    assert!(world.push("HEAD:main").refused("unavailable").contains("cannot use the ledger"));
    world.cs("carol", &["deny", &id, "-m", "no"]).fails(3, "cannot use the ledger");
    assert_eq!((world.main(), world.state(&id).as_str()), (before, "approved"));
    world.sh("umount ../shop.git/countersign").ok();
    world.promote(&id).ok();
    world.assert_sound("work", &[]);
}

#[test]
fn law_2_a_ledger_that_stays_locked_refuses_in_the_end_and_holds_up_no_open_branch() {
    Ledger::only_sqlite();
    let world = World::new();
    if !world.has("faketime") {
        return;
    }
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    let (before, other) = (world.main(), rusqlite::Connection::open(world.path("shop.git/countersign/ledger.sqlite")));
    other.as_ref().unwrap().execute_batch("BEGIN IMMEDIATE").unwrap();
    // The gate waits for a minute, which this makes short.
    world.set_servers_clock("+0 x200");
    assert!(world.push("HEAD:main").refused("unavailable").contains("locked"));
    world.push("HEAD:refs/heads/topic").ok();
    assert_eq!(world.main(), before);
    drop(other);
    world.set_servers_clock("+0");
    world.promote(&id).ok();
    world.assert_sound("work", &[]);
}
