//! Lets a client that has signed in fetch what the gate publishes, with git's own `http-backend`. Nothing can be pushed.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use super::Server;
use super::reader::Reader;
use crate::error::{Context, Error, Result};

/// The ids that a client wants and has.
const MAX_NEGOTIATION_BYTES: usize = 10 << 20;

pub(super) async fn fetch(State(server): State<Arc<Server>>, reader: Reader, request: Request) -> Result<Response> {
    let (parts, body) = request.into_parts();
    let service = match (parts.uri.path().ends_with("/info/refs"), parts.uri.query()) {
        (true, Some("service=git-upload-pack")) => "/info/refs",
        (true, _) => return Err(Error::Usage("the listener serves fetches only".to_owned())),
        (false, _) => "/git-upload-pack",
    };
    if service == "/info/refs" && server.is_shared {
        let repository = reader.repository.clone();
        server.with_gate(move |server, gate| server.catch_up(gate, &repository)).await?;
    }
    match server.read_body(body, MAX_NEGOTIATION_BYTES).await {
        Ok((body, _room)) => http_backend(Command::new("git"), &reader.repository, service, &parts, body).await,
        Err(status) => Ok(status.into_response()),
    }
}

/// Runs `git` as a CGI program for one request. `service` is the part of the URL after the repository.
pub async fn http_backend(
    mut git: Command,
    repository: &Path,
    service: &str,
    parts: &Parts,
    body: Bytes,
) -> Result<Response> {
    git.arg("http-backend")
        .env("GIT_HTTP_EXPORT_ALL", "1")
        .env("GIT_PROJECT_ROOT", repository)
        .env("PATH_INFO", service);
    git.env("REQUEST_METHOD", parts.method.as_str()).env("QUERY_STRING", parts.uri.query().unwrap_or_default());
    git.env("CONTENT_LENGTH", body.len().to_string());
    for (header, variable) in [
        ("content-type", "CONTENT_TYPE"),
        ("content-encoding", "HTTP_CONTENT_ENCODING"),
        ("git-protocol", "HTTP_GIT_PROTOCOL"),
    ] {
        git.envs(parts.headers.get(header).and_then(|value| Some((variable, value.to_str().ok()?))));
    }
    let mut child =
        git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().context("cannot run git")?;
    let (mut input, output) =
        child.stdin.take().zip(child.stdout.take()).ok_or("no pipes").context("cannot run git")?;
    tokio::spawn(async move {
        let _ = input.write_all(&body).await;
        drop(input);
        child.wait().await
    });
    let (mut output, mut response, mut line) = (BufReader::new(output), Response::builder(), String::new());
    while output.read_line(&mut line).await.context("cannot read from git")? > 0 {
        response = match line.trim_end().split_once(": ") {
            Some(("Status", status)) => response.status(status.get(..3).unwrap_or(status)),
            Some((name, value)) => response.header(name, value),
            None => return response.body(Body::from_stream(tokio_util::io::ReaderStream::new(output))).context("git"),
        };
        line.clear();
    }
    Err(Error::Unknown("git http-backend gave no answer".to_owned()))
}
