//! A push that moves no protected ref is let through on a short list of patterns, kept apart from the rest of the policy.

use crate::harness::postgres::Ledger;
use crate::harness::{MAIN, POLICY, World};

#[test]
fn a_repository_that_missed_a_new_policy_protects_what_it_names_from_its_next_push() {
    let world = World::with_blog();
    world.sh("git push -q blog HEAD:refs/heads/stable && mv ../blog.git ../away").ok();
    world.land(&world.propose(POLICY, &world.policy(&format!("{MAIN}\n[[rules]]\nrefs = ['refs/heads/stable']"))));
    world.sh("mv ../away ../blog.git && git push -q blog HEAD:stable").refused("no-receipt");
}

#[test]
fn a_gate_that_has_no_such_list_judges_by_its_policy_and_makes_one() {
    Ledger::only_sqlite();
    let world = World::new();
    world.commit("a", "1");
    let forget = || world.edit_tables("DELETE FROM records WHERE key LIKE 'policy-%' OR key LIKE 'protected-%'");
    forget();
    world.push("HEAD:main").refused("no-receipt");
    forget();
    world.push("HEAD:refs/heads/topic").ok();
    world.edit_tables("DELETE FROM records WHERE key LIKE 'protected-%'");
    world.push("HEAD:main").refused("no-receipt");
}

#[test]
fn a_push_to_an_open_ref_reads_neither_rules_nor_principals() {
    Ledger::only_sqlite();
    let world = World::new();
    world.commit("a", "1");
    world.edit_tables("UPDATE records SET value = '{' WHERE key LIKE 'policy-%'");
    world.push("HEAD:refs/heads/topic").ok();
    assert!(world.push("HEAD:main").refused("unavailable").contains("is damaged"));
}
