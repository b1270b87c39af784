//! Shows on the forge where each pull request stands, and which commits arrived without approval. It only informs.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::hosted::{Pass, busy_lanes};
use super::pulls::Tracked;
use crate::error::{Code, Refusal, Result};
use crate::judge::{Standing, State, Ticket, check_thawed};
use crate::ledger::{Book, Record};
use crate::statement::{Digest, Move, ObjectId};
use crate::text::{clip, listed, visible};

pub const CHECK_NAME: &str = "countersign";
/// How long the forge gets to notice a merge by itself. GitHub promises to only on the default branch.
const NOTICING: SignedDuration = SignedDuration::from_mins(2);

#[derive(Debug, Clone)]
pub struct Check {
    pub conclusion: Conclusion,
    pub title: String,
    pub lines: Vec<String>,
    pub next: Option<String>,
    pub link: String,
}

/// There is none for `neutral` or `skipped`: a rule that requires a check takes both for a pass.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Conclusion {
    Waiting,
    Landed,
    Refused,
    Ended,
}

/// The commit that shows a ref as frozen.
#[derive(Clone, Serialize, Deserialize)]
struct Alarm(ObjectId);

impl Record for Alarm {
    const KIND: &str = "alarm";
}

impl Check {
    /// Everything but our own link is in one indented code block, which no text can end, link from or mention in.
    pub fn markdown(&self) -> String {
        let next = self.next.iter().map(|next| format!("next: {next}"));
        let lines = [self.title.clone()].into_iter().chain(self.lines.iter().take(40).cloned()).chain(next);
        let block: String = lines.map(|line| format!("    {}\n", clip(&visible(line), 350))).collect();
        format!("{block}\n[Open in countersign](<{}>)\n", self.link)
    }

    fn of_refusal(refusal: &Refusal, link: String) -> Self {
        let title = format!("refused ({}): {}", refusal.code, refusal.fact);
        let (lines, next) = (refusal.details.clone(), Some(refusal.next.clone()));
        Self { conclusion: Conclusion::Refused, title, lines, next, link }
    }

    fn plain(conclusion: Conclusion, title: String, url: &str) -> Self {
        Self { conclusion, title, lines: Vec::new(), next: None, link: url.to_owned() }
    }

    /// For a pending request it names no head of the base, so that a moving base changes nothing in it.
    fn of_request(ticket: &Ticket, standing: &Standing, hold: Option<&Refusal>, url: &str) -> Self {
        let (id, branch) = (ticket.id.short(), ticket.request.name.short());
        let approvers = listed(standing.approvals.iter().map(|vote| &vote.by.name), "and");
        let why = standing.why.clone().unwrap_or_default();
        let (conclusion, what, next) = match (standing.state, hold) {
            (State::Pending, _) => {
                let command = format!("run `countersign approve {id}`");
                let who = listed(standing.waiting_for(), "or");
                (Conclusion::Waiting, format!("waiting for {who}"), Some(format!("one of them must {command}")))
            }
            (State::Approved | State::Promoting, Some(hold)) => {
                let failed = hold.code == Code::ChecksFailed;
                let conclusion = if failed { Conclusion::Refused } else { Conclusion::Waiting };
                (conclusion, format!("by {approvers}, but {}", hold.fact), Some(hold.next.clone()))
            }
            (State::Approved | State::Promoting, None) => {
                (Conclusion::Waiting, format!("by {approvers}; it lands by itself in its turn"), None)
            }
            (State::Landed, _) => (Conclusion::Landed, why, None),
            (State::Deferred, _) => (Conclusion::Waiting, why, standing.next.clone()),
            (State::Withdrawn, _) => (Conclusion::Ended, why, Some("push to it, or close and reopen it".to_owned())),
            _ => (Conclusion::Refused, why, standing.next.clone()),
        };
        let mut lines = vec![format!("request {} puts {} on {branch}", ticket.id, ticket.request.candidate)];
        for each in &standing.needs {
            let (have, can) = (listed(&each.approved_by, "and"), listed(&each.can_approve, "or"));
            lines.push(format!("needs {}: approved by {have}; can approve: {can}", each.need));
        }
        if ticket.end.is_none() {
            lines.extend(standing.excluded.iter().map(|(name, how)| format!("cannot approve: {name} {how}")));
            lines.push(format!("in a clone, first run `countersign login {url}`"));
            lines.push("a review or a comment here does not count: only a signed receipt does".to_owned());
        }
        let state = if standing.state == State::Promoting { State::Approved } else { standing.state };
        Self { conclusion, title: format!("{state}: {what}"), lines, next, link: format!("{url}/r/{}", ticket.id) }
    }
}

impl Pass<'_> {
    pub fn show_pulls(&mut self, url: &str) -> Result<()> {
        for tracked in self.read(Tracked::all)? {
            self.despite_failure(|pass| pass.show_pull(tracked, url));
        }
        Ok(())
    }

    /// Law 10: marks the commit that a frozen ref is at, and takes the mark off once that is adopted.
    pub fn show_alarms(&mut self, url: &str) -> Result<()> {
        for lane in self.read(busy_lanes)? {
            let (Some(frozen), Err(refusal)) = (&lane.frozen, check_thawed(&lane)) else { continue };
            // A deleted ref has no commit of its own, so the one that it was at bears the mark.
            let Some(marked) = frozen.found.present().or(lane.head.present()) else { continue };
            let Ok((_, commit)) = self.repo.objects.peel(marked) else { continue };
            if self
                .read(|book| Ok(book.rows.get::<Alarm>(lane.name.as_str())?.is_none_or(|shown| shown.0 != commit)))?
            {
                tracing::error!(repository = self.name(), fact = refusal.fact, "unapproved-move");
                let title = format!("unapproved-move: {}", refusal.fact);
                self.forge.show(
                    self.name(),
                    &commit,
                    &Check { title, ..Check::of_refusal(&refusal, url.to_owned()) },
                )?;
                self.keep(lane.name.as_str(), Some(Alarm(commit)))?;
            }
        }
        for name in self.read(|book| book.rows.keys::<Alarm>(""))? {
            let Ok(name) = name.parse() else { continue };
            let (lane, alarm) =
                self.read(|book| Ok((book.lane(&name)?, book.rows.get::<Alarm>(name.as_str())?.as_deref().cloned())))?;
            if let (None, Some(Alarm(commit))) = (&lane.frozen, alarm) {
                let title =
                    format!("{} moved here without approval; an admin has since accepted where it is", name.short());
                self.forge.show(self.name(), &commit, &Check::plain(Conclusion::Ended, title, url))?;
                self.keep::<Alarm>(name.as_str(), None)?;
            }
        }
        Ok(())
    }

    fn show_pull(&self, mut tracked: Tracked, url: &str) -> Result<()> {
        let (check, landed) = self.read(|book| {
            let landed = tracked.ticket(book)?.and_then(|ticket| ticket.end?.landed);
            Ok((self.check_for(&tracked, landed.is_some(), book, url)?, landed))
        })?;
        if let Some(check) = check {
            let digest = Some(Digest::of(format!("{check:?}")));
            if tracked.shown != digest {
                self.forge.show(self.name(), &tracked.candidate, &check)?;
                tracked.shown = digest;
                self.keep(&tracked.key(), Some(tracked.clone()))?;
            }
        }
        match landed {
            _ if tracked.gone.is_some() => self.keep::<Tracked>(&tracked.key(), None),
            Some(of) => self.conclude(tracked, &of),
            None => Ok(()),
        }
    }

    fn check_for(&self, tracked: &Tracked, landed: bool, book: &Book, url: &str) -> Result<Option<Check>> {
        Ok(match (&tracked.gone, &tracked.refusal, tracked.ticket(book)?) {
            (Some(why), ..) if !landed => {
                // Merged past the gate, its head may be the very commit that bears the alarm.
                let marked = book.rows.all::<Alarm>("")?.iter().any(|alarm| alarm.0 == tracked.candidate);
                let title = format!("withdrawn: pull request #{} {why}", tracked.pull.number);
                (!marked).then(|| Check::plain(Conclusion::Ended, title, url))
            }
            (_, Some((refusal, _)), _) => Some(Check::of_refusal(refusal, url.to_owned())),
            (_, None, Some(ticket)) => {
                let standing = book.standing(&ticket, Timestamp::now())?;
                Some(Check::of_request(&ticket, &standing, self.holds.get(&ticket.id), url))
            }
            (_, None, None) => None,
        })
    }

    /// Sees to it that a pull request that has landed does not stay open.
    fn conclude(&self, tracked: Tracked, of: &Move) -> Result<()> {
        let (now, number) = (Timestamp::now(), tracked.pull.number);
        if tracked.lingering.is_some_and(|since| now.duration_since(since) < NOTICING) {
            return Ok(());
        }
        let still_open = |pull: super::Pull| pull.state == "open" && pull.head.sha == tracked.candidate.as_str();
        // If it was pushed to since, closing it would bury the new commits.
        if !self.forge.pull(self.name(), number)?.is_some_and(still_open) {
            return self.read_pull(number);
        }
        let merged = self.repo.objects.contains(&of.new, &tracked.candidate)?;
        if !(merged && self.forge.mark_merged(self.name(), number, &of.new)?) {
            if merged && tracked.lingering.is_none() {
                return self.keep(&tracked.key(), Some(Tracked { lingering: Some(now), ..tracked }));
            }
            let commit = format!("{}/commit/{}", self.identity.clone_url.trim_end_matches(".git"), of.new);
            self.forge.close(self.name(), number, &format!("Landed by countersign as {commit}"))?;
        }
        self.keep::<Tracked>(&tracked.key(), None)
    }
}
