//! What every page shares, and the one way that other people's text gets into one.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use jiff::Timestamp;
use maud::{DOCTYPE, Markup, html};

use super::Page;
use super::sessions::Visitor;
use crate::error::{Error, Result};
use crate::judge::State;
use crate::text::visible;

pub fn page(title: &str, visitor: Option<&Visitor>, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (visible(title)) " · countersign" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/page.css";
                script type="module" src="/assets/page.js" {}
            }
            body {
                header.top {
                    a.brand href="/" { img src="/assets/icon.svg" alt="" width="22" height="22"; "countersign" }
                    @if let Some(visitor) = visitor {
                        nav aria-label="Pages" {
                            a href="/" { "Inbox" } a href="/ledger" { "Ledger" } a href="/report" { "Report" } a href="/enrol" { "Passkeys" }
                        }
                        span.who { (visitor.name) " " button.link #sign-out type="button" { "Sign out" } }
                    }
                }
                main { noscript { p.note.warn { "Passkeys need JavaScript." } } (body) }
            }
        }
    };
    page.into_string()
}

impl Page {
    /// Renders `work`'s title and body, or its failure, as a page.
    pub(super) async fn render(
        self: &Arc<Self>,
        visitor: Visitor,
        work: impl FnOnce(&Self, &Visitor) -> Result<(String, Markup)> + Send + 'static,
    ) -> Response {
        let reader = visitor.clone();
        match self.blocking(move |page| work(page, &reader)).await {
            Ok((title, body)) => Html(page(&title, Some(&visitor), body)).into_response(),
            Err(failure) => {
                let status = if matches!(failure, Error::Usage(_)) {
                    StatusCode::NOT_FOUND
                } else {
                    StatusCode::SERVICE_UNAVAILABLE
                };
                let body = html! { section.card.narrow { h1 { "This cannot be shown" } (prose(failure.to_string())) p { a href="/" { "Back to the inbox" } } } };
                (status, Html(page("Not shown", Some(&visitor), body))).into_response()
            }
        }
    }
}

/// One line, with hidden characters spelled out, and kept from reordering what stands around it.
pub fn text(words: impl AsRef<[u8]>) -> Markup {
    html! { bdi { (visible(words)) } }
}

/// Several lines.
pub fn prose(words: impl AsRef<[u8]>) -> Markup {
    let lines = words.as_ref().trim_ascii_end().split(|byte| *byte == b'\n');
    html! { div.prose { @for line in lines { (visible(line.strip_suffix(b"\r").unwrap_or(line))) "\n" } } }
}

/// Where the script says what is going on.
pub fn status() -> Markup {
    html! { p #status role="status" {} }
}

pub fn badge(state: State) -> Markup {
    html! { span class={ "badge " (state) } { (state.as_str().replace('-', " ")) } }
}

pub fn ago(at: Timestamp, now: Timestamp) -> Markup {
    let words = match now.duration_since(at).as_mins() {
        ..1 => "just now".to_owned(),
        minutes @ ..120 => format!("{minutes} min ago"),
        minutes @ ..2880 => format!("{} hours ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1440),
    };
    html! { time datetime=(format!("{at:.0}")) title=(format!("{at:.0}")) { (words) } }
}
