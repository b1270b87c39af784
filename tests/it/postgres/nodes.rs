//! Several git servers on one gate.

use super::{init, ungated};
use crate::harness::{POLICY, World};

/// Returns the repository's id.
fn init_on(world: &World, node: &str, repository: &str, flags: &[&str]) -> String {
    let flags = [&["--gate", world.database_url(), "--node", node, "--json"], flags].concat();
    init(world, repository, &flags).json()["repository"].as_str().unwrap().to_owned()
}

#[test]
fn a_node_joins_only_with_the_gates_key_and_follows_its_policy() {
    let Some(world) = ungated() else { return };
    init_on(&world, "../one", "shop", &[]);
    world.sh("git clone -q --bare ../shop.git ../till.git; git remote add till ../till.git").ok();
    let join = || init(&world, "till", &["--gate", world.database_url(), "--node", "../two"]);
    join().fails(2, "copy gate_key from another node");
    world.sh("cp ../keys/mallory ../two/gate_key").ok();
    join().fails(2, "this node has SHA256:");
    world.cs("", &["serve", "--gate", "../two"]).fails(2, "copy gate_key from another node");
    world.sh("cp ../one/gate_key ../two").ok();
    join().ok();
    world.cs("", &["doctor", "--gate", world.database_url()]).fails(2, "several nodes here");

    world.push("HEAD:refs/heads/stable").ok();
    world.sh("git push -q till HEAD:refs/heads/stable").ok();
    let policy = world.read("policy.toml").replace("'refs/heads/main',", "'refs/heads/main', 'refs/heads/stable',");
    world.land(&world.propose(POLICY, &policy));
    world.sh("git push -q till HEAD:stable").refused("no-receipt");
    let id = world.request("helper", &["--remote", "till", "--to", "stable"]);
    world.cs("bob", &["approve", &id, "--yes", "--promote", "--remote", "till"]).ok();
    for remote in ["origin", "till"] {
        world.cs("", &["verify", "--remote", remote]).ok();
    }
    assert!(!world.cs("", &["doctor", "--gate", "../two"]).ok().contains("shop.git"));
}

#[test]
fn a_copy_at_the_same_path_on_another_node_does_not_inherit_the_identity() {
    let Some(world) = ungated() else { return };
    let id = init_on(&world, "../node", "shop", &[]);
    world.approve("bob", &world.propose("a", "1")).ok();
    // From here on it is another machine, with the same paths, a copy of the repository, and the key.
    let first = world.read("node/node").trim().to_owned();
    world
        .sh("mv ../node ../first; mkdir ../node; cp ../first/gate_key ../node; git init -q --bare -b main ../till.git")
        .ok();
    init_on(&world, "../node", "till", &[]);
    world.push("HEAD:main").refused("wrong-repository");

    let path = world.path("shop.git").canonicalize().unwrap().display().to_string();
    let named = format!("{first}:{path}");
    world.cs("", &["init", "../shop.git", "--moved-from", &path]).fails(2, &format!("--moved-from {named}"));
    assert_eq!(init_on(&world, "../node", "shop", &["--moved-from", &named]), id);
    world.push("HEAD:main").ok();
    world.sh("mv ../node ../second; mv ../first ../node").ok();
    world.push("HEAD:refs/heads/topic").refused("wrong-repository");
}

#[test]
fn the_group_of_a_shared_repository_may_read_the_nodes_files() {
    let Some(world) = ungated() else { return };
    world.sh("git init -q --bare --shared=group -b main ../till.git").ok();
    for _ in 0..2 {
        init_on(&world, "../node", "till", &[]);
        assert_eq!(world.sh("cd ../node; stat -c %a . gate_key ledger.url node").ok(), "2770\n640\n640\n640");
    }
}

#[test]
fn init_never_takes_a_folder_from_its_gate() {
    let Some(world) = ungated() else { return };
    let other = crate::harness::postgres::Scratch::new();
    world.sh("git init -q --bare -b main ../till.git").ok();
    init(&world, "shop", &["--gate", "../sqlite"]).ok();
    init(&world, "shop", &["--gate", world.database_url()]).fails(2, "another gate would start it afresh");
    init(&world, "till", &["--gate", world.database_url(), "--node", "../sqlite"]).fails(2, "move-gate");
    init_on(&world, "../node", "till", &[]);
    init(&world, "till", &["--gate", &other.url, "--node", "../node"]).fails(2, "a node of another gate");
    world.land(&world.propose("a", "1"));
}
