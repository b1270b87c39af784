//! `doctor`: each fault brought about, and mended as it says.

use countersign::statement::Digest;
use serde_json::{Value, json};

use super::idle_entry;
use crate::harness::postgres::Ledger;
use crate::harness::{MAIN, World};

/// The checks that did not end as ok, and the exit status.
fn troubles(world: &World) -> (Vec<Value>, i32) {
    let run = world.cs("", &["doctor", "../shop.git", "--json"]);
    let found: Value = serde_json::from_str(&run.out).unwrap();
    (found["checks"].as_array().unwrap().iter().filter(|check| check["status"] != "ok").cloned().collect(), run.status)
}

#[track_caller]
fn is_quiet(world: &World) {
    assert_eq!(troubles(world), (Vec::new(), 0));
}

/// Returns the way to mend it.
#[track_caller]
fn fails(world: &World, name: &str, saying: &str) -> String {
    let (troubles, status) = troubles(world);
    let check = troubles.iter().find(|check| check["name"] == name && check["status"] == "failed");
    assert!(
        status == 1 && check.is_some_and(|check| check["fact"].as_str().unwrap().contains(saying)),
        "{troubles:#?}"
    );
    check.unwrap()["next"].as_str().unwrap().to_owned()
}

/// Runs the first command that `next` names.
fn mend(world: &World, next: &str) {
    world.sh(next.split('`').nth(1).unwrap()).ok();
}

#[test]
fn a_sound_installation_passes_every_check_and_doctor_writes_no_entry() {
    let world = World::new();
    is_quiet(&world);
    world.land(&world.propose("a", "1"));
    world.approve("bob", &world.propose("b", "2")).ok();
    world.script("shop.git/hooks/pre-receive.chained", "touch ran");
    let before = world.cs("", &["log"]).ok();
    is_quiet(&world);
    assert_eq!(world.cs("", &["log"]).ok(), before);
    assert!(!world.path("shop.git/ran").exists());
}

#[test]
fn hook_not_running_is_found_however_the_hook_was_lost() {
    let world = World::new();
    for (harm, saying) in [
        ("rm hooks/pre-receive", "pre-receive is missing"),
        ("rm hooks/post-receive", "post-receive is missing"),
        ("chmod -x hooks/pre-receive", "not executable"),
        ("sed -i '1c #!/bin/sh\\nexit 0' hooks/pre-receive", "it let through a push"),
        ("sed -i '1s|.*|#!/bin/sh|; s|^countersign=.*|countersign=/gone|' hooks/pre-receive", "/gone is missing"),
        ("sed -i '1c #!/gone' hooks/pre-receive", "the program on its first line cannot be started"),
        ("echo '#!/bin/sh' > hooks/pre-receive", "is not the gate's hook"),
        ("git config core.hooksPath ../elsewhere", "core.hooksPath"),
    ] {
        world.sh(&format!("cd ../shop.git; {harm}")).ok();
        mend(&world, &fails(&world, "hook-not-running", saying));
        is_quiet(&world);
    }
    world.commit("a", "1");
    world.push("HEAD:main").refused("no-receipt");
}

#[test]
fn open_permissions_are_found_on_each_file_that_would_let_a_pusher_round() {
    Ledger::only_sqlite();
    let world = World::new();
    for (mode, path) in [
        ("o+w", "shop.git/refs/heads"),
        ("o+w", "shop.git/config"),
        ("o+w", "shop.git/hooks/pre-receive"),
        ("o+w", "shop.git/countersign/ledger.sqlite"),
        ("o+r", "shop.git/countersign/gate_key"),
        ("o+w", ""),
    ] {
        world.sh(&format!("chmod {mode} ../{path}")).ok();
        mend(&world, &fails(&world, "open-permissions", path));
        is_quiet(&world);
    }
    let from_the_clone = world.cs("", &["doctor"]);
    assert!(from_the_clone.out.contains("can write the refs directly"));
    from_the_clone.fails(1, "failed: open-permissions");
}

#[test]
fn a_group_that_may_write_is_a_fault_only_if_another_member_has_a_shell() {
    let mut world = World::new();
    let group = world.sh("chmod g+w ../shop.git/refs/heads; id -g").ok();
    let path = format!("{}:{}", world.path("bin").display(), std::env::var("PATH").unwrap());
    world.env.push(("PATH".into(), path));
    let system = |shell: &str| {
        let passwd = format!("echo eve:x:54321:54321::/home/eve:{shell}");
        world.script("bin/getent", &format!("if [ $1 = passwd ]; then {passwd}; else echo git:x:{group}:eve; fi"));
    };
    system("/bin/bash");
    fails(&world, "open-permissions", "through its group, eve can write");
    system("/usr/bin/git-shell");
    is_quiet(&world);
    world.script("bin/getent", "exit 2");
    let (troubles, status) = troubles(&world);
    assert_eq!((&troubles[0]["status"], status), (&json!("could-not-check"), 3), "never silently ok");
}

#[test]
fn an_agent_that_pushes_as_the_repositorys_owner_is_found() {
    let world = World::ungated("");
    let account = format!("[principals.helper]\naccounts = ['git:{}']\n", world.sh("id -un").ok());
    world.gate(&world.policy(MAIN).replace("[principals.helper]\n", &account));
    fails(&world, "open-permissions", "helper pushes as");
}

#[test]
fn a_rule_that_matches_no_ref_is_found_until_one_exists() {
    let world = World::with_rules(&format!("{MAIN}[[rules]]\nrefs = ['refs/heads/prodution']\n"));
    fails(&world, "rule-matches-no-ref", "rule 2 (refs/heads/prodution)");
    world.cs("", &["doctor", "../shop.git", "--allow", "rule-matches-no-ref"]).ok();
    world.cs("", &["doctor", "../shop.git", "--allow", "rules"]).fails(2, "--allow takes");
    world.land(&world.request("helper", &["--to", "prodution"]));
    is_quiet(&world);
}

#[test]
fn a_rule_that_revoked_keys_have_left_unmeetable_is_found() {
    let world = World::with("role = 'maintainer'\napprovals = 2");
    world.cs("carol", &["revoke-key", "../keys/carol.pub"]).ok();
    is_quiet(&world);
    world.cs("bob", &["revoke-key", "../keys/bob.pub"]).ok();
    fails(&world, "rule-cannot-be-met", "rule 1 can never be met");
}

#[test]
fn a_clock_behind_the_ledger_or_apart_from_every_signers_is_found() {
    let world = World::new();
    world.as_gate(1, |session| session.book.record(idle_entry(), session.now).map(drop));
    fails(&world, "clock-wrong", "but entry 2 is dated");

    let world = World::new();
    for (count, path) in ["a", "b"].into_iter().enumerate() {
        is_quiet(&world);
        world.commit(path, "1");
        let ahead = jiff::Timestamp::now() + jiff::SignedDuration::from_mins(30 + count as i64);
        world
            .submit(&world.resign(&world.draft("helper", &["request"]), "helper", |it| it["issued_at"] = json!(ahead)))
            .ok();
    }
    fails(&world, "clock-wrong", "minutes behind the signers");
    world.propose("c", "3");
    is_quiet(&world);
}

#[test]
fn a_damaged_ledger_is_found_in_its_entries_its_state_and_its_files() {
    Ledger::only_sqlite();
    type Harm = fn(&World);
    let harms: [(Harm, &str); 8] = [
        (
            |world| world.edit_tables("UPDATE records SET value = '[]' WHERE key LIKE 'protected%'"),
            "is not what its entries add up to",
        ),
        (|world| world.edit_tables("UPDATE entries SET line = replace(line, 'bob', 'eve') WHERE seq = 5"), "entry 5"),
        (|world| swap_parsed_policy(world, "heads/release", "heads/other"), "is not what its entries add up to"),
        (
            |world| {
                world
                    .edit_tables("UPDATE records SET value = replace(value, 'move:', 'moved:') WHERE key LIKE 'lane/%'")
            },
            "is not what its entries add up to",
        ),
        (|world| swap_parsed_policy(world, "bob@", "rob@"), "is not what its entries add up to"),
        (|world| drop(world.sh("rm ../shop.git/countersign/gate_key").ok()), "cannot read the gate's key"),
        (|world| drop(world.sh("rm ../shop.git/countersign/ledger.sqlite*").ok()), "cannot use the ledger"),
        (|world| drop(world.sh("git -C ../shop.git update-ref -d refs/countersign/ledger").ok()), "not published"),
    ];
    for (harm, saying) in harms {
        let world = World::new();
        world.land(&world.propose("a", "1"));
        harm(&world);
        fails(&world, "ledger-damaged", saying);
    }
}

/// Swaps it together with its digest, so that no hook could tell it from the real one.
fn swap_parsed_policy(world: &World, from: &str, to: &str) {
    let text = world.cs("", &["policy", "show"]).ok().replace(from, to);
    let policy = countersign::policy::Policy::parse(text.as_bytes()).unwrap();
    let (digest, bytes) = (Digest::of(policy.packed()), hex::encode(policy.packed()));
    world.edit_tables(&format!("INSERT INTO blobs VALUES ('{digest}', x'{bytes}')"));
    world.edit_tables(&format!("UPDATE records SET value = '\"{digest}\"' WHERE key LIKE 'policy%'"));
}

#[test]
fn a_check_that_cannot_reach_the_gate_says_so_and_is_not_ok() {
    let world = World::ungated("");
    let statuses: Vec<Value> = troubles(&world).0.iter().map(|check| check["status"].clone()).collect();
    let unknown = "could-not-check";
    assert_eq!(statuses, ["failed", unknown, unknown, unknown, unknown, "failed", unknown]);
}

#[test]
fn a_ref_that_moved_behind_the_gates_back_is_found_until_it_is_adopted() {
    let world = World::new();
    world.sneak("a");
    fails(&world, "unapproved-move", "with no receipt");
    world.as_gate(0, |_| Ok(()));
    fails(&world, "unapproved-move", "without approval");
    world.cs("bob", &["adopt", "main", "--yes"]).ok();
    is_quiet(&world);
}
