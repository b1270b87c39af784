//! Who approves, what is refused, and which rules do any work.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::Serialize;

use super::tally::{self, Approvals, BANDS, Drilled, RuleTally, Tally};
use super::{Alarm, Audited, Cause, Finding, Replica, Trust, alarms, findings, unrecorded_moves};
use crate::error::{Code, Result, spelled};
use crate::gate::{Gate, LEDGER_REF};
use crate::git::Repo;
use crate::judge::Lane;
use crate::ledger::Heads;
use crate::policy::{Kind, Rule};
use crate::statement::{Digest, Remote, RepositoryId};
use crate::text::{counted, listed};

#[derive(Debug, Serialize)]
pub struct Report {
    pub repository: RepositoryId,
    pub remote: Remote,
    pub entries: u64,
    /// The first day counted, in UTC. `None`: all.
    pub since: Option<Date>,
    pub until: Date,
    pub findings: Vec<Finding>,
    /// By the kind of requester. Drills are in none of these counts but the rules' and the refusals'.
    pub requests: BTreeMap<Kind, u64>,
    pub landed: u64,
    pub landed_by_day: BTreeMap<Date, u64>,
    pub approvals: Vec<Approvals>,
    pub refusals: BTreeMap<Code, u64>,
    /// From a request to the first approval or objection.
    pub time_to_decision: Vec<Band>,
    pub rules: Vec<RuleUse>,
    /// Each human in the policy, and when her approval last landed a drill.
    pub drills: BTreeMap<String, Option<Timestamp>>,
    /// Every `recover` there has been, whatever `since` is.
    pub recoveries: Vec<Alarm>,
}

#[derive(Debug, Serialize)]
pub struct Band {
    pub at_most_seconds: i64,
    pub within: &'static str,
    pub count: u64,
}

#[derive(Debug, Serialize)]
pub struct RuleUse {
    pub rule: usize,
    pub selects: String,
    pub status: RuleStatus,
    #[serde(flatten)]
    pub counts: RuleTally,
}

spelled! {
    pub enum RuleStatus {
        Met = "met",
        /// It selected requests, and none of them landed.
        NeverMet = "never-met",
        /// The judge weighed it and it did not apply, or no ref that it names exists.
        NotNeeded = "not-needed",
        /// It guards a ref, and no request for that ever reached the judge.
        NeverRan = "never-ran",
    }
}

/// On the server: verifies what the gate has published into a replica in its folder, and reports on that.
pub fn report_of(gate: &Gate, repo: &Repo, since: Option<Timestamp>, now: Timestamp) -> Result<Report> {
    gate.publish(repo)?;
    // What is published may lag a push, so the refs are held to the gate's own book, under its lock.
    let lock = gate.store().write()?;
    let (book, tip, heads) = (gate.book(repo)?, repo.head(LEDGER_REF)?, repo.list("refs/")?);
    let site = book.site().clone();
    let is_settled = gate.is_stale(repo, &book)? || unrecorded_moves(&book, &heads)?.is_empty();
    drop(lock);
    let folder = gate.folder().join("replicas").join(Digest::of(site.repository.as_str()).as_str());
    let trust = Trust { gate_key: site.gate_key, seen: Vec::new() };
    let replica = Replica::follow(&folder, (repo.path(), &tip), trust, false, &|_, _| ())?;
    replica.audited()?.report(since, (!is_settled).then_some(&heads), now)
}

impl Audited<'_> {
    /// Counts whole days, from the one that holds `since`. `heads`: where the repository's refs really are.
    pub fn report(&self, since: Option<Timestamp>, heads: Option<&Heads>, now: Timestamp) -> Result<Report> {
        let (book, since) = (&self.book, since.map(tally::day_of));
        let (total, landed_by_day) = tally::total(book, since)?;
        let alarms = alarms::all(book)?;
        let drilled = |name: &String| Ok((name.clone(), book.rows.get::<Drilled>(name)?.map(|drilled| drilled.0)));
        let bands = BANDS.into_iter().zip(total.decided);
        let mut report = Report {
            repository: book.site().repository.clone(),
            remote: book.site().remote.clone(),
            entries: book.header().seq,
            since,
            until: tally::day_of(now),
            findings: Vec::new(),
            requests: total.requests.clone(),
            landed: total.landed,
            landed_by_day,
            approvals: total.approvals.clone(),
            refusals: total.refusals.clone(),
            time_to_decision: bands
                .map(|((at_most_seconds, within), count)| Band { at_most_seconds, within, count })
                .collect(),
            rules: self.rules(&total)?,
            drills: book.court().policy.humans().map(|human| drilled(&human.name)).collect::<Result<_>>()?,
            recoveries: alarms.iter().filter(|alarm| alarm.cause == Cause::Recovered).cloned().collect(),
        };
        report.findings = findings::find(book, &report, &total, &alarms, heads, now)?;
        Ok(report)
    }

    fn rules(&self, total: &Tally) -> Result<Vec<RuleUse>> {
        let (court, lanes) = (self.book.court(), self.book.rows.all::<Lane>("")?);
        let existing = || lanes.iter().filter(|lane| !lane.head.is_zero()).map(|lane| &lane.name);
        let of = |(rule, number): (&Rule, usize)| {
            let counts = total.rules.get(&tally::rule_key(rule)).copied().unwrap_or_default();
            let guards = || existing().chain([&court.site.default_branch]).any(|name| court.governs(rule, name));
            let status = match counts {
                RuleTally { met: 1.., .. } => RuleStatus::Met,
                RuleTally { selected: 1.., .. } => RuleStatus::NeverMet,
                RuleTally { considered: 0, .. } if guards() => RuleStatus::NeverRan,
                _ => RuleStatus::NotNeeded,
            };
            RuleUse { rule: number, selects: selection(rule), status, counts }
        };
        Ok(court.policy.rules.iter().zip(1..).map(of).collect())
    }
}

impl Report {
    /// One line on the whole.
    pub fn headline(&self) -> String {
        let since = self.since.map(|day| format!(" since {day}")).unwrap_or_default();
        let by = self.requests.iter().map(|(kind, count)| format!("{count} by {kind}s"));
        let by = if self.requests.is_empty() { String::new() } else { format!(" ({})", listed(by, "and")) };
        let requests = counted(self.requests.values().sum::<u64>() as usize, "request");
        format!("{requests}{by} and {} landed{since}, in a ledger verified to entry {}", self.landed, self.entries)
    }

    /// The band within which this many of each hundred decisions came.
    pub fn decided_within(&self, percent: u64) -> Option<&'static str> {
        let all: u64 = self.time_to_decision.iter().map(|band| band.count).sum();
        let mut so_far = 0;
        let reaches = |band: &&Band| {
            so_far += band.count;
            so_far > 0 && so_far * 100 >= all * percent
        };
        self.time_to_decision.iter().find(reaches).map(|band| band.within)
    }
}

impl Approvals {
    /// Its proof, and whether it falls short of two-party review.
    pub fn manner(&self) -> String {
        format!("{}{}", self.proof, if self.supervised { ", supervised" } else { "" })
    }
}

fn selection(rule: &Rule) -> String {
    let paths = if rule.paths.is_empty() { String::new() } else { format!(", touching {}", listed(&rule.paths, "or")) };
    format!("{}{paths}", listed(&rule.refs, "or"))
}
