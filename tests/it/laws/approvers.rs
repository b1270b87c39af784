//! Laws 3, 4 and 5: whose approval counts.

use crate::harness::{MAIN, World};

pub fn law_3_only_humans_approve() {
    let world = World::new();
    let id = world.propose("a", "1");
    world.approve("reviewbot", &id).refused("not-human");
    world.approve("deploy", &id).refused("not-human");
    world.approve("mallory", &id).refused("unknown-key");
    world.promote(&id).refused("no-receipt");
    world.land(&id);
}

pub fn law_3_identity_comes_from_the_key_and_not_from_the_receipt() {
    let world = World::new();
    let id = world.propose("a", "1");
    let bobs = world.draft("bob", &["approve", &id, "--yes"]);
    world.submit(&world.resign(&bobs, "reviewbot", |_| {})).refused("not-human");
    world.submit(&world.resign(&bobs, "carol", |_| {})).refused("malformed");
    let mut altered = world.resign(&bobs, "mallory", |receipt| receipt["reason"] = "altered".into());
    altered["signatures"] = bobs["signatures"].clone();
    world.submit(&altered).refused("bad-signature");
    world.submit(&world.seal(&crate::harness::statements::payload(&bobs), "bob", "git")).refused("bad-signature");
    assert_eq!(world.state(&id), "pending");
}

pub fn law_4_a_key_that_cannot_prove_presence_approves_only_when_listed() {
    let world = World::ungated("");
    let carols = world.public_key("carol");
    world.gate(&world.policy(MAIN).replace(&format!("software_keys = ['{carols}"), &format!("keys = ['{carols}")));
    let id = world.propose("a", "1");
    world.approve("carol", &id).refused("presence-required");
    world.land(&id);
    world.start_over();
    world.commit("b", "1");
    assert_eq!(world.state(&world.request("carol", &[])), "pending");
}

pub fn law_4_the_ledger_records_who_acted_with_which_key_and_for_whom() {
    let world = World::new();
    world.land(&world.propose("a", "1"));
    let requester = &world.entries("request")[0]["by"];
    assert_eq!([&requester["name"], &requester["kind"], &requester["supervisor"]], ["helper", "agent", "alice"]);
    let vote = &world.entries("claim")[0]["approvals"][0];
    let fingerprint = world.sh("ssh-keygen -lf ../keys/bob.pub | cut -d' ' -f2").ok();
    assert_eq!([&vote["name"], &vote["key"], &vote["proof"]], ["bob", &fingerprint, "software"]);
    assert_eq!(vote["supervised"], false);
}

pub fn law_5_the_requester_and_her_supervisor_cannot_approve() {
    let world = World::new();
    world.commit_with("a", "1", "--author 'X <x@elsewhere.example>'");
    world.sh("GIT_COMMITTER_EMAIL=x@elsewhere.example git commit -q --amend --no-edit").ok();
    let id = world.request("bob", &[]);
    assert!(world.approve("bob", &id).refused("self-approval").contains("bob requested it"));
    let id = world.request("helper", &[]);
    assert!(world.approve("alice", &id).refused("self-approval").contains("alice supervises helper"));
    world.approve("carol", &id).ok();
}

pub fn law_5_authors_committers_co_authors_and_their_supervisors_cannot_approve() {
    let world = World::new();
    for (script, excluded) in [
        ("git commit --author 'C <Carol@Example.com>' -m x", "carol"),
        ("GIT_COMMITTER_EMAIL=carol@example.com git commit -m x", "carol"),
        ("git commit -m x -m 'co-authored-by:  Carol <carol@example.com>'", "carol"),
        ("git commit --author 'R <reviewbot@example.com>' -m x", "bob"),
    ] {
        world.start_over();
        world.sh(&format!("{script} -q --allow-empty")).ok();
        world.commit("a", "the last commit is helper's alone");
        let id = world.request("helper", &[]);
        world.approve(excluded, &id).refused("self-approval");
        assert!(world.show(&id)["excluded"][excluded].is_string());
    }
}

pub fn law_5_two_keys_of_one_person_count_once() {
    let world = World::ungated("");
    let bobs = world.public_key("bob");
    world.gate(
        &world
            .policy(&format!("{MAIN}approvals = 2"))
            .replace(&bobs, &format!("{bobs}', '{}", world.public_key("mallory"))),
    );
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    world.approve("mallory", &id).ok();
    world.push("HEAD:main").refused("quorum-not-met");
    world.approve("carol", &id).ok();
    world.promote(&id).ok();
}

pub fn law_5_a_request_that_nobody_could_approve_is_refused_at_once() {
    let world = World::with("role = 'admin'");
    world.commit_with("a", "1", "--author 'Bob <bob@example.com>'");
    let said = world.cs("helper", &["request"]).refused("no-eligible-approver");
    for why in ["alice supervises helper", "bob is its author (bob@example.com)", "carol lacks the role admin"] {
        assert!(said.contains(why), "{said}");
    }
    assert_eq!(world.cs("", &["list", "--json"]).ok(), "[]");
}
