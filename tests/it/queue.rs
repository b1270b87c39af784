//! Many changes on one busy branch.

use std::process::Stdio;

use crate::harness::{BINARY, World};

fn ten_requests(world: &World) -> Vec<String> {
    (0..10).map(|n| world.propose(&format!("file{n}"), "1\n")).collect()
}

fn approve_all(world: &World, who: &str, ids: &[String]) -> String {
    world.cs(who, &[&["approve", "--yes"][..], &ids.iter().map(String::as_str).collect::<Vec<_>>()].concat()).ok()
}

/// Each landing starts where the one before it ended, and is a move that a receipt spelled out.
fn assert_one_chain(world: &World, start: &str, ids: &[String]) {
    let signed: Vec<_> = world
        .entries("approve")
        .iter()
        .flat_map(|entry| {
            let statement: serde_json::Value =
                serde_json::from_slice(&crate::harness::statements::payload(&entry["envelope"])).unwrap();
            statement["predicate"]["moves"].as_array().unwrap().clone()
        })
        .collect();
    let (landed, mut at) = (world.entries("landed"), start.to_owned());
    assert_eq!(landed.len(), ids.len());
    for (entry, id) in landed.iter().zip(ids) {
        assert_eq!([&entry["move"]["request"], &entry["move"]["old"]], [id, &at]);
        assert!(signed.contains(&entry["move"]));
        at = entry["move"]["new"].as_str().unwrap().to_owned();
    }
    assert_eq!(at, world.main());
}

#[test]
fn ten_changes_against_one_head_land_on_one_signature() {
    let world = World::new();
    let (start, ids) = (world.main(), ten_requests(&world));
    approve_all(&world, "bob", &ids);
    world.sh("git -C ../shop.git gc -q --prune=now && git clone -q \"file://$PWD/../shop.git\" ../other").ok();
    let last = world.show(&ids[9])["move"]["new"].as_str().unwrap().to_owned();
    world.push(&format!("{last}:main")).refused("wrong-move");
    world.sh(&format!("cd ../other && countersign promote {}", ids[9])).ok();
    assert_one_chain(&world, &start, &ids);
    assert_eq!(world.entries("approve").len(), 1);
    assert_eq!(world.sh("git -C ../shop.git ls-tree main | grep -c file").ok(), "10");
}

#[test]
fn with_the_fourth_denied_three_land_and_six_need_one_more_signature() {
    let world = World::new();
    let (start, ids) = (world.main(), ten_requests(&world));
    approve_all(&world, "bob", &ids);
    world.cs("carol", &["deny", &ids[3], "-m", "no"]).ok();
    world.promote(&ids[2]).ok();
    world.promote(&ids[4]).refused("stale-head");
    let shown = approve_all(&world, "bob", &ids[4..]);
    assert_eq!(shown.matches("same change as you approved, on a new base").count(), 6);
    world.promote(&ids[9]).ok();
    assert_one_chain(&world, &start, &[&ids[..3], &ids[4..]].concat());
    assert_eq!(world.entries("approve").len(), 2);
    world.sh("git -C ../shop.git cat-file -e main:file3").fails(128, "does not exist");
}

#[test]
fn a_second_approver_signs_the_same_moves_in_whatever_order_she_names_them() {
    let world = World::with("approvals = 2");
    let (start, ids) = (world.main(), [world.propose("a", "1"), world.propose("b", "2")]);
    approve_all(&world, "bob", &ids);
    world.approve("carol", &ids[1]).ok();
    assert!(world.promote(&ids[1]).refused("quorum-not-met").contains("queued ahead"));
    world.cs("carol", &["approve", &ids[1], &ids[0], "--yes", "--promote"]).ok();
    assert_one_chain(&world, &start, &ids);
}

#[test]
fn next_goes_to_the_front_and_a_late_approver_displaces_nobody() {
    let world = World::new();
    let [first, late, urgent] = ["a", "b", "c"].map(|path| world.propose(path, "1"));
    let read_too_long = world.draft("carol", &["approve", &late, "--yes"]);
    world.approve("bob", &first).ok();
    world.submit(&read_too_long).refused("stale-head");
    assert!(world.cs("bob", &["approve", &urgent, "--yes", "--next"]).ok().contains("will need approving again"));
    let listed = world.cs("", &["list", "--json"]).json();
    assert_eq!([&listed[0]["id"], &listed[0]["state"], &listed[1]["state"]], [&urgent, "approved", "pending"]);
}

#[test]
fn approving_again_shows_what_differs() {
    let world = World::new();
    world.commit("a", "shared\n");
    world.commit("b", "own\n");
    let both = world.request("helper", &[]);
    world.approve("bob", &both).ok();
    let part = world.request("helper", &["HEAD~"]);
    world.cs("carol", &["approve", &part, "--yes", "--next", "--promote"]).ok();
    let shown = world.approve("bob", &both).ok();
    assert!(shown.contains("differs from the change that you approved") && shown.contains("\n-+shared\n"), "{shown}");
}

#[test]
fn a_wait_that_was_to_land_and_times_out_says_how_to_go_on_and_land() {
    let world = World::new();
    world.commit("a", "1");
    world.cs("helper", &["request", "--wait", "--timeout", "1ms"]).fails(3, " --promote` to go on waiting");
}

#[test]
fn a_conflict_goes_back_to_the_requester_with_the_paths() {
    let world = World::new();
    let (one, other) = (world.propose("same", "1\n"), world.propose("same", "2\n"));
    let said = world.cs("bob", &["approve", &one, &other, "--yes"]).refused("conflict");
    assert!(said.contains(" in same") && said.contains(&format!("approve` without {}", &other[..8])), "{said}");
    world.approve("bob", &one).ok();
    assert!(world.approve("bob", &other).refused("conflict").contains(&format!("promote {}", &one[..8])));
    world.promote(&one).ok();
    assert_eq!(world.state(&other), "stale");
    assert!(world.cs("", &["wait", &other]).refused("stale-head").contains(" in same"));
    assert!(world.cs("helper", &["request"]).refused("conflict").contains(" in same"));
}

#[test]
fn a_merge_is_the_same_commit_whatever_the_approvers_clone_is_set_to_do() {
    let world = World::new();
    let id = world.propose("README", &world.read("work/README").replace("\n2\n", "\ntwo\n"));
    world.start_over();
    world.land(&world.propose("README", &world.read("work/README").replace("\n28\n", "\nmany\n")));
    world.sh("mkdir -p .git/info; echo '* merge=binary' | tee .git/info/attributes ~/attributes > .gitattributes
        git config --global core.attributesFile ~/attributes; git config --global merge.default binary; git config user.name Other").ok();
    let commit = world.show(&id)["to_sign"]["new"].clone();
    world.land(&id);
    assert_eq!(commit, world.main());
    assert_eq!(world.sh("git -C ../shop.git show main:README | grep -c '[a-z]'").ok(), "2");
}

#[test]
fn a_squash_hides_nobody_who_wrote_the_change() {
    let world = World::with("land = 'squash'");
    let old = world.main();
    world.commit("a", "1");
    world.commit_with("b", "2", "--author 'Carol <carol@example.com>'");
    let id = world.request("helper", &["-m", "Two files"]);
    world.approve("carol", &id).refused("self-approval");
    world.approve("bob", &id).ok();
    world.push("HEAD:main").refused("wrong-move");
    world.promote(&id).ok();
    let commit = world.sh("git -C ../shop.git log -1 --format='%P|%ae|%s|%(trailers:key=Co-authored-by)' main").ok();
    assert_eq!(commit, format!("{old}|helper@example.com|Two files|Co-authored-by: Carol <carol@example.com>"));
}

#[test]
fn a_denial_spares_the_change_that_it_is_stacked_on_and_outlasts_its_landing() {
    let world = World::new();
    let below = world.propose("a", "good\n");
    let bad = world.commit("b", "bad\n");
    world.cs("bob", &["deny", &world.request("helper", &[]), "-m", "no"]).ok();
    world.land(&below);
    world.start_over();
    world.sh(&format!("git cherry-pick {bad} && git commit -q --amend -m Reworded")).ok();
    world.cs("helper", &["request"]).refused("denied");
}

#[test]
fn an_objection_after_the_claim_is_told_that_it_may_be_too_late_and_blocks_the_retry() {
    let world = World::new();
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    world.script("shop.git/hooks/update", "[ $1 != refs/heads/main ]");
    world.promote(&id).refused("declined");
    assert!(world.cs("carol", &["deny", &id, "-m", "no"]).ok().contains("may be too late"));
    std::fs::remove_file(world.path("shop.git/hooks/update")).unwrap();
    world.push("HEAD:main").refused("denied");
}

#[test]
fn request_wait_blocks_then_lands_and_its_status_says_what_happened() {
    let world = World::new();
    for (n, (decision, status, state)) in [("approve", 0, "landed"), ("deny", 1, "denied")].into_iter().enumerate() {
        world.start_over();
        world.commit("a", &n.to_string());
        let mut agent = world.command(BINARY);
        let agent = agent
            .args(["request", "--key", "../keys/helper", "--wait", "--timeout", "2m", "--json"])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let id = crate::harness::eventually(|| {
            world.cs("", &["list", "--json"]).json()[0]["id"].as_str().map(str::to_owned)
        });
        world
            .cs("bob", &[&[decision, &id, "-m", "because"][..], if status == 0 { &["--yes"] } else { &[] }].concat())
            .ok();
        let done = agent.wait_with_output().unwrap();
        let document: serde_json::Value = serde_json::from_slice(&done.stdout).unwrap();
        assert_eq!(
            (done.status.code(), &document[if status == 0 { "state" } else { "code" }]),
            (Some(status), &state.into())
        );
        assert_eq!(world.state(&id), state);
    }
    let id = world.propose("b", "1");
    world.cs("", &["wait", &id, "--timeout", "1s"]).fails(3, "still pending");
    world.approve("bob", &id).ok();
    assert_eq!(world.cs("", &["wait", &id, "--json"]).json()["state"], "approved");
}

#[test]
fn only_the_requester_her_supervisor_or_an_admin_withdraws() {
    let world = World::ungated("");
    world.gate(&world.policy(crate::harness::MAIN).replace("supervisor = 'alice'", "supervisor = 'dave'"));
    for who in ["helper", "dave", "bob"] {
        let id = world.propose(who, "1");
        world.cs("carol", &["withdraw", &id]).refused("missing-role");
        world.cs("reviewbot", &["withdraw", &id]).refused("missing-role");
        world.approve("carol", &id).ok();
        world.cs(who, &["withdraw", &id]).ok();
        world.push("HEAD:main").refused("withdrawn");
    }
}

#[test]
fn an_agent_in_a_loop_opens_one_request_and_meets_a_cap_that_blocks_no_objection() {
    let world = World::new();
    let id = world.propose("a", "1");
    assert_eq!(world.request("helper", &[]), id);
    let request = world.draft("helper", &["request"]);
    let numbered =
        |n: usize| world.submit(&world.resign(&request, "helper", |request| request["nonce"] = n.to_string().into()));
    (1..countersign::judge::MAX_OPEN_REQUESTS).for_each(|n| drop(numbered(n).ok()));
    numbered(0).refused("too-large");
    world.cs("bob", &["deny", &id, "-m", "stop"]).ok();
    assert_eq!(world.cs("", &["list", "--json"]).ok(), "[]");
}

#[test]
fn concurrent_pushers_land_each_move_once() {
    let world = World::new();
    let (start, ids) = (world.main(), ["a", "b", "c", "d"].map(|path| world.propose(path, "1")));
    approve_all(&world, "bob", &ids);
    std::thread::scope(|threads| {
        for (n, id) in ids.iter().enumerate() {
            let world = &world;
            threads.spawn(move || world.sh(&format!("git init -q ../clone{n} && cd ../clone{n} && git remote add origin ../shop.git && countersign promote {id}")).ok());
        }
    });
    assert_one_chain(&world, &start, &ids);
    assert!(world.entries("unapproved-move").is_empty());
}

#[test]
fn a_denied_commit_that_changes_no_file_is_still_refused_under_a_descendant() {
    let world = World::new();
    world.sh("git commit -q --allow-empty -m 'The password is hunter2'").ok();
    world.cs("bob", &["deny", &world.request("helper", &[]), "-m", "no"]).ok();
    world.commit("a", "1");
    world.cs("helper", &["request"]).refused("denied");
}
