//! Prometheus metrics. No label comes from a request, so their number is bounded.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use coda_agent::Turn;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use serde_json::json;

use super::error::ApiError;
use super::service::Service;

type Counters<const LABELS: usize> = Family<[(&'static str, String); LABELS], Counter>;

pub struct Metrics {
    registry: Registry,
    requests: Counters<2>,
    turns: Counters<1>,
    interventions: Counters<1>,
    tokens: Counters<1>,
    passes: Counter,
    seconds: Histogram,
    running: Gauge,
    waiting: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("coda");
        let to = &mut registry;
        let buckets = Histogram::new(exponential_buckets(0.01, 2.0, 16));
        Self {
            requests: add(to, "requests", "HTTP requests answered", Family::default()),
            turns: add(to, "turns", "Turns, by how they ended", Family::default()),
            interventions: add(to, "interventions", "What the guard did", Family::default()),
            tokens: add(to, "tokens", "Tokens read and written", Family::default()),
            passes: add(
                to,
                "denoiser_passes",
                "Passes of the model",
                Counter::default(),
            ),
            seconds: add(
                to,
                "turn_seconds",
                "Time of a turn, once out of the queue",
                buckets,
            ),
            running: add(to, "turns_running", "Turns at the model", Gauge::default()),
            waiting: add(to, "turns_waiting", "Turns in the queue", Gauge::default()),
            registry,
        }
    }

    pub fn count_turn(&self, turn: &Turn, started: Instant) {
        self.count_outcome(match turn {
            _ if turn.withheld.is_some() => "withheld",
            _ if !turn.pending.is_empty() => "ask",
            _ if !turn.reply.calls.is_empty() => "calls",
            _ => "text",
        });
        for intervention in &turn.interventions {
            let action = json!(intervention.action);
            let labels = [("action", action.as_str().unwrap_or_default().into())];
            self.interventions.get_or_create(&labels).inc();
        }
        for (kind, count) in [
            ("prompt", turn.usage.prompt_tokens),
            ("cached", turn.usage.cached_tokens),
            ("completion", turn.usage.completion_tokens),
        ] {
            let labels = [("kind", kind.into())];
            self.tokens.get_or_create(&labels).inc_by(count as u64);
        }
        self.passes.inc_by(turn.usage.passes as u64);
        self.seconds.observe(started.elapsed().as_secs_f64());
    }

    pub fn count_outcome(&self, outcome: &str) {
        self.turns
            .get_or_create(&[("outcome", outcome.into())])
            .inc();
    }
}

pub async fn count_request(
    State(service): State<Arc<Service>>,
    request: Request,
    next: Next,
) -> Response {
    let route = request.extensions().get::<MatchedPath>();
    let route = route.map_or("other", MatchedPath::as_str).to_owned();
    let response = next.run(request).await;
    let labels = [
        ("route", route),
        ("status", response.status().as_str().into()),
    ];
    service.metrics.requests.get_or_create(&labels).inc();
    response
}

pub async fn expose(State(service): State<Arc<Service>>) -> Result<Response, ApiError> {
    let metrics = &service.metrics;
    metrics.running.set(service.queue.running() as i64);
    metrics.waiting.set(service.queue.waiting() as i64);
    let mut text = String::new();
    encode(&mut text, &metrics.registry).map_err(|error| ApiError::internal(error.to_string()))?;
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(header::CONTENT_TYPE, kind)], text).into_response())
}
