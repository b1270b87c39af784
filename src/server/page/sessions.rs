//! Sign-in by passkey. A session lets its holder read, and nothing more.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use hmac::{Hmac, KeyInit, Mac};
use maud::html;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::Sha256;

use super::super::locked;
use super::super::reply::kept_private;
use super::{Address, Page, frame};
use crate::error::{Code, Context, Error, Refusal, Result};
use crate::gate::nonce;
use crate::statement::{Assertion, Digest, KeyId, Passkey, Proof};

const SESSION: Duration = Duration::from_secs(12 * 3600);
const CHALLENGE: Duration = Duration::from_secs(300);
const MINUTE: Duration = Duration::from_secs(60);
/// For each passkey, and for all unknown ones together: so a stranger's tries lock nobody out.
const TRIES_A_MINUTE: usize = 10;

/// In memory: a restart signs everyone out.
pub(super) struct Sessions {
    started: Instant,
    /// Signs challenges, so that handing one out costs no memory.
    mac: Hmac<Sha256>,
    /// By the digest of each token.
    open: Mutex<HashMap<Digest, (KeyId, Instant)>>,
    answered: Mutex<HashMap<String, Instant>>,
    tries: Mutex<HashMap<Option<KeyId>, Vec<Instant>>>,
}

/// Someone who has signed in with a passkey that the policy still lists.
#[derive(Clone)]
pub(super) struct Visitor {
    pub key: KeyId,
    pub name: String,
    /// All of hers that work here.
    pub passkeys: Vec<Passkey>,
}

#[derive(Deserialize)]
pub(super) struct Answer {
    ticket: String,
    credential: String,
    authenticator_data: String,
    client_data: String,
    signature: String,
}

impl Sessions {
    pub fn new() -> Result<Self> {
        let mac = Hmac::new_from_slice(nonce()?.as_bytes()).context("cannot make a key")?;
        Ok(Self {
            started: Instant::now(),
            mac,
            open: Mutex::default(),
            answered: Mutex::default(),
            tries: Mutex::default(),
        })
    }

    /// Returns the `Set-Cookie` value.
    pub fn open(&self, key: KeyId, address: &Address) -> Result<String> {
        let (token, mut open) = (nonce()?, locked(&self.open));
        open.retain(|_, (_, since)| since.elapsed() < SESSION);
        open.insert(Digest::of(&token), (key, Instant::now()));
        Ok(address.cookie(&token, SESSION))
    }

    fn ticket(&self) -> Result<String> {
        let ticket = format!("{}.{}", self.started.elapsed().as_secs(), nonce()?);
        Ok(format!("{ticket}.{}", hex::encode(self.mac.clone().chain_update(&ticket).finalize().into_bytes())))
    }

    /// Whether `ticket` is ours, recent, and not answered before.
    fn spend(&self, ticket: &str) -> bool {
        let recent = || {
            let (body, mac) = ticket.rsplit_once('.')?;
            self.mac.clone().chain_update(body).verify_slice(&hex::decode(mac).ok()?).ok()?;
            let issued = Duration::from_secs(body.split('.').next()?.parse().ok()?);
            (self.started.elapsed() < issued + CHALLENGE).then_some(body)
        };
        let mut answered = locked(&self.answered);
        answered.retain(|_, at| at.elapsed() < CHALLENGE);
        recent().is_some_and(|body| answered.insert(body.to_owned(), Instant::now()).is_none())
    }

    fn may_try(&self, key: Option<KeyId>) -> bool {
        let mut tries = locked(&self.tries);
        let recent = tries.entry(key).or_default();
        recent.retain(|at| at.elapsed() < MINUTE);
        recent.len() < TRIES_A_MINUTE && {
            recent.push(Instant::now());
            true
        }
    }
}

impl Address {
    /// The prefix keeps other hosts of the domain from setting it. Cookies ignore ports, so on localhost the name has it.
    fn cookie_name(&self) -> String {
        self.url
            .strip_prefix("http://localhost:")
            .map_or("__Host-countersign".to_owned(), |port| format!("countersign-{port}"))
    }

    /// Lax, so that a link in a notification opens signed in.
    fn cookie(&self, token: &str, lasts: Duration) -> String {
        let secure = if self.url.starts_with("https") { "; Secure" } else { "" };
        format!("{}={token}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{secure}", self.cookie_name(), lasts.as_secs())
    }

    fn token(&self, headers: &HeaderMap) -> Option<Digest> {
        let cookies = headers
            .get_all(header::COOKIE)
            .iter()
            .filter_map(|value| value.to_str().ok())
            .flat_map(|value| value.split(';'));
        cookies
            .filter_map(|cookie| cookie.trim().split_once('='))
            .find(|(name, _)| *name == self.cookie_name())
            .map(|(_, token)| Digest::of(token))
    }
}

impl Page {
    pub(super) fn enrolled_here(&self) -> Result<Vec<super::desk::Enrolled>> {
        Ok(self.desk.passkeys()?.into_iter().filter(|each| *each.passkey.origin() == self.address.origin).collect())
    }

    /// Asks the policy each time, so that a revoked key's session ends at once.
    pub(super) async fn visitor(self: &Arc<Self>, headers: &HeaderMap) -> Result<Option<Visitor>> {
        let session = self.address.token(headers).and_then(|token| locked(&self.sessions.open).get(&token).cloned());
        let Some((key, _)) = session.filter(|(_, since)| since.elapsed() < SESSION) else { return Ok(None) };
        let enrolled = self.blocking(Self::enrolled_here).await?;
        let Some(name) = enrolled.iter().find(|each| each.passkey.id() == key).map(|each| each.name.clone()) else {
            return Ok(None);
        };
        let passkeys = enrolled.into_iter().filter(|each| each.name == name).map(|each| each.passkey).collect();
        Ok(Some(Visitor { key, name, passkeys }))
    }
}

impl FromRequestParts<Arc<Page>> for Visitor {
    type Rejection = Response;

    /// Signed out, every address gives the same page, whatever is or is not behind it.
    async fn from_request_parts(parts: &mut Parts, page: &Arc<Page>) -> Result<Self, Response> {
        page.visitor(&parts.headers).await.map_err(IntoResponse::into_response)?.ok_or_else(|| match parts.method {
            Method::GET => (StatusCode::UNAUTHORIZED, Html(sign_in_page())).into_response(),
            _ => (StatusCode::UNAUTHORIZED, Json(json!({"error": "You are signed out. Reload the page to sign in."})))
                .into_response(),
        })
    }
}

pub(super) async fn challenge(State(page): State<Arc<Page>>) -> Result<Json<Value>> {
    let ticket = page.sessions.ticket()?;
    Ok(Json(json!({"challenge": Passkey::challenge(&message(&ticket)), "ticket": ticket})))
}

pub(super) async fn sign_in(State(page): State<Arc<Page>>, Json(answer): Json<Answer>) -> Result<Response> {
    let mut listed = page.blocking(Page::enrolled_here).await.map_err(kept_private)?;
    listed.retain(|each| each.passkey.credential() == answer.credential);
    if !page.sessions.may_try(listed.first().map(|each| each.passkey.id())) {
        let wait = Json(json!({"error": "There have been too many tries. Wait a minute."}));
        return Ok((StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, "60")], wait).into_response());
    }
    let Answer { ticket, authenticator_data, client_data, signature, .. } = answer;
    let signer = listed.into_iter().find_map(|each| {
        let (authenticator_data, client_data, signature) =
            (authenticator_data.clone(), client_data.clone(), signature.clone());
        Assertion { passkey: each.passkey, authenticator_data, client_data, signature }.verify(&message(&ticket)).ok()
    });
    let Some(signer) = signer.filter(|signer| signer.proof >= Proof::Presence && page.sessions.spend(&ticket)) else {
        return Err(Error::from(Refusal::new(
            Code::UnknownKey,
            "that passkey does not sign you in here",
            "try again, or have it enrolled",
        )));
    };
    Ok(([(header::SET_COOKIE, page.sessions.open(signer.key, &page.address)?)], Json(json!({}))).into_response())
}

pub(super) async fn sign_out(State(page): State<Arc<Page>>, headers: HeaderMap) -> Response {
    page.address.token(&headers).map(|token| locked(&page.sessions.open).remove(&token));
    ([(header::SET_COOKIE, page.address.cookie("", Duration::ZERO))], Json(json!({}))).into_response()
}

/// Unlike any statement's signed bytes, so that signing in can never be taken for a decision.
fn message(ticket: &str) -> Vec<u8> {
    format!("countersign sign-in {ticket}").into_bytes()
}

fn sign_in_page() -> String {
    let body = html! {
        section.card.narrow {
            h1 { "Sign in" }
            p { "Signing in lets you read requests. Each decision takes a gesture of its own." }
            p { button.primary #sign-in type="button" autofocus { "Sign in with a passkey" } }
            (frame::status())
            p.muted { "New here? " a href="/enrol" { "Create a passkey" } "." }
        }
    };
    frame::page("Sign in", None, body)
}
