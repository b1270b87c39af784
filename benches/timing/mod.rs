//! Times commands, and the hooks that they set off.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Instant;

use serde_json::Value;

use super::harness::Run;

/// Milliseconds, by what took them.
#[derive(Default)]
pub struct Times(BTreeMap<String, Vec<f64>>);

impl Times {
    /// Returns what it printed.
    pub fn time(&mut self, what: &str, command: &mut Command) -> String {
        let started = Instant::now();
        let run = Run::of(command);
        self.add(what, started.elapsed().as_secs_f64() * 1000.0);
        run.ok()
    }

    /// Keeps what git's own trace says of each hook, from its start to its exit, under `label` and the hook's name.
    pub fn time_hooks(&mut self, label: &str, command: &mut Command) -> String {
        let trace = tempfile::NamedTempFile::new().unwrap();
        let said = Run::of(command.env("GIT_TRACE2_EVENT", trace.path())).ok();
        let trace = std::fs::read_to_string(trace).unwrap();
        let events: Vec<Value> = trace.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let took = |hook: &str| {
            let is_start = |event: &&Value| event["argv"][0].as_str().is_some_and(|program| program.ends_with(hook));
            let start = events.iter().find(is_start).unwrap();
            let is_exit = |event: &&Value| {
                event["event"] == "child_exit" && ["sid", "child_id"].iter().all(|id| event[id] == start[id])
            };
            events.iter().find(is_exit).unwrap()["t_rel"].as_f64().unwrap() * 1000.0
        };
        self.add(&format!("{label}pre-receive"), took("pre-receive"));
        self.add(&format!("{label}both hooks"), took("pre-receive") + took("post-receive"));
        said
    }

    pub fn median(&self, what: &str) -> f64 {
        let mut times = self.0[what].clone();
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    }

    #[allow(dead_code, reason = "not every benchmark asks")]
    pub fn mean(&self, what: &str) -> f64 {
        self.0[what].iter().sum::<f64>() / self.0[what].len() as f64
    }

    fn add(&mut self, what: &str, milliseconds: f64) {
        self.0.entry(what.to_owned()).or_default().push(milliseconds);
    }
}
