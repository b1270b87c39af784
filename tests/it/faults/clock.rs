//! The server's clock steps, under faketime, while the clients' clocks stay right.

use crate::harness::World;

impl World {
    /// From now on the server's side of each push runs with this setting of faketime's.
    pub(super) fn set_servers_clock(&self, setting: &str) {
        self.sh(&format!("git config remote.origin.receivepack \"faketime -f '{setting}' git-receive-pack\"")).ok();
    }
}

#[test]
fn an_approval_that_a_step_forward_expired_stays_dead_when_the_clock_comes_back() {
    let world = World::new();
    if !world.has("faketime") {
        return;
    }
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    world.set_servers_clock("+9h");
    world.push("HEAD:main").refused("expired");
    world.set_servers_clock("+0");
    world.push("HEAD:main").refused("expired");
    world.land(&id);
    world.assert_sound("work", &[]);
}

#[test]
fn a_step_back_lengthens_no_approval_and_work_goes_on() {
    let world = World::new();
    if !world.has("faketime") {
        return;
    }
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();
    world.set_servers_clock("-3h");
    world.push("HEAD:main").refused("expired");
    world.land(&id);
    // A step as small as NTP makes costs nobody a signature.
    let id = world.propose("b", "2");
    world.approve("bob", &id).ok();
    world.set_servers_clock("-181m");
    world.promote(&id).ok();
    world.set_servers_clock("+0");
    world.land(&world.propose("c", "3"));
    world.assert_sound("work", &[]);
}

#[test]
fn a_clock_that_was_years_out_either_way_holds_nothing_up_once_it_is_right() {
    let world = World::new();
    if !world.has("faketime") {
        return;
    }
    for step in ["+10y", "-10y"] {
        world.propose(&format!("before{step}"), "1");
        world.set_servers_clock(step);
        world.commit(&format!("during{step}"), "1");
        assert!(world.cs("helper", &["request"]).refused("expired").contains("the gate's clock says"));
        world.push("HEAD:main").refused("no-receipt");
        world.set_servers_clock("+0");
        world.land(&world.propose(&format!("after{step}"), "1"));
    }
    world.assert_sound("work", &[]);
}
