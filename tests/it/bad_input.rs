//! Law 2, and input that is damaged or past a limit: a refusal that names the cause, and no ref moved.

use countersign::statement::Signed;

use crate::harness::postgres::Ledger;
use crate::harness::{MAIN, World};

#[test]
fn law_2_a_ledger_that_is_missing_damaged_or_newer_refuses_even_an_approved_push() {
    Ledger::only_sqlite();
    let world = World::new();
    world.approve("bob", &world.propose("a", "1")).ok();
    let before = world.main();
    world.sh("cp -r ../shop.git/countersign ../whole").ok();
    let restore = || world.sh("rm -rf ../shop.git/countersign && cp -r ../whole ../shop.git/countersign").ok();
    for (damage, cause) in [
        ("rm -r countersign", "unable to open database file"),
        ("rm countersign/ledger.sqlite-*; yes | head -c 9000 > countersign/ledger.sqlite", "not a database"),
        ("rm countersign/ledger.sqlite-*; : > countersign/ledger.sqlite", "it is empty"),
    ] {
        world.sh(&format!("cd ../shop.git; {damage}")).ok();
        assert!(world.push("HEAD:main").refused("unavailable").contains(cause), "{damage}");
        world.push("HEAD:refs/heads/topic").refused("unavailable");
        restore();
    }
    for (damage, cause) in [
        ("PRAGMA user_version = 99", "upgrade countersign"),
        ("UPDATE records SET value = '{' WHERE key LIKE 'lane/%'", "is damaged"),
        // The parsed policy, which would still unpack.
        (
            "UPDATE blobs SET body = CAST(body || x'00' AS BLOB) WHERE '\"' || digest || '\"' IN (SELECT value FROM records WHERE key LIKE 'policy-%')",
            "is damaged",
        ),
    ] {
        rusqlite::Connection::open(world.path("shop.git/countersign/ledger.sqlite"))
            .unwrap()
            .execute_batch(damage)
            .unwrap();
        assert!(world.push("HEAD:main").refused("unavailable").contains(cause), "{damage}");
        restore();
    }
    assert_eq!(world.main(), before);
    world.push("HEAD:main").ok();
}

#[test]
fn law_2_a_ledger_that_cannot_grow_refuses_and_loses_nothing() {
    Ledger::only_sqlite();
    let world = World::new();
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    let before = world.main();
    // To a process, a full disk is a write that fails.
    let full = "trap \"\" XFSZ; ulimit -f 8; git-receive-pack";
    assert!(
        world
            .sh(&format!("git push -q --receive-pack='{full}' origin HEAD:main"))
            .refused("unavailable")
            .contains("cannot use the ledger")
    );
    assert_eq!((world.main(), world.state(&id).as_str()), (before, "approved"));
    world.push("HEAD:main").ok();
}

#[test]
fn a_landing_whose_second_hook_never_ran_is_settled_when_it_is_next_seen() {
    let world = World::new();
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    world.sh("chmod -x ../shop.git/hooks/post-receive && git push -q origin HEAD:main").ok();
    world.commit("b", "2");
    world.cs("helper", &["request"]).fails(3, "did not confirm");
    world.sh("chmod +x ../shop.git/hooks/post-receive").ok();
    world.propose("c", "3");
    assert_eq!((world.state(&id).as_str(), world.entries("unapproved-move").len()), ("landed", 0));
    assert_eq!((world.entries("request").len(), world.head("refs/countersign/inbox")), (3, String::new()));
}

#[test]
fn a_damaged_or_huge_envelope_is_refused_by_the_gate_with_its_cause() {
    let world = World::new();
    let id = world.propose("a", "1");
    let receipt = world.draft("bob", &["approve", &id, "--yes"]);
    let text = receipt.to_string();
    let with = |field: &str, value: serde_json::Value| {
        let mut envelope = receipt.clone();
        envelope[field] = value;
        envelope.to_string()
    };
    for (bytes, code, cause) in [
        (String::new(), "malformed", "EOF"),
        (text[..text.len() / 2].to_owned(), "malformed", "EOF"),
        ("[".repeat(100_000), "malformed", "cannot be read"),
        (text.clone() + &" ".repeat(1 << 20), "too-large", "1048576 bytes"),
        (with("payload", "!!".into()), "malformed", "base64"),
        (with("payloadType", "text/plain".into()), "malformed", "payloadType"),
        (with("signatures", serde_json::json!([])), "malformed", "expected one signature"),
        (
            world.resign(&receipt, "bob", |receipt| receipt["only_if"] = true.into()).to_string(),
            "malformed",
            "unknown field `only_if`",
        ),
        (
            world.resign(&receipt, "bob", |receipt| receipt["moves"] = serde_json::json!([])).to_string(),
            "malformed",
            "must name a move",
        ),
    ] {
        assert!(world.submit_bytes(bytes.as_bytes()).refused(code).contains(cause), "{cause}");
    }
    let twice = String::from_utf8(crate::harness::statements::payload(&receipt))
        .unwrap()
        .replace("\"reason\":", "\"reason\":\"x\",\"reason\":");
    assert!(
        world
            .submit(&world.seal(twice.as_bytes(), "bob", "countersign"))
            .refused("malformed")
            .contains("duplicate field")
    );
    assert_eq!(world.state(&id), "pending");
    world.submit_bytes(format!("\u{feff}{receipt:#}\n").replace('\n', "\r\n").as_bytes()).ok();
}

#[test]
fn no_damage_to_an_envelope_panics_or_passes_as_another_statement() {
    let world = World::new();
    world.commit("a", "1");
    let whole = world.draft("helper", &["request"]).to_string().into_bytes();
    let original = Signed::parse(&whole).unwrap();
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..3000 {
        let mut damaged = whole.clone();
        let at = rng.usize(..whole.len());
        match rng.u8(..3) {
            0 => damaged[at] = rng.alphanumeric() as u8,
            1 => drop(damaged.drain(at..whole.len().min(at + 4))),
            _ => damaged.insert(at, rng.u8(..)),
        }
        if let Ok(signed) = Signed::parse(&damaged) {
            assert_eq!((signed.id(), signed.signer()), (original.id(), original.signer()));
        }
    }
}

#[test]
fn a_request_for_an_object_that_the_server_lacks_is_refused() {
    let world = World::new();
    world.commit("a", "1");
    let request = world.draft("helper", &["request"]);
    world
        .submit(&world.resign(&request, "helper", |request| request["candidate"] = "1".repeat(40).into()))
        .refused("missing-object");
    let blob = world.sh("git rev-parse HEAD:a").ok();
    world.submit(&world.resign(&request, "helper", |request| request["candidate"] = blob.into())).refused("malformed");
    world
        .submit(&world.resign(&request, "helper", |request| request["issued_at"] = "2001-01-01T00:00:00Z".into()))
        .refused("expired");
    world.cs("helper", &["request", "--to", "topic"]).refused("wrong-move");
}

#[test]
fn a_tree_that_spells_billions_of_paths_or_one_name_twice_is_refused() {
    let world = World::new();
    let request = |tree: &str| {
        world.sh(&format!("{tree}\ncountersign request $(git commit-tree $tree -p HEAD -m x) --key ../keys/helper"))
    };
    let bomb = "tree=$(git rev-parse HEAD^{tree})
        for level in $(seq 10); do tree=$(for n in $(seq 10); do printf '040000 tree %s\\t%s\\n' $tree $n; done | git mktree); done";
    assert!(request(bomb).refused("too-large").contains("200000 paths"));
    let twice = "tree=$(for text in seen run; do printf '100644 blob %s\\ta\\n' $(echo $text | git hash-object -w --stdin); done | git mktree)";
    request(twice).refused("malformed");
}

#[test]
fn a_policy_fault_is_named_with_its_line_and_column() {
    let world = World::ungated("");
    let (key, good) = (world.public_key("bob"), format!("version = 1\n{}{MAIN}", world.human("bob", "'admin'")));
    for (policy, fault) in [
        (format!("{good}  aprovals = 2"), "line 10, column 3: unknown field `aprovals`"),
        (format!("{good}approvals = 1\napprovals = 2"), "line 11, column 1: duplicate key"),
        (format!("{good}approvals = 0"), "line 10, column 13: `approvals` is at least 1"),
        (format!("{good}expires = 'soon'"), "line 10, column 11: expected a time"),
        (format!("{good}paths = []"), "line 10, column 9: an empty list"),
        (format!("{good}requesters = ['agnet']"), "line 10, column 15: `agnet` is neither"),
        (format!("{good}reviewed_on = ['refs/heads/topic']"), "line 10, column 16: no rule protects"),
        (format!("{good}[principals.eve]\nkind = 'human'\nkeys = ['{key}']"), "line 12, column 9: the key SHA256:"),
        (format!("{good}[principals.eve]\nkind = 'agent'"), "line 10, column 13: the agent `eve` needs a `supervisor`"),
        (good.replace("'human'", "'robot'"), "line 3, column 8: expected human, agent or service"),
        (good.replace("refs/heads/main", "main"), "line 9, column 9: `main` is not a full ref name"),
        (good.replace("refs/heads/main", "refs/head/main"), "line 9, column 9: `refs/head/main` is no branch or tag"),
        (good.replace("AAAA", "AAA"), "line 7, column 18: expected a public key"),
        (good.replace("version = 1", "version = 2"), "line 1, column 11: this release reads version 1"),
    ] {
        let said = world.try_gate(&policy).refused("invalid-policy");
        assert!(said.contains(fault), "{said}");
    }
    world.try_gate(&good).refused("invalid-policy");
    assert!(!world.path("shop.git/hooks/pre-receive").exists());
    world.gate(&world.policy(MAIN));
}

#[test]
fn a_state_that_the_gate_did_not_sign_is_not_believed() {
    let world = World::new();
    world.propose("a", "1");
    world
        .sh("cd ../shop.git; state=refs/countersign/state
        blob=$(git show $state:state.json | sed s/helper/someone/g | git hash-object -w --stdin)
        tree=$(git ls-tree $state | sed \"/state.json/s/blob [0-9a-f]*/blob $blob/\" | git mktree)
        git update-ref $state $(git log -1 --format=%B $state | git commit-tree $tree)")
        .ok();
    world.cs("", &["list"]).refused("bad-signature");
}
