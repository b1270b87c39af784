//! The way to a gate that `countersign serve` stands before, as every gate for a forge does.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::Method;

use super::workspace::command;
use super::{Client, SigningKey, git};
use crate::disk::{self, Mode};
use crate::error::{Code, Context, Error, Refusal, Result};
use crate::forge::check_url;
use crate::gate::{Admission, HELD, MAX_POST_BYTES, Outcome, Post, Promotion};
use crate::git::with_authorization;
use crate::http;
use crate::statement::{Envelope, Move, Remote, Request, SIGN_IN_NAMESPACE, SignIn, Statement};

/// The listener may have to wait for its forge.
const PATIENCE: Duration = Duration::from_secs(300);

/// A listener that has just accepted our sign-in for this clone's repository.
pub(super) struct Listener {
    url: String,
    remote: Remote,
    token: String,
    pub admission: Admission,
}

impl Client {
    /// Signs in afresh, and remembers the listener and the key for this clone. Returns the repository.
    ///
    /// `remote`: what the gate calls the repository, where the clone's URL does not say.
    pub fn login(&self, url: Option<&str>, key: Option<&Path>, remote: Option<&Remote>) -> Result<Remote> {
        let url = url.map_or_else(|| self.listener_url(), |url| Ok(Some(url.to_owned())))?;
        let url = url.ok_or_else(|| Error::Usage("give the URL of the gate's listener".to_owned()))?;
        let key = key.map(std::path::absolute).transpose().context("--key")?;
        let listener = self.sign_in(&url, remote.cloned().map_or_else(|| self.gated_remote(), Ok)?, key.clone())?;
        let key = key.map(|key| key.to_string_lossy().into_owned());
        for (name, value) in [("server", Some(url)), ("login", key), ("repository", remote.map(Remote::to_string))] {
            value.map(|value| git(&["config", "--local", &self.setting_name(name), &value])).transpose()?;
        }
        Ok(listener.remote)
    }

    /// `None` if this clone reaches its gate by git alone. Signs in only if the last sign-in no longer serves.
    pub(super) fn listener(&self) -> Result<Option<Listener>> {
        let Some(url) = self.listener_url()? else { return Ok(None) };
        let remote = self.gated_remote()?;
        if let Ok(token) = std::fs::read_to_string(self.token_path())
            // A token for another listener is never sent to this one.
            && SignIn::check(&token, &url, jiff::Timestamp::now()).is_ok()
        {
            match Listener::admitted(&url, remote.clone(), token) {
                Err(Error::Refused(refusal)) if refusal.code != Code::MissingRole => {}
                listener => return listener.map(Some),
            }
        }
        self.sign_in(&url, remote, None).map(Some)
    }

    pub(super) fn post(&self, listener: &Listener, envelope: &[u8], attachments: &[Vec<u8>]) -> Result<Outcome> {
        let pack = match Envelope::parse(envelope).and_then(|envelope| envelope.unverified()) {
            Ok(Statement::Request(request))
                if request.candidate.present().is_some_and(|id| self.repo.objects.has(id)) =>
            {
                Some(self.pack(&request)?)
            }
            _ => None,
        };
        let post = Post::new(envelope, attachments, pack.as_deref(), self.pin()?.map(|pin| pin.envelope));
        let body = serde_json::to_vec(&post).context("cannot write the statement")?;
        if body.len() > MAX_POST_BYTES {
            return Err(Post::too_large().into());
        }
        listener.call("statements", Some(body))
    }

    /// The objects of the candidate that the gate does not have.
    fn pack(&self, request: &Request) -> Result<Vec<u8>> {
        let default_branch = self.pin()?.map(|pin| pin.default_branch).filter(|name| *name != request.name);
        let mut prefixes = vec![HELD, request.name.as_str()];
        prefixes.extend(default_branch.iter().map(|name| name.as_str()));
        self.fetch(&prefixes, false)?;
        let mut revisions = format!("{}\n", request.candidate);
        for prefix in prefixes {
            revisions.extend(self.repo.list(&self.local_ref(prefix))?.values().map(|id| format!("^{id}\n")));
        }
        let pack = || {
            let input = disk::input(&revisions)?;
            command(&["pack-objects", "--revs", "--stdout", "--quiet"]).stdin(input).stderr(Stdio::inherit()).output()
        };
        let output = pack().context("cannot run git")?;
        output
            .status
            .success()
            .then_some(output.stdout)
            .ok_or_else(|| Error::Unknown("git cannot pack the commits".into()))
    }

    fn sign_in(&self, url: &str, remote: Remote, key: Option<PathBuf>) -> Result<Listener> {
        let remembered = self.repo.setting(&self.setting_name("login"))?.map(PathBuf::from);
        let key = key.or(remembered).or(std::env::var_os("COUNTERSIGN_KEY").map(PathBuf::from));
        let key = SigningKey::find(key.as_deref()).map_err(|cause| {
            Error::Usage(format!("to read from {url}, sign in with `countersign login --key FILE` ({cause})"))
        })?;
        let token = SignIn::token(url, jiff::Timestamp::now(), |bytes| key.sign_bytes(SIGN_IN_NAMESPACE, bytes))?;
        let listener = Listener::admitted(url, remote, token)?;
        disk::replace(&self.token_path(), listener.token.as_bytes(), Mode::PRIVATE).map(|()| listener)
    }

    fn listener_url(&self) -> Result<Option<String>> {
        let url = self.repo.setting(&self.setting_name("server"))?.or(std::env::var("COUNTERSIGN_SERVER").ok());
        url.filter(|url| !url.is_empty()).map(|url| check_url(&url).map_err(Error::Usage)).transpose()
    }

    /// As the URL is written, and not as `insteadOf` turns it.
    fn gated_remote(&self) -> Result<Remote> {
        let named = self.repo.setting(&self.setting_name("repository"))?;
        let url =
            named.map_or_else(|| git(&["config", &format!("remote.{}.url", self.remote)]), |url| Ok(Some(url)))?;
        Remote::from_url(url.as_ref().unwrap_or(&self.remote)).map_err(Error::Usage)
    }

    fn setting_name(&self, name: &str) -> String {
        format!("countersign.{}.{name}", self.label)
    }

    fn token_path(&self) -> PathBuf {
        self.folder().join("sign-in")
    }
}

impl Listener {
    /// Signs `git` in, and returns the URL for it to fetch from.
    pub fn source(&self, git: &mut Command) -> String {
        with_authorization(git, &format!("Bearer {}", self.token));
        format!("{}{}", self.url, self.admission.git)
    }

    /// Returns once the gate has read the ref back.
    pub fn land(&self, of: &Move) -> Result<()> {
        let Move { name, old, new, request, .. } = of.clone();
        let body = serde_json::to_vec(&Promotion { name, old, new, request: Some(request) });
        self.call::<Value>("moves", Some(body.context("cannot write the move")?)).map(drop)
    }

    fn admitted(url: &str, remote: Remote, token: String) -> Result<Self> {
        let unknown =
            Self { url: url.to_owned(), remote, token, admission: Admission { git: String::new(), lands: false } };
        let admission: Admission = unknown.call("session", None)?;
        if !admission.git.starts_with("/git/") {
            return Err(Error::Unknown(format!("{url} does not answer as a countersign listener")));
        }
        Ok(Self { admission, ..unknown })
    }

    fn call<T: DeserializeOwned>(&self, path: &str, body: Option<Vec<u8>>) -> Result<T> {
        let remote: String = form_urlencoded::byte_serialize(self.remote.as_str().as_bytes()).collect();
        let (url, bearer) = (format!("{}/{path}?remote={remote}", self.url), format!("Bearer {}", self.token));
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let request = ureq::http::Request::builder().method(method).uri(url).header("authorization", bearer);
        let failed = format!("cannot reach the gate at {}", self.url);
        let mut response = http::send(request, body.as_deref(), PATIENCE).context(&failed)?;
        let (status, bytes) = (response.status(), response.body_mut().read_to_vec().context(&failed)?);
        if status.is_success() {
            return serde_json::from_slice(&bytes).context(format_args!("{} is no countersign listener", self.url));
        }
        if let Ok(refusal) = serde_json::from_slice::<Refusal>(&bytes) {
            return Err(refusal.into());
        }
        let said: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        Err(Error::Unknown(format!("{} answered {status}: {}", self.url, said["error"].as_str().unwrap_or_default())))
    }
}
