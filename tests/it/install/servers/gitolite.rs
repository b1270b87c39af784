//! gitolite, whose own rules are applied after the gate's.

use std::sync::Arc;

use super::{the_pusher_cannot_approve, world_on};
use crate::harness::servers::Kind;
use crate::harness::servers::gitolite::{Gitolite, INBOX_RULE};
use crate::harness::{MAIN, World};

#[test]
fn the_user_that_gitolite_authenticated_cannot_approve() {
    let Some(world) = world_on(Kind::Gitolite) else { return };
    the_pusher_cannot_approve(&world, "carol", "git:carol");
}

#[test]
fn the_rule_that_init_prints_opens_the_inbox_and_nothing_else() {
    if !Kind::Gitolite.is_installed() {
        return;
    }
    let (world, gitolite) = (World::ungated(""), Arc::new(Gitolite::start("")));
    std::fs::write(world.path("policy.toml"), world.policy(MAIN)).unwrap();
    let said = world.gate_on(gitolite.clone()).ok();
    world.commit("a", "1");
    assert!(world.cs("helper", &["request"]).refused("declined").contains("DENIED"));
    assert_eq!(world.cs("", &["list", "--json"]).ok(), "[]");

    gitolite.set_rule(said.lines().find(|line| line.contains("gitolite.conf")).unwrap().split('`').nth(1).unwrap());
    world.server().sh("gitolite setup").ok();
    let (old, id) = (world.main(), world.request("helper", &[]));
    world.push("HEAD:main").refused("no-receipt");
    world.approve("dave", &id).ok();
    world.cs("dave", &["promote", &id]).refused("declined");
    assert_eq!(world.main(), old, "a receipt gives no access that gitolite withholds");
    world.promote(&id).ok();
}

#[test]
fn a_fork_has_no_gate_until_a_sweep_gives_it_an_identity_of_its_own() {
    if !Kind::Gitolite.is_installed() {
        return;
    }
    let world = World::ungated("");
    std::fs::write(world.path("policy.toml"), world.policy(MAIN)).unwrap();
    world.gate_on(Arc::new(Gitolite::start(INBOX_RULE))).ok();
    let (shop, id) = (world.repository(), world.propose("a", "1"));
    let receipt = world.draft("bob", &["approve", &id, "--yes"]);
    let port = shop.url.split([':', '/']).nth(4).unwrap();
    world.sh(&format!("$(git config core.sshCommand) -p {port} 127.0.0.1 fork {} shop-fork", shop.name)).ok();

    let doctor = world.server().sh("countersign doctor repositories --all");
    assert!(doctor.status == 1 && doctor.out.contains("shop-fork.git/hooks/pre-receive is missing"), "{doctor:?}");
    let gate = shop.path.join("countersign");
    let sweep = format!("countersign init repositories --all --gate {} --remote git.example.com", gate.display());
    let said = world.server().sh(&sweep).ok();
    assert!(said.contains("gitolite-admin.git is left out") && said.matches("gitolite.conf").count() == 1, "{said}");
    world.server().sh("countersign doctor repositories --all").ok();

    world
        .sh(&format!("git remote set-url origin {}; rm -r .git/countersign", shop.url.replace(&shop.name, "shop-fork")))
        .ok();
    world.submit(&receipt).refused("wrong-repository");
    world.push("HEAD:main").refused("no-receipt");
}
