//! A hook killed at each of its writes in turn: the moments that random kills are too coarse to find.

use super::acknowledged;
use crate::harness::postgres::Ledger;
use crate::harness::{HOOK_BINARY, World};

impl World {
    /// Does `work` with `prefix` before the program in one hook.
    pub(super) fn with_hook_under<T>(&self, hook: &str, prefix: &str, work: impl FnOnce() -> T) -> T {
        let (path, aside) = (format!("shop.git/hooks/{hook}"), self.path("hook"));
        std::fs::rename(self.path(&path), &aside).unwrap();
        self.script(&path, &format!("exec {prefix} '{HOOK_BINARY}' hook:{hook}"));
        let done = work();
        std::fs::rename(aside, self.path(&path)).unwrap();
        done
    }
}

#[test]
fn a_landing_survives_either_hook_being_killed_at_any_write() {
    Ledger::only_sqlite();
    let (world, mut n) = (World::new(), 0);
    for hook in ["pre-receive", "post-receive"] {
        let kills = world.at_each_write(|killing| {
            n += 1;
            let id = world.propose(&format!("file{n}"), "1");
            world.approve("bob", &id).ok();
            drop(world.with_hook_under(hook, killing, || world.push("HEAD:main")));
            world.promote(&id).ok();
        });
        let Some(kills) = kills else { return };
        assert!(kills > 0, "{hook} was never killed");
    }
    world.assert_sound("work", &[]);
    assert_eq!(world.entries("landed").len(), n);
}

#[test]
fn a_request_whose_hook_is_killed_at_any_write_is_taken_up_and_leaves_no_ref_behind() {
    let (world, mut said, mut n) = (World::new(), Vec::new(), 0);
    let kills = world.at_each_write(|killing| {
        n += 1;
        world.start_over();
        world.commit("a", &n.to_string());
        let first = world.with_hook_under("post-receive", killing, || world.cs("helper", &["request", "--json"]));
        let again = world.cs("helper", &["request", "--json"]);
        said.extend([&first, &again].into_iter().filter_map(acknowledged));
        again.ok();
        for open in world.cs("", &["list", "--json"]).json().as_array().unwrap() {
            world.cs("helper", &["withdraw", open["id"].as_str().unwrap()]).ok();
        }
    });
    let Some(kills) = kills else { return };
    assert!(kills > 3);
    world.assert_sound("work", &said);
    assert_eq!(world.head("refs/countersign/inbox refs/countersign/requests"), "");
}
