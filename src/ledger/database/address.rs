//! A `postgres://` URL, read as libpq reads it, but safe by default. It prints without its password.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{self, Check};
use crate::error::{Context, Error, Result};

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const DEFAULT_PORT: u16 = 5432;

#[derive(Clone)]
pub struct Address {
    url: String,
    config: Config,
    check: Check,
    /// `None`: the system's.
    roots: Option<PathBuf>,
}

impl Address {
    /// Its errors quote nothing that could be part of a password.
    pub fn parse(url: &str) -> Result<Self> {
        let bad = |why: &str| Error::Usage(format!("cannot read the database's URL: {why}"));
        let Some(("postgres" | "postgresql", rest)) = url.split_once("://") else {
            return Err(bad("expected postgres://USER@HOST/DATABASE"));
        };
        if rest.rsplit_once('@').is_some_and(|(account, _)| account.contains(['@', '/', '?'])) {
            return Err(bad("in a name or a password, write @ as %40, / as %2F and ? as %3F"));
        }
        // The library knows neither these modes nor certificates.
        let (start, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut mode, mut roots, mut others) = (None, None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", value)) => roots = Some(percent_decode_str(value).decode_utf8_lossy()),
                _ => others.push(pair),
            }
        }
        let mut config: Config =
            format!("{start}?{}", others.join("&")).parse().map_err(|cause| match query.contains("password=") {
                true => bad("an option is unknown or has a bad value; in a password, write & as %26"),
                false => bad(&super::postgres::in_words(&cause)),
            })?;
        if config.get_hosts().is_empty() || config.get_dbname().is_none() {
            return Err(bad("it must name a host and a database; for a socket, add ?host=/var/run/postgresql"));
        }

        let by_default = if roots.is_none() && is_local(&config) { "prefer" } else { "verify-full" };
        let names_roots = roots.is_some();
        let roots = roots.filter(|roots| roots != "system").map(|roots| PathBuf::from(&*roots));
        let (encryption, check) = match mode.unwrap_or(by_default) {
            "disable" => (SslMode::Disable, Check::Nothing),
            "verify-full" => (SslMode::Require, Check::IssuerAndName),
            "verify-ca" | "require" if roots.is_some() => (SslMode::Require, Check::Issuer),
            "allow" | "prefer" if roots.is_some() => (SslMode::Prefer, Check::Issuer),
            "require" if !names_roots => (SslMode::Require, Check::Nothing),
            "allow" | "prefer" if !names_roots => (SslMode::Prefer, Check::Nothing),
            "allow" | "prefer" | "require" | "verify-ca" => {
                return Err(bad("anyone can get a certificate from the system's authorities: name yours in \
                                sslrootcert, or use sslmode=verify-full"));
            }
            _ => return Err(bad("sslmode is disable, allow, prefer, require, verify-ca or verify-full")),
        };
        if roots.as_ref().is_some_and(|roots| roots.is_relative()) {
            return Err(bad("sslrootcert must be an absolute path, because each hook runs in its own repository"));
        }
        let is_socket = config.get_hostaddrs().is_empty() && config.get_hosts().iter().all(|host| name(host).is_none());
        config.ssl_mode(if is_socket { SslMode::Disable } else { encryption });
        // A standby would answer with a past in which a receipt is not yet spent.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_PATIENCE));
        config.application_name(config.get_application_name().unwrap_or("countersign").to_owned());
        Ok(Self { url: url.to_owned(), config, check, roots })
    }

    /// With `password`, unless it has one.
    pub fn or_password(self, password: Option<String>) -> Result<Self> {
        let Some(password) = password.filter(|_| self.config.get_password().is_none()) else { return Ok(self) };
        let joint = if self.url.contains('?') { '&' } else { '?' };
        Self::parse(&format!("{}{joint}password={}", self.url, utf8_percent_encode(&password, NON_ALPHANUMERIC)))
    }

    /// The whole URL, password included.
    pub fn secret_url(&self) -> &str {
        &self.url
    }

    pub fn database(&self) -> &str {
        self.config.get_dbname().unwrap_or_default()
    }

    pub(super) fn config(&self) -> &Config {
        &self.config
    }

    pub(super) fn patience(&self) -> Duration {
        self.config.get_connect_timeout().copied().unwrap_or(CONNECT_PATIENCE)
    }

    pub(super) fn tls(&self) -> Result<MakeRustlsConnect> {
        tls::config(self.check, self.roots.as_deref()).map(MakeRustlsConnect::new).context("cannot set up TLS")
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = self.config.get_ports();
        let host = |(at, host): (usize, &Host)| {
            let port = ports.get(at).or(ports.first()).unwrap_or(&DEFAULT_PORT);
            match host {
                Host::Tcp(name) if name.contains(':') => format!("[{name}]:{port}"),
                Host::Tcp(name) => format!("{name}:{port}"),
                Host::Unix(folder) => format!("{}:{port}", folder.to_string_lossy().replace('/', "%2F")),
            }
        };
        let hosts: Vec<String> = self.config.get_hosts().iter().enumerate().map(host).collect();
        write!(f, "postgres://{}/{}", hosts.join(","), self.database())
    }
}

/// Whether nothing that it names is beyond this machine.
fn is_local(config: &Config) -> bool {
    let is_loopback = |name: &str| name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    config.get_hosts().iter().filter_map(name).all(is_loopback)
        && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

fn name(host: &Host) -> Option<&str> {
    if let Host::Tcp(name) = host { Some(name) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_is_trusted_without_a_certificate() {
        for (hosts, is_trusted) in [
            ("localhost/gate", true),
            ("127.0.0.1,[::1]/gate", true),
            ("/gate?host=/run/postgresql", true),
            ("db.example.com/gate", false),
            ("localhost.example.com/gate", false),
            ("localhost,db.example.com/gate", false),
            ("localhost/gate?host=db.example.com", false),
            ("localhost/gate?hostaddr=192.0.2.1", false),
        ] {
            let address = Address::parse(&format!("postgres://{hosts}")).unwrap();
            let insists = address.check == Check::IssuerAndName && address.config.get_ssl_mode() == SslMode::Require;
            assert_eq!(insists, !is_trusted, "{hosts}");
        }
    }

    #[test]
    fn no_spelling_of_a_password_is_shown() {
        for url in [
            "postgres://me:hush@db/gate",
            "postgres://me:hush@hush@db/gate",
            "postgres://me:hush/hush@db/gate",
            "postgres://me:hush?hush=1@db/gate",
            "postgres://me:hush/gate",
            "postgres://db/gate?password=hush",
            "postgres://db/gate?password=hush@hush/gate",
            "postgres://db/gate?password=hush&hush=1",
            "mysql://me:hush@db/gate",
            "host=db password=hush",
        ] {
            let shown = Address::parse(url).map_or_else(|cause| cause.to_string(), |address| address.to_string());
            assert!(!shown.contains("hush"), "{url}: {shown}");
        }
    }
}
