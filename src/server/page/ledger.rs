//! `/ledger` and `/report`.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::response::Response;
use maud::{Markup, PreEscaped, html};
use serde::Deserialize;

use super::Page;
use super::desk::not_found;
use super::frame::text;
use super::sessions::Visitor;
use crate::audit::report_html;
use crate::error::Result;
use crate::ledger::{Event, Header};
use crate::statement::{Digest, RepositoryId};

const ROWS: usize = 100;
/// How many entries one page looks through for those that match.
const MOST_SEARCHED: usize = 20_000;
const KINDS: &str = "request approve deny request-changes defer lift revoke withdraw claim landed refused expired stale policy revoke-key unapproved-move adopt recovered";

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Filter {
    repository: Option<RepositoryId>,
    kind: String,
    words: String,
    before: Option<u64>,
}

pub(super) async fn entries(State(page): State<Arc<Page>>, visitor: Visitor, Query(filter): Query<Filter>) -> Response {
    page.render(visitor, move |page, visitor| {
        let (all, repository) = chosen(page, visitor, &filter)?;
        let (words, mut rows, mut searched, mut reached) = (filter.words.trim().to_lowercase(), Vec::new(), 0, 1);
        page.desk.entries(&visitor.key, &repository, filter.before.unwrap_or(u64::MAX), &mut |entry| {
            (searched, reached) = (searched + 1, entry.seq);
            if filter.kind.is_empty() || entry.event.kind() == filter.kind {
                let sentence = entry.event.sentence(|envelope| envelope.unverified().ok());
                rows.extend(sentence.to_lowercase().contains(&words).then_some((entry, sentence)));
            }
            rows.len() < ROWS && searched < MOST_SEARCHED
        })?;
        let body = html! {
            h1 { "Ledger" }
            form.actions #filter {
                (picker(&all, &repository))
                select name="kind" aria-label="Kind of entry" {
                    option value="" { "Every kind" }
                    @for kind in KINDS.split(' ') { option selected[kind == filter.kind] { (kind) } }
                }
                input type="search" name="words" value=(filter.words) placeholder="A person, ref, request or code" aria-label="Words";
                button type="submit" { "Filter" }
            }
            ol.card.list.entries {
                @for (entry, sentence) in &rows {
                    li.row {
                        span.place { (entry.seq) }
                        div.grow {
                            @match request_of(&entry.event) { Some(id) => { a href={ "/r/" (id) } { (text(sentence)) } } None => { (text(sentence)) } }
                            div.muted { (format!("{:.0}", entry.at)) }
                        }
                        span class={ "badge " (entry.event.kind()) } { (entry.event.kind()) }
                    }
                }
                @if rows.is_empty() { li.empty { "No entry matches" @if reached > 1 { " back to entry " (reached) } "." } }
            }
            @if reached > 1 { p { button type="submit" form="filter" name="before" value=(reached) { "Older entries" } } }
        };
        Ok(("Ledger".to_owned(), body))
    })
    .await
}

pub(super) async fn report(State(page): State<Arc<Page>>, visitor: Visitor, Query(filter): Query<Filter>) -> Response {
    page.render(visitor, move |page, visitor| {
        let (all, repository) = chosen(page, visitor, &filter)?;
        let body = html! {
            @if all.len() > 1 { form.actions { (picker(&all, &repository)) button type="submit" { "Show" } } }
            div.report { (PreEscaped(report_html(&page.desk.report(&visitor.key, &repository)?))) }
        };
        Ok(("Report".to_owned(), body))
    })
    .await
}

fn chosen(page: &Page, visitor: &Visitor, filter: &Filter) -> Result<(Vec<Header>, RepositoryId)> {
    let all = page.desk.repositories(&visitor.key)?;
    let repository = filter.repository.clone().or_else(|| Some(all.first()?.site.repository.clone()));
    Ok((all, repository.ok_or_else(not_found)?))
}

fn picker(all: &[Header], chosen: &RepositoryId) -> Markup {
    html! {
        select name="repository" aria-label="Repository" {
            @for site in all.iter().map(|header| &header.site) { option value=(site.repository) selected[site.repository == *chosen] { (site.remote) } }
        }
    }
}

fn request_of<S>(event: &Event<S>) -> Option<&Digest> {
    match event {
        Event::Statement { requests, .. } => requests.first(),
        Event::Claim { of, .. } | Event::Landed { of, .. } => Some(&of.request),
        Event::Stale { request, .. } => Some(request),
        _ => None,
    }
}
