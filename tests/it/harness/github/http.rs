//! The fake GitHub's front door: faults, git over HTTP, and the way to its REST API.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{Fault, State, lock};
use crate::harness::Run;

type Shared = Arc<Mutex<State>>;

pub async fn answer(axum::extract::State(state): axum::extract::State<Shared>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let Ok(body) = to_bytes(body, usize::MAX).await else { return StatusCode::BAD_REQUEST.into_response() };
    // In a task of its own: a call that has arrived takes effect even if its caller has died.
    tokio::spawn(serve(state, parts, body)).await.unwrap()
}

async fn serve(state: Shared, parts: Parts, body: Bytes) -> Response {
    let call = format!("{} {}", parts.method, parts.uri.path());
    let fault = {
        let faults = &mut lock(&state).faults;
        faults.iter().position(|(text, _)| call.contains(text)).map(|index| faults.remove(index).1)
    };
    match &fault {
        Some(Fault::Error) => return (StatusCode::BAD_GATEWAY, "<html>Bad gateway</html>").into_response(),
        Some(Fault::RateLimit(seconds)) => {
            lock(&state).limited_until = Some(Instant::now() + Duration::from_secs(*seconds))
        }
        Some(Fault::Race(commit)) => {
            let mut state = lock(&state);
            Run::of(state.git().args(["update-ref", "refs/heads/main", commit])).ok();
            state.pushed_by("alice");
        }
        _ => {}
    }
    let response = match parts.uri.path().strip_prefix("/api/v3") {
        Some(path) => api(&mut lock(&state), path, &parts, &body, matches!(fault, Some(Fault::RateLimit(_)))),
        None => git(&state, &parts, body).await,
    };
    if matches!(fault, Some(Fault::Timeout)) {
        std::future::pending::<()>().await;
    }
    response
}

fn api(state: &mut State, path: &str, parts: &Parts, body: &[u8], limit_begins: bool) -> Response {
    let (request, query) = (serde_json::from_slice(body).unwrap_or(Value::Null), parts.uri.query().unwrap_or_default());
    let mut headers = axum::http::HeaderMap::new();
    let (status, reply) = match state.limited_until.and_then(|until| until.checked_duration_since(Instant::now())) {
        Some(left) => {
            state.calls_while_limited += usize::from(!limit_begins);
            headers.insert("retry-after", (left.as_secs() + 1).into());
            (403, json!({"message": "You have exceeded a secondary rate limit."}))
        }
        None => {
            let token = credential(parts, "Bearer ");
            let call = super::rest::Call { method: parts.method.as_str(), path, query, token, body: &request };
            let (status, reply, next) = call.answer(state);
            if let Some(next) = next {
                let link = format!("<{}{}?{next}>; rel=\"next\"", state.url, parts.uri.path());
                headers.insert("link", link.parse().unwrap());
            }
            (status, reply)
        }
    };
    let method = parts.method.as_str().to_lowercase();
    state.exchanges.push(
        json!({"method": method, "path": path, "query": query, "request": request, "status": status, "reply": reply}),
    );
    (StatusCode::from_u16(status).unwrap(), headers, Json(reply)).into_response()
}

async fn git(shared: &Shared, parts: &Parts, body: Bytes) -> Response {
    let (mut git, bare, service) = {
        let state = lock(shared);
        let Some(service) = parts.uri.path().strip_prefix(&format!("/{}.git", state.name)) else {
            return StatusCode::NOT_FOUND.into_response();
        };
        let login = STANDARD.decode(credential(parts, "Basic ")).unwrap();
        let is_ours = |(token, installation): &(String, u64)| {
            login == format!("x-access-token:{token}").as_bytes() && *installation == state.installation
        };
        if !state.tokens.iter().any(is_ours) {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        // The App cannot bypass the ruleset that requires CI. A push opens with `<length><old> <new> <ref>`.
        let command = String::from_utf8_lossy(&body[..body.len().min(300)]).into_owned();
        if let ("/git-receive-pack", [_, new, "refs/heads/main", ..]) =
            (service, &command.split([' ', '\0']).collect::<Vec<_>>()[..])
            && !state.required().is_empty()
            && state.ci_on(new) != Some("success")
        {
            return StatusCode::FORBIDDEN.into_response();
        }
        (state.git(), state.bare.clone(), service)
    };
    git.env("REMOTE_USER", "countersign");
    let (head, body) =
        countersign::server::http_backend(git.into(), &bare, service, parts, body).await.unwrap().into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap();
    if service == "/git-receive-pack" {
        lock(shared).pushed_by("countersign[bot]");
    }
    Response::from_parts(head, Body::from(body))
}

fn credential<'a>(parts: &'a Parts, scheme: &str) -> &'a str {
    let value = parts.headers.get("authorization").map(|value| value.to_str().unwrap());
    value.and_then(|value| value.strip_prefix(scheme)).unwrap_or_default()
}
