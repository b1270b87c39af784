//! Laws 9, 10 and 11: what the ledger says happened, and how the policy changes.

use crate::harness::{MAIN, POLICY, World};

pub fn law_9_a_refusal_changes_nothing_but_the_record_of_it() {
    let world = World::new();
    let (good, own) = (world.propose("a", "1"), {
        world.start_over();
        world.commit_with("b", "2", "--author 'Bob <bob@example.com>'");
        world.request("helper", &[])
    });
    let before = (world.main(), world.cs("", &["list", "--json"]).ok());
    for _ in 0..4 {
        world.cs("bob", &["approve", &good, &own, "--yes"]).refused("self-approval");
    }
    assert_eq!(
        (world.main(), world.cs("", &["list", "--json"]).ok()),
        before,
        "a receipt is taken whole or not at all"
    );
    world.land(&good);
    assert_eq!(world.entries("refused").len(), 1, "repeats are counted, not appended");
    assert_eq!(world.entries("repeated")[0]["times"], 3);
}

pub fn law_10_a_move_is_landed_only_once_it_is_read_back() {
    let world = World::new();
    let (old, id) = (world.main(), world.propose("a", "1"));
    assert_eq!(world.entries("init")[0]["baselines"]["refs/heads/main"], old);
    world.approve("bob", &id).ok();
    assert_eq!((world.state(&id).as_str(), world.entries("landed").len()), ("approved", 0));
    world.promote(&id).ok();
    let landed = &world.entries("landed")[0]["move"];
    assert_eq!([&landed["old"], &landed["new"]], [&old, &world.main()]);
}

pub fn law_10_an_unapproved_move_freezes_the_ref_until_an_uninvolved_admin_adopts_it() {
    let world = World::new();
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    world.start_over();
    let sneaked = world.commit("b", "2");
    world.bypass("refs/heads/main", &sneaked);
    world.promote(&id).refused("frozen");
    assert_eq!(world.entries("unapproved-move")[0]["found"], sneaked);
    world.commit("c", "3");
    world.cs("helper", &["request"]).refused("frozen");
    world.cs("alice", &["adopt", "main", "--yes"]).refused("self-approval");
    world.cs("carol", &["adopt", "main", "--yes"]).refused("missing-role");
    assert!(world.cs("bob", &["adopt", "main", "--yes"]).ok().contains("+2"));
    world.promote(&id).refused("stale-head");
    world.land(&id);
}

pub fn law_11_a_policy_is_judged_by_its_predecessor_and_takes_effect_as_it_lands() {
    let world = World::with("approvals = 2");
    let id = world.propose(POLICY, &(world.policy(MAIN) + &world.human("mallory", "'admin'")));
    world.approve("mallory", &id).refused("unknown-key");
    world.approve("carol", &id).ok();
    world.promote(&id).refused("quorum-not-met");
    world.approve("dave", &id).ok();
    assert!(world.promote(&id).refused("quorum-not-met").contains("the role admin (it changes the policy)"));
    world.land(&id);
    let next = world.propose("a", "1");
    world.approve("mallory", &next).ok();
    world.promote(&next).ok();
}

pub fn law_11_an_invalid_policy_is_refused() {
    let world = World::new();
    world.land(&world.propose(POLICY, &world.policy(MAIN)));
    for (policy, why) in [
        (world.policy(&format!("{MAIN}aprovals = 1")), "unknown field `aprovals`"),
        (world.policy(&format!("{MAIN}approvals = 5")), "rule 1 can never be met"),
        (world.policy("[[rules]]\nrefs = ['refs/heads/other']"), "no rule protects refs/heads/main"),
        (world.policy(MAIN).replace("'admin', ", ""), "no later change to this policy could be approved"),
    ] {
        world.start_over();
        world.commit(POLICY, &policy);
        assert!(world.cs("helper", &["request"]).refused("invalid-policy").contains(why), "{why}");
    }
    world.start_over();
    world.sh(&format!("git rm -q {POLICY} && git commit -qm Remove")).ok();
    world.cs("helper", &["request"]).refused("invalid-policy");
}

pub fn law_11_a_revoked_key_is_dead_at_once_and_no_policy_revives_it() {
    let world = World::new();
    let id = world.propose("a", "1");
    world.approve("carol", &id).ok();
    world.cs("dave", &["revoke-key", "../keys/carol.pub"]).refused("missing-role");
    world.cs("bob", &["revoke-key", "../keys/carol.pub"]).ok();
    world.push("HEAD:main").refused("revoked");
    world.land(&world.propose(POLICY, &(world.policy(MAIN) + "# carol is still listed\n")));
    world.approve("carol", &id).refused("revoked");
    world.cs("dave", &["revoke-key", "../keys/dave.pub"]).ok();
    world.cs("dave", &["revoke-key", "../keys/bob.pub"]).refused("revoked");
}
