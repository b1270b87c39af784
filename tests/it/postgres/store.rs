//! What the gate relies on in a database, on both.

use countersign::gate::Gate;
use countersign::ledger::database::{Access, Value};
use countersign::ledger::schema::{STEPS, migrate};
use countersign::ledger::{Record, Rows, Store};
use serde::{Deserialize, Serialize};

use super::{OWN_GATE, contents, fill, on_both};
use crate::harness::World;
use crate::harness::postgres::Ledger;

#[derive(Clone, Serialize, Deserialize)]
struct Count(u64);

impl Record for Count {
    const KIND: &str = "count";
}

fn open(world: &World) -> Gate {
    Gate::open(&world.path(OWN_GATE)).unwrap()
}

fn count(gate: &Gate, key: &str) -> u64 {
    Rows::new(Some(gate.store()), "test").get::<Count>(key).unwrap().map_or(0, |count| count.0)
}

fn raise(gate: &Gate, key: &str) {
    let (transaction, rows) = (gate.store().write().unwrap(), Rows::new(Some(gate.store()), "test"));
    rows.put(key, Count(count(gate, key) + 1));
    rows.save().unwrap();
    transaction.commit().unwrap();
}

#[test]
fn keys_are_found_by_their_bytes_whatever_the_locale() {
    on_both(|| {
        let world = World::new();
        let gate = open(&world);
        ["A/x", "a", "a-b", "a/", "a/B", "a/é", "a/\u{10fffe}", "a0", "á/x"].iter().for_each(|key| raise(&gate, key));
        // As long as that of a ref with the longest name that is promised, and with nothing to compress.
        raise(&gate, &std::iter::repeat_with(fastrand::alphanumeric).take(2640).collect::<String>());
        let rows = Rows::new(Some(gate.store()), "test");
        assert_eq!(rows.keys::<Count>("a/").unwrap(), ["a/", "a/B", "a/é", "a/\u{10fffe}"]);
        assert_eq!((rows.keys::<Count>("a\0").unwrap().len(), count(&gate, "a\0")), (0, 0));
    });
}

#[test]
fn a_list_of_keys_shows_each_change_before_and_after_it_is_saved() {
    on_both(|| {
        let world = World::new();
        let gate = open(&world);
        raise(&gate, "old");
        let (_transaction, rows) = (gate.store().write().unwrap(), Rows::new(Some(gate.store()), "test"));
        assert_eq!(rows.keys::<Count>("").unwrap(), ["old"]);
        rows.put("new", Count(1));
        rows.remove::<Count>("old");
        assert_eq!(rows.keys::<Count>("").unwrap(), ["new"]);
        rows.save().unwrap();
        assert_eq!(rows.keys::<Count>("").unwrap(), ["new"]);
    });
}

#[test]
fn writers_take_turns_and_a_reader_sees_one_moment() {
    on_both(|| {
        let world = World::new();
        let (reader, folder) = (open(&world), world.path(OWN_GATE));
        let steady = reader.store().read().unwrap();
        assert_eq!(count(&reader, ""), 0);
        std::thread::scope(|scope| {
            for gate in (0..4).map(|_| Gate::open(&folder).unwrap()) {
                scope.spawn(move || (0..25).for_each(|_| raise(&gate, "")));
            }
        });
        assert_eq!(count(&reader, ""), 0);
        drop(steady);
        assert_eq!(count(&reader, ""), 100);
    });
}

#[test]
fn work_is_claimed_by_one_at_a_time() {
    on_both(|| {
        let world = World::new();
        let (one, other) = (open(&world), open(&world));
        let is_free = |work| other.store().try_claim(work).unwrap().is_some();
        let claim = one.store().claim("this").unwrap();
        assert_eq!([is_free("this"), is_free("that")], [false, true]);
        drop(claim);
        assert!(is_free("this"));
    });
}

#[test]
fn a_commit_waits_for_the_disk_and_never_hides_a_failure() {
    Ledger::Postgres.test(|| {
        let world = World::new();
        let database = world.ledger(OWN_GATE);
        assert_eq!(database.query("SHOW synchronous_commit", &[]).unwrap(), [[Value::from("on")]]);
        let transaction = database.transaction(Access::Write).unwrap();
        database.execute("INSERT INTO entries SELECT * FROM entries", &[]).unwrap_err();
        transaction.commit().unwrap_err();
    });
}

#[test]
fn a_copy_into_sqlite_has_every_row() {
    on_both(|| {
        let world = World::new();
        fill(&world);
        let gate = open(&world);
        (0..250).for_each(|key| raise(&gate, &key.to_string()));
        std::fs::create_dir(world.path("copy")).unwrap();
        let copy = Store::create(&world.path("copy/ledger.sqlite")).unwrap();
        gate.store().copy_into(&copy).unwrap();
        assert_eq!(contents(&*world.ledger("copy")), contents(&*world.ledger(OWN_GATE)));
        assert!(gate.store().copy_into(&copy).unwrap_err().to_string().contains("already holds a gate"));
    });
}

#[test]
fn a_filled_ledger_takes_new_steps_whole_or_not_at_all_and_this_release_then_refuses_it() {
    on_both(|| {
        let world = World::new();
        let id = fill(&world);
        let (database, opened_earlier) = (world.ledger(OWN_GATE), open(&world));
        let (before, main) = (contents(&*database), world.main());
        let next = [
            "ALTER TABLE entries ADD COLUMN size INTEGER NOT NULL DEFAULT 0",
            "UPDATE entries SET size = length(line); CREATE INDEX entries_by_size ON entries (size)",
        ];
        migrate(&*database, &[STEPS, &next, &["DROP TABLE absent"]].concat(), false).unwrap_err();
        drop(database);
        assert_eq!(world.ledger(OWN_GATE).version().unwrap(), STEPS.len() as i64);
        world.land(&id);

        let (landed, steps) = (contents(&*world.ledger(OWN_GATE)), [STEPS, &next].concat());
        assert!(landed[0].starts_with(&before[0]) && world.main() != main);
        std::thread::scope(|scope| {
            for database in (0..4).map(|_| world.ledger(OWN_GATE)) {
                let steps = &steps;
                scope.spawn(move || migrate(&*database, steps, false).unwrap());
            }
        });
        let database = world.ledger(OWN_GATE);
        assert_eq!(contents(&*database), landed);
        assert_eq!(database.query("SELECT seq FROM entries WHERE size > 0", &[]).unwrap().len(), landed[0].len());

        let newer = format!("it has schema {}, and this release reads {}: upgrade", steps.len(), STEPS.len());
        assert!(world.push("HEAD:refs/heads/topic").refused("unavailable").contains(&newer));
        world.cs("", &["init", "../shop.git"]).fails(3, &newer);
        assert!(opened_earlier.store().write().err().unwrap().to_string().contains(&newer));
    });
}
