//! A GitHub that drops, repeats, reorders, fails, hangs and rations.

use crate::harness::github::{Fault, Mail};
use crate::harness::listener::eventually;
use crate::harness::{MAIN, World};

#[test]
fn with_every_delivery_lost_the_timer_finds_each_page_of_pull_requests() {
    let world = World::on_github(MAIN, &[], &["--reconcile", "1s"]);
    world.github().state().mail = Mail::Drop;
    let open = |count: usize| {
        let listed = || world.cs("", &["list", "--json"]).json().as_array().unwrap().len();
        eventually("the requests match the pull requests", || (listed() == count).then_some(()));
    };
    for index in 0..5 {
        world.start_over();
        world.commit(&format!("file-{index}"), "1");
        world.open_pull("helper", |_| {});
    }
    open(5);
    world.github().state().pulls[1].closed = true;
    open(4);
}

#[test]
fn deliveries_that_come_again_and_in_any_order_change_nothing() {
    let world = World::on_github(MAIN, &[], &[]);
    world.github().state().mail = Mail::Hold;
    world.commit("a", "1");
    let number = world.open_pull("helper", |_| {});
    let head = world.commit("a", "2");
    world.push_as("helper", "refs/heads/topic-1");
    world.github().state().change(number, "helper", "closed", |pull| pull.closed = true);
    world.github().state().change(number, "helper", "reopened", |pull| pull.closed = false);
    let (mut all, mut rng) = (Vec::new(), fastrand::Rng::with_seed(4));
    let mut replay = || {
        all.append(&mut world.github().state().outbox);
        let mut twice = [all.clone(), all.clone()].concat();
        rng.shuffle(&mut twice);
        for event in twice {
            assert_eq!(
                crate::harness::listener::deliver(&world.listener().url, event.to_string().as_bytes()),
                Some(202)
            );
            world.settle();
        }
    };
    replay();
    let id = world.request_of(number).unwrap();
    world.land(&id);
    replay();
    assert_eq!(world.main(), head);
    let kinds = ["request", "closed", "claim", "landed", "unapproved-move"];
    assert_eq!(kinds.map(|kind| world.entries(kind).len()), [1, 0, 1, 1, 0]);
}

#[test]
fn a_push_that_times_out_after_it_was_applied_is_read_back_as_landed() {
    let world = World::on_github(MAIN, &[], &["--forge-timeout", "1s"]);
    let id = world.propose("a", "1");
    world.github().state().mail = Mail::Drop;
    world.github().state().faults.push(("POST /acme/shop.git/git-receive-pack", Fault::Timeout));
    world.approve("bob", &id).ok();
    world.settle();
    assert!(world.github().state().faults.is_empty());
    assert_eq!(world.state(&id), "landed");
    assert_eq!(["claim", "landed", "unapproved-move"].map(|kind| world.entries(kind).len()), [1, 1, 0]);
}

#[test]
fn a_failure_of_any_one_call_delays_a_landing_and_skips_no_check() {
    let world = World::on_github(MAIN, &["--apply-rules", "--require-check", "ci"], &[]);
    let calls =
        ["/installation/repositories", "/info/refs", "/pulls/", "/activity", "POST /api/v3/repos/acme/shop/check-runs"];
    world.github().state().faults = calls.map(|call| (call, Fault::Error)).into();
    let id = world.propose("a", "1");
    world.github().state().faults = ["/rules/", "/status", "/git-receive-pack"].map(|call| (call, Fault::Error)).into();
    world.approve("bob", &id).ok();
    world.settle();
    assert!(world.github().state().faults.is_empty());
    assert_eq!(world.entries("claim").len(), 0, "rules that cannot be read are not taken for no rules");

    let head = world.sh("git rev-parse HEAD").ok();
    world.github().state().faults.push(("/git-receive-pack", Fault::Error));
    world.github().state().tokens.clear();
    world.github().state().finish_ci(&head, "success");
    world.settle();
    assert_eq!((world.main(), world.state(&id)), (head, "landed".into()));
    assert!(!world.listener().log().contains("ghs_"), "a token is in the log");
}

#[test]
fn no_call_is_made_while_a_rate_limit_holds_and_an_objection_does_not_wait_for_it() {
    let world = World::on_github(MAIN, &[], &[]);
    let denied = world.propose("a", "1");
    world.github().state().faults.push(("/installation/repositories", Fault::RateLimit(6)));
    world.start_over();
    world.commit("b", "1");
    let number = world.open_pull("helper", |_| {});
    eventually("the limit is met", || (world.listener().metric("repositories_failing") == 1).then_some(()));
    world.approve("bob", &denied).ok();
    world.cs("carol", &["deny", &denied, "-m", "no"]).ok();
    world.land(&world.request_of(number).unwrap());
    assert_eq!(world.github().state().calls_while_limited, 0);
}

#[test]
fn a_lock_left_by_a_killed_fetch_does_not_stop_the_next() {
    let world = World::on_github(MAIN, &[], &[]);
    world.sh("cd ../gate/mirrors/*.git && touch refs/heads/main.lock").ok();
    let id = world.propose("a", "1");
    world.land(&id);
}
