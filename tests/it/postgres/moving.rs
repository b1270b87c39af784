//! From SQLite to PostgreSQL.

use countersign::gate::Gate;
use countersign::ledger::database::{Database, Sqlite, Value};
use serde_json::json;

use super::{OWN_GATE, contents, fill, init, ungated};
use crate::harness::postgres::{self, Ledger, Scratch, connect};
use crate::harness::{MAIN, Run, World};

fn move_gate(world: &World, folder: &str, url: &str) -> Run {
    world.cs("", &["move-gate", "--gate", &format!("../{folder}"), "--to", url])
}

#[test]
fn a_gate_moves_with_its_chain_and_the_old_ledger_takes_no_more() {
    let Some(world) = ungated() else { return };
    init(&world, "shop", &[]).ok();
    let id = fill(&world);
    world.cs("", &["verify"]).ok();
    let (old, opened_earlier) = (world.ledger(OWN_GATE), Gate::open(&world.path(OWN_GATE)).unwrap());
    let before = contents(&*old);
    move_gate(&world, OWN_GATE, world.database_url()).ok();
    assert_eq!(contents(&*connect(world.database_url()).unwrap())[..2], before[..2]);

    assert!(opened_earlier.store().write().err().unwrap().to_string().contains("it has moved"));
    // As a hook of an earlier release would, which does not look at the version again.
    for write in ["INSERT INTO entries VALUES ('', 1, '', '')", "UPDATE records SET value = ''", "DELETE FROM blobs"] {
        assert!(old.execute(write, &[]).unwrap_err().to_string().contains("it has moved"), "{write}");
    }
    world.promote(&id).ok();
    world.start_over();
    world.commit("denied", "1");
    world.cs("helper", &["request"]).refused("denied");
    world.cs("", &["verify", "--fresh"]).ok();
    world.cs("", &["doctor", "--gate", world.database_url()]).ok();
    assert_eq!(contents(&*old), before);

    world
        .sh("cp -r ../shop.git ../copy.git; git push -q ../copy.git HEAD:refs/heads/topic")
        .refused("wrong-repository");
    move_gate(&world, OWN_GATE, world.database_url()).ok();
    move_gate(&world, OWN_GATE, &Scratch::new().url).fails(2, "already in postgres://");
}

#[test]
fn a_move_that_fails_changes_nothing_and_one_that_is_cut_short_is_finished_by_repeating_it() {
    let Some(world) = ungated() else { return };
    init(&world, "shop", &[]).ok();
    let taken = Scratch::new();
    world.sh("git init -q --bare -b main ../till.git").ok();
    init(&world, "till", &["--gate", &taken.url]).ok();
    move_gate(&world, OWN_GATE, &taken.url).fails(2, "already holds a gate");
    move_gate(&world, OWN_GATE, &format!("{}_absent", taken.url)).fails(3, "does not exist");
    let id = fill(&world);

    // Sealed, and then the copy fails to commit.
    drop(countersign::ledger::Store::connect(
        &countersign::ledger::database::Address::parse(world.database_url()).unwrap(),
        true,
    ));
    let target = connect(world.database_url()).unwrap();
    target.execute("ALTER TABLE entries ADD CONSTRAINT fault UNIQUE (repository) INITIALLY DEFERRED", &[]).unwrap();
    move_gate(&world, OWN_GATE, world.database_url()).fails(3, "fault");
    assert!(world.push("HEAD:main").refused("unavailable").contains("repeat `countersign move-gate`"));
    target.execute("ALTER TABLE entries DROP CONSTRAINT fault", &[]).unwrap();
    move_gate(&world, OWN_GATE, world.database_url()).ok();

    // Committed, and the folder does not yet say so.
    std::fs::remove_file(world.path(OWN_GATE).join("ledger.url")).unwrap();
    world.push("HEAD:main").refused("unavailable");
    move_gate(&world, OWN_GATE, world.database_url()).ok();
    world.promote(&id).ok();
    world.cs("", &["verify"]).ok();
}

#[test]
fn a_gate_on_a_forge_moves_with_the_deliveries_that_were_waiting() {
    Ledger::only_sqlite();
    if !postgres::is_installed() {
        return;
    }
    let world = World::on_github(MAIN, &[], &[]);
    let id = world.propose("a", "1");
    move_gate(&world, "gate", world.database_url()).fails(2, "stop it first");
    world.listener().kill();
    let repository = contents(&*world.ledger("gate"))[0][0][0].clone().text();
    let subject = json!({"about": "pull", "number": 1, "head": null, "source": null, "pushed": true});
    let notice =
        json!({"repository": repository, "sender": crate::harness::github::account("bob"), "subject": subject});
    let waiting = Sqlite::open(&world.path("gate/deliveries.sqlite")).unwrap();
    waiting.query("INSERT INTO deliveries (notice) VALUES ($1)", &[Value::from(&*notice.to_string())]).unwrap();

    move_gate(&world, "gate", world.database_url()).ok();
    assert_eq!(world.ledger("gate").query("SELECT id FROM deliveries", &[]).unwrap().len(), 1);
    world.listener().restart();
    let again = world.request_of(1).unwrap();
    assert_ne!(again, id);
    world.approve("bob", &again).refused("self-approval");
    world.cs("carol", &["approve", &again, "--yes", "--promote"]).ok();
    world.cs("", &["verify"]).ok();
}
