//! Who is asking, and about which repository. No handler learns of a repository in any other way.

use std::path::PathBuf;
use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::header;
use axum::http::request::Parts;
use serde::Deserialize;

use super::Server;
use super::reply::kept_private;
use crate::error::{Error, Result};
use crate::gate::{Admission, Gate};
use crate::statement::{KeyId, Remote, SignIn};

/// A key that has signed in, and whose owner the policy in force names for the repository.
pub(super) struct Reader {
    pub key: KeyId,
    pub remote: Remote,
    pub repository: PathBuf,
}

#[derive(Deserialize)]
struct Named {
    remote: String,
}

impl FromRequestParts<Arc<Server>> for Reader {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self> {
        let token =
            parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let key = SignIn::check(token.unwrap_or_default(), &server.url, jiff::Timestamp::now())?;
        // git adds to the end of a URL, so its routes carry the remote in the path, in hex.
        let remote = match Path::<Named>::from_request_parts(parts, server).await {
            Ok(named) => hex::decode(&named.remote).ok().and_then(|bytes| String::from_utf8(bytes).ok()),
            Err(_) => Query::<Named>::try_from_uri(&parts.uri).ok().map(|named| named.0.remote),
        };
        let remote = remote.ok_or_else(|| Error::Usage("name the repository: ?remote=HOST/PATH".to_owned()))?;
        let remote: Remote = remote.parse().map_err(Error::Usage)?;
        let find = move |_: &Server, gate: &Gate| {
            Ok(Self { repository: gate.find_for(&remote, &key)?.path().to_owned(), key, remote })
        };
        server.with_gate(find).await.map_err(kept_private)
    }
}

pub(super) async fn session(State(server): State<Arc<Server>>, reader: Reader) -> Result<Json<Admission>> {
    let git = format!("/git/{}", hex::encode(reader.remote.as_str()));
    server.with_gate(move |_, gate| Ok(Json(Admission { git, lands: gate.is_mirror(&reader.repository) }))).await
}
