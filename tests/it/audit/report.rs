//! `report`: its counts, and each finding brought about and kept quiet.

use serde_json::{Value, json};

use crate::harness::{MAIN, POLICY, World};

fn report(world: &World) -> Value {
    world.cs("", &["report", "--json"]).json()
}

fn finds(world: &World, name: &str) -> bool {
    report(world)["findings"].as_array().unwrap().iter().any(|finding| finding["name"] == name)
}

fn statuses(world: &World) -> Vec<Value> {
    report(world)["rules"].as_array().unwrap().iter().map(|rule| rule["status"].clone()).collect()
}

#[test]
fn it_counts_approvals_refusals_and_decisions_across_runs() {
    let world = World::new();
    let id = world.propose("a", "1");
    (0..3).for_each(|_| drop(world.push("HEAD:main").refused("no-receipt")));
    world.approve("alice", &id).refused("self-approval");
    world.land(&id);
    report(&world);
    let slow = world.propose("b", "2");
    let receipt = world.draft("carol", &["approve", &slow, "--yes"]).to_string();
    world.as_gate(2, |session| {
        session.admit(&countersign::statement::Signed::parse(receipt.as_bytes())?, &[]).map(drop)
    });
    let found = report(&world);
    let once =
        |person: &str| json!({"person": person, "kind": "human", "proof": "software", "supervised": false, "count": 1});
    assert_eq!(found["approvals"], json!([once("bob"), once("carol")]));
    assert_eq!(
        [&found["refusals"], &found["requests"]],
        [&json!({"no-receipt": 3, "self-approval": 1}), &json!({"agent": 2})]
    );
    let bands = found["time_to_decision"].as_array().unwrap().iter().filter(|band| band["count"] == 1);
    assert_eq!(bands.map(|band| &band["within"]).collect::<Vec<_>>(), ["1 minute", "4 hours"]);
    assert_eq!([&found["rules"][0]["selected"], &found["rules"][0]["met"], &found["landed"]], [2, 1, 1]);
    assert_eq!(world.cs("", &["report", "--json", "--since", "2099-01-01"]).json()["approvals"], json!([]));
}

#[test]
fn law_12_a_rule_that_was_not_needed_is_told_apart_from_one_that_never_ran() {
    let world = World::ungated("");
    world.push("HEAD:refs/heads/production").ok();
    let rules = format!(
        "{MAIN}{MAIN}paths = ['migrations/**']\n[[rules]]\nrefs = ['refs/heads/production']\n[[rules]]\nrefs = ['refs/tags/rc*']\n"
    );
    world.gate(&world.policy(&rules));
    assert_eq!(statuses(&world), ["never-ran", "never-ran", "never-ran", "not-needed"]);
    world.land(&world.propose("a", "1"));
    assert_eq!(statuses(&world), ["met", "not-needed", "never-ran", "not-needed"]);
    assert!(finds(&world, "never-exercised"));
    world.land(&world.request("helper", &["--to", "production"]));
    world.propose("migrations/1.sql", "drop");
    assert_eq!(statuses(&world), ["met", "never-met", "met", "not-needed"]);
    assert!(!finds(&world, "never-exercised"));
    world.land(&world.propose(POLICY, &world.policy(&format!("[[rules]]\nrefs = ['refs/tags/x']\n{rules}"))));
    assert_eq!(statuses(&world), ["not-needed", "met", "never-met", "met", "not-needed"], "counts follow the rule");
    world.propose("b", "2");
    let in_steps = report(&world)["rules"].clone();
    world.verify(&["--fresh"]).ok();
    assert_eq!(report(&world)["rules"], in_steps, "one run that spans both policies counts the same");
}

#[test]
fn never_exercised_is_found_until_a_humans_approval_lands() {
    let world = World::new();
    let id = world.propose("a", "1");
    assert!(finds(&world, "never-exercised"));
    world.land(&id);
    assert!(!finds(&world, "never-exercised"));
}

#[test]
fn single_approver_is_found_at_ten_where_another_could_have_approved() {
    for (role, several_could) in [("maintainer", true), ("admin", false)] {
        let world = World::with(&format!("role = '{role}'"));
        let ids: Vec<String> = (0..11).map(|n| world.propose(&format!("file{n}"), "1")).collect();
        let nine: Vec<&str> = ids[..9].iter().map(String::as_str).collect();
        world.cs("bob", &[&["approve", "--yes"], &nine[..]].concat()).ok();
        assert!(!finds(&world, "single-approver"));
        world.approve("bob", &ids[9]).ok();
        assert_eq!(finds(&world, "single-approver"), several_could);
        if several_could {
            world.approve("carol", &ids[10]).ok();
            assert!(!finds(&world, "single-approver"));
        }
    }
}

#[test]
fn software_keys_only_is_found_until_a_security_key_approves_and_check_then_passes() {
    let Some(world) = World::with_security_keys(MAIN) else { return };
    assert!(!finds(&world, "software-keys-only"));
    world.land(&world.propose("a", "1"));
    let failed = world.cs("", &["report", "--check", "--json"]);
    assert_eq!(serde_json::from_str::<Value>(&failed.out).unwrap()["findings"][0]["name"], "software-keys-only");
    failed.fails(1, "1 finding: software-keys-only");
    world.cs("", &["report", "--check", "--allow", "software-keys-only"]).ok();
    world.cs("carol", &["approve", &world.propose("b", "2"), "--yes", "--promote"]).ok();
    assert!(world.cs("", &["report", "--check"]).ok().contains("no findings"));
}

#[test]
fn supervised_only_is_found_until_a_second_person_approves() {
    let Some(world) = World::with_security_keys(&format!("{MAIN}supervisor_may_approve = true\n")) else { return };
    world.cs("alice", &["approve", &world.propose("a", "1"), "--yes", "--promote"]).ok();
    assert!(finds(&world, "supervised-only"));
    world.land(&world.propose("b", "2"));
    assert!(!finds(&world, "supervised-only"));
}

#[test]
fn unapproved_move_is_found_before_the_gate_has_seen_it_and_after_it_is_adopted() {
    let world = World::new();
    world.land(&world.propose("a", "1"));
    assert!(!finds(&world, "unapproved-move"));
    world.sneak("b");
    assert!(finds(&world, "unapproved-move"));
    world.cs("bob", &["adopt", "main", "--yes"]).ok();
    assert!(finds(&world, "unapproved-move"));
    assert!(!world.cs("", &["report", "--since", "2099-01-01"]).ok().contains("unapproved-move"));
}

#[test]
fn law_11_recovered_is_found_and_shows_in_every_report() {
    let world = World::new();
    assert!(!finds(&world, "recovered"));
    world.cs("", &["recover", "../shop.git", "-m", "Lost a disk"]).ok();
    assert!(finds(&world, "recovered"));
    let later = world.cs("", &["report", "--since", "2099-01-01"]).ok();
    assert!(later.contains("Lost a disk") && !later.contains("! recovered"), "{later}");
}

#[test]
fn stranded_is_found_when_an_approval_dies_unused_and_not_when_a_human_stops_it() {
    let world = World::new();
    let (revoked, denied, left) = (world.propose("a", "1"), world.propose("b", "2"), world.propose("c", "3"));
    world.approve("bob", &revoked).ok();
    world.cs("bob", &["revoke", &revoked]).ok();
    world.approve("bob", &denied).ok();
    world.cs("carol", &["deny", &denied, "-m", "No"]).ok();
    world.approve("bob", &left).ok();
    assert!(!finds(&world, "stranded"));
    world.cs("carol", &["approve", &world.propose("d", "4"), "--yes", "--next", "--promote"]).ok();
    let said = world.cs("", &["report"]).ok();
    assert!(
        said.contains(&format!("stranded: 1 request had every approval and never landed: {}", &left[..8])),
        "{said}"
    );
    world.land(&left);
    assert!(!finds(&world, "stranded"));
}

#[test]
fn the_page_draws_charts_and_keeps_text_as_text() {
    let world = World::new();
    world.land(&world.propose("a", "1"));
    world.cs("", &["recover", "../shop.git", "-m", "<script>alert(\"x\")</script>\u{202e}"]).ok();
    let html = world.cs("", &["report", "--html"]).ok();
    assert!(html.contains("&lt;script&gt;alert(&quot;x&quot;)&lt;/script&gt;&lt;U+202E&gt;"), "{html}");
    assert!(html.contains("<td>bob</td><td>human</td><td>software</td><td>1</td><td><svg"));
    assert!(!html.contains("<script") && !html.contains("style"));
}
