//! `verify <commit>`.

use serde_json::{Value, json};

use crate::harness::{MAIN, World};

#[test]
fn it_says_who_approved_a_commit_and_fails_for_one_that_nobody_did() {
    let world = World::new();
    let (baseline, inner, tip) = (world.main(), world.commit("a", "1"), world.commit("b", "2"));
    let id = world.request("helper", &[]);
    world.approve("bob", &id).ok();
    world.verify(&[&tip]).refused("no-receipt");
    world.promote(&id).ok();
    let found = &world.verify(&["HEAD", "--ref", "main", "--json"]).json()["commit"];
    let approval = &found["approvals"][0];
    assert_eq!([&found["route"], &found["request"], &found["requester"]["name"]], ["landed", &id, "helper"]);
    assert_eq!([&approval["by"]["name"], &approval["by"]["proof"]], ["bob", "software"]);
    assert_eq!(approval["at"], world.entries("approve")[0]["at"]);
    assert!(world.verify(&[&inner]).ok().contains("within the move to"));
    world.verify(&[&inner, "--ref", "main"]).refused("no-receipt");
    world.verify(&[&tip, "--ref", "release/1"]).refused("no-receipt");
    world.verify(&[&baseline]).refused("no-receipt");
    world.verify(&["nonsense"]).fails(2, "names no commit");
}

#[test]
fn an_approved_commit_does_not_pass_while_the_ledger_as_a_whole_fails() {
    let world = World::new();
    world.land(&world.propose("a", "1"));
    let (approved, sneaked) = (world.main(), world.sneak("b"));
    world.verify(&[&approved]).refused("no-receipt");
    world.cs("bob", &["adopt", "main", "--yes"]).ok();
    assert!(world.verify(&[&sneaked]).ok().contains("adopted by bob"));
    world.verify(&[&sneaked, "--vsa", "../vsa.json"]).refused("no-receipt");
    assert!(!world.path("vsa.json").exists());
}

#[test]
fn a_tag_passes_by_its_name_or_by_its_commit() {
    let world = World::new();
    world.sh("git tag -a -m One v1").ok();
    world.land(&world.request("helper", &["v1"]));
    for rev in ["v1", "HEAD"] {
        assert_eq!(world.verify(&[rev, "--ref", "v1", "--json"]).json()["commit"]["ref"], "refs/tags/v1");
    }
}

fn summary(world: &World) -> Value {
    world.verify(&["HEAD", "--vsa", "../vsa.json"]).ok();
    serde_json::from_str(&world.read("vsa.json")).unwrap()
}

#[test]
fn a_summary_claims_only_what_was_verified() {
    let Some(world) = World::with_security_keys(&format!("{MAIN}supervisor_may_approve = true\n")) else { return };
    for (approver, levels) in [
        ("bob", vec!["ORG_SOURCE_UNINVOLVED_APPROVER"]),
        ("alice", vec!["ORG_SOURCE_PRESENCE_PROVED"]),
        ("carol", vec!["ORG_SOURCE_UNINVOLVED_APPROVER", "ORG_SOURCE_PRESENCE_PROVED"]),
    ] {
        world.cs(approver, &["approve", &world.propose(approver, "1"), "--yes", "--promote"]).ok();
        let summary = summary(&world);
        let levels = [vec!["SLSA_SOURCE_LEVEL_1", "ORG_SOURCE_HUMAN_APPROVED"], levels].concat();
        assert_eq!(summary["predicate"]["verifiedLevels"], json!(levels));
        let subject =
            json!({"digest": {"gitCommit": world.main()}, "annotations": {"sourceRefs": ["refs/heads/main"]}});
        assert_eq!(summary["subject"], json!([subject]));
    }
}
