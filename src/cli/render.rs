//! Prints requests: a line each, or one in full.

use super::diff::{self, BOLD, PLAIN, WARNING, quote};
use super::output::Page;
use crate::client::{Review, Since, Summary};
use crate::judge::{Lane, State, check_thawed};
use crate::statement::{Action, Move, ObjectId};
use crate::text::{clip, counted, listed};

/// How much of each end of an attachment is shown.
const EVIDENCE_LINES: usize = 100;

pub fn list(page: &mut Page, requests: &[Summary], frozen: &[Lane]) {
    for refusal in frozen.iter().filter_map(|lane| check_thawed(lane).err()) {
        page.line(WARNING, format!("! frozen: {}; {}", refusal.fact, refusal.next));
    }
    if requests.is_empty() {
        return page.line(PLAIN, "no open requests");
    }
    let row = |each: &Summary| {
        let waiting = each.standing.waiting_for();
        let waiting = if waiting.len() > 3 {
            format!("any of {}", waiting.len())
        } else {
            waiting.into_iter().collect::<Vec<_>>().join(",")
        };
        let reason = clip(each.reason.lines().next().unwrap_or_default(), 60);
        [
            each.id.short().to_owned(),
            each.standing.state.to_string(),
            each.name.short().to_owned(),
            each.requester.name.clone(),
            waiting,
            reason,
        ]
    };
    table(page, ["ID", "STATE", "REF", "REQUESTER", "WAITS FOR", "REASON"], requests.iter().map(row));
}

pub fn table<const N: usize>(page: &mut Page, heads: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let rows: Vec<[String; N]> = [heads.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for (index, row) in rows.iter().enumerate() {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        page.line(if index == 0 { BOLD } else { PLAIN }, line.trim_end());
    }
}

/// `reader`: the approver who is about to sign, if one is.
pub fn review(page: &mut Page, review: &Review, reader: Option<&str>) {
    let (summary, standing) = (&review.summary, &review.summary.standing);
    page.line(BOLD, format!("request {}", summary.id));
    let mut field = |name: &str, value: String| page.line(PLAIN, format!("  {name:12}{value}"));
    field(
        "state",
        standing.why.as_ref().map_or(standing.state.to_string(), |why| format!("{}: {why}", standing.state)),
    );
    field("destination", format!("{} of {} (repository {})", summary.name, summary.remote, summary.repository));
    match review.to_sign.as_ref().or(standing.of.as_ref()) {
        Some(of) => {
            field("move", step(of, summary));
            if review.behind > 0 {
                field("queue", format!("lands after {}", counted(review.behind, "approved move")));
            }
        }
        None => field("candidate", summary.candidate.to_string()),
    }
    let by = &summary.requester;
    let supervisor = by.supervisor.as_ref().map(|name| format!(", supervised by {name}")).unwrap_or_default();
    field("requester", format!("{} ({}{supervisor}), at {:.0}", by.name, by.kind, summary.opened_at));
    if let Some(pull) = &summary.pull {
        field(
            "from",
            format!(
                "pull request #{} by {} ({}); the forge vouches for that, and no key",
                pull.number, pull.login, pull.account
            ),
        );
    }
    for progress in &standing.needs {
        let who = if progress.is_met() {
            "met".to_owned()
        } else {
            format!("{} can approve", listed(&progress.can_approve, "or"))
        };
        field("needs", format!("{}: {who}", progress.need));
    }
    for vote in &standing.approvals {
        field(
            "approved by",
            format!("{} (proof: {}{})", vote.by.name, vote.by.proof, if vote.supervised { "; supervised" } else { "" }),
        );
    }
    standing.expires_at.iter().for_each(|at| field("expires", format!("{at:.0}")));
    standing.excluded.iter().for_each(|(name, how)| field("excluded", format!("{name} {how}")));
    if !review.strangers.is_empty() {
        field("unknown", format!("{}: in its commits, and not in the policy", listed(&review.strangers, "and")));
    }
    standing.next.iter().filter(|_| reader.is_none()).for_each(|next| field("next", next.clone()));
    if !summary.reason.is_empty() {
        field("reason", String::new());
        quote(page, summary.reason.as_bytes());
    }

    for objection in &summary.objections {
        page.line(WARNING, format!("! {}{}", if objection.blocks { "" } else { "earlier, " }, objection.sentence()));
    }
    if let Some(problem) =
        review.problem.as_ref().filter(|_| matches!(standing.state, State::Pending | State::Approved))
    {
        page.line(WARNING, format!("! it cannot be approved now: {}", problem.fact));
    }
    review.since.iter().for_each(|earlier| since(page, earlier, reader));
    evidence(page, review, EVIDENCE_LINES);
    match &review.change {
        Some(shown) if summary.action != Action::Delete => diff::change(page, shown),
        Some(_) => page.line(WARNING, format!("! This DELETES {}.", summary.name)),
        None => page.line(WARNING, "! Its commits are not in this clone, so the change cannot be shown."),
    }
    page.line(PLAIN, "");
}

pub fn evidence(page: &mut Page, review: &Review, each_end: usize) {
    let summary = &review.summary;
    for (attachment, bytes) in summary.attachments.iter().zip(&review.evidence) {
        page.line(PLAIN, "");
        page.line(
            BOLD,
            format!(
                "evidence {} ({} bytes, sha256 {}), as the requester gave it",
                attachment.name,
                bytes.len(),
                attachment.sha256
            ),
        );
        let lines: Vec<&[u8]> = bytes.split_inclusive(|byte| *byte == b'\n').collect();
        match lines.len().checked_sub(each_end.saturating_mul(2)).filter(|skipped| *skipped > 0) {
            None => quote(page, bytes),
            Some(skipped) => {
                quote(page, &lines[..each_end].concat());
                page.line(
                    WARNING,
                    format!(
                        "! {} left out: `countersign show {} --evidence` prints all",
                        counted(skipped, "line"),
                        summary.id.short()
                    ),
                );
                quote(page, &lines[each_end + skipped..].concat());
            }
        }
    }
}

fn step(of: &Move, summary: &Summary) -> String {
    let how = summary.manner(of);
    let id = |id: &ObjectId| id.present().map_or("(none)", |id| id.as_str()).to_owned();
    format!("{} to {} ({how})", id(&of.old), id(&of.new))
}

fn since(page: &mut Page, since: &Since, reader: Option<&str>) {
    let who = if reader == Some(&since.approver) { "you" } else { &since.approver };
    page.line(PLAIN, "");
    page.line(PLAIN, &since.why);
    page.line(if since.same_change { BOLD } else { WARNING }, since.verdict(who));
    since.differences.iter().for_each(|lines| diff::lines(page, lines));
}
