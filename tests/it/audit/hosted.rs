//! `doctor`, `drill`, `verify` and the report's page, for a repository on a forge.

use serde_json::{Value, json};

use super::drill::drill;
use crate::harness::gitea::Gitea;
use crate::harness::listener::eventually;
use crate::harness::servers::Kind;
use crate::harness::{BINARY, MAIN, Run, World};

const ADMIN: &str = "an-admins-token";

/// The checks that did not end as ok, each as `name status: fact`.
fn troubles(world: &World, token: Option<&str>) -> Vec<String> {
    let mut doctor = world.command(BINARY);
    doctor.args(["doctor", "--gate", "../gate", "--json"]).envs(token.map(|token| ("COUNTERSIGN_ADMIN_TOKEN", token)));
    let found: Value = serde_json::from_str(&Run::of(&mut doctor).out).unwrap();
    let checks = found["checks"].as_array().unwrap().iter().filter(|check| check["status"] != "ok");
    checks.map(|check| format!("{} {}: {}", check["name"], check["status"], check["fact"]).replace('"', "")).collect()
}

#[track_caller]
fn finds(world: &World, token: Option<&str>, starts: &[&str]) {
    let found = troubles(world, token);
    assert!(
        found.len() == starts.len() && found.iter().zip(starts).all(|(each, start)| each.starts_with(start)),
        "{found:#?}"
    );
}

#[test]
fn on_github_doctor_finds_each_way_round_the_gate_and_says_what_it_was_not_shown() {
    let world = World::on_github(MAIN, &[], &[]);
    let apply = || world.init_on(world.github(), "acme/shop", &["--apply-rules"]).ok();
    let open = ["forge-unprotected failed", "forge-bypass failed"];
    finds(&world, Some(ADMIN), &open);
    apply();
    finds(&world, Some(ADMIN), &[]);
    finds(&world, None, &["forge-bypass could-not-check"]);

    let owners = json!([{"actor_type": "RepositoryRole", "actor_id": 5, "bypass_mode": "always"}]);
    world.github().state().rulesets[0]["bypass_actors"] = owners;
    finds(&world, Some(ADMIN), &["forge-bypass failed: RepositoryRole 5 can pass"]);
    apply();
    world.github().state().rulesets[0]["enforcement"] = json!("evaluate");
    finds(&world, Some(ADMIN), &open);
    apply();
    world.github().state().rulesets[0]["conditions"]["ref_name"]["exclude"] = json!(["refs/heads/release/*/*"]);
    finds(&world, Some(ADMIN), &open);
    apply();

    world.github().state().permissions = vec![("checks", "read"), ("administration", "write")];
    let wrong = "forge-permissions failed: the App lacks checks: write; the App has administration: write";
    finds(&world, Some(ADMIN), &[wrong]);
    world.github().state().permissions.clear();
    world.listener().kill();
    finds(&world, Some(ADMIN), &["listener-not-running failed"]);
}

#[test]
fn on_a_real_gitea_a_drill_passes_and_doctor_finds_each_way_round_the_gate() {
    let world = World::ungated("");
    let Some(gitea) = Kind::Gitea.is_installed().then(Gitea::shared) else { return };
    let call = |call: &str, body| gitea.call("alice", &call.replace(' ', " /repos/alice/drill"), body);
    gitea.call("alice", "POST /user/repos", json!({"name": "drill", "private": true, "default_branch": "main"}));
    call("PUT /collaborators/gatekeeper", json!({"permission": "write"}));
    std::fs::write(world.path("policy.toml"), world.policy(MAIN)).unwrap();
    std::fs::write(world.path("token"), &gitea.tokens["gatekeeper"]).unwrap();
    world
        .sh(&format!("git remote set-url origin {} && git push -q origin main", gitea.remote("alice", "alice/drill")))
        .ok();
    eventually("Gitea knows of main", || {
        (gitea.try_call("alice", "GET /repos/alice/drill/branches/main", Value::Null).0 == 200).then_some(())
    });
    let admin = Some(gitea.tokens["alice"].as_str());
    let init = |flags: &str| {
        let init = format!("countersign init --gitea {}/alice/drill --token-file ../token --gate ../gate", gitea.url);
        world
            .sh(&format!("COUNTERSIGN_ADMIN_TOKEN={} {init} --policy ../policy.toml {flags}", gitea.tokens["alice"]))
            .ok()
    };
    init("");
    let listener = crate::harness::listener::Listener::start(&world, "gate", &[]);
    finds(&world, admin, &["forge-unprotected failed", "forge-bypass failed"]);
    init("--apply-rules");
    finds(&world, admin, &[]);
    finds(&world, None, &["forge-unprotected could-not-check", "forge-bypass could-not-check"]);

    world.cs("deploy", &["login", &listener.url]).ok();
    let done = drill(&world, |id| drop(world.approve("bob", id).ok())).json();
    assert_eq!([&done["refused"], &done["landing"]["approvals"][0]["by"]["name"]], ["declined", "bob"]);

    call(
        "PATCH /branch_protections/main",
        json!({"enable_push": true, "enable_push_whitelist": true, "push_whitelist_usernames": ["gatekeeper", "alice"]}),
    );
    finds(&world, admin, &["forge-bypass failed: alice can pass"]);
    call("PUT /collaborators/gatekeeper", json!({"permission": "admin"}));
    finds(&world, admin, &["forge-permissions failed: the gate's user is an admin", "forge-bypass failed"]);
    call("DELETE /branch_protections/countersign-drill", Value::Null);
    assert!(world.cs("helper", &["drill"]).refused("no-receipt").contains("the gate is not running"));
}

#[test]
fn a_pull_requests_landing_verifies() {
    let world = World::on_github(MAIN, &[], &[]);
    let commit = world.commit("a", "1");
    let id = world.request_of(world.open_pull("outsider", |_| ())).unwrap();
    world.approve("bob", &id).ok();
    world.settle();
    let found = world.verify(&[&commit, "--ref", "main", "--json"]).json();
    assert_eq!((&found["commit"]["approvals"][0]["by"]["name"], &found["unexamined"]), (&json!("bob"), &json!(0)));
}
