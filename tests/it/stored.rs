//! What earlier releases stored still opens whole: the gate, its hooks, and a clone's pin and replica.

use countersign::gate::{Gate, Push, Setup, Update};
use countersign::git::Repo;
use countersign::judge::{State, Ticket};

use crate::harness::{BINARY, World};

/// Where the gate was when it was packed.
const HOME: &str = "/tmp/example/shop.git";

/// The gate in `fixtures/format-1.tar.gz`, told of its new path, with the hooks that its release wrote running this one.
pub fn format_1() -> World {
    let world = World::ungated("");
    world
        .sh(&format!(
            "cd .. && rm -rf keys shop.git work && tar -xzf '{}/fixtures/format-1.tar.gz' --no-same-owner
             sed -i 's|/tmp/example/bin/countersign|{BINARY}|' shop.git/hooks/*",
            env!("CARGO_MANIFEST_DIR")
        ))
        .ok();
    let repo = Repo::open(&world.path("shop.git")).unwrap();
    let moved = Setup { moved_from: Some(HOME.into()), ..Setup::default() };
    Gate::of(&repo).unwrap().enrol(&repo, &moved, &jiff::Timestamp::now).unwrap();
    world
}

#[test]
fn a_gate_of_format_1_verifies_keeps_its_denial_and_takes_a_new_approved_change() {
    let world = format_1();
    for flags in [&["verify", "--json"][..], &["verify", "--json", "--fresh"]] {
        let verified = world.cs("", flags).json();
        assert_eq!((&verified["landings"], &verified["first_use"]), (&2.into(), &false.into()));
    }
    let counts = ["request", "approve", "deny", "policy", "refused"].map(|kind| world.entries(kind).len());
    assert_eq!(counts, [5, 3, 1, 1, 1]);
    let first = world.entries("request")[0]["id"].as_str().unwrap().to_owned();
    assert!(world.cs("", &["show", &first]).ok().contains("all tests pass"));

    world.start_over();
    world.commit("password", "hunter2\n");
    world.cs("helper", &["request"]).refused("denied");
    // Only the second policy knows carol.
    let id = world.propose("new", "1");
    world.cs("carol", &["approve", &id, "--yes", "--next", "--promote"]).ok();
    assert_eq!(world.main(), world.sh("git rev-parse HEAD").ok());
    assert_eq!(world.cs("", &["verify", "--json"]).json()["landings"], 3);
}

#[test]
fn an_approval_that_format_1_stored_lands_while_it_is_fresh() {
    let world = format_1();
    let repo = Repo::open(&world.path("shop.git")).unwrap();
    let gate = Gate::of(&repo).unwrap();
    let book = gate.book(&repo).unwrap();
    let (then, lane) = (book.header().at, book.lane(&"refs/heads/main".parse().unwrap()).unwrap());
    let states = || {
        let book = gate.book(&repo).unwrap();
        let state = |ticket: Ticket| book.standing(&ticket, then).unwrap().state;
        lane.open.iter().map(|open| state(book.ticket(&open.id).unwrap())).collect::<Vec<_>>()
    };
    assert_eq!(states(), [State::Approved, State::Pending]);
    let of = &lane.queue[0].of;
    let updates = vec![Update { name: of.name.clone(), old: of.old.clone(), new: of.new.clone() }];
    let push = Push { updates, pusher: Vec::new(), arrivals: Vec::new() };
    gate.before_push(&repo, &push, &|| then).unwrap();
    world.sh(&format!("git -C ../shop.git update-ref refs/heads/main {}", of.new)).ok();
    gate.after_push(&repo, &push, &|| then).unwrap();
    assert_eq!(states(), [State::Landed, State::Pending]);
    assert_eq!(world.cs("", &["verify", "--json"]).json()["landings"], 3);
}
