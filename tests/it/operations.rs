//! What an admin does to a running gate: backup, restore, and a change of its key.

mod backup;
mod groups;
mod revocations;
mod rotation;

use crate::harness::{MAIN, Run, World};

const GATE: &str = "../shop.git/countersign";

impl World {
    fn rotate(&self, flags: &[&str]) -> String {
        self.cs("", &[&["rotate-key", "../shop.git", "--json"], flags].concat()).json()["new"].as_str().unwrap().into()
    }

    fn back_up(&self) -> Run {
        self.cs("", &["backup", "../shop.git", "--to", "../backup", "--json"])
    }

    fn restore(&self) {
        self.sh(&format!("rm -rf {GATE} && cp -a ../backup {GATE}")).ok();
    }

    /// shop.git and depot.git under the gate `gate`, with the clones `work` and `depot`.
    fn with_two_repositories() -> Self {
        let world = Self::ungated("");
        std::fs::write(world.path("policy.toml"), world.policy(MAIN)).unwrap();
        let init = ["init", "../shop.git", "--policy", "../policy.toml", "--remote", "example.com/shop"];
        world.cs("", &[&init[..], &world.gate_flags("../gate")].concat()).ok();
        world.add_repository("depot");
        world
    }

    fn add_repository(&self, name: &str) {
        self.sh(&format!(
            "cd ..; git init -q --bare -b main {name}.git; git -C {name}.git fetch -q ../shop.git main:main
             countersign init {name}.git --gate gate --remote example.com/{name}
             git clone -q {name}.git; cd {name}; countersign list"
        ))
        .ok();
    }
}
