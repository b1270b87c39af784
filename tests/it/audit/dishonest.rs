//! A gate that lies to its own judge. Each lie lands a change through the real hook, and `verify` then finds it.

use std::sync::Arc;

use countersign::judge::{Facts, Listing};
use countersign::ledger::{Book, Event};
use countersign::statement::{Move, Signed};
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::idle_entry;
use crate::harness::{MAIN, POLICY, World};

const BY_BOB: &str = "--author 'Bob <bob@example.com>'";

fn bobs_receipt(world: &World, id: &str) -> Value {
    world.draft("bob", &["approve", id, "--yes"])
}

/// Admits `receipt` on the request's own facts, as `lie` leaves them.
fn admit(world: &World, receipt: &Value, id: &str, lie: impl FnOnce(&Book, &mut Facts)) {
    let signed = Signed::parse(receipt.to_string().as_bytes()).unwrap();
    world.as_gate(0, |session| {
        let mut facts = session.book.ticket(&id.parse().unwrap())?.facts;
        lie(&session.book, &mut facts);
        session.book.admit(&signed, session.now, &mut |_, _| Ok(facts.clone())).map(drop)
    });
}

#[track_caller]
fn lands_and_is_caught(world: &World, id: &str, saying: &str) {
    world.promote(id).ok();
    let said = world.verify(&[]).refused("evidence-mismatch");
    assert!(said.contains(saying), "{said}");
}

#[test]
fn an_author_left_out_of_the_facts_is_found_in_the_commit() {
    let world = World::new();
    world.commit_with("a", "1", BY_BOB);
    let id = world.request("helper", &[]);
    admit(&world, &bobs_receipt(&world, &id), &id, |_, facts| {
        Arc::make_mut(&mut facts.people).retain(|each| each.who != "bob@example.com")
    });
    lands_and_is_caught(&world, &id, "without bob@example.com, the author of");
}

#[test]
fn an_author_left_out_of_a_squash_is_found_though_her_commit_is_gone() {
    let world = World::with("land = 'squash'");
    world.commit_with("a", "1", BY_BOB);
    let id = world.request("helper", &[]);
    let new = world.show(&id)["to_sign"]["new"].as_str().unwrap().parse().unwrap();
    admit(&world, &bobs_receipt(&world, &id), &id, |_, facts| {
        Arc::make_mut(&mut facts.people).retain(|each| each.who != "bob@example.com");
        facts.new = new;
    });
    world.promote(&id).ok();
    let said = world
        .sh("git clone -q --no-local ../shop.git ../other && cd ../other && countersign verify")
        .refused("evidence-mismatch");
    assert!(said.contains("without its author bob@example.com"), "{said}");
}

#[test]
fn a_commit_falsely_said_to_be_reviewed_is_found_not_to_be() {
    let world = World::new();
    world.commit_with("a", "1", BY_BOB);
    let id = world.request("helper", &["--to", "release/1"]);
    admit(&world, &bobs_receipt(&world, &id), &id, |book, facts| {
        let on = vec![book.site().default_branch.clone()];
        let excused =
            facts.people.iter().map(|each| countersign::judge::Contribution { on: on.clone(), ..each.clone() });
        facts.people = Arc::new(excused.collect());
    });
    lands_and_is_caught(&world, &id, "without bob@example.com");
}

#[test]
fn a_path_kept_from_the_judge_is_found_in_the_listing() {
    let world = World::with_rules(&format!("{MAIN}{MAIN}paths = ['migrations/**']\napprovals = 2\n"));
    let id = world.propose("migrations/1.sql", "drop");
    admit(&world, &bobs_receipt(&world, &id), &id, |_, facts| facts.witnesses = ["README".to_owned()].into());
    lands_and_is_caught(&world, &id, "the paths that it was judged on");
}

#[test]
fn a_listing_that_gate_and_approver_both_lie_in_is_found_in_the_trees() {
    let world = World::with_rules(&format!("{MAIN}{MAIN}paths = ['migrations/**']\napprovals = 2\n"));
    let id = world.propose("migrations/1.sql", "drop");
    let (mut lied, mut evidence) = (None, String::new());
    let of: Move = serde_json::from_value(world.show(&id)["to_sign"].clone()).unwrap();
    world.as_gate(0, |session| {
        let ticket = session.book.ticket(&of.request)?;
        let mut listing: Listing = session.book.rows.json_blob(&ticket.facts.listing)?;
        listing.changes[0].path = "notes".to_owned();
        let digest = session.book.rows.put_json_blob(&listing)?;
        evidence = Move::new(&of.request, &ticket.request, (&of.old, &of.after), &of.new, of.action, &digest).evidence;
        lied = Some(digest);
        Ok(())
    });
    let receipt = world.resign(&bobs_receipt(&world, &id), "bob", |it| it["moves"][0]["evidence"] = json!(evidence));
    admit(&world, &receipt, &id, |_, facts| {
        (facts.listing, facts.witnesses) = (lied.unwrap(), ["notes".to_owned()].into())
    });
    lands_and_is_caught(&world, &id, "not those that were listed");
}

#[test]
fn a_large_change_passed_off_as_small_is_counted_again() {
    let world = World::with_rules(&format!("{MAIN}{MAIN}min_changed_lines = 3\napprovals = 2\n"));
    let id = world.propose("a", "1\n2\n3\n4\n");
    admit(&world, &bobs_receipt(&world, &id), &id, |_, facts| facts.lines = 1);
    lands_and_is_caught(&world, &id, "the lines that it was judged on");
}

#[test]
fn a_policy_slipped_in_under_an_admins_approval_is_not_the_file_that_she_read() {
    for path in ["a", POLICY] {
        let world = World::new();
        let id = world.propose(path, &(world.policy(MAIN) + "# harmless\n"));
        let other = world.policy(MAIN) + &world.human("mallory", "'admin'");
        admit(&world, &bobs_receipt(&world, &id), &id, |book, facts| {
            facts.policy = Some(book.rows.put_blob(other.as_bytes()))
        });
        lands_and_is_caught(&world, &id, "is not the file that was approved");
    }
}

#[test]
fn time_that_runs_back_past_an_unrecorded_expiry_fails_and_a_clock_that_only_steps_back_does_not() {
    for (hours, stands) in [(7, true), (9, false)] {
        let world = World::new();
        let id = world.propose("a", "1");
        world.approve("bob", &id).ok();
        world.as_gate(0, |session| {
            session.book.record(idle_entry(), session.now + SignedDuration::from_hours(hours)).map(drop)
        });
        world.push("HEAD:main").ok();
        match stands {
            true => drop(world.verify(&[]).ok()),
            false => assert!(world.verify(&[]).refused("expired").contains("entry 5 (claim)")),
        }
    }
}

#[test]
fn a_new_branch_said_to_start_from_what_was_never_reviewed_is_found() {
    for exists in [true, false] {
        let world = World::new();
        let hidden = world.commit_with("a", "1", BY_BOB);
        world.commit("b", "2");
        let id = world.request("helper", &["--to", "release/1"]);
        admit(&world, &bobs_receipt(&world, &id), &id, |_, facts| {
            Arc::make_mut(&mut facts.people).retain(|each| each.who != "bob@example.com");
            facts.base = Some(if exists { hidden } else { "1".repeat(40) }.parse().unwrap());
        });
        lands_and_is_caught(&world, &id, "from where it claims");
    }
}

#[test]
fn a_request_that_has_landed_cannot_be_recorded_as_stale() {
    let world = World::new();
    let id = world.propose("a", "1");
    world.land(&id);
    world.as_gate(0, |session| {
        let stale = Event::Stale { request: id.parse().unwrap(), why: "it never landed".to_owned() };
        assert!(session.book.record(stale, session.now).unwrap_err().to_string().contains("had ended already"));
        Ok(())
    });
}
