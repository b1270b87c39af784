//! OpenSSH with git-shell, and each way in which it can say who pushed.

use super::{the_pusher_cannot_approve, world_on};
use crate::harness::World;
use crate::harness::servers::Kind;
use crate::harness::servers::sshd::GitShell;

/// Lets `key`, a file in the world, into the account that everyone shares, by `line` in its authorized keys.
fn let_in(world: &World, login: &str, key: &str, line: &str) {
    world.server().sh(&format!("echo '{line}' >> keys/git.pub")).ok();
    GitShell::shared().0.add_login(login, "git", &world.path(key));
}

fn carols_key(world: &World) -> String {
    world.sh("ssh-keygen -lf ../keys/carol.pub | cut -d' ' -f2").ok()
}

#[test]
fn the_unix_account_that_pushed_cannot_approve_and_has_no_shell() {
    let Some(world) = world_on(Kind::Sshd) else { return };
    the_pusher_cannot_approve(&world, "carol", "git:carol");
    let port = GitShell::shared().0.port;
    world.sh(&format!("$(git config core.sshCommand) -p {port} 127.0.0.1 id")).fails(128, "unrecognized command");
}

#[test]
fn on_a_shared_account_the_pusher_is_known_by_her_key() {
    let Some(world) = world_on(Kind::Sshd) else { return };
    let_in(&world, "by-key", "keys/carol", &format!("restrict {}", world.public_key("carol")));
    the_pusher_cannot_approve(&world, "by-key", &carols_key(&world));
}

#[test]
fn on_a_shared_account_the_pusher_is_known_by_the_key_in_her_certificate() {
    let Some(world) = world_on(Kind::Sshd) else { return };
    world.keygen("authority", "-t ed25519");
    // A copy, so that she does not sign her receipts with the certificate.
    world
        .sh("cp -p ../keys/carol ../keys/carol.pub ..; ssh-keygen -q -s ../keys/authority -I c -n git ../carol.pub")
        .ok();
    let_in(&world, "by-certificate", "carol", &format!("cert-authority {}", world.public_key("authority")));
    the_pusher_cannot_approve(&world, "by-certificate", &carols_key(&world));
}

#[test]
fn on_a_shared_account_a_key_that_the_policy_lacks_is_known_by_its_label() {
    let Some(world) = world_on(Kind::Sshd) else { return };
    world.keygen("laptop", "-t ed25519");
    let line = format!("restrict,environment=\"COUNTERSIGN_PUSHER=carol\" {}", world.public_key("laptop"));
    let_in(&world, "by-label", "keys/laptop", &line);
    the_pusher_cannot_approve(&world, "by-label", "git:carol");
}
