//! Calls to a forge's REST API, from threads that may block: paging, time limits and rate limits.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use ureq::http::{HeaderMap, Method, Request, StatusCode, Uri, header};

use super::Pull;
use crate::error::{Context, Error, Result};
use crate::http;
use crate::text::clip;

/// How long a forge may stay silent.
pub const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: u64 = 32 << 20;
pub(super) const MAX_PAGES: usize = 200;
/// GitHub asks for at least this when it names no time.
const LEAST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// Until when each quota is spent. All the repositories of an installation share one.
static PAUSES: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
pub(super) struct Api {
    pub base: String,
    /// Names the quota that its calls count against.
    pub quota: String,
    pub token: Option<String>,
    pub patience: Duration,
    /// The forge's way to ask for its largest page.
    pub page_size: &'static str,
}

pub(super) struct Reply {
    pub status: StatusCode,
    body: Value,
    /// The query of the next page.
    next: Option<String>,
    call: String,
}

/// Refuses a URL that would carry a token in the clear.
pub fn check_url(url: &str) -> Result<String, String> {
    let url = url.trim().trim_end_matches('/');
    let uri: Uri = url.parse().map_err(|_| "expected a URL such as https://host/path".to_owned())?;
    match uri.scheme_str() {
        _ if uri.authority().is_some_and(|authority| authority.as_str().contains('@')) || uri.query().is_some() => {
            Err("the URL may hold neither a user, a password nor a query".to_owned())
        }
        Some("https") => Ok(url.to_owned()),
        Some("http") if http::is_loopback(&uri) => Ok(url.to_owned()),
        _ => Err(format!("expected an https URL, or http on loopback only, found {url}")),
    }
}

/// `text` as one segment of a path, or one value in a query.
pub(super) fn escaped(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, RESERVED).to_string()
}

pub(super) fn too_long(path: &str) -> Error {
    Error::Unknown(format!("{path} has more than {MAX_PAGES} pages"))
}

impl Api {
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Method::GET, path, None)?.json()
    }

    pub fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        self.call(method, path, Some(body))?.json()
    }

    /// Every page of a list. `field`: where in each page the list is, if the page is not the list itself.
    pub fn list<T: DeserializeOwned>(&self, path: &str, field: Option<&str>) -> Result<Vec<T>> {
        self.list_until(path, field, |_| false)?.ok_or_else(|| Error::Unknown(format!("the forge has no {path}")))
    }

    /// The same, up to the first item for which `is_last` holds. `None` if there is no such list for this token.
    pub fn list_until<T: DeserializeOwned>(
        &self,
        path: &str,
        field: Option<&str>,
        is_last: impl Fn(&T) -> bool,
    ) -> Result<Option<Vec<T>>> {
        let (path, query) = path.split_once('?').map_or((path, String::new()), |(path, own)| (path, format!("{own}&")));
        let (mut query, mut all) = (query + self.page_size, Vec::new());
        for page in 0..MAX_PAGES {
            let mut reply = self.call(Method::GET, &format!("{path}?{query}"), None)?;
            if page == 0 && matches!(reply.status, StatusCode::NOT_FOUND | StatusCode::FORBIDDEN) {
                tracing::warn!(call = reply.call, status = reply.status.as_u16(), "the forge shows no such list");
                return Ok(None);
            }
            if let Some(field) = field.filter(|_| reply.status.is_success()) {
                reply.body = reply.body.get_mut(field).map(Value::take).unwrap_or_default();
            }
            let next = reply.next.take();
            // Gitea writes an empty list as null.
            for item in reply.json::<Option<Vec<T>>>()?.unwrap_or_default() {
                let last = is_last(&item);
                all.push(item);
                if last {
                    return Ok(Some(all));
                }
            }
            let Some(next) = next else { return Ok(Some(all)) };
            query = next;
        }
        Err(too_long(path))
    }

    /// Fails if the forge did not answer, or is rationing calls. Any other status is the caller's to read.
    pub fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Reply> {
        let call = format!("{method} {}{}", self.base, path.split('?').next().unwrap_or(path));
        let limited = || Error::Unknown(format!("{call}: the rate limit holds for {} s more", self.pause().as_secs()));
        if !self.pause().is_zero() {
            return Err(limited());
        }
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.base));
        request = request.header(header::ACCEPT, "application/vnd.github+json, application/json");
        request = request.header("x-github-api-version", "2022-11-28");
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let body = body.map(Value::to_string);
        let response = http::send(request, body.as_deref().map(str::as_bytes), self.patience).context(&call)?;
        let (parts, mut body) = response.into_parts();
        let bytes = body.with_config().limit(MAX_REPLY_BYTES).read_to_vec().context(&call)?;
        let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if let Some(pause) = asked_pause(parts.status, &parts.headers, &body) {
            PAUSES.lock().unwrap_or_else(PoisonError::into_inner).insert(self.quota.clone(), Instant::now() + pause);
            if !parts.status.is_success() {
                return Err(limited());
            }
        }
        if parts.status.is_success() && body.is_null() && !matches!(bytes.trim_ascii(), b"" | b"null") {
            return Err(Error::Unknown(format!("{call}: the reply is not JSON")));
        }
        Ok(Reply { status: parts.status, body, next: next_query(&parts.headers), call })
    }

    pub fn pause(&self) -> Duration {
        let pauses = PAUSES.lock().unwrap_or_else(PoisonError::into_inner);
        pauses.get(&self.quota).map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()))
    }

    pub fn open_pulls(&self, name: &str) -> Result<Vec<Pull>> {
        self.list(&format!("/repos/{name}/pulls?state=open"), None)
    }

    pub fn pull(&self, name: &str, number: u64) -> Result<Option<Pull>> {
        let reply = self.call(Method::GET, &format!("/repos/{name}/pulls/{number}"), None)?;
        if reply.status == StatusCode::NOT_FOUND { Ok(None) } else { reply.json() }
    }

    /// Safe to repeat after a reply that was lost.
    pub fn close(&self, name: &str, number: u64, comment: &str) -> Result<()> {
        let comments = format!("/repos/{name}/issues/{number}/comments");
        if !self.list::<Value>(&comments, None)?.iter().any(|there| there["body"] == comment) {
            self.send(Method::POST, &comments, &json!({"body": comment}))?;
        }
        self.send(Method::PATCH, &format!("/repos/{name}/pulls/{number}"), &json!({"state": "closed"})).map(drop)
    }
}

impl Reply {
    pub fn json<T: DeserializeOwned>(self) -> Result<T> {
        if !self.status.is_success() {
            let said = clip(self.body["message"].as_str().unwrap_or_default(), 300);
            return Err(Error::Unknown(format!("{} answered {}: {said}", self.call, self.status)));
        }
        serde_json::from_value(self.body).context(format_args!("{} gave an unexpected reply", self.call))
    }
}

fn asked_pause(status: StatusCode, headers: &HeaderMap, body: &Value) -> Option<Duration> {
    let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
    let until_reset = || {
        let reset = number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining") == Some(0))?;
        Some(reset.saturating_sub(jiff::Timestamp::now().as_second().unsigned_abs()).saturating_add(1))
    };
    let named = number("retry-after").filter(|_| !status.is_success()).or_else(until_reset);
    let says_so = status == StatusCode::TOO_MANY_REQUESTS
        || (status == StatusCode::FORBIDDEN
            && body["message"].as_str().is_some_and(|said| said.contains("rate limit")));
    named.map(Duration::from_secs).or(says_so.then_some(LEAST_PAUSE)).map(|pause| pause.min(LONGEST_PAUSE))
}

/// Only the query is taken from the link, so that the token never follows it to another host.
fn next_query(headers: &HeaderMap) -> Option<String> {
    let link = headers.get(header::LINK)?.to_str().ok()?.split(',').find(|link| link.contains("rel=\"next\""))?;
    Some(link.split_once('?')?.1.split_once('>')?.0.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_travels_in_the_clear_on_loopback_only() {
        for good in ["https://git.example.com/api/v3/", "http://127.0.0.1:3000", "http://localhost", "http://[::1]:80"]
        {
            assert!(check_url(good).is_ok(), "{good}");
        }
        for bad in ["http://git.example.com", "http://127.0.0.1.example.com", "https://me:secret@host", "host", ""] {
            assert!(check_url(bad).is_err_and(|why| !why.contains("secret")), "{bad}");
        }
    }

    #[test]
    fn a_rate_limit_is_waited_out_for_as_long_as_the_forge_asks() {
        let pause = |status: u16, headers: &[(&'static str, String)], message: &str| {
            let header = |(name, value): &(&'static str, String)| (name.parse().unwrap(), value.parse().unwrap());
            let (status, headers) = (StatusCode::from_u16(status).unwrap(), headers.iter().map(header).collect());
            asked_pause(status, &headers, &json!({"message": message})).map(|pause| pause.as_secs())
        };
        let reset = ("x-ratelimit-reset", (jiff::Timestamp::now().as_second() + 600).to_string());
        let left = |calls: u32| ("x-ratelimit-remaining", calls.to_string());
        assert_eq!(pause(403, &[("retry-after", "7".into()), left(0), reset.clone()], ""), Some(7));
        assert!(pause(403, &[left(0), reset.clone()], "").is_some_and(|pause| (590..=601).contains(&pause)));
        assert!(pause(200, &[left(0), reset.clone()], "").is_some(), "the last call of a quota starts the pause");
        assert_eq!(pause(403, &[left(9), reset.clone()], "a secondary rate limit"), Some(60));
        assert_eq!(pause(403, &[left(9), reset], "Resource not accessible by integration"), None);
    }
}
