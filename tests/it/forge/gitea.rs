//! The whole story on a real Gitea, with its own webhooks, branch protection and merge button.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::harness::gitea::Gitea;
use crate::harness::listener::{Listener, SECRET, eventually};
use crate::harness::servers::{Kind, LOGINS, Server};
use crate::harness::{BINARY, MAIN, Run, World};

const SHOP: &str = "/repos/alice/shop";

struct Story {
    listener: Listener,
    gitea: Arc<Gitea>,
    world: World,
}

#[test]
fn on_a_real_gitea_only_receipts_move_main_and_an_admins_bypass_is_caught() {
    let Some(story) = Story::begin() else { return };
    let Story { world, gitea, .. } = &story;
    let old = story.main();

    let (id, head) = story.propose("a", "alice/shop", 1);
    assert!(story.status(&head, "pending").contains(&format!("countersign approve {}", &id[..8])));
    world.approve("alice", &id).refused("self-approval");
    world.approve("helper", &id).refused("not-human");
    gitea.call("bob", &format!("POST {SHOP}/pulls/1/reviews"), json!({"event": "APPROVED"}));
    assert_eq!(gitea.try_call("bob", &format!("POST {SHOP}/pulls/1/merge"), json!({"Do": "merge"})).0, 405);
    story.push("bob", "alice/shop", "main").fails(1, "protected branch");
    assert_eq!(story.main(), old);

    // carol pushes a commit that does not name her, to the pull request from a fork.
    gitea.call("helper", &format!("POST {SHOP}/forks"), json!({}));
    gitea.call("helper", "PUT /repos/helper/shop/collaborators/carol", json!({"permission": "write"}));
    story.propose("b", "helper/shop", 2);
    let pushed = world.commit("b", "2");
    story.push("carol", "helper/shop", "b").ok();
    let second = eventually("carol is known to have pushed", || {
        story.request_for(&pushed).filter(|id| world.show(id)["excluded"]["carol"].is_string())
    });
    world.approve("carol", &second).refused("self-approval");
    let (squashed, _) = story.propose("squashed", "alice/shop", 3);

    world.cs("bob", &["approve", &id, &second, &squashed, "--yes"]).ok();
    world.promote(&id).refused("checks-pending");
    let moves = [&id, &second, &squashed].map(|id| world.show(id)["move"]["new"].as_str().unwrap().to_owned());
    for new in &moves {
        gitea.call("carol", &format!("POST {SHOP}/statuses/{new}"), json!({"context": "ci/test", "state": "success"}));
    }
    world.cs("", &["wait", &squashed, "--promote", "--timeout", "60s"]).ok();
    assert_eq!(story.main(), moves[2]);
    story.status(&head, "success");
    let pull = |number: u64| gitea.call("bob", &format!("GET {SHOP}/pulls/{number}"), Value::Null);
    for number in 1..=3 {
        eventually("the pull request is closed", || (pull(number)["state"] == "closed").then_some(()));
    }
    assert_eq!([1, 2, 3].map(|number| pull(number)["merged"] == true), [true, true, false]);
    let comments = gitea.call("bob", &format!("GET {SHOP}/issues/3/comments"), Value::Null);
    assert!(comments[0]["body"].as_str().unwrap().ends_with(&moves[2]));

    // An admin takes the protection off, and presses the merge button.
    story.propose("c", "alice/shop", 4);
    gitea.call("alice", &format!("DELETE {SHOP}/branch_protections/main"), Value::Null);
    let merge = || gitea.try_call("bob", &format!("POST {SHOP}/pulls/4/merge"), json!({"Do": "fast-forward-only"}));
    eventually("Gitea merges it", || (merge().0 == 200).then_some(()));
    assert!(story.status(&story.main(), "failure").starts_with("unapproved-move"));
    assert_eq!(world.entries("unapproved-move")[0]["found"], story.main());
    world.commit("d", "1");
    world.cs("helper", &["request"]).refused("frozen");
    let feed = || gitea.call("bob", &format!("GET {SHOP}/activities/feeds?limit=50"), Value::Null);
    let is_the_merge = |each: &Value| {
        each["ref_name"] == "refs/heads/main" && each["content"].as_str().unwrap().contains(&story.main())
    };
    eventually("Gitea knows who merged it", || feed().as_array().unwrap().iter().any(is_the_merge).then_some(()));
    assert!(world.cs("bob", &["adopt", "main", "--yes"]).refused("self-approval").contains("bob is its pusher"));

    // Gitea sends no delivery for a rename, so it is found by the next pass.
    gitea.call("alice", &format!("PATCH {SHOP}"), json!({"name": "store"}));
    story.push("alice", "alice/store", "release/1").fails(1, "protected branch");
    story.listener.restart();
    world.sh(&format!("git remote set-url origin {}", gitea.remote("bob", "alice/store"))).ok();
    eventually("the new name is known", || (world.cs("", &["list"]).status == 0).then_some(()));
    assert_eq!(world.entries("renamed")[0]["remote"], "127.0.0.1/alice/store");
}

impl Story {
    fn begin() -> Option<Self> {
        let world = World::ungated("");
        let gitea = Kind::Gitea.is_installed().then(Gitea::shared)?;
        gitea.create("shop");
        let mut policy = world.policy(&format!("{MAIN}{MAIN}paths = ['squashed']\nland = 'squash'"));
        for name in LOGINS {
            policy = policy.replace(&format!("git:{name}"), &Kind::Gitea.account(name));
        }
        std::fs::write(world.path("policy.toml"), policy).unwrap();
        std::fs::write(world.path("token"), &gitea.tokens["gatekeeper"]).unwrap();
        world
            .sh(&format!(
                "git remote set-url origin {} && git push -q origin main",
                gitea.remote("alice", "alice/shop")
            ))
            .ok();
        eventually("Gitea knows of main", || {
            (gitea.try_call("bob", &format!("GET {SHOP}/branches/main"), Value::Null).0 == 200).then_some(())
        });

        let mut init = world.command(BINARY);
        init.args([
            "init",
            "--gitea",
            &format!("{}/alice/shop", gitea.url),
            "--token-file",
            "../token",
            "--gate",
            "../gate",
        ]);
        init.args(["--policy", "../policy.toml", "--require-check", "ci/*", "--apply-rules"]);
        init.env("COUNTERSIGN_ADMIN_TOKEN", &gitea.tokens["alice"]);
        Run::of(&mut init).ok();
        assert!(Run::of(&mut init).ok().contains("already gated"));
        let listener = Listener::start(&world, "gate", &[]);
        for format in ["json", "form"] {
            let config = json!({"url": format!("{}/webhook", listener.url), "content_type": format, "secret": SECRET});
            let events = ["create", "delete", "push", "pull_request", "status"];
            let hook = json!({"type": "gitea", "active": true, "events": events, "config": config});
            gitea.call("alice", &format!("POST {SHOP}/hooks"), hook);
        }
        world.cs("deploy", &["login", &listener.url]).ok();
        Some(Self { listener, gitea, world })
    }

    /// helper opens pull request `number` for a new file, from a branch of that name. Returns its request and its head.
    fn propose(&self, path: &str, from: &str, number: u64) -> (String, String) {
        self.world.start_over();
        let head = self.world.commit(path, "1");
        self.push("helper", from, path).ok();
        let pull =
            json!({"title": path, "base": "main", "head": format!("{}:{path}", from.split('/').next().unwrap())});
        // Gitea learns of a new branch a moment after its push.
        let open = || {
            Some(self.gitea.try_call("helper", &format!("POST {SHOP}/pulls"), pull.clone()))
                .filter(|(status, _)| *status == 201)
        };
        assert_eq!(eventually("the pull request opens", open).1["number"], number);
        let request = eventually("it becomes a request", || self.request_for(&head));
        assert_eq!(self.listener.metric("deliveries_total{outcome=\"bad_signature\"}"), 0, "in either format");
        (request, head)
    }

    fn request_for(&self, head: &str) -> Option<String> {
        let listed = self.world.cs("", &["list", "--json"]).json();
        Some(listed.as_array()?.iter().find(|each| each["candidate"] == head)?["id"].as_str()?.to_owned())
    }

    fn push(&self, who: &str, repository: &str, branch: &str) -> Run {
        self.world.sh(&format!("git push -q {} HEAD:refs/heads/{branch}", self.gitea.remote(who, repository)))
    }

    fn main(&self) -> String {
        self.world.sh("git ls-remote origin refs/heads/main | cut -f1").ok()
    }

    /// Waits for the gate's status on a commit to be `state`, and returns its words.
    fn status(&self, commit: &str, state: &str) -> String {
        eventually(&format!("the status is {state}"), || {
            let all = self.gitea.call("bob", &format!("GET {SHOP}/commits/{commit}/status"), Value::Null);
            let ours = all["statuses"]
                .as_array()?
                .iter()
                .find(|each| each["context"] == "countersign" && each["status"] == state)?;
            Some(ours["description"].as_str()?.to_owned())
        })
    }
}
