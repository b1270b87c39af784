//! Which repositories are due for a pass. Wake-ups that arrive before one starts become one.
//!
//! It lives in memory only: at start everything is due.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::locked;
use crate::forge::Due;

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Schedule {
    jobs: Mutex<Jobs>,
    changed: Condvar,
}

#[derive(Default)]
struct Jobs {
    of: BTreeMap<PathBuf, Job>,
    stopping: bool,
}

#[derive(Default)]
struct Job {
    due: Due,
    at: Option<Instant>,
    running: bool,
    failures: u32,
}

impl Schedule {
    pub fn wake(&self, mirror: &Path, due: Due) {
        locked(&self.jobs).of.entry(mirror.to_owned()).or_default().add(due, Instant::now());
        self.changed.notify_all();
    }

    /// Waits for the one that has been due longest; news goes before routine. `None` once the listener is stopping.
    pub fn take(&self) -> Option<(PathBuf, Due)> {
        let mut jobs = locked(&self.jobs);
        while !jobs.stopping {
            let now = Instant::now();
            let waiting =
                jobs.of.iter_mut().filter(|(_, job)| !job.running).filter_map(|each| Some((each.1.at?, each)));
            let wait = match waiting.min_by_key(|(at, (_, job))| (*at > now, *at <= now && job.is_routine(), *at)) {
                Some((at, (mirror, job))) if at <= now => {
                    (job.running, job.at) = (true, None);
                    return Some((mirror.clone(), std::mem::take(&mut job.due)));
                }
                Some((at, _)) => at - now,
                None => LONGEST_RETRY,
            };
            jobs = self.changed.wait_timeout(jobs, wait).unwrap_or_else(PoisonError::into_inner).0;
        }
        None
    }

    /// `failed`: what is due again, and how long the forge has asked us to wait.
    pub fn finish(&self, mirror: &Path, failed: Option<(Due, Duration)>) {
        let mut jobs = locked(&self.jobs);
        let job = jobs.of.entry(mirror.to_owned()).or_default();
        job.running = false;
        match failed {
            Some((due, pause)) => {
                let backoff = LONGEST_RETRY.min(FIRST_RETRY * (1 << job.failures.min(16)));
                job.add(due, Instant::now() + backoff.max(pause));
                job.failures += 1;
            }
            None => job.failures = 0,
        }
        self.changed.notify_all();
    }

    /// How many are running or waiting to, and how many failed their last pass.
    pub fn counts(&self) -> (usize, usize) {
        let jobs = locked(&self.jobs);
        let count = |is: fn(&Job) -> bool| jobs.of.values().filter(|job| is(job)).count();
        (count(|job| job.running || job.at.is_some()), count(|job| job.failures > 0))
    }

    /// Starts no more passes, and waits for those that are running.
    pub fn stop(&self, patience: Duration) {
        let mut jobs = locked(&self.jobs);
        jobs.stopping = true;
        self.changed.notify_all();
        drop(self.changed.wait_timeout_while(jobs, patience, |jobs| jobs.of.values().any(|job| job.running)));
    }
}

impl Job {
    fn add(&mut self, due: Due, at: Instant) {
        self.due.everything |= due.everything;
        self.due.pulls.extend(due.pulls);
        self.at = Some(self.at.map_or(at, |earlier| earlier.min(at)));
    }

    fn is_routine(&self) -> bool {
        self.due.everything && self.due.pulls.is_empty()
    }
}
