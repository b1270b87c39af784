//! The human's surface: read the exact change in a browser, and sign it with a passkey.
//!
//! Being signed in lets a visitor read. Only a signed statement, which the gate judges like any other, decides.

mod actions;
mod desk;
mod diff;
mod frame;
mod highlight;
mod inbox;
mod ledger;
mod local;
mod passkeys;
mod request;
mod sessions;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};

pub use local::{Venue, decide_in_browser, make_passkey};

use super::Server;
use crate::error::{Context, Error, Result};
use crate::statement::Origin;
use desk::Desk;

const SECURITY: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Where the page is served.
#[derive(Clone)]
struct Address {
    /// As a browser writes it in `Origin`.
    url: String,
    origin: Origin,
}

struct Page {
    address: Address,
    desk: Box<dyn Desk>,
    sessions: sessions::Sessions,
}

/// The page of a listener. If no passkey could work at its URL, each page says why.
pub(super) fn of_listener(server: Arc<Server>) -> Result<Router> {
    match Address::new(&server.url) {
        Ok(address) => Ok(routes(Arc::new(Page::new(address, Box::new(server))?))),
        Err(Error::Usage(cause)) => {
            let off = move || async move { (StatusCode::NOT_FOUND, format!("The page is off: {cause}.\n")) };
            Ok(Router::new().route("/", get(off.clone())).route("/r/{ids}", get(off)))
        }
        Err(failure) => Err(failure),
    }
}

/// The URL that links to the page start with, if passkeys can work there.
pub(super) fn url(listener: &str) -> Option<String> {
    Address::new(listener).ok().map(|address| address.url)
}

fn routes(page: Arc<Page>) -> Router {
    let routes = Router::new()
        .route("/", get(inbox::show))
        .route("/r", get(inbox::selected))
        .route("/r/{ids}", get(request::show))
        .route("/file", get(diff::file))
        .route("/ledger", get(ledger::entries))
        .route("/report", get(ledger::report))
        .route("/enrol", get(passkeys::show))
        .route("/sign-in/challenge", post(sessions::challenge))
        .route("/sign-in", post(sessions::sign_in))
        .route("/sign-out", post(sessions::sign_out))
        .route("/draft", post(actions::draft))
        .route("/decide", post(actions::decide));
    page.address.clone().guard(routes.with_state(page))
}

impl Address {
    fn new(url: &str) -> Result<Self> {
        // A passkey belongs to a name, never to an address.
        let url = ["://127.0.0.1:", "://[::1]:"]
            .iter()
            .fold(url.to_lowercase(), |url, loopback| url.replace(loopback, "://localhost:"));
        let origin: Origin = url.parse().map_err(Error::Usage)?;
        Ok(Self { url: if url.starts_with("https") { origin.to_string() } else { url }, origin })
    }

    /// Adds the assets, and the defences that every response gets.
    fn guard(self, routes: Router) -> Router {
        let asset =
            |kind: &'static str, body: &'static str| get(move || async move { ([(header::CONTENT_TYPE, kind)], body) });
        routes
            .route("/assets/page.css", asset("text/css; charset=utf-8", include_str!("assets/page.css")))
            .route("/assets/page.js", asset("text/javascript; charset=utf-8", include_str!("assets/page.js")))
            .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
            .route_layer(from_fn_with_state(self, defend))
    }
}

impl Page {
    fn new(address: Address, desk: Box<dyn Desk>) -> Result<Self> {
        Ok(Self { address, desk, sessions: sessions::Sessions::new()? })
    }

    /// Does `work` on a thread that may block.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let page = self.clone();
        tokio::task::spawn_blocking(move || work(&page)).await.context("the work was cut short")?
    }
}

async fn defend(State(address): State<Address>, request: Request, next: Next) -> Response {
    let [host, origin] = [header::HOST, header::ORIGIN]
        .map(|name| request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_owned());
    let by_number = ["127.0.0.1:", "[::1]:"].iter().any(|loopback| host.starts_with(loopback));
    let mut response = if !matches!(*request.method(), Method::GET | Method::HEAD) && origin != address.url {
        // Another site can make a browser post here, but cannot make it name this origin.
        (StatusCode::FORBIDDEN, format!("This takes posts only from pages of {}.\n", address.url)).into_response()
    } else if by_number && request.method() == Method::GET && address.origin.host() == "localhost" {
        Redirect::temporary(&format!("{}{}", address.url, request.uri())).into_response()
    } else {
        next.run(request).await
    };
    for (name, value) in SECURITY {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
