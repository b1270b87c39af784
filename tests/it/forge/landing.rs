//! How an approved move reaches GitHub, and what becomes of one that nobody approved.

use crate::harness::github::{Fault, Mail, REPOSITORY};
use crate::harness::listener::eventually;
use crate::harness::{MAIN, World};

const WITH_CI: &[&str] = &["--apply-rules", "--require-check", "ci"];

fn new_of(world: &World, id: &str) -> String {
    world.show(id)["move"]["new"].as_str().unwrap().to_owned()
}

#[test]
fn ci_tests_the_exact_commits_that_land_and_only_after_their_quorum() {
    let world = World::on_github(&format!("{MAIN}approvals = 2"), WITH_CI, &[]);
    let (old, first, second) = (world.main(), world.propose("a", "1"), world.propose("b", "1"));
    let queued = || world.head("refs/heads/countersign/queue");
    world.cs("bob", &["approve", &first, &second, "--yes"]).ok();
    world.settle();
    assert_eq!(queued(), "");
    world.cs("carol", &["approve", &first, &second, "--yes"]).ok();
    world.promote(&second).refused("checks-pending");
    let (forward, merge) = (new_of(&world, &first), new_of(&world, &second));
    assert!(queued().contains(&forward) && queued().contains(&merge));

    world.github().state().finish_ci(&merge, "success");
    world.github().state().finish_ci(&forward, "failure");
    world.settle();
    assert_eq!(world.main(), old);
    assert_eq!(world.github().check(&forward)["conclusion"], "failure");
    world.promote(&first).refused("checks-failed");
    assert_eq!(world.entries("claim").len(), 0);

    world.github().state().finish_ci(&forward, "success");
    world.settle();
    assert_eq!((world.main(), queued()), (merge, String::new()));
    assert!(world.github().state().pulls.iter().all(|pull| pull.merged));
}

#[test]
fn a_check_that_is_pinned_to_an_app_counts_only_from_that_app() {
    let world = World::on_github(MAIN, WITH_CI, &[]);
    let mut github = world.github().state();
    github.ci_otherwise = Some("success");
    github.rulesets[1]["rules"][2]["parameters"]["required_status_checks"][0]["integration_id"] = 15368.into();
    drop(github);
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    world.promote(&id).refused("checks-pending");
}

#[test]
fn a_pull_request_that_was_closed_in_silence_does_not_land() {
    let world = World::on_github(MAIN, &[], &[]);
    let (old, id) = (world.main(), world.propose("a", "1"));
    world.github().state().pulls[0].closed = true;
    world.approve("bob", &id).ok();
    world.settle();
    assert_eq!((world.main(), world.state(&id)), (old, "withdrawn".into()));
}

#[test]
fn a_squash_closes_its_pull_request_with_one_link() {
    let world = World::on_github(&format!("{MAIN}land = 'squash'"), &[], &["--forge-timeout", "2s"]);
    let id = world.propose("a", "1");
    world.github().state().faults.push(("POST /api/v3/repos/acme/shop/issues/1/comments", Fault::Timeout));
    world.approve("bob", &id).ok();
    world.settle();
    let (main, github) = (world.main(), world.github().state());
    assert!(github.pulls[0].closed && !github.pulls[0].merged && github.faults.is_empty());
    assert_eq!(github.comments, [(1, format!("Landed by countersign as {}/acme/shop/commit/{main}", github.url))]);
}

#[test]
fn the_push_loses_to_a_move_made_an_instant_before_it() {
    let world = World::on_github(MAIN, &[], &[]);
    let below = world.commit("a", "1");
    world.commit("b", "2");
    let id = world.request_of(world.open_pull("helper", |_| {})).unwrap();
    // From there the approved commit is still a fast-forward, so only a comparison with `old` stops it.
    world.github().state().faults.push(("GET /api/v3/repos/acme/shop/pulls/1", Fault::Race(below.clone())));
    world.approve("bob", &id).ok();
    world.settle();
    assert_eq!(world.main(), below);
    assert_eq!((world.entries("landed").len(), world.entries("unapproved-move").len()), (0, 1));
}

#[test]
fn an_admins_merge_is_frozen_shown_and_notified_though_its_delivery_is_lost() {
    let world = World::on_github(MAIN, &[], &["--reconcile", "1s"]);
    let told = world.path("told");
    world.cs("", &["notify", "--gate", "../gate", "--command", &format!("cat >> {}", told.display())]).ok();
    world.github().state().mail = Mail::Drop;
    let head = world.commit_with("a", "1", "--author 'O <o@elsewhere.example>'");
    world.open_pull("outsider", |_| {});
    world.push_as("bob", "refs/heads/main");
    let title = || world.github().check(&head)["output"]["title"].as_str().map(str::to_owned);
    eventually("the commit is marked", || title().filter(|title| title.starts_with("unapproved-move: main moved")));
    eventually("the alarm is sent", || world.read("told").contains("ALARM").then_some(()));
    world.settle();
    assert_eq!(
        (world.github().check(&head)["conclusion"].as_str(), world.listener().metric("frozen_refs")),
        (Some("failure"), 1)
    );
    assert!(world.cs("bob", &["adopt", "main", "--yes"]).refused("self-approval").contains("bob is its pusher"));
}

#[test]
fn a_protected_tag_made_past_the_gate_is_frozen_until_it_is_adopted() {
    let world = World::on_github(MAIN, &[], &[]);
    let head = world.commit("a", "1");
    world.push_as("alice", "refs/tags/v1");
    world.settle();
    assert_eq!(world.entries("unapproved-move")[0]["ref"], "refs/tags/v1");
    world.cs("bob", &["adopt", "refs/tags/v1", "--yes"]).ok();
    world.settle();
    assert!(world.github().check(&head)["output"]["title"].as_str().unwrap().contains("since accepted"));
    assert_eq!(world.listener().metric("frozen_refs"), 0);
}

#[test]
fn a_moving_base_costs_no_call_for_pull_requests_that_are_not_approved() {
    let world = World::on_github(MAIN, &[], &[]);
    let calls_to_land = |path: &str| {
        let id = world.propose(path, "1");
        let before = world.github().state().exchanges.len();
        world.approve("bob", &id).ok();
        world.settle();
        assert_eq!(world.state(&id), "landed");
        let calls = world.github().state().exchanges[before..].to_vec();
        calls.iter().map(|call| format!("{} {}", call["path"], call["request"])).collect::<Vec<_>>()
    };
    let mut others = Vec::new();
    for index in 0..8 {
        world.start_over();
        // The last two clash with the first landing, and stay refused through the second.
        others.push(
            world.commit(&if index < 6 { format!("other-{index}") } else { "a".into() }, &format!("no. {index}")),
        );
        world.open_pull("helper", |_| {});
    }
    calls_to_land("a");
    assert_eq!(world.github().check(&others[7])["conclusion"], "failure");
    for call in calls_to_land("b") {
        let is_about_another =
            others.iter().any(|head| call.contains(head)) || (call.contains("/pulls") && !call.contains("/pulls/10"));
        assert!(!is_about_another, "{call}");
    }
}

#[test]
fn a_transfer_keeps_the_identity_and_the_rules_and_voids_the_approvals() {
    let world = World::on_github(&format!("{MAIN}{MAIN}repositories = ['*/acme/*']\napprovals = 2"), &[], &[]);
    let before = world.propose("a", "1");
    world.approve("bob", &before).ok();
    let held = world.draft("carol", &["approve", &before, "--yes"]);
    world.settle();
    let mut github = world.github().state();
    (github.name, github.installation) = ("globex/store".into(), 3);
    github.announce("alice", serde_json::json!({"action": "transferred", "changes": {"owner": {}}}));
    drop(github);
    world.settle();
    assert!(world.cs("", &["list"]).refused("missing-role").contains("git remote set-url"));

    world.point_origin_at(&format!("{}/globex/store.git", world.github().url));
    let after = world.request_of(1).unwrap();
    assert_eq!(world.show(&after)["repository"], format!("127.0.0.1:{REPOSITORY}"));
    assert_eq!(world.state(&before), "withdrawn");
    world.submit(&held).refused("wrong-remote");
    world.approve("carol", &after).ok();
    world.promote(&after).refused("quorum-not-met");
    world.land(&after);
    world.cs("", &["verify"]).ok();
}

#[test]
fn a_merge_that_github_does_not_notice_is_closed_with_a_link_after_a_while() {
    let world = World::on_github(MAIN, &[], &[]);
    world.land(&world.request("helper", &["--to", "release/1"]));
    world.commit("a", "1");
    world.land(&world.request_of(world.open_pull("helper", |pull| pull.base = "release/1".into())).unwrap());
    world.settle();
    assert!(!world.github().state().pulls[0].closed, "GitHub gets time to call it merged");
    world.listener().kill();
    let backdate =
        r#"UPDATE records SET value = replace(value, '"lingering":"2', '"lingering":"1') WHERE key = 'pull/1'"#;
    world.ledger("gate").execute(backdate, &[]).unwrap();
    world.listener().restart();
    world.settle();
    let github = world.github().state();
    assert!(github.pulls[0].closed && github.comments.len() == 1);
}

#[test]
fn a_ref_that_moved_before_another_repository_brought_its_protection_is_not_frozen() {
    let world = World::on_github(MAIN, &[], &[]);
    world.listener().kill();
    let head = world.commit("a", "1");
    world.push_as("helper", "refs/heads/staging");
    std::fs::write(world.path("next.toml"), world.policy(&format!("{MAIN}[[rules]]\nrefs = ['refs/heads/staging']")))
        .unwrap();
    world.sh("git init -q --bare -b main ../other.git && countersign init ../other.git --gate ../gate --remote example.com/other").ok();
    world.cs("", &["recover", "../other.git", "-m", "protect staging", "--policy", "../next.toml"]).ok();
    world.listener().restart();
    world.settle();
    assert_eq!(world.entries("policy")[0]["baselines"]["refs/heads/staging"], head);
    assert_eq!(world.entries("unapproved-move").len(), 0);
}
