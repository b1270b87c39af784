//! The policy's life: writing it, changing it, sharing it, and getting out of a lock.

use crate::harness::{MAIN, POLICY, World, security_key_provider};

#[test]
fn a_solo_developer_lands_her_first_change_in_five_commands_and_her_policy_changes_the_same_way() {
    let Some(provider) = security_key_provider() else { return };
    let mut world = World::ungated("");
    world.env.push(("SSH_SK_PROVIDER".into(), provider));
    world.sh("git config user.email helper@example.com").ok();
    let commit = world.commit("a", "1");
    world.sh("countersign policy new --solo --key ../keys/alice.pub").fails(2, "needs a security key");
    world
        .sh("ssh-keygen -q -t ed25519-sk -N '' -f ../touch
        countersign policy new --solo --key ../touch.pub
        countersign init ../shop.git --policy .countersign/policy.toml --remote git.example.com/shop
        id=$(countersign request | head -1 | cut -d' ' -f2)
        countersign approve $id --key ../touch --yes --promote")
        .ok();
    assert_eq!(world.main(), commit);
    assert!(world.cs("", &["policy", "check"]).ok().contains("could land alone: helper, through the agent agent"));
    world
        .sh("id=$(countersign enrol bob ../keys/bob.pub --software --email bob@example.com | head -1 | cut -d' ' -f2)
        ! countersign approve $id --yes || exit 1
        countersign approve $id --key ../touch --yes --promote")
        .ok();
    assert!(world.cs("", &["policy", "show"]).ok().contains("[principals.bob]"));
}

#[test]
fn enrol_opens_the_policy_change_and_shows_it_against_the_policy_in_force() {
    let world = World::new();
    let args = ["enrol", "Mallory", "../keys/mallory.pub", "--software", "--email", "m@example.com", "--json"];
    let id = world.cs("carol", &args).json()["id"].as_str().unwrap().to_owned();
    assert_eq!(world.show(&id)["strangers"], serde_json::json!([]), "the program's own address is no stranger");
    let added: Vec<_> = world.show(&id)["change"]["policy"]
        .as_array()
        .unwrap()
        .iter()
        .map(|line| line.as_str().unwrap().to_owned())
        .collect();
    assert_eq!(added.iter().filter(|line| line.starts_with(['+', '-']) && line.len() > 1).count(), 4, "{added:?}");
    let waiting = world.propose("a", "1");
    world.approve("mallory", &waiting).refused("unknown-key");
    world.land(&id);
    world.approve("mallory", &waiting).ok();
    world.cs("carol", &args).fails(2, "already has all of that");
}

#[test]
fn policy_add_keeps_the_files_comments_and_line_ends_and_a_bad_addition_changes_nothing() {
    let world = World::ungated("");
    world.cs("", &["policy", "new"]).ok();
    world.sh(&format!("echo '# ours' >> {POLICY}; sed -i 's/$/\\r/' {POLICY}; sed -i 's/ /  /; s/$/ my laptop\\r/' ../keys/bob.pub")).ok();
    world.cs("", &["policy", "add", "bob", "../keys/bob.pub", "--software", "--role", "admin"]).ok();
    world.cs("", &["policy", "add", "Bob", "../keys/dave.pub", "--email", "bob@example.com"]).ok();
    let before = world.read(&format!("work/{POLICY}"));
    assert!(
        before.contains("# ours\r\n")
            && !before.replace("\r\n", "").contains('\n')
            && before.matches("[principals.").count() == 1,
        "{before}"
    );
    world.cs("", &["policy", "add", "eve", "../keys/bob.pub"]).fails(2, "already bob's");
    world.cs("", &["policy", "add", "bot", "../keys/helper.pub", "--supervisor", "nobody"]).refused("invalid-policy");
    world.cs("", &["policy", "new"]).fails(2, "is there already");
    assert_eq!(world.read(&format!("work/{POLICY}")), before);
}

#[test]
fn policy_check_says_who_can_approve_for_whom_and_whose_loss_would_lock_it() {
    let world = World::ungated("");
    let rules = format!(
        "{MAIN}role = 'maintainer'\n[[rules]]\nrefs = ['refs/heads/main']\npaths = ['db']\napprovals = 2\nland = 'squash'\nexpires = '30m'\n"
    );
    world.commit(POLICY, &world.policy(&rules).replacen("'admin', ", "", 1));
    insta::assert_snapshot!(world.cs("", &["policy", "check"]).ok());
}

#[test]
fn the_clones_policy_is_found_from_a_subfolder() {
    let world = World::ungated("");
    world.commit(POLICY, &world.policy(MAIN));
    let add = "countersign policy add erin ~/keys/mallory.pub --software --role admin";
    assert!(
        world.sh(&format!("mkdir -p a/b && cd a/b && {add} >&2 && countersign policy check")).ok().contains("erin")
    );
    assert!(world.read(&format!("work/{POLICY}")).contains("erin"));
}

#[test]
fn an_approval_that_lost_its_role_stays_dead_when_the_role_comes_back() {
    let world = World::with("role = 'maintainer'");
    world.commit("a", "1");
    let id = world.request("helper", &["--to", "release/1"]);
    world.approve("carol", &id).ok();
    let policy = world.read("policy.toml");
    world.land(&world.propose(POLICY, &policy.replace("['maintainer']", "[]")));
    world.land(&world.propose(POLICY, &policy));
    world.promote(&id).refused("missing-role");
}

#[test]
fn a_new_rule_applies_to_a_move_that_was_approved_before_it() {
    let world = World::new();
    world.commit("a", "1");
    world.commit("db/schema", "1");
    let id = world.request("helper", &["--to", "release/1"]);
    world.approve("carol", &id).ok();
    world.land(&world.propose(
        POLICY,
        &world.policy(&format!("{MAIN}[[rules]]\nrefs = ['refs/heads/release/*']\npaths = ['db']\napprovals = 2")),
    ));
    assert!(world.promote(&id).refused("quorum-not-met").contains("for db/schema"));
}

#[test]
fn a_merge_that_breaks_the_policy_is_refused_although_each_side_is_valid() {
    let world = World::new();
    let policy = world.policy(MAIN);
    world.land(&world.propose(POLICY, &policy));
    let erin = world.human("mallory", "");
    let first = world.propose(POLICY, &policy.replace("version = 1\n", &format!("version = 1\n{erin}")));
    let second = world.propose(POLICY, &(policy + &erin));
    world.land(&first);
    assert!(world.approve("bob", &second).refused("invalid-policy").contains("duplicate key"));
}

#[test]
fn protection_begins_with_a_baseline_and_ends_with_its_requests() {
    let world = World::new();
    world.push("HEAD:refs/heads/stable").ok();
    let (stable, open) = (world.main(), world.request("helper", &["--to", "release/1"]));
    world.land(&world.propose(POLICY, &world.policy("[[rules]]\nrefs = ['refs/heads/{main,stable}']")));
    assert_eq!(world.entries("policy")[0]["baselines"], serde_json::json!({"refs/heads/stable": stable}));
    assert_eq!(world.state(&open), "withdrawn");
    world.push("HEAD:refs/heads/release/1").ok();
    world.push("HEAD:stable").refused("no-receipt");
    world.land(&world.request("helper", &["--to", "stable"]));
}

#[test]
fn one_gate_serves_many_repositories_under_one_policy() {
    let world = World::with_blog();
    let blog = |who: &str, args: &[&str]| world.cs(who, &[args, &["--remote", "blog"]].concat());

    world.commit(POLICY, "only the first repository carries the policy");
    let id = world.request("helper", &["--remote", "blog"]);
    world.submit(&world.draft("carol", &["approve", &id, "--yes", "--remote", "blog"])).refused("wrong-repository");
    blog("carol", &["approve", &id, "--yes"]).ok();
    world.cs("carol", &["revoke-key", "../keys/carol.pub"]).ok();
    blog("", &["promote", &id]).refused("revoked");

    // A repository that is out of reach when the policy changes catches up before it judges again.
    world.sh("mv ../blog.git ../away").ok();
    world.land(&world.propose(POLICY, &world.policy(&format!("{MAIN}role = 'admin'"))));
    world.sh("mv ../away ../blog.git").ok();
    blog("dave", &["approve", &id, "--yes"]).refused("missing-role");
    blog("bob", &["approve", &id, "--yes", "--promote"]).ok();
    assert_eq!(blog("", &["policy", "show"]).ok(), world.cs("", &["policy", "show"]).ok());
}

#[test]
fn the_policy_ref_alone_carries_the_policy() {
    let world = World::ungated("");
    std::fs::write(world.path("policy.toml"), world.policy(MAIN)).unwrap();
    let init = |name: &str| {
        world.cs("", &["init", "../shop.git", "--policy", "../policy.toml", "--remote", "x/shop", "--policy-ref", name])
    };
    init("refs/heads/open").refused("invalid-policy");
    init("refs/heads/release/policy").ok();
    world.commit(POLICY, &(world.policy(MAIN) + "# second\n"));
    world.land(&world.request("helper", &["--to", "release/policy"]));
    world.land(&world.propose(POLICY, "just a file on main"));
    assert!(world.cs("", &["policy", "show"]).ok().ends_with("# second"));
}

#[test]
fn recover_is_the_way_out_of_a_locked_policy_and_shows_in_the_ledger() {
    let world = World::new();
    for admin in ["alice", "bob"] {
        world.cs(admin, &["revoke-key", &format!("../keys/{admin}.pub")]).ok();
    }
    world.commit(POLICY, &(world.policy(MAIN) + &world.human("mallory", "'admin'")));
    world.cs("helper", &["request"]).refused("no-eligible-approver");
    world.sh("countersign recover ../shop.git -m x --policy README").refused("invalid-policy");
    assert!(world.entries("recovered").is_empty());
    world.cs("", &["recover", "../shop.git", "-m", "Both admins lost their keys", "--policy", POLICY]).ok();
    assert_eq!(world.entries("policy")[0]["source"]["by"], "recover");
    let id = world.request("helper", &[]);
    world.approve("bob", &id).refused("revoked");
    world.approve("mallory", &id).ok();
}

#[test]
fn an_adoption_covers_one_head_for_a_while_and_once() {
    let world = World::new();
    let first = world.commit("a", "1");
    world.bypass("refs/heads/main", &first);
    let adoption = world.draft("bob", &["adopt", "main", "--yes"]);
    world
        .submit(&world.resign(&adoption, "bob", |adoption| adoption["expires_at"] = "2020-01-01T00:00:00Z".into()))
        .refused("expired");
    world.bypass("refs/heads/main", &world.commit("b", "2"));
    world.submit(&adoption).refused("stale-head");
    world.bypass("refs/heads/main", &first);
    world.submit(&adoption).ok();
    world.bypass("refs/heads/main", "HEAD");
    world.submit(&adoption).refused("already-used");
}

#[test]
fn whoever_is_later_found_behind_a_bypass_cannot_adopt_it_even_if_it_was_a_rollback() {
    let world = World::new();
    let old = world.main();
    world.land(&world.propose("a", "1"));
    world.bypass("refs/heads/main", &old);
    world.cs("carol", &["adopt", "main", "--yes"]).refused("missing-role");
    // As the listener does when a forge's word arrives.
    let repo = countersign::git::Repo::open(&world.path("shop.git")).unwrap();
    let gate = countersign::gate::Gate::of(&repo).unwrap();
    gate.note(&repo, |session| session.remember_pusher(&["git:bob".to_owned()], [old.as_str()])).unwrap();
    assert!(world.cs("bob", &["adopt", "main", "--yes"]).refused("self-approval").contains("bob is its pusher"));
    world.cs("alice", &["adopt", "main", "--yes"]).ok();
}

#[test]
fn adding_a_listed_key_with_software_moves_it_and_keeps_every_comment() {
    let world = World::ungated("");
    let [bob, other] = ["bob", "mallory"].map(|name| world.public_key(name));
    for (keys, comments) in [
        (format!("['{bob}']"), 0),
        (format!("[ # first\n  '{bob}', # second\n  '{other}', # third\n]"), 3),
        (format!("[\n  '{other}', # first\n  '{bob}' # second\n]"), 2),
        (format!("[\n  # first\n  '{bob}', # second\n]"), 2),
    ] {
        let file = world.path("policy.toml");
        std::fs::write(&file, format!("version = 1\n{MAIN}\n[principals.bob]\nkind = 'human'\nkeys = {keys}\n"))
            .unwrap();
        let add = ["policy", "add", "bob", "../keys/bob.pub", "--software", "--file", file.to_str().unwrap()];
        world.cs("", &add).ok();
        let text = world.read("policy.toml");
        let (left, moved) = text.split_once("software_keys").unwrap();
        assert!(moved.contains(&bob) && !left.contains(&bob), "{text}");
        assert_eq!((left.contains(&other), left.matches('#').count()), (keys.contains(&other), comments), "{text}");
        world.cs("", &add).ok();
        assert_eq!(world.read("policy.toml"), text);
    }
}
