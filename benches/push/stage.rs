//! One repository on four servers: with the gate, with no hook, with hooks that do nothing, and with the shell hook.

use std::path::Path;

use countersign::gate::{Gate, RestoreCheck, Setup};
use countersign::git::Repo;
use jiff::{SignedDuration, Timestamp};
use ssh_key::PrivateKey;

use super::harness::{BINARY, MAIN, Run, World};
use super::history::{History, crowd};
use super::timing::Times;

pub struct Scenario {
    pub name: &'static str,
    /// For `git init`.
    pub flags: &'static str,
    /// Whom the server says that it authenticated, if anyone.
    pub pusher: &'static str,
    /// In the ledger before the first round.
    pub promotes: usize,
    /// These four are beside those of the smallest gate.
    pub principals: usize,
    pub rules: usize,
    pub repositories: usize,
    pub refs: usize,
}

pub struct Stage {
    pub name: &'static str,
    pub refs: usize,
    pub times: Times,
    round: usize,
    world: World,
}

impl Stage {
    /// `program` is the installed one.
    pub fn new(scenario: &Scenario, program: &Path, shell_hook: &Path) -> Self {
        let mut world = World::ungated(scenario.flags);
        world.env.push(("COUNTERSIGN_PUSHER".into(), scenario.pusher.into()));
        world.gate(&(world.policy(MAIN) + &crowd(scenario.principals, scenario.rules)));
        Run::of(world.command(program.to_str().unwrap()).args(["init", "../shop.git"])).ok();
        enrol_others(&world, scenario.repositories);
        let key = |name| (name, PrivateKey::from_openssh(world.read(&format!("keys/{name}"))).unwrap());
        History::of(world.path("shop.git"), ["helper", "bob", "carol"].map(key), SignedDuration::ZERO)
            .grow_to(scenario.promotes);
        if scenario.refs > 0 {
            let head = world.main();
            let refs: String = (0..scenario.refs).map(|n| format!("{head} refs/pull/{n:06}/head\n")).collect();
            std::fs::write(world.path("shop.git/packed-refs"), refs).unwrap();
            world.sh("git -C ../shop.git pack-refs --all").ok();
        }
        world.start_over();
        let copies = format!(
            "for copy in plain empty shell; do
               mkdir ../$copy.git && tar -C ../shop.git --exclude ./hooks --exclude ./countersign -c . | tar -C ../$copy.git -x
               git remote add $copy ../$copy.git
             done
             mkdir ../empty.git/hooks
             for hook in pre post; do echo '#!/bin/true' > ../empty.git/hooks/$hook-receive; done
             chmod +x ../empty.git/hooks/*
             install -D {} ../shell.git/hooks/pre-receive
             echo bob $(cat ../keys/bob.pub) > ../shell.git/allowed_signers
             git -C ../shell.git config receive.advertisePushOptions true",
            shell_hook.display()
        );
        world.sh(&copies).ok();
        Self { name: scenario.name, refs: scenario.refs, times: Times::default(), round: 0, world }
    }

    /// One change goes to a topic branch and then to main, on each server. Some are traced instead of timed.
    pub fn play(&mut self) {
        self.round += 1;
        let round = self.round;
        // Beside 100,000 refs, only the trace shows the hooks above the noise.
        let is_traced = if self.refs > 0 { !round.is_multiple_of(5) } else { round.is_multiple_of(3) };
        let Self { world, times, .. } = self;
        let (old, new) =
            (world.main(), world.commit(&format!("src/file{}", round % 7), &format!("{round}\n").repeat(20)));
        let mut servers =
            [("no gate", "plain"), ("shell hook", "shell"), ("gated push", "origin"), ("empty hooks", "empty")];
        servers.rotate_left(round % 4);
        let push = |remote: &str, branch: &str| {
            let mut push = world.command("git");
            push.args(["push", "-q", remote, &format!("HEAD:refs/heads/{branch}")]);
            push
        };
        for (what, remote) in servers {
            times.time(&format!("open, {what}"), &mut push(remote, "topic"));
        }

        let mut run = |args: &[&str]| times.time(args[0], world.command(BINARY).args(args));
        let id = run(&["request", "--key", "../keys/helper"]).split(' ').nth(1).unwrap().to_owned();
        run(&["list"]);
        run(&["show", &id]);
        run(&["approve", &id, "--yes", "--key", "../keys/bob"]);
        let sign = format!("echo refs/heads/main {old} {new} | ssh-keygen -q -Y sign -n promote -f ../keys/bob");
        let receipt = format!("--push-option=receipt={}", world.sh(&format!("{sign} | base64 -w0")).ok());
        for (what, remote) in servers {
            let mut push = push(remote, "main");
            match remote {
                "origin" if is_traced => times.time_hooks("", &mut push),
                "shell" => times.time(what, push.arg(&receipt)),
                _ => times.time(what, &mut push),
            };
        }
    }

    /// Of pre-receive on an approved move, by GNU time.
    pub fn peak_memory(&self) -> String {
        let world = &self.world;
        world.approve("bob", &world.propose("memory", "1")).ok();
        let run = world.sh(&format!(
            "echo {} $(git rev-parse HEAD) refs/heads/main | (cd ../shop.git && /usr/bin/time -f %M hooks/pre-receive)",
            world.main()
        ));
        let kilobytes = run.err.trim().parse::<f64>().ok().filter(|_| run.status == 0);
        kilobytes.map_or(format!("memory unknown: {}", run.err), |kilobytes| format!("{:.1} MB", kilobytes / 1024.0))
    }
}

fn enrol_others(world: &World, count: usize) {
    world
        .sh(&format!("for n in $(seq {count}); do git init -q --template= --bare -b main ../others/$n.git; done"))
        .ok();
    let gate = Gate::of(&Repo::open(&world.path("shop.git")).unwrap()).unwrap();
    let check = RestoreCheck::default();
    for n in 1..=count {
        let remote = Some(format!("git.example.com/other{n}").parse().unwrap());
        let setup = Setup { remote, restore_check: check.clone(), ..Setup::default() };
        gate.enrol(&Repo::open(&world.path(&format!("others/{n}.git"))).unwrap(), &setup, &Timestamp::now).unwrap();
    }
}
