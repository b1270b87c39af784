//! Who may read through the listener, and what signing in costs.

use crate::harness::listener::http;
use crate::harness::postgres::Ledger;
use crate::harness::{Entry, MAIN, World};

const REMOTE: &str = "git.example.com/shop";

fn routes(remote: &str) -> [(String, &'static [u8]); 5] {
    let git = format!("/git/{}", hex::encode(remote));
    [
        (format!("/session?remote={remote}"), b""),
        (format!("/statements?remote={remote}"), b"{}"),
        (format!("/moves?remote={remote}"), b"{}"),
        (format!("{git}/info/refs?service=git-upload-pack"), b""),
        (format!("{git}/git-upload-pack"), b"0000"),
    ]
}

#[test]
fn nothing_is_readable_without_signing_in_not_even_whether_a_repository_exists() {
    let world = Entry::Http.run(World::new);
    world.propose("a", "1");
    let listener = world.listener();
    for ((there, body), (absent, _)) in routes(REMOTE).into_iter().zip(routes("git.example.com/other")) {
        let ask =
            |path: &str| http(&format!("{}{path}", listener.url), &[("authorization", "Bearer e30")], body).unwrap();
        assert_eq!((ask(&there).0, ask(&there)), (403, ask(&absent)), "{there}");
    }
    for open in ["/healthz", "/metrics"] {
        assert!(listener.get(open).is_some_and(|(status, text)| status == 200 && !text.contains("shop")));
    }
    world.cs("mallory", &["login"]).refused("unknown-key");
}

#[test]
fn rules_that_single_out_a_repository_say_who_may_read_it() {
    let world =
        Entry::Http.run(|| World::with("repositories = ['*/shop']\nrole = 'maintainer'\nrequesters = ['deploy']"));
    for named in ["carol", "helper", "deploy"] {
        world.cs(named, &["login"]).ok();
    }
    let there = world.cs("dave", &["login"]).refused("missing-role");
    let absent = world.cs("dave", &["login", "--repository", "git.example.com/other"]).refused("missing-role");
    assert_eq!(there, absent.replace("other", "shop").replace("shopwise", "otherwise"));
}

#[test]
fn a_sign_in_ends_with_its_key() {
    let world = Entry::Http.run(World::new);
    world.cs("carol", &["login"]).ok();
    world.cs("bob", &["revoke-key", "../keys/carol.pub"]).ok();
    for (path, body) in routes(REMOTE) {
        assert!(matches!(world.call(&path, body), (403, said) if said.contains("revoked")), "{path}");
    }
}

#[test]
fn one_signature_serves_many_commands_and_is_renewed_unasked() {
    let world = World::on_github(MAIN, &[], &[]);
    world.script("counting", r#"echo "$4" >> "$HOME/signed"; exec ssh-keygen "$@""#);
    world.sh("git config gpg.ssh.program $HOME/counting && rm .git/countersign/origin/sign-in").ok();
    let id = world.propose("a", "1");
    for command in [&["list"][..], &["show", &id], &["log"], &["approve", &id, "--yes", "--promote"]] {
        world.cs("bob", command).ok();
    }
    assert_eq!(world.read("signed"), "countersign-sign-in\ncountersign\n");
    assert_eq!(world.sh("ls -l .git/countersign/origin/sign-in | cut -c-10").ok(), "-rw-------");
}

#[test]
fn the_listener_takes_no_push() {
    let world = Entry::Http.run(World::new);
    let git = format!("/git/{}", hex::encode(REMOTE));
    assert_eq!(world.call(&format!("{git}/info/refs?service=git-upload-pack"), b"").0, 200);
    assert_eq!(world.call(&format!("{git}/info/refs?service=git-receive-pack"), b"").0, 400);
    assert_eq!(world.call(&format!("{git}/git-receive-pack"), b"0000").0, 404);
}

#[test]
fn whoever_posts_commits_has_brought_them_even_if_another_requests_them() {
    let world = Entry::Http.run(World::new);
    world.commit("a", "1");
    world.cs("carol", &["login"]).ok();
    world.cs("helper", &["withdraw", &world.request("helper", &[])]).ok();
    world.cs("deploy", &["login"]).ok();
    std::fs::write(world.path("test.log"), "all 7 passed").unwrap();
    let id = world.request("helper", &["--evidence", "../test.log"]);
    assert!(world.approve("carol", &id).refused("self-approval").contains("carol is its pusher"));
    assert!(world.approve("bob", &id).ok().contains("all 7 passed"));
}

#[test]
fn a_gate_has_one_listener_which_is_public_only_when_told_its_url() {
    Ledger::only_sqlite();
    let world = Entry::Http.run(World::new);
    let serve = |flags: &[&str]| world.cs("", &[&["serve", "--gate", "../shop.git/countersign"], flags].concat());
    serve(&["--listen", "127.0.0.1:0"]).fails(2, "another `countersign serve` is running");
    serve(&["--listen", "0.0.0.0:0"]).fails(2, "pass --url");
    world.sh("mv ../shop.git/countersign/ledger.sqlite ..").ok();
    assert!(matches!(world.listener().get("/healthz"), Some((503, said)) if !said.contains("shop")));
    assert!(world.listener().terminate());
}
