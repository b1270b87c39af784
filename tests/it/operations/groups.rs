//! A gate's secrets are open to the group that shares its repository, and to no other.

use std::os::unix::fs::MetadataExt;

use crate::harness::{MAIN, World, postgres, skip};

const GROUP: u32 = 4242;

#[test]
fn a_gate_outside_a_shared_repository_has_that_repositorys_group() {
    let Some(world) = shared() else { return };
    init(&world, &["--gate", "../gate"]);
    assert_shared(&world, "gate", &[(".", 0o2770), ("gate_key", 0o640), ("ledger.sqlite", 0o660)]);
}

#[test]
fn a_gate_in_a_folder_that_holds_other_files_gives_the_group_only_its_own() {
    let Some(world) = shared() else { return };
    world.sh("mkdir -m 755 ../gate; touch ../gate/notes").ok();
    init(&world, &["--gate", "../gate"]);
    assert_shared(&world, "gate", &[("gate_key", 0o640), ("ledger.sqlite", 0o660)]);
    assert_eq!(world.sh("stat -c %a:%g ../gate").ok(), "755:0");
}

#[test]
fn a_node_has_the_group_of_its_shared_repository() {
    let Some(world) = postgres::is_installed().then(shared).flatten() else { return };
    for _ in 0..2 {
        init(&world, &["--gate", world.database_url(), "--node", "../node"]);
        assert_shared(&world, "node", &[(".", 0o2770), ("gate_key", 0o640), ("ledger.url", 0o640), ("node", 0o640)]);
    }
}

#[test]
fn a_backup_has_the_group_of_its_gate() {
    let Some(world) = shared() else { return };
    init(&world, &[]);
    world.back_up().ok();
    assert_shared(&world, "backup", &[(".", 0o2770), ("gate_key", 0o640), ("ledger.sqlite", 0o660)]);
}

/// shop.git, not yet gated, and shared with a group that is not this account's own.
fn shared() -> Option<World> {
    if !rustix::process::geteuid().is_root() {
        skip("giving a repository to another group takes root");
        return None;
    }
    let world = World::ungated("--shared=group");
    world.sh(&format!("chgrp -R {GROUP} ../shop.git")).ok();
    std::fs::write(world.path("policy.toml"), world.policy(MAIN)).unwrap();
    Some(world)
}

fn init(world: &World, flags: &[&str]) {
    let init = ["init", "../shop.git", "--policy", "../policy.toml", "--remote", "example.com/shop"];
    world.cs("", &[&init, flags].concat()).ok();
}

#[track_caller]
fn assert_shared(world: &World, folder: &str, modes: &[(&str, u32)]) {
    for (name, mode) in modes {
        let file = world.path(folder).join(name).metadata().unwrap();
        assert_eq!((file.gid(), file.mode() & 0o7777), (GROUP, *mode), "{name}");
    }
}
