//! `GET /report`: the report as a page, for whoever may read the repository.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::{Html, IntoResponse};
use jiff::Timestamp;

use super::Server;
use super::reader::Reader;
use crate::audit::{report_document, report_of};
use crate::error::Result;
use crate::git::Repo;

pub(super) async fn page(State(server): State<Arc<Server>>, reader: Reader) -> Result<impl IntoResponse> {
    let report =
        server.with_gate(move |_, gate| report_of(gate, &Repo::open(&reader.repository)?, None, Timestamp::now()));
    let headers = [
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, Html(report_document(&report.await?))))
}
