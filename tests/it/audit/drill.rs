//! `drill`.

use serde_json::{Value, json};

use crate::harness::{MAIN, World};

/// helper starts a drill, and `human` answers its request.
pub fn drill(world: &World, human: impl FnOnce(&str)) -> crate::harness::Run {
    std::thread::scope(|scope| {
        let running = scope.spawn(|| world.cs("helper", &["drill", "--json", "--timeout", "1m"]));
        while !running.is_finished() {
            if let Some(id) = world.cs("", &["list", "--json"]).json()[0]["id"].as_str() {
                human(id);
                break;
            }
        }
        running.join().unwrap()
    })
}

#[test]
fn law_12_a_drill_proves_a_refusal_and_an_approval_and_the_report_shows_who_last_did() {
    let world = World::with("role = 'maintainer'");
    let main = world.main();
    let mut last = Value::Null;
    for approver in ["carol", "bob"] {
        last = drill(&world, |id| {
            world.approve("dave", id).refused("missing-role");
            world.approve(approver, id).ok();
        })
        .json();
        assert_eq!([&last["refused"], &last["landing"]["approvals"][0]["by"]["name"]], ["no-receipt", approver]);
    }
    assert_eq!(last["landing"]["new"], world.head("refs/heads/countersign-drill"));
    assert_eq!(world.main(), main);
    let report = world.cs("", &["report", "--json"]).json();
    assert_eq!([&report["drills"]["bob"], &report["drills"]["alice"]], [&last["landing"]["at"], &Value::Null]);
    assert_eq!(
        [&report["findings"], &report["approvals"]],
        [&json!([]); 2],
        "it exercises the rule, and is no real approval"
    );
    assert_eq!(report["refusals"]["no-receipt"], 2);
    world.verify(&[last["landing"]["new"].as_str().unwrap()]).refused("no-receipt");
}

#[test]
fn a_drill_fails_when_the_hook_is_not_running() {
    let world = World::new();
    world.sh("chmod -x ../shop.git/hooks/pre-receive").ok();
    assert!(world.cs("helper", &["drill"]).refused("no-receipt").contains("the gate is not running"));
}

#[test]
fn a_drill_does_not_pass_on_another_hooks_refusal_a_denial_or_silence() {
    let world = World::new();
    drill(&world, |id| drop(world.cs("bob", &["deny", id, "-m", "Not now"]).ok())).refused("denied");
    world.cs("helper", &["drill", "--timeout", "1s"]).fails(3, "is still pending");
    world.script("shop.git/hooks/pre-receive.chained", "exit 1");
    world.cs("helper", &["drill"]).refused("declined");
    assert_eq!(world.cs("", &["report", "--json"]).json()["drills"]["bob"], Value::Null);
}

#[test]
fn a_developer_alone_drills_with_her_agent_where_the_default_branch_allows_it() {
    let Some(world) = World::with_security_keys(&format!("{MAIN}supervisor_may_approve = true\n")) else { return };
    let done = drill(&world, |id| drop(world.approve("alice", id).ok())).json();
    assert_eq!(done["landing"]["approvals"][0]["by"]["proof"], "presence");
}
