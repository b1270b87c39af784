//! `/enrol`: makes a passkey. That grants nothing: it counts once an approved policy lists it.

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Html;
use maud::{Markup, html};

use super::Page;
use super::frame::{self, status};
use crate::error::Result;

/// Open to anyone, because it holds nothing of the gate's and sends it nothing.
pub(super) async fn show(State(page): State<Arc<Page>>, headers: HeaderMap) -> Result<Html<String>> {
    let visitor = page.visitor(&headers).await?;
    let name = visitor.as_ref().map_or("", |visitor| &visitor.name);
    let body = html! {
        form.card.narrow #enrolment {
            h1 { "Passkeys" }
            p { "A passkey counts once a change to the policy lists it, and an admin has approved that change." }
            (maker(name))
            label { "Its public half" textarea name="passkey" rows="5" spellcheck="false" placeholder="passkey https://…" {} }
            @if visitor.is_some() {
                p.muted { "To enrol someone else, give her name, and paste the line that this page gave her." }
                label { "Emails that her commits carry" input type="text" name="emails" placeholder="dana@example.com"; }
                label { "Roles" input type="text" name="roles" placeholder="maintainer"; }
                p { button.primary #request-enrolment type="button" { "Request the policy change" } }
            } @else {
                p.muted { "It is no secret. Send it to someone in the policy, who pastes it on this page, or saves it and runs " code { "countersign enrol NAME FILE" } "." }
            }
            (status())
        }
    };
    Ok(Html(frame::page("Passkeys", visitor.as_ref(), body)))
}

/// The page that a command serves once, to get a passkey for `name`.
pub(super) fn for_command(name: &str) -> String {
    let body = html! {
        form.card.narrow #enrolment data-hand-over="yes" {
            h1 { "Create a passkey" }
            p { "The command in your terminal is waiting for its public half." }
            (maker(name))
            (status())
        }
    };
    frame::page("Create a passkey", None, body)
}

fn maker(name: &str) -> Markup {
    html! {
        label { "Name in the policy" input type="text" name="name" value=(name) maxlength="64" autocomplete="username" required; }
        p { button #create-passkey type="button" { "Create a passkey on this device" } }
    }
}
