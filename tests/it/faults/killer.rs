//! Sends SIGKILL to a command, or to one of the processes that it has started, at a chosen moment.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::harness::{Run, World, skip};

/// The calls by which a process changes what is on disk for others to see.
const WRITES: [&str; 9] =
    ["fsync", "fdatasync", "rename", "renameat", "renameat2", "link", "linkat", "unlink", "unlinkat"];

/// Runs `command`, and after `delay` kills one of its processes, or all. Returns whom, unless it had ended by then.
pub fn run_and_kill(command: &mut Command, delay: Duration, rng: &mut fastrand::Rng) -> (Run, Option<&'static str>) {
    let child = command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (leader, (ended, has_ended)) = (Pid::from_child(&child), channel::<()>());
    let mut rng = rng.fork();
    let killer = std::thread::spawn(move || {
        let outlasts = |time: Duration| (has_ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout)).then_some(());
        // A hook runs for so little of a command's time that it would seldom be hit, so half of the kills wait for one.
        let hook = [Some("pre-receive"), Some("post-receive"), None, None][rng.usize(..4)];
        outlasts(if hook.is_some() { delay / 2 } else { delay })?;
        let is_wanted = |(_, role): &(Pid, &str)| hook.is_none_or(|hook| hook == *role);
        while !family(leader).iter().any(is_wanted) {
            outlasts(Duration::from_millis(3))?;
        }
        outlasts(Duration::from_micros(rng.u64(..20_000)))?;
        let (victim, role) = rng.choice(family(leader).into_iter().filter(is_wanted).collect::<Vec<_>>())?;
        match rng.u8(..4) {
            0 => kill_process_group(leader, Signal::KILL).ok().map(|()| "all at once"),
            _ => kill_process(victim, Signal::KILL).ok().map(|()| role),
        }
    });
    let output = child.wait_with_output().unwrap();
    drop(ended);
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let (out, err, status) = (text(&output.stdout), text(&output.stderr), output.status.code().unwrap_or(-1));
    (Run { command: format!("{:?}", command.get_args()), status, out, err }, killer.join().unwrap())
}

impl World {
    /// Calls `case` once for each call by which a program changes the disk, and returns how often that was.
    ///
    /// `case` gets words to put before the program in a shell. They kill it as it is about to make that call.
    pub fn at_each_write(&self, mut case: impl FnMut(&str)) -> Option<usize> {
        if !self.has("strace") {
            return None;
        }
        if self.sh("strace -o /dev/null true").status != 0 {
            skip("strace may not trace here");
            return None;
        }
        let (trace, mut kills) = (self.path("trace"), 0);
        let traced = |flags: &str| format!("strace -f -o '{}' {flags}", trace.display());
        case(&traced(&format!("-e trace={}", WRITES.map(|call| format!("?{call}")).join(","))));
        let made = self.read("trace");
        for call in WRITES {
            for nth in 1..=made.matches(&format!(" {call}(")).count() {
                case(&traced(&format!("-e trace={call} -e inject={call}:signal=KILL:when={nth}")));
                kills += usize::from(self.read("trace").contains("killed by SIGKILL"));
            }
        }
        Some(kills)
    }
}

/// `pid` and its descendants that are alive, each with what it is.
fn family(pid: Pid) -> Vec<(Pid, &'static str)> {
    let read = |file: &str| std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let words = read("cmdline");
    let role = [
        ("pre-receive", "pre-receive"),
        ("post-receive", "post-receive"),
        ("receive-pack", "receive-pack"),
        ("countersign\0", "client"),
    ];
    let role = role.into_iter().find(|(word, _)| words.contains(word)).map_or("git or ssh-keygen", |(_, role)| role);
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.map(|thread| read(&format!("task/{}/children", thread.file_name().display()))).collect();
    let children = children.split_whitespace().filter_map(|child| Pid::from_raw(child.parse().ok()?));
    (!words.is_empty()).then_some((pid, role)).into_iter().chain(children.flat_map(family)).collect()
}
