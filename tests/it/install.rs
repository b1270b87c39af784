//! `init`, and the main job on each kind of repository.

mod programs;
mod servers;
mod sweep;

use crate::harness::postgres::Ledger;
use crate::harness::{MAIN, World};

fn the_main_job(flags: &str) {
    let world = World::ungated(flags);
    world.gate(&world.policy(&format!("{MAIN}allow = ['delete']")));
    let (merged, forward) = (world.propose("b", "2"), world.propose("a", "1"));
    world.push("HEAD:main").refused("no-receipt");
    world.push("HEAD:refs/heads/topic").ok();
    world.approve("bob", &forward).ok();
    world.push("HEAD:main").ok();
    assert_eq!(world.main(), world.sh("git rev-parse HEAD").ok());
    world.land(&merged);
    assert_eq!(world.sh("git -C ../shop.git ls-tree --name-only main").ok(), "README\na\nb");

    world.sh("git tag v1 && git tag -a v2 -m 'The second release'").ok();
    for (rev, name) in [("v1", "refs/tags/v1"), ("v2", "refs/tags/v2"), ("HEAD", "refs/heads/release/1")] {
        world.push(&format!("{rev}:{name}")).refused("no-receipt");
        let id = world.request("helper", &[rev, "--to", name]);
        assert_eq!(world.show(&id)["action"], "create");
        world.approve("bob", &id).ok();
        world.push(&format!("{rev}:{name}")).ok();
        assert_eq!(world.head(name), world.sh(&format!("git rev-parse {rev}")).ok());
    }
    world.land(&world.request("helper", &["--delete", "--to", "v1"]));
    assert_eq!(world.head("refs/tags/v1"), "");
    let own = world.sh("git -C ../shop.git for-each-ref --format='%(refname)' refs/countersign").ok();
    assert_eq!(own, "refs/countersign/ledger\nrefs/countersign/state", "only open requests have refs");
    assert_eq!(world.state(&forward), "landed", "an old request is found by replaying the ledger");
    world.sh("git -C ../shop.git fsck --strict --no-dangling").ok();
}

#[test]
fn a_push_lands_only_on_a_receipt_in_a_sha1_repository() {
    the_main_job("--object-format=sha1");
}

#[test]
fn a_push_lands_only_on_a_receipt_in_a_sha256_repository() {
    the_main_job("--object-format=sha256");
}

#[test]
fn a_push_lands_only_on_a_receipt_in_a_reftable_repository() {
    if World::ungated("").sh("git init -q --ref-format=reftable ../probe").status != 0 {
        return crate::harness::skip("reftable needs git 2.45");
    }
    the_main_job("--ref-format=reftable");
    the_main_job("--ref-format=reftable --object-format=sha256");
}

#[test]
fn the_first_commit_of_an_empty_repository_needs_a_receipt() {
    let world = World::ungated("");
    world.sh("rm -rf ../shop.git && git init -q --bare -b master ../shop.git").ok();
    assert!(world.try_gate(&world.policy(MAIN)).ok().contains("it now names main"));
    world.push("main").refused("no-receipt");
    world.land(&world.request("helper", &[]));
    assert_eq!(world.main(), world.sh("git rev-parse HEAD").ok());
}

#[test]
fn init_twice_changes_nothing_and_never_replaces_the_policy_or_a_baseline() {
    let world = World::new();
    let id = world.propose("a", "1");
    let before = (world.cs("", &["log", "--export"]).ok(), world.read("shop.git/hooks/pre-receive"));
    world.gate(&world.policy(MAIN));
    assert_eq!((world.cs("", &["log", "--export"]).ok(), world.read("shop.git/hooks/pre-receive")), before);
    assert!(!world.path("shop.git/hooks/pre-receive.chained").exists());
    world.try_gate(&(world.policy(MAIN) + &world.human("mallory", "'admin'"))).refused("invalid-policy");
    world.cs("", &["init", "../shop.git", "--gate", "../elsewhere"]).fails(2, "another gate would start it afresh");
    world.bypass("refs/heads/main", "HEAD");
    world.cs("", &["init", "../shop.git"]).ok();
    world.approve("bob", &id).refused("frozen");
}

#[test]
fn hooks_that_were_there_still_run_and_can_still_decline() {
    let world = World::ungated("");
    world.script("shop.git/hooks/pre-receive", "cat >> ../pre.log; [ ! -e ../decline ]");
    world.script("shop.git/hooks/post-receive", "cat >> ../post.log");
    world.gate(&world.policy(MAIN));
    world.gate(&world.policy(MAIN));
    let (old, id) = (world.main(), world.propose("a", "1"));
    world.push("HEAD:main").refused("no-receipt");
    world.approve("bob", &id).ok();
    world.sh("touch ../decline").ok();
    world.push("HEAD:main").fails(1, "pre-receive hook declined");
    world.sh("rm ../decline").ok();
    world.push("HEAD:main").ok();
    let line = format!("{old} {} refs/heads/main\n", world.main());
    assert!(world.read("pre.log").ends_with(&line) && world.read("post.log").ends_with(&line));
    assert_eq!(world.entries("claim").len(), 1);
}

#[test]
fn a_shared_hooks_path_gates_this_repository_and_leaves_others_alone() {
    let world = World::ungated("");
    world.sh("git config --global core.hooksPath \"$HOME/shared-hooks\" && git init -q --bare ../other.git").ok();
    world.gate(&world.policy(MAIN));
    assert!(world.path("shared-hooks/pre-receive").exists());
    world.commit("a", "1");
    world.push("HEAD:main").refused("no-receipt");
    world.sh("git push -q ../other.git HEAD:refs/heads/main").ok();
    world.land(&world.request("helper", &[]));
}

#[test]
fn a_dispatcher_is_left_in_place_and_given_a_part() {
    let world = World::ungated("");
    let dispatcher = "data=$(cat); for part in \"$0\".d/*; do [ -x \"$part\" ] || continue; echo \"$data\" | \"$part\" || exit; done";
    for hook in ["pre-receive", "post-receive"] {
        world.script(&format!("shop.git/hooks/{hook}"), dispatcher);
        std::fs::create_dir(world.path(&format!("shop.git/hooks/{hook}.d"))).unwrap();
    }
    world.gate(&world.policy(MAIN));
    assert!(world.read("shop.git/hooks/pre-receive").contains(dispatcher));
    world.commit("a", "1");
    world.push("HEAD:main").refused("no-receipt");
    world.land(&world.request("helper", &[]));
}

#[test]
fn a_folder_of_parts_that_nothing_runs_does_not_get_the_gate() {
    let world = World::ungated("");
    world.script("shop.git/hooks/pre-receive", "exit 0 # see notes.doc");
    std::fs::create_dir(world.path("shop.git/hooks/pre-receive.d")).unwrap();
    world.gate(&world.policy(MAIN));
    world.commit("a", "1");
    world.push("HEAD:main").refused("no-receipt");
}

#[test]
fn a_copy_never_inherits_the_identity_and_a_moved_repository_can_keep_it() {
    let world = World::new();
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    world.sh("cp -r ../shop.git ../copy.git").ok();
    world.sh("git push -q ../copy.git HEAD:main").refused("wrong-repository");
    world.sh("countersign init ../copy.git --moved-from \"$HOME/shop.git\"").fails(2, "this is a copy");
    world.sh("rm -r ../copy.git/countersign && countersign init ../copy.git --policy ../policy.toml --remote git.example.com/shop").ok();
    world.sh("git push -q ../copy.git HEAD:main").refused("no-receipt");
    world.sh("git remote set-url origin ../copy.git && countersign list").refused("wrong-repository");

    world.sh("mv ../shop.git ../moved.git && git remote set-url origin ../moved.git").ok();
    world.sh("countersign init ../moved.git --moved-from \"$(cd .. && pwd -P)/shop.git\"").ok();
    world.promote(&id).ok();
}

#[test]
fn a_restored_ledger_stops_the_gate_until_recover_voids_its_approvals() {
    Ledger::only_sqlite();
    let world = World::new();
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    world.sh("cp -r ../shop.git/countersign ../backup").ok();
    world.cs("bob", &["revoke", &id]).ok();
    world.cs("carol", &["revoke-key", "../keys/carol.pub"]).ok();
    world.sh("rm -r ../shop.git/countersign && mv ../backup ../shop.git/countersign").ok();
    world.push("HEAD:main").refused("restored");
    world.cs("", &["recover", "../shop.git", "-m", "restored"]).ok();
    world.push("HEAD:main").refused("stale-head");
    world.approve("carol", &id).refused("revoked");
    world.land(&id);
    assert_eq!(world.entries("recovered")[0]["superseded"], 5);
}

#[test]
fn a_client_that_saw_further_stops_a_gate_that_was_restored_whole() {
    Ledger::only_sqlite();
    let world = World::new();
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    world.sh("cp -r ../shop.git ../backup").ok();
    world.cs("carol", &["deny", &id, "-m", "no"]).ok();
    assert_eq!(world.state(&id), "denied");
    world.sh("rm -r ../shop.git && mv ../backup ../shop.git").ok();
    world.cs("", &["list"]).refused("restored");
    world.push("HEAD:main").refused("restored");
    world.cs("", &["recover", "../shop.git", "-m", "restored"]).ok();
    assert_eq!(world.state(&id), "pending");
}

#[test]
fn the_demo_plays_its_story() {
    let world = World::ungated("");
    let story = world.cs("", &["demo", "--json"]).json();
    assert_eq!(
        story["refused"],
        serde_json::json!(["no-receipt", "self-approval", "not-human", "stale-head", "already-used"])
    );
    world.script("broken/ssh-keygen", "exit 1");
    world.sh("PATH=$HOME/broken:$PATH countersign demo").fails(1, "did not go as it should");
}

#[test]
fn in_a_shared_repository_the_group_can_write_whatever_the_gate_makes() {
    let world = World::ungated("--shared=group");
    world.gate(&world.policy(MAIN));
    world.land(&world.propose("a", "1"));
    let closed = "find ../shop.git/objects ../shop.git/refs ../shop.git/countersign \\( -type d -o -name 'ledger.sqlite*' \\) ! -perm -g+w";
    assert_eq!(world.sh(closed).ok(), "");
    assert_eq!(World::new().sh("find ../shop.git/countersign -perm /077").ok(), "", "an unshared gate is private");
}

#[test]
fn root_is_sent_to_the_repositorys_owner() {
    let world = World::ungated("");
    if world.sh("chown -R 65534 ../shop.git").status != 0 {
        return crate::harness::skip("it takes root");
    }
    world.try_gate(&world.policy(MAIN)).fails(2, "run this as the account that owns");
    assert!(!world.path("shop.git/countersign").exists());
}
