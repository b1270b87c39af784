//! The one HTTP client, for forges, listeners and notifications.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use ureq::http::{Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, AsSendBody, Body};

/// Made at the first call, so that a hook never pays for it.
static AGENT: LazyLock<Agent> = LazyLock::new(|| {
    #[expect(deprecated, reason = "ring builds with only a C compiler, and adds nothing to a hook's start-up")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .user_agent(concat!("countersign/", env!("CARGO_PKG_VERSION")))
        .max_redirects(0)
        .http_status_as_error(false)
        .build()
        .new_agent()
});

/// Follows no redirect, trusts the system's certificates, and takes no status for an error. `patience` covers the body.
pub fn send(
    request: ureq::http::request::Builder,
    json: Option<&[u8]>,
    patience: Duration,
) -> Result<Response<Body>, ureq::Error> {
    match json {
        Some(json) => run(request.header("content-type", "application/json").body(json)?, patience),
        None => run(request.body(())?, patience),
    }
}

pub fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn run(request: Request<impl AsSendBody>, patience: Duration) -> Result<Response<Body>, ureq::Error> {
    // A token may travel in the clear on loopback, so no proxy may carry it off the machine.
    let proxy = AGENT.config().proxy().filter(|_| !is_loopback(request.uri())).cloned();
    AGENT.run(AGENT.configure_request(request).timeout_global(Some(patience)).proxy(proxy).build())
}
