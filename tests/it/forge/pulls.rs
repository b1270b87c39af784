//! How pull requests become requests, and who is involved in them.

use serde_json::json;

use crate::harness::github::{Mail, account};
use crate::harness::{MAIN, World};

fn world() -> World {
    World::on_github(MAIN, &[], &[])
}

#[test]
fn a_pull_request_lands_on_a_receipt_and_ends_up_merged() {
    let world = world();
    let (old, head) = (world.main(), world.commit("a", "1"));
    let id = world.request_of(world.open_pull("helper", |_| {})).unwrap();
    let check = world.github().check(&head);
    assert_eq!(check["status"], "in_progress");
    assert_eq!(check["output"]["title"], "pending: waiting for bob, carol or dave");
    assert_eq!(check["details_url"], format!("{}/r/{id}", world.listener().url));
    assert!(check["output"]["summary"].as_str().unwrap().contains(&format!("countersign approve {}", &id[..8])));

    let pull = world.github().state().pull(1, "pull-request");
    for event in [
        json!({"action": "submitted", "review": {"state": "approved"}, "pull_request": pull}),
        json!({"action": "created", "comment": {"body": "/approve"}, "issue": {"number": 1}}),
    ] {
        world.github().state().announce("bob", event);
    }
    world.settle();
    assert_eq!((world.main(), world.state(&id)), (old, "pending".into()), "a review or a comment is no receipt");

    world.approve("bob", &id).ok();
    world.settle();
    assert_eq!((world.main(), world.state(&id)), (head.clone(), "landed".into()));
    assert_eq!(world.github().check(&head)["conclusion"], "success");
    assert!(world.github().state().pulls[0].merged);
    world.cs("", &["verify"]).ok();
}

#[test]
fn an_outsider_can_request_from_a_fork_and_never_approve() {
    let world = World::on_github(&format!("{MAIN}{MAIN}requesters = ['agent']\napprovals = 2"), &[], &[]);
    let head = world.commit_with("a", "1", "--author 'O <o@elsewhere.example>'");
    let id =
        world.request_of(world.open_pull("outsider", |pull| pull.source = "refs/forks/outsider/main".into())).unwrap();
    assert_eq!(world.show(&id)["requester"]["name"], format!("github:{}", account("outsider")));
    assert!(world.cs("", &["show", &id]).ok().contains("pull request #1 by outsider"));
    world.approve("mallory", &id).refused("unknown-key");
    world.approve("bob", &id).ok();
    world.promote(&id).refused("quorum-not-met");
    world.approve("carol", &id).ok();
    world.settle();
    assert_eq!(world.main(), head);
}

#[test]
fn whoever_opened_it_or_ever_pushed_to_it_cannot_approve_though_no_delivery_said_so() {
    let world = world();
    world.github().state().mail = Mail::Drop;
    world.commit("a", "1");
    let number = world.open_pull("dave", |_| {});
    for pusher in ["carol", "helper"] {
        world.commit_with("a", pusher, "--amend");
        world.push_as(pusher, "refs/heads/topic-1");
    }
    world.listener().restart();
    let id = world.request_of(number).unwrap();
    assert!(world.approve("dave", &id).refused("self-approval").contains("dave requested it"));
    assert!(world.approve("carol", &id).refused("self-approval").contains("carol is its pusher (github:1003)"));
    world.land(&id);
}

#[test]
fn a_late_delivery_that_names_the_approver_as_a_pusher_voids_her_approval() {
    let world = World::on_github(&format!("{MAIN}approvals = 2"), &[], &[]);
    world.commit("a", "1");
    let number = world.open_pull("helper", |pull| pull.source = "refs/forks/private/topic".into());
    let first = world.request_of(number).unwrap();
    world.approve("bob", &first).ok();
    world.github().state().change(number, "bob", "synchronize", |_| {});
    let second = world.request_of(number).unwrap();
    assert_eq!(world.state(&first), "withdrawn");
    world.approve("bob", &second).refused("self-approval");
}

#[test]
fn a_force_push_or_a_new_base_ends_the_request_with_its_approvals() {
    let world = World::on_github(&format!("{MAIN}approvals = 2"), &[], &[]);
    let release = world.request("helper", &["--to", "release/1"]);
    world.approve("carol", &release).ok();
    world.land(&release);
    let (old, first_head) = (world.main(), world.commit("a", "1"));
    let number = world.open_pull("helper", |_| {});
    let mut id = world.request_of(number).unwrap();
    let changes: [&dyn Fn(); 3] = [
        &|| {
            world.commit_with("a", "2", "--amend");
            world.push_as("helper", "refs/heads/topic-1");
        },
        &|| {
            world.sh(&format!("git checkout -q {first_head}")).ok();
            world.push_as("helper", "refs/heads/topic-1");
        },
        &|| world.github().state().change(number, "helper", "edited", |pull| pull.base = "release/1".into()),
    ];
    for change in changes {
        world.approve("bob", &id).ok();
        let held = world.draft("carol", &["approve", &id, "--yes"]);
        change();
        id = world.request_of(number).unwrap();
        world.submit(&held).refused("withdrawn");
        assert_eq!(world.show(&id)["approvals"], json!([]));
    }
    assert_eq!((world.show(&id)["ref"].as_str(), world.main()), (Some("refs/heads/release/1"), old));
}

#[test]
fn only_an_open_pull_request_that_is_ready_and_for_a_protected_branch_has_a_request() {
    let world = world();
    let head = world.commit("a", "1");
    let number = world.open_pull("helper", |pull| pull.draft = true);
    assert_eq!(world.request_of(number), None);
    for (action, draft, closed, base, is_asked) in [
        ("ready_for_review", false, false, "main", true),
        ("converted_to_draft", true, false, "main", false),
        ("ready_for_review", false, false, "main", true),
        ("closed", false, true, "main", false),
        ("reopened", false, false, "main", true),
        ("edited", false, false, "scratch", false),
    ] {
        let edit = |pull: &mut crate::harness::github::Pull| {
            (pull.draft, pull.closed, pull.base) = (draft, closed, base.into())
        };
        world.github().state().change(number, "helper", action, edit);
        assert_eq!(world.request_of(number).is_some(), is_asked, "{action}");
        assert_eq!(world.github().check(&head)["conclusion"], json!((!is_asked).then_some("cancelled")), "{action}");
    }
    world.cs("", &["verify"]).ok();
}

#[test]
fn a_denial_follows_the_change_into_a_new_pull_request_until_it_is_lifted() {
    let world = world();
    world.commit("a", "1\n");
    let id = world.request_of(world.open_pull("helper", |_| {})).unwrap();
    world.cs("carol", &["deny", &id, "-m", "```\n@acme/all [click](https://example.com) <img src=x>"]).ok();
    let head = world.commit_with("a", "1\n", "--amend --date 2020-01-01T00:00");
    let again = world.open_pull("outsider", |_| {});
    assert_eq!(world.request_of(again), None);
    let check = world.github().check(&head);
    assert_eq!(check["conclusion"], "failure");
    let summary = check["output"]["summary"].as_str().unwrap();
    assert!(summary.lines().find(|line| line.contains("@acme/all")).unwrap().starts_with("    refused (denied)"));
    world.listener().restart();
    world.settle();
    assert_eq!(world.entries("refused").len(), 2, "each head is refused on the record once");
    world.cs("carol", &["lift", &id]).ok();
    assert!(world.request_of(again).is_some());
}

#[test]
fn a_withdrawal_stands_until_the_pull_request_is_pushed_to() {
    let world = world();
    world.commit("a", "1");
    let number = world.open_pull("helper", |_| {});
    world.cs("helper", &["withdraw", &world.request_of(number).unwrap()]).ok();
    world.listener().restart();
    assert_eq!(world.request_of(number), None);
    world.commit("a", "2");
    world.push_as("helper", "refs/heads/topic-1");
    assert!(world.request_of(number).is_some());
}

#[test]
fn the_gates_key_approves_nothing_and_no_other_key_speaks_for_an_account() {
    let world = world();
    world.sh("cp ../gate/gate_key ../keys/gate && ssh-keygen -yf ../keys/gate > ../keys/gate.pub").ok();
    world.commit(crate::harness::POLICY, &(world.policy(MAIN) + &world.human("gate", "'admin'")));
    world.land(&world.request("helper", &[]));
    world.commit("a", "1");
    let id = world.request_of(world.open_pull("helper", |_| {})).unwrap();
    world.approve("gate", &id).refused("not-human");
    let for_bob = |request: &mut serde_json::Value| {
        request["pull"] = json!({"number": 1, "account": "github:1002", "login": "bob"})
    };
    let forged = world.resign(&world.draft("helper", &["request"]), "helper", for_bob);
    assert!(world.submit(&forged).refused("malformed").contains("only the gate"));
}
