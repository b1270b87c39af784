//! Each key of a rule, shown to have its effect end to end: the same move, with the key and without.

use crate::harness::{MAIN, World};

const TWO_ON_MAIN: &str = "[[rules]]\nrefs = ['refs/heads/main']\napprovals = 2\n";

/// How many of bob, carol and dave must approve before it lands.
fn approvals_to_land(world: &World, id: &str) -> usize {
    let landed = ["bob", "carol", "dave"].iter().position(|who| {
        world.approve(who, id).ok();
        world.promote(id).status == 0
    });
    landed.unwrap() + 1
}

#[test]
fn every_matching_rule_must_be_met() {
    let world = World::with(&format!("role = 'admin'\n{TWO_ON_MAIN}"));
    let id = world.propose("a", "1");
    world.approve("carol", &id).ok();
    world.approve("dave", &id).ok();
    assert!(world.push("HEAD:main").refused("quorum-not-met").contains("the role admin (rule 1)"));
    world.land(&id);
    assert_eq!(world.entries("claim")[0]["rules"], serde_json::json!([1, 2]));
    world.approve("carol", &world.request("helper", &["--to", "release/1"])).refused("missing-role");
}

#[test]
fn paths_select_and_both_sides_of_a_rename_count() {
    let world = World::with(&format!("{TWO_ON_MAIN}paths = ['/migrations/', '*.sql']"));
    for (change, approvals) in [
        ("echo 1 > migrations.txt", 1),
        ("mkdir migrations; git mv migrations.txt migrations/1", 2),
        ("git mv migrations/1 moved-out", 2),
        ("mkdir -p deep/er; echo 1 > deep/er/x.sql", 2),
        ("chmod +x deep/er/x.sql", 2),
    ] {
        world.start_over();
        world.sh(&format!("{change}; git add -A; git commit -qm x")).ok();
        assert_eq!(approvals_to_land(&world, &world.request("helper", &[])), approvals, "{change}");
    }
}

#[test]
fn what_a_merge_commit_slips_in_counts_as_touched() {
    let world = World::with(&format!("{TWO_ON_MAIN}paths = ['secret']"));
    let side = world.commit("a", "1");
    world.start_over();
    world.commit("b", "2");
    world.sh(&format!("git merge -q --no-commit {side}; echo x > secret; git add -A; git commit -qm Merge; git rm -q secret; git commit -qm Remove")).ok();
    assert_eq!(approvals_to_land(&world, &world.request("helper", &[])), 2);
}

#[test]
fn repositories_select() {
    for (pattern, approvals) in [("https://Git.Example.com/*", 2), ("git.example.com/other", 1)] {
        let world = World::with_rules(&format!("{TWO_ON_MAIN}repositories = ['{pattern}']"));
        world.commit("a", "1");
        world.push("HEAD:main").refused("no-receipt");
        assert_eq!(approvals_to_land(&world, &world.request("helper", &[])), approvals, "{pattern}");
    }
}

#[test]
fn requesters_select_by_kind_or_name() {
    let world = World::with(&format!("{TWO_ON_MAIN}requesters = ['Agent', 'alice']"));
    for (who, approvals) in [("helper", 2), ("alice", 2), ("deploy", 1)] {
        world.start_over();
        world.commit(who, "1");
        assert_eq!(approvals_to_land(&world, &world.request(who, &[])), approvals, "{who}");
    }
}

#[test]
fn min_changed_lines_selects_and_a_binary_does_not_dodge_it() {
    let world = World::with(&format!("{TWO_ON_MAIN}min_changed_lines = 5"));
    assert_eq!(approvals_to_land(&world, &world.propose("a", &"x\n".repeat(4))), 1);
    assert_eq!(approvals_to_land(&world, &world.propose("b", &"x\n".repeat(5))), 2);
    world.start_over();
    world.sh("(printf '\\377'; head -c 4000 /dev/zero) > blob; git add blob; git commit -qm x").ok();
    assert_eq!(approvals_to_land(&world, &world.request("helper", &[])), 2);
}

#[test]
fn proof_asks_for_a_touch_or_a_pin_and_then_software_keys_never_count() {
    let rules = format!(
        "{MAIN}proof = 'presence'\n[[rules]]\nrefs = ['refs/heads/main']\npaths = ['vault']\nproof = 'verified'\n"
    );
    let Some(world) = World::with_security_keys(&rules) else { return };
    let id = world.propose("a", "1");
    world.approve("bob", &id).refused("presence-required");
    world.cs("carol", &["approve", &id, "--yes", "--promote"]).ok();
    let id = world.propose("vault", "1");
    world.approve("carol", &id).ok();
    world.promote(&id).refused("quorum-not-met");
    world.cs("erin", &["approve", &id, "--yes", "--promote"]).ok();
    assert_eq!(world.entries("claim")[1]["approvals"][1]["proof"], "verified");
}

#[test]
fn a_security_key_listed_as_software_proves_nothing_more() {
    let mut world = World::ungated("");
    let Some(provider) = crate::harness::security_key_provider() else { return };
    world.env.push(("SSH_SK_PROVIDER".into(), provider));
    ["bob", "carol"].iter().for_each(|who| world.keygen(who, "-t ed25519-sk"));
    let bobs = format!("keys = ['{}", world.public_key("bob"));
    world.gate(&world.policy(&format!("{MAIN}proof = 'presence'")).replace(&bobs, &format!("software_{bobs}")));
    world.approve("bob", &world.propose("a", "1")).refused("presence-required");
}

#[test]
fn the_shortest_expires_wins() {
    let world =
        World::with("expires = '2d'\n[[rules]]\nrefs = ['refs/heads/main']\npaths = ['hasty']\nexpires = '30m'");
    for (path, minutes) in [("slow", 48 * 60), ("hasty", 30)] {
        let id = world.propose(path, "1");
        world.cs("bob", &["approve", &id, "--yes", "--expires", "7d"]).ok();
        let admitted: jiff::Timestamp =
            world.entries("approve").last().unwrap()["at"].as_str().unwrap().parse().unwrap();
        let expires: jiff::Timestamp = world.show(&id)["expires_at"].as_str().unwrap().parse().unwrap();
        assert_eq!(expires.duration_since(admitted).as_mins(), minutes);
    }
}

#[test]
fn main_can_be_promoted_to_production_although_everyone_wrote_some_of_it() {
    for (setting, can) in [("", true), ("reviewed_on = ['refs/heads/main']", true), ("reviewed_on = []", false)] {
        let world = World::ungated("");
        world.push("HEAD:refs/heads/production").ok();
        world.gate(
            &world.policy(&format!("{MAIN}[[rules]]\nrefs = ['refs/heads/production']\nrole = 'admin'\n{setting}")),
        );
        for author in ["alice", "bob"] {
            world.commit_with(author, "1", &format!("--author 'A <{author}@example.com>'"));
            world.cs("carol", &["approve", &world.request("deploy", &[]), "--yes", "--promote"]).ok();
        }
        if !can {
            world.cs("deploy", &["request", "--to", "production"]).refused("no-eligible-approver");
            continue;
        }
        world.land(&world.request("deploy", &["--to", "production"]));
        assert_eq!(world.head("refs/heads/production"), world.main());
        world.sh("GIT_AUTHOR_EMAIL=bob@example.com GIT_COMMITTER_EMAIL=bob@example.com git commit -q --allow-empty -m 'Not on main'").ok();
        let id = world.request("deploy", &["--to", "production"]);
        world.approve("bob", &id).refused("self-approval");
        world.bypass("refs/heads/main", "HEAD");
        world.approve("bob", &id).refused("self-approval");
    }
}

#[test]
fn land_fast_forward_takes_no_merge() {
    let world = World::with("land = 'fast-forward'");
    let (one, other) = (world.propose("a", "1"), world.propose("b", "2"));
    world.land(&one);
    assert_eq!(world.state(&other), "stale");
    world.cs("helper", &["request"]).refused("stale-head");
}

#[test]
fn a_rollback_or_a_delete_needs_allow_in_every_matching_rule_and_an_admin() {
    let world = World::with("allow = ['rewrite', 'delete']\n[[rules]]\nrefs = ['refs/tags/v*']");
    let old = world.main();
    world.land(&world.propose("a", "1"));
    world.land(&world.request("helper", &["--to", "release/1"]));
    world.land(&world.request("helper", &["--to", "v1"]));
    world.cs("helper", &["request", &old]).refused("wrong-move");
    world.cs("helper", &["request", "--delete", "--to", "v1"]).refused("forbidden-action");
    world.cs("helper", &["request", &old, "--to", "v1", "--rewrite"]).refused("forbidden-action");
    for (args, refspec, shows) in [
        (&[&old, "--rewrite"][..], format!("+{old}:main"), "would be DROPPED"),
        (&["--delete", "--to", "release/1"], ":release/1".into(), "DELETES"),
    ] {
        let id = world.request("helper", args);
        assert!(world.approve("carol", &id).ok().contains(shows));
        world.push(&refspec).refused("quorum-not-met");
        world.land(&id);
    }
    assert_eq!((world.main(), world.head("refs/heads/release/1")), (old, String::new()));
}

#[test]
fn a_supervisor_approves_her_own_agents_request_only_when_allowed_and_present() {
    let Some(world) = World::with_security_keys(&format!("{MAIN}supervisor_may_approve = true\npaths = ['docs']"))
    else {
        return;
    };
    world.commit_with("docs/a", "1", "--author 'Alice <alice@example.com>'");
    world.approve("alice", &world.request("alice", &[])).refused("self-approval");
    world.approve("bob", &world.request("reviewbot", &[])).refused("presence-required");
    world.approve("alice", &world.request("reviewbot", &[])).refused("self-approval");
    world.cs("alice", &["approve", &world.request("helper", &[]), "--yes", "--promote"]).ok();
    assert_eq!(world.entries("claim")[0]["approvals"][0]["supervised"], true);
    world.commit("docs/b", "the lenient rule must not carry the next file in");
    world.commit("src/main", "1");
    world.approve("alice", &world.request("helper", &[])).refused("self-approval");
}

#[test]
fn a_team_of_two_can_land_either_ones_agent_work() {
    let world = World::ungated("");
    let policy = world.policy(MAIN);
    world.gate(&policy.replace(&world.human("carol", "'maintainer'"), "").replace(&world.human("dave", ""), ""));
    world.commit_with("a", "1", "--author 'Alice <alice@example.com>'");
    world.land(&world.request("helper", &[]));
    world
        .sh("GIT_AUTHOR_EMAIL=bob@example.com GIT_COMMITTER_EMAIL=bob@example.com git commit -q --allow-empty -m x")
        .ok();
    world.cs("alice", &["approve", &world.request("reviewbot", &[]), "--yes", "--promote"]).ok();
    assert_eq!(world.entries("landed").len(), 2);
}

#[test]
fn no_commit_timestamp_changes_who_is_involved() {
    let world = World::ungated("");
    let dated = |date: u64, who: &str| {
        format!(
            "GIT_COMMITTER_DATE='@{date} +0000' git commit -q --allow-empty -m x --author 'A <{who}@example.com>'\n"
        )
    };
    // A walk by date gives up on main's ancient-looking commits before it learns that bob's is under them.
    let ancient: String = (0..12).map(|n| dated(1000 - n, "dave")).collect();
    world.sh(&format!("{}git tag fork\n{ancient}git push -q origin main", dated(1_900_000_000, "bob"))).ok();
    world.gate(&world.policy(MAIN));
    world.sh(&format!("git checkout -q fork\n{}{}", dated(5000, "carol"), dated(2_000_000_000, "helper"))).ok();
    let id = world.request("helper", &[]);
    assert_eq!(world.show(&id)["change"]["commits"].as_array().unwrap().len(), 2);
    world.approve("carol", &id).refused("self-approval");
    world.land(&id);
}

#[test]
fn evidence_is_bound_by_its_digest_and_shown_to_the_approver() {
    let world = World::new();
    world.commit("a", "1");
    world.sh("(seq 300; printf '\\377 12 passed\\n') > ../test.log && echo '0 failed' > ../forged.log").ok();
    world.draft("helper", &["request", "--evidence", "../test.log"]);
    world.cs("", &["submit", "../draft.json", "--evidence", "../forged.log"]).refused("evidence-mismatch");
    let id = world.cs("", &["submit", "../draft.json", "--evidence", "../test.log", "--json"]).json()["id"]
        .as_str()
        .unwrap()
        .to_owned();
    assert!(world.cs("", &["show", &id, "--evidence"]).ok().contains("| 150\n"));
    let shown = world.approve("bob", &id).ok();
    assert!(
        shown.contains("<0xFF> 12 passed") && shown.contains(&world.sh("sha256sum ../test.log").ok()[..64]),
        "{shown}"
    );
    world.promote(&id).ok();
    assert!(world.cs("", &["show", &id]).ok().contains("12 passed"), "the ledger keeps it");
}
