//! The hook under Gitea, with no listener: all the ways in which Gitea moves a ref.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{the_pusher_cannot_approve, world_on};
use crate::harness::gitea::Gitea;
use crate::harness::listener::eventually;
use crate::harness::servers::{Kind, Server};
use crate::harness::{Entry, MAIN, Run, World};

/// `call` is a method, and a path under the world's repository.
fn call(world: &World, who: &str, call: &str, body: Value) -> (u16, Value) {
    let (method, path) = call.split_once(' ').unwrap();
    Gitea::shared().try_call(who, &format!("{method} /repos/alice/{}{path}", world.repository().name), body)
}

/// Gitea learns of a push a moment after it, so a call is repeated until it is taken.
#[track_caller]
fn done(world: &World, who: &str, what: &str, body: Value) -> Value {
    eventually(what, || Some(call(world, who, what, body.clone())).filter(|(status, _)| *status < 300)).1
}

fn doctor(world: &World) -> Run {
    world.server().sh(&format!("countersign doctor {}", world.repository().path.display()))
}

#[test]
fn the_user_that_gitea_authenticated_cannot_approve() {
    let Some(world) = world_on(Kind::Gitea) else { return };
    the_pusher_cannot_approve(&world, "carol", "gitea:3");
}

#[test]
fn the_merge_button_lands_only_the_approved_commit() {
    let Some(world) = world_on(Kind::Gitea) else { return };
    let (old, id) = (world.main(), world.propose("a", "1"));
    world.push("HEAD:refs/heads/topic").ok();
    done(&world, "helper", "POST /pulls", json!({"title": "A change", "base": "main", "head": "topic"}));
    let merge = |style: &str| {
        let press = || call(&world, "bob", "POST /pulls/1/merge", json!({"Do": style}));
        eventually("Gitea has checked the pull request", || Some(press()).filter(|(status, _)| *status != 405))
    };
    let is_refused = |style: &str| {
        let (status, said) = merge(style);
        assert!(status == 409 && said.to_string().contains("refused (no-receipt)"), "{style}: {status} {said}");
        assert_eq!(world.main(), old);
    };
    is_refused("fast-forward-only");
    world.approve("bob", &id).ok();
    ["merge", "squash"].into_iter().for_each(is_refused);
    assert_eq!(merge("fast-forward-only").0, 200);
    assert_eq!((world.main(), world.state(&id)), (world.sh("git rev-parse HEAD").ok(), "landed".to_owned()));
    assert_eq!(world.entries("claim")[0]["pusher"], json!(["git:bob", "gitea:2"]));
}

#[test]
fn a_web_edit_cannot_reach_main_and_on_a_branch_it_excludes_its_editor() {
    let Some(world) = world_on(Kind::Gitea) else { return };
    done(&world, "carol", "GET /branches/main", Value::Null);
    let (old, other) = (world.main(), json!({"name": "X", "email": "x@elsewhere.example"}));
    let mut edit = json!({"content": "MQo=", "branch": "main", "author": other, "committer": other});
    let (status, said) = call(&world, "carol", "POST /contents/a", edit.clone());
    assert!(status >= 400 && world.main() == old, "{status} {said}");
    assert_eq!(world.entries("refused")[0]["code"], "no-receipt");

    edit["new_branch"] = "edited".into();
    done(&world, "carol", "POST /contents/a", edit);
    world.sh("git fetch -q origin").ok();
    let id = world.request("helper", &["origin/edited"]);
    assert!(world.approve("carol", &id).refused("self-approval").contains("carol is its pusher (gitea:3)"));
}

#[test]
fn a_deploy_key_is_gated_and_is_not_taken_for_the_repositorys_owner() {
    let Some(world) = world_on(Kind::Gitea) else { return };
    let key = json!({"title": "deploy", "key": world.public_key("deploy"), "read_only": false});
    let account = format!("gitea:deploy-key-{}", done(&world, "alice", "POST /keys", key)["id"]);
    let (port, name) = (Gitea::shared().ssh_port, &world.repository().name);
    std::fs::write(world.path("hosts"), format!("[127.0.0.1]:{port} {}", world.server().sh("cat host_key.pub").ok()))
        .unwrap();
    world.sh(&format!("git remote set-url origin ssh://git@127.0.0.1:{port}/alice/{name}.git")).ok();
    world.sh("git config core.sshCommand \"ssh -F none -o UserKnownHostsFile=$HOME/hosts -i $HOME/keys/deploy\"").ok();

    world
        .sh("GIT_COMMITTER_EMAIL=ci@example.com git commit -q --allow-empty -m Built --author 'CI <ci@example.com>'")
        .ok();
    world.push("HEAD:main").refused("no-receipt");
    let id = world.request("deploy", &[]);
    world.approve("alice", &id).ok();
    world.promote(&id).ok();
    assert_eq!(world.entries("claim")[0]["pusher"], json!([account]));
}

#[test]
fn a_receipt_does_not_get_round_giteas_own_protection() {
    let Some(world) = world_on(Kind::Gitea) else { return };
    let rule = json!({"rule_name": "main", "enable_push": true, "enable_push_whitelist": true, "push_whitelist_usernames": ["bob"]});
    done(&world, "alice", "POST /branch_protections", rule);
    let (old, id) = (world.main(), world.propose("a", "1"));
    world.approve("bob", &id).ok();
    world.promote(&id).fails(1, "Not allowed to push to protected branch");
    assert_eq!((world.main(), world.entries("landed").len()), (old, 0));
    world.cs("bob", &["promote", &id]).ok();
}

#[test]
fn what_gitea_does_without_the_hook_is_found_and_frozen() {
    let Some(world) = world_on(Kind::Gitea) else { return };
    world.land(&world.request("helper", &["--to", "release/1"]));
    let sneaked = world.commit("a", "1");
    world.push("HEAD:refs/heads/topic").ok();
    done(&world, "alice", "GET /branches/topic", Value::Null);
    done(&world, "alice", "PATCH /branches/main", json!({"name": "aside"}));
    done(&world, "alice", "PATCH /branches/topic", json!({"name": "main"}));
    done(&world, "helper", "DELETE /branches/release/1", Value::Null);
    done(&world, "helper", "POST /tags", json!({"tag_name": "v1", "target": sneaked}));
    assert_eq!(
        ["heads/main", "heads/release/1", "tags/v1"].map(|name| world.head(&format!("refs/{name}"))),
        [&sneaked, "", &sneaked]
    );

    doctor(&world).fails(1, "failed: unapproved-move");
    world.commit("b", "2");
    for name in ["heads/main", "heads/release/1", "tags/v1"] {
        world.push(&format!("--force HEAD:refs/{name}")).refused("frozen");
    }
    assert_eq!(world.entries("unapproved-move").len(), 3);
}

#[test]
fn giteas_own_protection_stops_what_skips_the_hook_but_for_a_rename_to_a_free_name() {
    let Some(world) = world_on(Kind::Gitea) else { return };
    for name in ["main", "release/*"] {
        done(&world, "alice", "POST /branch_protections", json!({"rule_name": name, "enable_push": true}));
    }
    done(&world, "alice", "POST /tag_protections", json!({"name_pattern": "v*", "whitelist_usernames": ["bob"]}));
    world.land(&world.request("helper", &["--to", "release/1"]));
    world.commit("a", "1");
    world.push("HEAD:refs/heads/topic").ok();
    done(&world, "alice", "GET /branches/topic", Value::Null);
    let attempts = [
        ("PATCH /branches/release/1", json!({"name": "aside"})),
        ("DELETE /branches/release/1", Value::Null),
        ("POST /tags", json!({"tag_name": "v1", "target": "topic"})),
    ];
    let statuses = attempts.map(|(what, body)| call(&world, "helper", what, body).0);
    assert_eq!(statuses, [403, 403, 422]);
    doctor(&world).ok();
    done(&world, "helper", "PATCH /branches/topic", json!({"name": "release/2"}));
    doctor(&world).fails(1, "failed: unapproved-move");
}

#[test]
fn a_fork_that_inherits_the_hook_is_closed_until_it_has_an_identity_of_its_own() {
    if !Kind::Gitea.is_installed() {
        return;
    }
    // One of its own, because a template reaches every new repository.
    let (world, gitea) = (World::ungated(""), Arc::new(Gitea::start()));
    std::fs::write(world.path("policy.toml"), Entry::Server(Kind::Gitea).run(|| world.policy(MAIN))).unwrap();
    assert!(world.gate_on(gitea.clone()).ok().contains("a protection rule in Gitea too"));
    let (shop, id) = (world.repository(), world.propose("a", "1"));
    let receipt = world.draft("bob", &["approve", &id, "--yes"]);
    world.submit(&receipt).ok();
    let (path, gate) = (shop.path.display(), shop.path.join("countersign"));
    let inherit = format!("(cd {path}; cp --parents hooks/*.d/countersign ~/template)");
    gitea.home().sh(&format!("{inherit}; git config -f template/config countersign.gate {}", gate.display())).ok();
    gitea.call("helper", &format!("POST /repos/alice/{}/forks", shop.name), json!({}));
    gitea.call("helper", &format!("PUT /repos/helper/{}/collaborators/bob", shop.name), json!({"permission": "write"}));
    gitea.home().sh("USER=$(id -un) gitea --config ~/app.ini admin regenerate hooks").ok();
    world.push("HEAD~:refs/heads/release/1").refused("no-receipt");

    world
        .sh(&format!("git remote set-url origin {}; rm -r .git/countersign", shop.url.replace("alice", "helper")))
        .ok();
    world.push("HEAD:main").refused("wrong-repository");
    let sweep = format!("countersign init repositories --all --gate {} --remote git.example.com", gate.display());
    assert!(gitea.home().sh(&sweep).ok().contains(&format!("as git.example.com/helper/{}", shop.name)));
    world.push("HEAD:main").refused("no-receipt");
    world.submit(&receipt).refused("wrong-repository");
    world.land(&world.request("helper", &[]));
}
