//! `/r/<id>`: one request in full, or several as one signature would queue them.

use std::sync::Arc;

use axum::extract::{Path, State as Shared};
use axum::response::Response;
use jiff::Timestamp;
use maud::{Markup, html};

use super::Page;
use super::desk::not_found;
use super::diff::{self, Budget};
use super::frame::{ago, badge, prose, status, text};
use super::sessions::Visitor;
use crate::client::{Review, Since};
use crate::error::{Error, Result};
use crate::judge::State;
use crate::statement::{Action, Digest, ObjectId, RepositoryId};
use crate::text::{counted, listed};

/// The most requests that one gesture approves.
pub const MOST_AT_ONCE: usize = 100;
/// How much of the end of an attachment is shown.
const EVIDENCE_BYTES: usize = 64 << 10;

pub(super) async fn show(Shared(page): Shared<Arc<Page>>, visitor: Visitor, Path(ids): Path<String>) -> Response {
    page.render(visitor, move |page, visitor| {
        let (repository, ids) = find_all(page, visitor, &ids)?;
        page.desk.with(&visitor.key, &repository, |reading| {
            let reviews =
                reading.review(&ids.iter().map(|id| reading.ticket(id)).collect::<Result<Vec<_>>>()?, false)?;
            let mut budget = Budget::new(&repository);
            let title =
                if let [only] = &reviews[..] { only.summary.title() } else { counted(reviews.len(), "request") };
            let body = html! {
                @for review in &reviews { (request(review, visitor, reading.now, &mut budget)) }
                (decision(&reviews, visitor))
            };
            Ok((title, body))
        })
    })
    .await
}

fn find_all(page: &Page, visitor: &Visitor, ids: &str) -> Result<(RepositoryId, Vec<Digest>)> {
    let (mut repositories, mut whole) = (Vec::new(), Vec::new());
    for id in ids.split(',').take(MOST_AT_ONCE + 1).map(str::to_lowercase) {
        let (repository, id) = page.desk.find(&visitor.key, &id)?.filter(|_| id.len() >= 4).ok_or_else(not_found)?;
        repositories.push(repository);
        whole.extend((!whole.contains(&id)).then_some(id));
    }
    match repositories.pop() {
        Some(last) if repositories.len() < MOST_AT_ONCE && repositories.iter().all(|other| *other == last) => {
            Ok((last, whole))
        }
        _ => Err(Error::Usage(format!("One signature covers up to {MOST_AT_ONCE} requests of one repository."))),
    }
}

fn request(review: &Review, visitor: &Visitor, now: Timestamp, budget: &mut Budget) -> Markup {
    let (summary, standing) = (&review.summary, &review.summary.standing);
    let by = &summary.requester;
    let commit = |id: &ObjectId| html! { code.id { @if id.is_zero() { "(none)" } @else { (id) } } };
    html! { article {
        h1 { (text(summary.title())) " " span.muted.light { (summary.id.short()) } }
        p.lead {
            (badge(standing.state)) " " strong { (by.name) } " (" (by.kind)
            @if let Some(supervisor) = &by.supervisor { ", supervised by " (supervisor) } ") asked "
            (ago(summary.opened_at, now)) " to " @if summary.action == Action::Promote { "move" } @else { (summary.action) } " " code.ref { (text(summary.name.short())) } " of " strong { (text(summary.remote.as_str())) }
        }
        @if let Some(pull) = &summary.pull {
            p.note { "It stands for pull request #" (pull.number) " by " (text(&pull.login)) ". The forge vouches for that, and no key." }
        }
        @if let Some(why) = standing.why.as_ref().filter(|_| !summary.objections.iter().any(|objection| objection.blocks)) {
            p.note.done[standing.state == State::Landed] { "This request has " @if standing.state == State::Landed { "landed: " } @else { "ended: " } (text(why)) "." }
        }
        @for objection in &summary.objections {
            p.note.danger[objection.blocks].warn[!objection.blocks] { @if !objection.blocks { "Earlier, " } (text(objection.sentence())) }
        }
        @if let Some(problem) = review.problem.as_ref().filter(|_| standing.why.is_none()) {
            p.note.danger { "It cannot be approved now: " (text(&problem.fact)) ". Next: " (text(&problem.next)) }
        }
        @if matches!(summary.action, Action::Rewrite | Action::Delete) {
            p.note.danger { "This is a " strong { (summary.action) } ": commits will no longer be on " code { (text(summary.name.short())) } "." }
        }
        @for earlier in &review.since { (since(earlier, visitor)) }

        div.columns {
            section.card {
                h2 { "The move" }
                dl {
                    dt { "Ref" } dd { code { (text(summary.name.as_str())) } }
                    @if let Some(of) = review.to_sign.as_ref().or(standing.of.as_ref()) {
                        dt { "From" } dd { (commit(&of.old)) }
                        dt { "To" } dd { (commit(&of.new)) }
                        dt { "By" } dd { (summary.manner(of)) @if review.behind > 0 { ", after " (counted(review.behind, "other move")) } }
                    } @else {
                        dt { "Candidate" } dd { (commit(&summary.candidate)) }
                    }
                }
                @if summary.reason.trim() != summary.title() && !summary.reason.is_empty() { h2 { "Reason" } (prose(&summary.reason)) }
            }
            section.card {
                h2 { "Approvals" }
                ul.checks {
                    @for progress in &standing.needs {
                        li.met[progress.is_met()] {
                            (text(progress.need.to_string()))
                            div.muted { @if progress.is_met() { "Met" } @else { (listed(&progress.can_approve, "or")) " can approve" } }
                        }
                    }
                    @for vote in &standing.approvals {
                        li.met { (vote.by.name) " approved" div.muted { "proof: " (vote.by.proof) @if vote.supervised { "; supervised, not two-party review" } } }
                    }
                    @for (name, how) in &standing.excluded { li.out { (name) " " (text(how)) } }
                    @if !review.strangers.is_empty() { li.unknown { "In its commits, and not in the policy: " (text(listed(&review.strangers, "and"))) } }
                }
            }
        }
        @for (attachment, bytes) in summary.attachments.iter().zip(&review.evidence) {
            details.card.file {
                summary { span.path { "Evidence: " (text(&attachment.name)) } span.muted { (bytes.len()) " bytes, as the requester gave it" } }
                div.padded {
                    p.muted { "SHA-256 " code.id { (attachment.sha256) } }
                    @if bytes.len() > EVIDENCE_BYTES { p.note.warn { "Only its end is shown. " code { "countersign show " (summary.id.short()) " --evidence" } " prints all." } }
                    div.log { (prose(&bytes[bytes.len().saturating_sub(EVIDENCE_BYTES)..])) }
                }
            }
        }
        @match &review.change {
            Some(shown) => { (diff::change(shown, summary.id.short(), budget)) }
            None => { p.note.warn { "Its commits are gone, so the change cannot be shown." } }
        }
    } }
}

fn since(since: &Since, visitor: &Visitor) -> Markup {
    let who = if since.approver == visitor.name { "you" } else { &since.approver };
    html! {
        div.note.warn[!since.same_change] {
            strong { (since.verdict(who)) } " " span.muted { (text(&since.why)) "." }
            @if let Some(lines) = &since.differences { (diff::table(lines, "")) }
        }
    }
}

fn decision(reviews: &[Review], visitor: &Visitor) -> Markup {
    let Some(first) = reviews.first().map(|review| &review.summary) else { return html! {} };
    let (name, only) = (visitor.name.as_str(), Some(first).filter(|_| reviews.len() == 1));
    let can_approve = reviews.iter().all(|review| {
        review.to_sign.is_some()
            && review.summary.standing.needs.iter().any(|need| need.can_approve.iter().any(|who| who == name))
    });
    let join = |words: Vec<String>| words.join(",");
    let ids = join(reviews.iter().map(|review| review.summary.id.to_string()).collect());
    let seen = join(reviews.iter().filter_map(|review| Some(review.to_sign.as_ref()?.id().to_string())).collect());
    let state = only.map(|only| only.standing.state);
    html! {
        @if state != Some(State::Landed) {
            form #decision data-repository=(first.repository) data-requests=(ids) data-seen=(seen) aria-label="Your decision" {
                (status())
                p #unseen .muted hidden {}
                @if let Some(how) = reviews.iter().find_map(|review| review.summary.standing.excluded.get(name)) {
                    p.muted { "You cannot approve this: " (name) " " (text(how)) "." }
                }
                div.actions {
                    input type="text" name="reason" maxlength="4000" placeholder="Reason (needed to say no)" aria-label="Reason";
                    @if can_approve {
                        button.primary type="button" data-decision="approve" data-land="yes" { "Approve and land" }
                        button type="button" data-decision="approve" { "Approve only" }
                    }
                    @if let Some(only) = only {
                        @if only.standing.approvals.iter().any(|vote| vote.by.name == name) { button type="button" data-decision="revoke" { "Revoke my approval" } }
                        @if only.objections.iter().any(|objection| objection.blocks) { button type="button" data-decision="lift" { "Lift objection" } }
                        details.menu {
                            summary { "Say no" }
                            div {
                                button type="button" data-decision="request-changes" { "Request changes" }
                                button type="button" data-decision="defer" data-for="1d" { "Defer for a day" }
                                button type="button" data-decision="defer" data-for="3d" { "Defer for 3 days" }
                                button.danger type="button" data-decision="deny" { "Deny for good" }
                            }
                        }
                    }
                }
            }
        }
    }
}
