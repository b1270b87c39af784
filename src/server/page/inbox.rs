//! `/`: what waits for the visitor, across repositories, and the queue of each ref.

use std::sync::Arc;

use axum::extract::{Query, State as Shared};
use axum::response::{Redirect, Response};
use jiff::Timestamp;
use maud::{Markup, html};

use super::Page;
use super::frame::{ago, badge, text};
use super::sessions::Visitor;
use crate::client::{Reading, Summary};
use crate::error::{Refusal, Result};
use crate::judge::{State, check_thawed};
use crate::statement::{Digest, Remote};
use crate::text::{clip, counted, listed};

/// One repository's open requests, each in one of three heaps.
struct Heaps {
    remote: Remote,
    now: Timestamp,
    mine: Vec<Summary>,
    queued: Vec<Summary>,
    others: Vec<Summary>,
    frozen: Vec<Refusal>,
}

pub(super) async fn show(Shared(page): Shared<Arc<Page>>, visitor: Visitor) -> Response {
    page.render(visitor, |page, visitor| {
        let busy = page.desk.repositories(&visitor.key)?.into_iter().filter(|header| !header.busy.is_empty());
        let all = busy.map(|header| {
            page.desk.with(&visitor.key, &header.site.repository, |reading| Heaps::of(reading, &visitor.name))
        });
        Ok(("Inbox".to_owned(), inbox(&all.collect::<Result<Vec<_>>>()?)))
    })
    .await
}

/// Where the inbox's check boxes lead.
pub(super) async fn selected(Query(fields): Query<Vec<(String, Digest)>>) -> Redirect {
    let ids: Vec<&str> = fields.iter().map(|(_, id)| &id.as_str()[..16]).collect();
    Redirect::to(&if ids.is_empty() { "/".to_owned() } else { format!("/r/{}", ids.join(",")) })
}

impl Heaps {
    fn of(reading: &Reading, name: &str) -> Result<Self> {
        let book = reading.book;
        let lanes = book.header().busy.iter().map(|name| book.lane(name)).collect::<Result<Vec<_>>>()?;
        let frozen = lanes.iter().filter_map(|lane| check_thawed(lane).err()).collect();
        let mut heaps = Self {
            remote: book.site().remote.clone(),
            now: reading.now,
            mine: Vec::new(),
            queued: Vec::new(),
            others: Vec::new(),
            frozen,
        };
        for request in reading.open_requests()? {
            let is_mine = request.standing.state == State::Pending && request.standing.waiting_for().contains(name);
            heaps.queued.extend(request.standing.of.is_some().then(|| request.clone()));
            if is_mine {
                heaps.mine.push(request);
            } else if request.standing.of.is_none() {
                heaps.others.push(request);
            }
        }
        Ok(heaps)
    }

    fn row(&self, request: &Summary, lead: Markup) -> Markup {
        let waiting = request.standing.waiting_for();
        html! {
            li.row {
                (lead)
                div.grow {
                    a.title href={ "/r/" (request.id) } { (text(request.title())) }
                    div.muted {
                        code { (request.id.short()) } " to " code { (text(request.name.short())) } " by " (request.requester.name)
                        @if let Some(supervisor) = &request.requester.supervisor { " (" (supervisor) "'s " (request.requester.kind) ")" }
                        ", " (ago(request.opened_at, self.now))
                        @if !waiting.is_empty() { " · waits for " (clip(&listed(&waiting, "or"), 80)) }
                    }
                }
                (badge(request.standing.state))
            }
        }
    }
}

fn inbox(all: &[Heaps]) -> Markup {
    let waiting: usize = all.iter().map(|heaps| heaps.mine.len()).sum();
    html! {
        @for heaps in all { @for frozen in &heaps.frozen {
            p.note.danger { strong { "Frozen in " (text(heaps.remote.as_str())) ": " } (text(&frozen.fact)) ". Next: " (text(&frozen.next)) }
        } }
        h1 { "Waiting for you " span.count { (waiting) } }
        @if waiting == 0 { p.card.empty { "Nothing waits for you." } }
        @for heaps in all.iter().filter(|heaps| !heaps.mine.is_empty()) {
            form.card.list action="/r" {
                div.head { h2 { (text(heaps.remote.as_str())) } @if heaps.mine.len() > 1 { button type="submit" { "Review selected" } } }
                ul { @for request in &heaps.mine {
                    (heaps.row(request, html! { input type="checkbox" name="id" value=(request.id) aria-label={ "Select request " (request.id.short()) }; }))
                } }
            }
        }
        @if all.iter().any(|heaps| !heaps.queued.is_empty()) { h1 { "Queues" } }
        @for heaps in all { @for queue in heaps.queued.chunk_by(|one, other| one.name == other.name) {
            section.card.list {
                div.head { h2 { (text(heaps.remote.as_str())) " " code { (text(queue[0].name.short())) } } span.muted { (counted(queue.len(), "move")) ", in order" } }
                ol { @for request in queue { (heaps.row(request, html! { span.place { (request.standing.ahead + 1) } })) } }
            }
        } }
        @if all.iter().any(|heaps| !heaps.others.is_empty()) { h1 { "Waiting for others" } }
        @for heaps in all.iter().filter(|heaps| !heaps.others.is_empty()) {
            section.card.list {
                div.head { h2 { (text(heaps.remote.as_str())) } }
                ul { @for request in &heaps.others { (heaps.row(request, html! {})) } }
            }
        }
    }
}
