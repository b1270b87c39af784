//! `verify` in a clone.

use countersign::gate::{Gate, Recovery};
use countersign::git::Repo;
use jiff::{SignedDuration, Timestamp};

use crate::harness::postgres::Ledger;
use crate::harness::{MAIN, World};

const RESTORE: &str = "rm -rf ../shop.git && cp -a ../backup.git ../shop.git";

/// As if run by CI, in a clone made for the purpose.
fn in_new_clone(world: &World, flags: &str, script: &str) -> crate::harness::Run {
    let url = world.path("shop.git").display().to_string();
    world.sh(&format!("rm -rf ../ci; git clone -q {flags} file://{url} ../ci; cd ../ci; {script}"))
}

#[test]
fn law_12_every_kind_of_honest_move_verifies_from_a_new_clone() {
    for format in ["", "--object-format=sha256"] {
        let world = World::ungated(format);
        world.gate(&world.policy(&format!("{MAIN}allow = ['rewrite', 'delete']\nmin_changed_lines = 0\n{MAIN}allow = ['rewrite', 'delete']\nmin_changed_lines = 900\n")));
        world.commit_with("a", "1", "--author 'Bob <bob@example.com>'");
        let (first, second) = (world.request("helper", &[]), world.propose("b", "2"));
        world.cs("carol", &["approve", &first, &second, "--yes", "--promote"]).ok();
        world.start_over();
        world.sh("git tag -a -m One v1").ok();
        world.land(&world.request("helper", &["v1"]));
        world.land(&world.request("helper", &["HEAD^", "--to", "release/1"]));
        world.land(&world.request("helper", &["--to", "release/1"]));
        world.land(&world.request("helper", &["HEAD^", "--to", "release/1", "--rewrite"]));
        world.land(&world.request("helper", &["--delete", "--to", "release/1"]));
        let found = in_new_clone(&world, "--depth 1", "countersign verify --json").json();
        assert_eq!([&found["landings"], &found["unexamined"], &found["refs_compared"]], [7, 0, 2]);
        assert_eq!(found["first_use"], true);
    }
}

#[test]
fn a_squash_whose_commits_are_gone_verifies_and_says_what_was_not_checked() {
    let world = World::with("land = 'squash'");
    world.land(&world.propose("a", "1"));
    assert!(in_new_clone(&world, "", "countersign verify").ok().contains("not checked: who wrote 1 landing"));
    assert!(!world.verify(&[]).ok().contains("not checked"));
}

#[test]
fn it_resumes_where_it_ended_and_starts_again_when_told() {
    let world = World::new();
    world.land(&world.propose("a", "1"));
    assert_eq!(world.verify(&["--json"]).json()["resumed_after"], 0);
    world.land(&world.propose("b", "2"));
    let again = world.verify(&["--json"]).json();
    assert_eq!([&again["resumed_after"], &again["entries"], &again["landings"]], [5, 9, 2]);
    std::fs::write(world.path("work/.git/countersign/origin/verified-1.sqlite"), "no database, and long enough")
        .unwrap();
    world.verify(&[]).fails(3, "verify --fresh");
    let fresh = world.verify(&["--json", "--fresh"]).json();
    assert_eq!([&fresh["resumed_after"], &fresh["landings"]], [0, 2]);
}

#[test]
fn a_segment_rewritten_behind_what_was_verified_is_found() {
    let world = World::new();
    world.land(&world.propose("a", "1"));
    world.verify(&[]).ok();
    world.sh(r#"cd ../shop.git; ledger=refs/countersign/ledger
        git fast-export $ledger | sed 's/"approvers":\["bob"\]/"approvers":["eve"]/' | git fast-import --quiet --force"#).ok();
    assert!(world.verify(&[]).refused("no-receipt").contains("entry 5 (landed)"));
}

/// Adds commits to the published ledger that repeat its checkpoint, and hold only an empty file of this name.
fn pad_ledger(world: &World, commits: usize, file: &str) {
    let (ledger, git) = ("refs/countersign/ledger", "git -C ../shop.git");
    let checkpoint = world.sh(&format!("{git} log -1 --format=%B {ledger}")).ok();
    let commit = |from: &str| {
        let (who, message) = ("committer x <x@example.com> 0 +0000", format!("data <<.\n{checkpoint}\n."));
        format!("commit {ledger}\n{who}\n{message}\n{from}deleteall\nM 100644 inline {file}\ndata 0\n")
    };
    let stream = commit(&format!("from {ledger}^0\n")) + &commit("").repeat(commits - 1);
    std::fs::write(world.path("stream"), stream).unwrap();
    world.sh(&format!("{git} fast-import --quiet < ../stream")).ok();
}

#[test]
fn thousands_of_segments_are_read_in_order_and_a_commit_without_one_is_named() {
    let world = World::new();
    for file in ["a", "b", "c"] {
        world.land(&world.propose(file, "1"));
        pad_ledger(&world, 700, "entries.jsonl");
    }
    let found = world.verify(&["--json"]).json();
    assert_eq!([&found["entries"], &found["landings"]], [13, 3]);
    pad_ledger(&world, 1, "other");
    for flags in [&[][..], &["--fresh"]] {
        assert!(world.verify(flags).refused("bad-signature").contains("holds no entries.jsonl"));
    }
}

#[test]
fn a_move_without_a_receipt_fails_before_the_gate_has_seen_it_and_until_it_is_adopted() {
    let world = World::new();
    let sneaked = world.sneak("a");
    assert!(world.verify(&[]).refused("no-receipt").contains(&format!("main is at {} with no receipt", &sneaked[..7])));
    world.commit("b", "2");
    world.cs("helper", &["request"]).refused("frozen");
    assert!(world.verify(&[]).refused("frozen").contains("entry 2"));
    world.cs("bob", &["adopt", "main", "--yes"]).ok();
    assert!(world.verify(&[]).ok().contains("warning: entry 2: main moved"));
}

#[test]
fn a_protected_ref_made_or_deleted_behind_the_gates_back_fails() {
    let world = World::new();
    world.bypass("refs/heads/open", "HEAD");
    world.verify(&[]).ok();
    world.bypass("refs/tags/v1", "HEAD");
    assert!(world.verify(&[]).refused("no-receipt").contains("refs/tags/v1"));
    world.sh("cd ../shop.git; git update-ref -d refs/tags/v1; git update-ref -d refs/heads/main").ok();
    assert!(world.verify(&[]).refused("no-receipt").contains("main is at (none)"));
}

#[test]
fn a_fork_that_has_outgrown_what_this_clone_saw_is_still_found() {
    Ledger::only_sqlite();
    let world = World::new();
    world.sh("cp -a ../shop.git ../backup.git").ok();
    world.cs("carol", &["deny", &world.propose("a", "1"), "-m", "No"]).ok();
    world.cs("", &["list"]).ok();
    world.sh(RESTORE).ok();
    let again =
        "for n in 1 2 3; do echo $n > a; git add a; git commit -qm $n; countersign request --key ../keys/helper; done";
    in_new_clone(&world, "", again).ok();
    world.cs("", &["list"]).ok();
    assert!(world.verify(&[]).refused("restored").contains("forked"));
    assert!(world.verify(&["--fresh"]).refused("restored").contains("forked"), "the evidence outlives the first look");
}

#[test]
fn a_rollback_fails_and_so_does_the_recover_after_it_until_a_human_accepts_that() {
    Ledger::only_sqlite();
    let world = World::new();
    world.sh("cp -a ../shop.git ../backup.git").ok();
    world.land(&world.propose("a", "1"));
    world.verify(&[]).ok();
    world.sh(RESTORE).ok();
    world.verify(&[]).refused("restored");
    world.cs("", &["recover", "../shop.git", "-m", "Restored"]).ok();
    let said = world.verify(&[]).refused("restored");
    assert!(said.contains("which the gate had signed"), "{said}");
    let hash = said.split("--accept-recover ").nth(1).unwrap().split('`').next().unwrap();
    assert!(world.verify(&["--accept-recover", hash]).ok().contains("ran `recover`"));

    world.sneak("b");
    world.cs("", &["recover", "../shop.git", "-m", "Again"]).ok();
    assert!(world.verify(&["--accept-recover", hash]).refused("restored").contains("`recover` took main from"));
}

#[test]
fn a_recover_that_imposes_nothing_only_warns_and_one_that_imposes_a_policy_fails() {
    let world = World::new();
    world.cs("", &["recover", "../shop.git", "-m", "Void all"]).ok();
    assert!(world.verify(&[]).ok().contains("warning: entry 2"));
    std::fs::write(world.path("new.toml"), world.policy(MAIN) + &world.human("mallory", "'admin'")).unwrap();
    world.cs("", &["recover", "../shop.git", "-m", "Mine", "--policy", "../new.toml"]).ok();
    assert!(world.verify(&[]).refused("restored").contains("put the policy"));
}

#[test]
fn trust_starts_from_the_key_that_is_given_or_pinned() {
    let world = World::new();
    assert_eq!(world.verify(&["--json", "--gate-key", &world.gate_key()]).json()["first_use"], false);
    in_new_clone(&world, "", "countersign verify --gate-key ../keys/mallory.pub").refused("bad-signature");
    world.sh("countersign log --export > ../old.jsonl; countersign verify --ledger ../old.jsonl").ok();
    world.land(&world.propose("a", "1"));
    world.verify(&["--checkpoint", "../old.jsonl"]).ok();
    assert!(world.verify(&["--ledger", "../old.jsonl"]).refused("restored").contains("rolled back to entry 1"));
}

#[test]
fn landings_that_a_rewrite_took_away_verify_and_are_counted_as_not_checked() {
    let world = World::with("allow = ['rewrite']");
    let start = world.main();
    world.land(&world.propose("a", "1"));
    world.land(&world.request("helper", &[&start, "--rewrite"]));
    world.land(&world.propose("b", "2"));
    let found = in_new_clone(&world, "", "countersign verify --json").json();
    assert_eq!([&found["landings"], &found["unexamined"]], [3, 2]);
}

#[test]
fn a_recover_after_the_clock_was_set_back_does_not_lock_clients_out() {
    let world = World::new();
    let repo = Repo::open(&world.path("shop.git")).unwrap();
    let recovery = Recovery { account: "root".to_owned(), reason: "By a fast clock".to_owned(), policy: None };
    Gate::of(&repo).unwrap().recover(&repo, recovery, &|| Timestamp::now() + SignedDuration::from_hours(1)).unwrap();
    world.verify(&[]).ok();
    world.cs("", &["recover", "../shop.git", "-m", "The clock is right now"]).ok();
    world.verify(&[]).ok();
}
