//! `GET /metrics`. Anyone who reaches the listener can read it, so it names no repository and no person.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::reply::kept_private;
use super::{Server, locked};
use crate::error::{Context, Result};
use crate::gate::Gate;
use crate::git::Repo;

#[derive(Default)]
pub(super) struct Metrics {
    pub deliveries: Outcomes,
    pub statements: Outcomes,
    pub passes: Outcomes,
    frozen: Mutex<BTreeMap<PathBuf, usize>>,
}

#[derive(Default)]
pub(super) struct Outcomes(Family<[(&'static str, &'static str); 1], Counter>);

impl Outcomes {
    pub fn count(&self, outcome: &'static str) {
        self.0.get_or_create(&[("outcome", outcome)]).inc();
    }
}

impl Metrics {
    pub fn count_frozen(&self, gate: &Gate, mirror: &Path) -> Result<()> {
        let book = gate.book(&Repo::open(mirror)?)?;
        let lanes = book.header().busy.iter().map(|name| book.lane(name)).collect::<Result<Vec<_>>>()?;
        locked(&self.frozen).insert(mirror.to_owned(), lanes.iter().filter(|lane| lane.frozen.is_some()).count());
        Ok(())
    }
}

pub(super) async fn serve(State(server): State<Arc<Server>>) -> Result<impl IntoResponse> {
    let backlog = server.with_gate(|server, _| server.deliveries.backlog()).await.map_err(kept_private)?;
    let (metrics, (due, failing)) = (&server.metrics, server.schedule.counts());
    let mut registry = Registry::with_prefix("countersign");
    for (name, help, outcomes) in [
        ("deliveries", "Webhook deliveries", &metrics.deliveries),
        ("statements", "Statements that came over HTTP", &metrics.statements),
        ("passes", "Passes over a repository on a forge", &metrics.passes),
    ] {
        registry.register(name, help, outcomes.0.clone());
    }
    for (name, help, value) in [
        ("deliveries_waiting", "Stored deliveries that are not yet applied", backlog),
        ("repositories_due", "Repositories with a pass running or to come", due as i64),
        ("repositories_failing", "Repositories whose last pass failed", failing as i64),
        (
            "frozen_refs",
            "Refs on forges that moved without approval",
            locked(&metrics.frozen).values().sum::<usize>() as i64,
        ),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).context("cannot write the metrics")?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
