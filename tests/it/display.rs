//! What the approver and the pusher read.

use regex_lite::Regex;

use crate::harness::postgres::Ledger;
use crate::harness::{MAIN, World};

/// Ids, keys and times differ from run to run.
fn steady(text: String) -> String {
    let changing = [
        (r"SHA256:\S{43}", "[key]"),
        (r"\b[0-9a-f]{7,64}\b", "[id]"),
        (r"\d{4}-\d\d-\d\dT[\d:]+Z", "[time]"),
        (r"/\S+/shop\.git", "[path]"),
    ];
    changing.iter().fold(text, |text, (pattern, by)| Regex::new(pattern).unwrap().replace_all(&text, *by).into())
}

#[test]
fn nothing_in_a_change_can_hide_from_its_reviewer() {
    let world = World::new();
    world
        .sh(r#"printf 'if admin \342\200\256{ // check\nok\033[2K\rhidden\n' > trojan.c
        printf x > "$(printf 'name\nrequest 0: approved')"
        printf '\211PNG\0\0' > logo.png; ln -s /etc/passwd link; chmod +x README; echo token > gone
        git add -A; git update-index --add --cacheinfo 160000,1111111111111111111111111111111111111111,vendor
        git commit -q --author 'Eve <eve@elsewhere.example>' -m "$(printf 'Tidy\033[8m up\n\n  excluded    nobody')"
        git rm -q gone; git commit -qm 'Remove a file'"#)
        .ok();
    let id = world.request("helper", &["-m", "Trust\u{200b} me\n  state       approved"]);
    let shown = world.cs("", &["show", &id[..6]]).ok();
    let json = world.cs("", &["show", &id, "--json"]).ok();
    for text in [&shown, &json, &world.cs("", &["list"]).ok(), &world.cs("", &["log"]).ok()] {
        assert!(!text.contains(['\x1b', '\r', '\u{202e}', '\u{200b}']), "{text}");
    }
    let shown = steady(shown);
    insta::assert_snapshot!(shown);
}

#[test]
fn approve_asks_at_a_terminal_with_colour_and_a_pager_and_stops_without_one() {
    let world = World::new();
    let id = world.propose("a", "added\n");
    world.cs("bob", &["approve", &id]).fails(2, "no terminal");
    if world.sh("script --version | grep util-linux").status != 0 {
        return crate::harness::skip("there is no util-linux `script` to give it a terminal");
    }
    world.sh("git config core.pager 'tee \"$HOME/paged\"'").ok();
    let at_terminal = |answer: &str| {
        world.sh(&format!(
            "echo {answer} | TERM=xterm script -qec 'countersign approve {id} --key ../keys/bob' /dev/null"
        ))
    };
    assert_eq!(at_terminal("").status, 1);
    assert!(world.read("paged").contains("\x1b[32m+added"));
    assert_eq!(world.state(&id), "pending");
    world.sh("git config color.ui never").ok();
    assert!(at_terminal("y").ok().contains(&format!("Approve {} as bob?", &id[..8])));
    assert!(world.read("paged").contains("\n+added"));
    assert_eq!(world.state(&id), "approved");
}

#[test]
fn the_exit_status_tells_refused_from_misused_from_unknown() {
    let world = World::new();
    world.cs("", &["show", "ffffffff"]).fails(2, "no request has the id");
    world.cs("", &["deny", "ffffffff"]).fails(2, "--message");
    let unreachable = world.cs("", &["list", "--remote", "../nowhere.git", "--json"]);
    assert!(serde_json::from_str::<serde_json::Value>(&unreachable.out).unwrap()["error"].is_string());
    unreachable.fails(3, "cannot fetch");
    world.commit("a", "1");
    let refused = world.cs("mallory", &["request", "--json"]);
    assert_eq!(serde_json::from_str::<serde_json::Value>(&refused.out).unwrap()["code"], "unknown-key");
    let opened = world.cs("helper", &["request", "--json"]).json();
    for document in [&world.show(opened["id"].as_str().unwrap()), &world.cs("", &["list", "--json"]).json()[0]] {
        for field in ["id", "state", "ref", "candidate"] {
            assert!(opened[field].is_string() && opened[field] == document[field], "{field}");
        }
    }
}

#[test]
fn each_refusal_names_its_cause_and_the_next_command() {
    Ledger::only_sqlite();
    let world = World::ungated("");
    let plain = format!("keys = ['{}", world.public_key("mallory"));
    let policy =
        world.policy(&format!("{MAIN}approvals = 2\nrole = 'maintainer'\n")) + &world.human("mallory", "'maintainer'");
    world.gate(&policy.replace(&format!("software_{plain}"), &plain));
    world.keygen("stranger", "-t ed25519");
    let mut said = Vec::new();
    let mut note = |run: crate::harness::Run, code: &str| said.push(run.refused(code));

    world.commit("a", "1\n");
    note(world.push("HEAD:main"), "no-receipt");
    note(world.push("HEAD:refs/countersign/x"), "reserved-ref");
    note(world.cs("helper", &["request", "--delete", "--to", "main"]), "forbidden-action");
    note(world.cs("bob", &["request"]), "no-eligible-approver");
    let id = world.request("helper", &[]);
    for (who, code) in [
        ("alice", "self-approval"),
        ("reviewbot", "not-human"),
        ("mallory", "presence-required"),
        ("stranger", "unknown-key"),
        ("dave", "missing-role"),
    ] {
        note(world.approve(who, &id), code);
    }
    let receipt = world.draft("bob", &["approve", &id, "--yes"]);
    note(world.submit_bytes(b"{}"), "malformed");
    note(world.submit_bytes(&[b' '; 2 << 20]), "too-large");
    note(world.submit(&world.seal(&crate::harness::statements::payload(&receipt), "bob", "git")), "bad-signature");
    let other = "1".repeat(40);
    for (field, code) in [
        ("repository", "wrong-repository"),
        ("remote", "wrong-remote"),
        ("new", "wrong-move"),
        ("evidence", "evidence-mismatch"),
        ("old", "stale-head"),
    ] {
        note(
            world.submit(&world.resign(&receipt, "bob", |receipt| receipt["moves"][0][field] = other.as_str().into())),
            code,
        );
    }
    note(
        world.submit(&world.resign(&receipt, "bob", |receipt| receipt["expires_at"] = "2020-01-01T00:00:00Z".into())),
        "expired",
    );
    world.submit(&receipt).ok();
    note(world.push("HEAD:main"), "quorum-not-met");
    world.cs("bob", &["revoke", &id]).ok();
    note(world.push("HEAD:main"), "revoked");
    world.approve("carol", &id).ok();
    world.land(&id);
    note(world.submit(&receipt), "already-used");
    world.sh("git checkout -q HEAD~").ok();
    world.commit("a", "2\n");
    note(world.cs("helper", &["request"]), "conflict");
    for (args, code) in [
        (&["deny"][..], "denied"),
        (&["request-changes"], "changes-requested"),
        (&["defer", "--for", "1d"], "deferred"),
        (&["withdraw"], "withdrawn"),
    ] {
        let id = world.propose(code, "1");
        world.cs("bob", &[args, &[&id, "-m", "Not like this"]].concat()).ok();
        note(world.push("HEAD:main"), code);
    }
    world.commit(crate::harness::POLICY, "version = 1\nrule = []");
    note(world.cs("helper", &["request"]), "invalid-policy");
    world.sh("cp -r ../shop.git/countersign ../backup").ok();
    world.bypass("refs/heads/main", "HEAD");
    note(world.cs("helper", &["request"]), "frozen");
    world.sh("rm -r ../shop.git/countersign").ok();
    note(world.push("+HEAD~:main"), "unavailable");
    world.sh("mv ../backup ../shop.git/countersign").ok();
    note(world.push("+HEAD~:main"), "restored");

    for refusal in &said {
        let next = refusal.lines().last().unwrap();
        assert!(next.contains("`countersign ") || next.contains("`git "), "{refusal}");
    }
    let said = steady(said.join("\n\n"));
    insta::assert_snapshot!(said);
}
