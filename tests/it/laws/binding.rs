//! Laws 1, 6 and 7: one verdict, on one move, once.

use std::time::Duration;

use crate::harness::World;

pub fn law_1_the_same_verdict_comes_from_the_gate_and_from_the_client() {
    let world = World::with("approvals = 2");
    let id = world.propose("a", "1");
    assert_eq!(world.push("HEAD:main").refused("no-receipt"), world.promote(&id).refused("no-receipt"));
    world.approve("bob", &id).ok();
    assert_eq!(world.push("HEAD:main").refused("quorum-not-met"), world.promote(&id).refused("quorum-not-met"));
}

pub fn law_6_each_altered_field_of_a_move_is_refused_by_the_gate() {
    let world = World::new();
    let other_request = world.propose("b", "2");
    let other_commit = world.sh("git rev-parse HEAD").ok();
    let id = world.propose("a", "1");
    let (receipt, before) = (world.draft("bob", &["approve", &id, "--yes"]), world.main());
    let alterations = [
        ("request", other_request.as_str(), "wrong-move"),
        ("repository", "0123456789abcdef0123456789abcdef", "wrong-repository"),
        ("remote", "git.example.com/fork", "wrong-remote"),
        ("ref", "refs/heads/release/1", "wrong-move"),
        ("old", &other_commit, "stale-head"),
        ("new", &other_commit, "wrong-move"),
        ("after", &format!("move:{other_request}"), "stale-head"),
        ("action", "rewrite", "wrong-move"),
        ("evidence", &format!("sha256:{other_request}"), "evidence-mismatch"),
    ];
    for (field, value, code) in alterations {
        let altered = world.resign(&receipt, "bob", |receipt| {
            assert_eq!(receipt["moves"][0].as_object().unwrap().len(), alterations.len());
            receipt["moves"][0][field] = value.into();
        });
        world.submit(&altered).refused(code);
        assert_eq!(world.entries("refused").last().unwrap()["code"], code, "the gate itself records {field}");
    }
    world.push("HEAD:main").refused("no-receipt");
    assert_eq!(world.main(), before);
    world.submit(&world.resign(&receipt, "bob", |_| {})).ok();
    world.promote(&id).ok();
}

pub fn law_6_a_commit_swapped_after_approval_does_not_land() {
    let world = World::new();
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    let approved = world.sh("git rev-parse HEAD").ok();
    world.sh("git commit -q --amend -m 'The same tree under another message'").ok();
    world.push("HEAD:main").refused("no-receipt");
    world.sh(&format!("git checkout -q {approved}")).ok();
    world.commit("a", "one more commit on top");
    world.push("HEAD:main").refused("no-receipt");
    world.promote(&id).ok();
    assert_eq!(world.main(), approved);
}

pub fn law_6_an_approval_is_not_carried_to_another_branch() {
    let world = World::new();
    world.land(&world.request("helper", &["--to", "release/1"]));
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    world.push("HEAD:refs/heads/release/1").refused("no-receipt");
    let retargeted = world.request("helper", &["--to", "release/1"]);
    world.promote(&retargeted).refused("no-receipt");
}

pub fn law_7_an_approval_expires_by_the_gates_clock() {
    let world = World::with("[[rules]]\nrefs = ['refs/heads/main']\npaths = ['hasty']\nexpires = '1s'");
    let by_rule = world.propose("hasty", "1");
    world.cs("bob", &["approve", &by_rule, "--yes", "--expires", "1h"]).ok();
    let own = world.request("helper", &["--to", "release/1"]);
    let held = world.draft("carol", &["approve", &own, "--yes", "--expires", "1s"]);
    std::thread::sleep(Duration::from_millis(1100));
    world.push("HEAD:main").refused("expired");
    world.submit(&held).refused("expired");
    assert_eq!([world.state(&by_rule), world.state(&own)], ["pending", "pending"]);
}

pub fn law_7_an_approval_dies_when_the_head_moves() {
    let world = World::new();
    let first = world.propose("a", "1");
    let held = world.draft("carol", &["approve", &first, "--yes"]);
    world.approve("bob", &first).ok();
    let commit = world.sh("git rev-parse HEAD").ok();
    world.cs("bob", &["approve", &world.propose("b", "2"), "--yes", "--next", "--promote"]).ok();
    world.push(&format!("--force {commit}:main")).refused("stale-head");
    world.submit(&held).refused("stale-head");
    assert_eq!(world.state(&first), "pending");
}

pub fn law_7_a_receipt_is_spent_once() {
    let world = World::new();
    let id = world.propose("a", "1");
    let receipt = world.draft("bob", &["approve", &id, "--yes"]);
    world.submit(&receipt).ok();
    world.submit(&receipt).ok();
    assert_eq!(world.entries("approve").len(), 1, "sending twice is harmless");
    world.promote(&id).ok();
    world.submit(&receipt).refused("already-used");
    world.submit(&world.resign(&receipt, "bob", |receipt| receipt["nonce"] = "fresh".into())).refused("already-used");
}

pub fn law_7_a_ref_that_returns_to_old_revives_nothing() {
    let world = World::with("allow = ['rewrite']");
    let (old, waiting) = (world.main(), world.propose("b", "2"));
    let held = world.draft("carol", &["approve", &waiting, "--yes"]);
    world.land(&world.propose("a", "1"));
    let landed = world.main();
    world.land(&world.request("helper", &[&old, "--rewrite"]));
    assert_eq!(world.main(), old);
    world.push(&format!("{landed}:main")).refused("already-used");
    assert!(world.submit(&held).refused("stale-head").contains("away and back"));
}

pub fn law_7_a_revoked_approval_stays_dead_even_if_it_arrives_late() {
    let world = World::new();
    let id = world.propose("a", "1");
    let (sent, held) = (world.draft("bob", &["approve", &id, "--yes"]), world.draft("bob", &["approve", &id, "--yes"]));
    world.submit(&sent).ok();
    world.cs("carol", &["revoke", &id]).ok();
    assert_eq!(world.state(&id), "approved", "she can revoke only her own");
    world.cs("bob", &["revoke", &id]).ok();
    world.push("HEAD:main").refused("revoked");
    world.submit(&sent).refused("revoked");
    world.submit(&held).refused("revoked");
    world.land(&id);
}
