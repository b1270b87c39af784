//! The database is lost, and comes back.

use serde_json::json;

use super::{init, ungated};
use crate::harness::listener::deliver;
use crate::harness::postgres::{Cluster, Ledger};
use crate::harness::{MAIN, World, eventually};

#[test]
fn a_push_that_loses_the_database_is_refused_or_is_recorded_later() {
    let Some(world) = ungated() else { return };
    let cluster = Cluster::new();
    init(&world, "shop", &["--gate", &cluster.create("gate")]).ok();
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    let before = world.main();

    // The hook has judged the push, and is held where it writes its claim.
    let (mut holder, mut watcher) = (cluster.admin("gate"), cluster.admin("gate"));
    holder.batch_execute("BEGIN; LOCK entries IN SHARE MODE").unwrap();
    let refusal = std::thread::scope(|scope| {
        let push = scope.spawn(|| world.push("HEAD:main"));
        eventually(|| watcher.query("SELECT FROM pg_locks WHERE NOT granted", &[]).unwrap().pop());
        cluster.crash();
        push.join().unwrap().refused("unavailable")
    });
    assert!(refusal.contains("postgres://127.0.0.1") && !refusal.contains(&cluster.password), "{refusal}");
    world.push("HEAD:refs/heads/topic").refused("unavailable");
    assert!(world.cs("", &["doctor", "../shop.git"]).out.contains("see that the database is up"));
    cluster.start();
    assert_eq!((world.main(), world.state(&id)), (before.clone(), "approved".to_owned()));

    // The claim is acknowledged, and the database goes before the ref moves.
    world.script("shop.git/hooks/update", "touch ../claimed; until [ -e ../crashed ]; do sleep 0.01; done");
    let push = std::thread::scope(|scope| {
        let push = scope.spawn(|| world.push("HEAD:main"));
        eventually(|| world.path("claimed").exists().then_some(()));
        cluster.crash();
        std::fs::write(world.path("crashed"), "").unwrap();
        push.join().unwrap()
    });
    assert!(push.err.contains("cannot use the ledger") && world.main() != before, "{push:?}");
    cluster.start();
    world.land(&world.propose("b", "1"));
    assert_eq!(["landed", "unapproved-move"].map(|kind| world.entries(kind).len()), [2, 0]);
    world.cs("", &["verify"]).ok();
}

#[test]
fn a_database_that_has_lost_its_last_commits_stops_the_gate_until_recover() {
    let Some(world) = ungated() else { return };
    let (cluster, url) = (Cluster::shared(), world.database_url());
    init(&world, "shop", &["--gate", url, "--node", "../node"]).ok();
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    let name = url.rsplit('/').next().unwrap();
    cluster.sql("postgres", &format!("CREATE DATABASE {name}_standby OWNER gate TEMPLATE {name}"));
    world.cs("bob", &["revoke", &id]).ok();

    std::fs::write(world.path("node/ledger.url"), format!("{url}_standby")).unwrap();
    world.push("HEAD:main").refused("restored");
    world.cs("", &["recover", "../shop.git", "-m", "Failed over"]).ok();
    world.push("HEAD:main").refused("stale-head");
    world.land(&id);
}

#[test]
fn a_listener_carries_on_when_the_database_is_back() {
    Ledger::only_sqlite();
    let Some(cluster) = crate::harness::postgres::is_installed().then(Cluster::new) else { return };
    let world = World::on_github(MAIN, &["--apply-rules", "--require-check", "ci"], &[]);
    let listener = world.listener();
    listener.kill();
    world.cs("", &["move-gate", "--gate", "../gate", "--to", &cluster.create("gate")]).ok();
    listener.restart();
    let (id, pid, before) = (world.propose("a", "1"), listener.pid(), world.main());
    world.approve("bob", &id).ok();
    world.settle();

    cluster.crash();
    world.github().state().ci_otherwise = Some("success");
    let passed = json!({"action": "completed", "check_run": {}, "repository": world.github().state().repository()});
    assert_eq!(deliver(&listener.url, passed.to_string().as_bytes()), Some(503));
    assert_eq!(listener.get("/healthz").unwrap().0, 503);
    world.cs("", &["list"]).fails(3, "");
    assert_eq!(world.main(), before);

    // No delivery tells it that CI has passed.
    cluster.start();
    assert_eq!(listener.get("/healthz").unwrap().0, 200);
    eventually(|| (world.main() != before).then_some(()));
    world.land(&world.propose("b", "1"));
    assert_eq!((world.state(&id).as_str(), listener.pid()), ("landed", pid));
    // Connections that ended while they were idle fail nobody.
    cluster.sql("postgres", "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'gate'");
    assert_eq!(listener.get("/healthz").unwrap().0, 200);
    assert!(!listener.log().contains(&cluster.password));
    world.cs("", &["verify"]).ok();
}
