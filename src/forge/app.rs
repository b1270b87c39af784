//! Signs in as a GitHub App, for a token that reaches one repository and no other.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::{SignedDuration, Timestamp};
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::{Method, StatusCode};

use super::api::Api;
use crate::error::{Context, Error, Result};

/// A token is renewed this long before it ends, so that none runs out in mid-push.
const MARGIN: SignedDuration = SignedDuration::from_mins(10);

pub(super) struct App {
    api: Api,
    id: u64,
    key_file: PathBuf,
    access: Mutex<Option<Access>>,
}

#[derive(Clone, Deserialize)]
struct Access {
    token: String,
    expires_at: Timestamp,
    #[serde(skip)]
    installation: u64,
}

#[derive(Deserialize)]
struct Installation {
    id: u64,
}

impl App {
    pub fn new(api: Api, id: u64, key_file: &Path) -> Self {
        Self { api, id, key_file: key_file.to_owned(), access: Mutex::new(None) }
    }

    /// The API under the token that the last sign-in gave.
    pub fn api(&self) -> Api {
        let Some(access) = self.access() else { return self.api.clone() };
        Api {
            token: Some(access.token),
            quota: format!("{} {}", self.api.quota, access.installation),
            ..self.api.clone()
        }
    }

    pub fn is_signed_in(&self) -> bool {
        self.access().is_some_and(|access| access.expires_at.duration_since(Timestamp::now()) > MARGIN)
    }

    pub fn sign_in_by_name(&self, name: &str) -> Result<()> {
        let app = self.as_app()?;
        let reply = app.call(Method::GET, &format!("/repos/{name}/installation"), None)?;
        let short = name.rsplit('/').next().unwrap_or(name);
        let installed = reply.status != StatusCode::NOT_FOUND
            && self.try_installation(&app, reply.json::<Installation>()?.id, &json!({"repositories": [short]}))?;
        installed.then_some(()).ok_or_else(|| Error::Usage(format!("the App {} is not installed on {name}", self.id)))
    }

    /// After a transfer another installation holds the repository, so each is tried.
    pub fn sign_in(&self, repository: u64) -> Result<()> {
        let (app, only) = (self.as_app()?, json!({"repository_ids": [repository]}));
        if let Some(last) = self.access()
            && self.try_installation(&app, last.installation, &only)?
        {
            return Ok(());
        }
        for installation in app.list::<Installation>("/app/installations", None)? {
            if self.try_installation(&app, installation.id, &only)? {
                return Ok(());
            }
        }
        Err(Error::Unknown(format!("no installation of the App {} holds the repository {repository}", self.id)))
    }

    fn try_installation(&self, app: &Api, installation: u64, only: &Value) -> Result<bool> {
        let reply = app.call(Method::POST, &format!("/app/installations/{installation}/access_tokens"), Some(only))?;
        if matches!(reply.status.as_u16(), 403 | 404 | 422) {
            return Ok(false);
        }
        *self.access.lock().unwrap_or_else(PoisonError::into_inner) = Some(Access { installation, ..reply.json()? });
        Ok(true)
    }

    fn access(&self) -> Option<Access> {
        self.access.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The key is read each time, so that a new one takes effect without a restart.
    pub fn as_app(&self) -> Result<Api> {
        let failed = format!("cannot use the App's key {}", self.key_file.display());
        let pem = std::fs::read(&self.key_file).context(&failed)?;
        let key = match PrivateKeyDer::from_pem_slice(&pem) {
            Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).context(&failed)?,
            Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).context(&failed)?,
            _ => return Err(Error::Usage(format!("{failed}: expected the RSA key in the .pem file from GitHub"))),
        };
        // Backdated, and short of GitHub's ten minutes, for clocks that differ.
        let now = Timestamp::now().as_second();
        let claims = json!({"iss": self.id.to_string(), "iat": now - 60, "exp": now + 480});
        let parts = [json!({"alg": "RS256", "typ": "JWT"}), claims];
        let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; key.public().modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &ring::rand::SystemRandom::new(), signed.as_bytes(), &mut signature)
            .context(&failed)?;
        Ok(Api { token: Some(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))), ..self.api.clone() })
    }
}
