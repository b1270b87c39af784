//! git-http-backend behind a web server.

use super::{the_pusher_cannot_approve, world_on};
use crate::harness::listener::http;
use crate::harness::servers::Kind;

#[test]
fn the_user_that_the_web_server_authenticated_cannot_approve() {
    let Some(world) = world_on(Kind::Lighttpd) else { return };
    the_pusher_cannot_approve(&world, "carol", "git:carol");
}

#[test]
fn a_gate_inside_the_repository_is_not_served() {
    let Some(world) = world_on(Kind::Lighttpd) else { return };
    let header = world.sh("git config http.extraHeader").ok();
    let status = |file: &str| {
        assert!(world.repository().path.join(file).is_file());
        http(&format!("{}/{file}", world.repository().url), &[header.split_once(": ").unwrap()], b"").unwrap().0
    };
    assert_eq!(["HEAD", "countersign/gate_key", "countersign/ledger.sqlite"].map(status), [200, 404, 404]);
}

#[test]
fn a_request_too_large_for_one_post_lands() {
    let Some(world) = world_on(Kind::Lighttpd) else { return };
    world.sh("head -c 3000000 /dev/urandom > noise && git add noise && git commit -qm Noise").ok();
    world.land(&world.request("helper", &[]));
    assert_eq!(world.main(), world.sh("git rev-parse HEAD").ok());
}
