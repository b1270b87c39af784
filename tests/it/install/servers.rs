//! What each server does in its own way. The law cases run on them all from `laws.rs`.

mod gitea;
mod gitlab;
mod gitolite;
mod lighttpd;
mod sshd;

use crate::harness::servers::Kind;
use crate::harness::{Entry, World};

/// `None` if the server is not installed.
fn world_on(kind: Kind) -> Option<World> {
    kind.is_installed().then(|| Entry::Server(kind).run(World::new))
}

/// carol, logged in as `login`, pushes a commit that does not name her. The server must name her as `account`.
#[track_caller]
fn the_pusher_cannot_approve(world: &World, login: &str, account: &str) {
    world.start_over();
    let commit = world.commit("pushed", login);
    world.sh_as(login, &format!("git push -q origin HEAD:refs/heads/topic-{commit}")).ok();
    let id = world.request("helper", &[]);
    let said = world.approve("carol", &id).refused("self-approval");
    assert!(said.contains(&format!("carol is its pusher ({account})")), "{said}");
    world.land(&id);
}
