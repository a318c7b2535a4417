//! Events as OpenTelemetry traces and metrics. Only names and numbers go out: any text could hold a secret.

use crate::agent::tools::Tools;
use crate::events::{Event, Record, Verdict};
use opentelemetry::metrics::{Counter, Gauge, Histogram, MeterProvider};
use opentelemetry::trace::{Span, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{MetricExporter, SpanExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use sandbox::HostEnv;
use std::collections::HashMap;
use std::time::{Duration, SystemTime};

const ROLE_TOOLS: [&str; 5] = ["add_features", "list_features", "pass_feature", "block_feature", "verdict"];

pub struct Telemetry {
    traces: SdkTracerProvider,
    metrics: SdkMeterProvider,
}

struct Reader {
    tracer: SdkTracer,
    run: Context,
    sessions: HashMap<Option<u64>, Context>,
    /// A model can put any text in the name of a tool that does not exist.
    tools: Vec<String>,
    completed: Counter<u64>,
    completion_rate: Gauge<f64>,
    duration: Histogram<f64>,
    failures: Counter<u64>,
    tokens: Counter<u64>,
    cost: Counter<f64>,
}

impl Telemetry {
    /// `None` unless the variables name somewhere to send it.
    pub fn start(env: &HostEnv) -> anyhow::Result<Option<Telemetry>> {
        let is_on = |signal: &str| {
            let endpoint =
                env.get(&format!("OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")).or(env.get("OTEL_EXPORTER_OTLP_ENDPOINT"));
            endpoint.is_some() && env.get(&format!("OTEL_{signal}_EXPORTER")) != Some("none")
        };
        if env.get("OTEL_SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"))
            || !is_on("TRACES") && !is_on("METRICS")
        {
            return Ok(None);
        }
        let resource =
            Resource::builder().with_service_name(env.get("OTEL_SERVICE_NAME").unwrap_or("harness").to_owned()).build();
        let (mut traces, mut metrics) = (
            SdkTracerProvider::builder().with_resource(resource.clone()),
            SdkMeterProvider::builder().with_resource(resource),
        );
        if is_on("TRACES") {
            traces = traces.with_batch_exporter(SpanExporter::builder().with_http().build()?);
        }
        if is_on("METRICS") {
            metrics = metrics.with_periodic_exporter(MetricExporter::builder().with_http().build()?);
        }
        Ok(Some(Telemetry { traces: traces.build(), metrics: metrics.build() }))
    }

    pub fn reader(&self) -> impl FnMut(&Record) + use<> {
        let meter = self.metrics.meter("harness");
        let mut reader = Reader {
            tracer: self.traces.tracer("harness"),
            run: Context::new(),
            sessions: HashMap::new(),
            tools: Tools::common().into_iter().map(|tool| tool.name).chain(ROLE_TOOLS.map(Into::into)).collect(),
            completed: meter.u64_counter("harness.features.completed").build(),
            completion_rate: meter.f64_gauge("harness.features.completion_rate").with_unit("1").build(),
            duration: meter.f64_histogram("harness.session.duration").with_unit("s").build(),
            failures: meter.u64_counter("harness.session.failures").build(),
            tokens: meter.u64_counter("harness.tokens").with_unit("{token}").build(),
            cost: meter.f64_counter("harness.cost").with_unit("USD").build(),
        };
        move |record| reader.observe(record)
    }

    /// Sends what is left.
    pub async fn finish(self) {
        let sent = tokio::task::spawn_blocking(move || self.traces.shutdown().and(self.metrics.shutdown())).await;
        if !sent.is_ok_and(|sent| sent.is_ok()) {
            crate::views::stderr::complain("telemetry could not be sent: check OTEL_EXPORTER_OTLP_ENDPOINT");
        }
    }
}

impl Reader {
    fn observe(&mut self, record: &Record) {
        let (now, parent) = (SystemTime::from(record.time), self.sessions.get(&record.session).unwrap_or(&self.run));
        let start = |name: &'static str, ms: u64, mut attributes: Vec<KeyValue>| {
            attributes.extend(record.feature.map(|id| KeyValue::new("harness.feature", id as i64)));
            let builder = self.tracer.span_builder(name).with_start_time(now - Duration::from_millis(ms));
            builder.with_attributes(attributes).start_with_context(&self.tracer, parent)
        };
        let status = |has_failed: bool| if has_failed { Status::error("") } else { Status::Ok };
        let whole = |name, ms, attributes, has_failed| {
            let mut span = start(name, ms, attributes);
            span.set_status(status(has_failed));
            span.end_with_timestamp(now);
        };
        match &record.event {
            Event::RunStarted { model, .. } => {
                self.run = parent.with_span(start("run", 0, vec![KeyValue::new("gen_ai.request.model", model.clone())]))
            }
            Event::SessionStarted { role, attempt, .. } => {
                let about = vec![
                    KeyValue::new("harness.role", format!("{role:?}").to_lowercase()),
                    KeyValue::new("harness.attempt", i64::from(*attempt)),
                ];
                let session = parent.with_span(start("session", 0, about));
                self.sessions.insert(record.session, session);
            }
            Event::Billed { usage, cost_usd, ms } => {
                let counts =
                    [("gen_ai.usage.input_tokens", usage.prompt()), ("gen_ai.usage.output_tokens", usage.output)];
                whole("model request", *ms, counts.map(|(key, count)| KeyValue::new(key, count as i64)).into(), false);
                for (kind, count) in [
                    ("input", usage.input),
                    ("output", usage.output),
                    ("cache_read", usage.cache_read),
                    ("cache_write", usage.cache_write),
                ] {
                    self.tokens.add(count, &[KeyValue::new("type", kind)]);
                }
                self.cost.add(*cost_usd, &[]);
            }
            Event::Called { tool, result, ms, .. } => {
                let tool = if self.tools.contains(tool) { tool.clone() } else { "other".into() };
                let about = vec![
                    KeyValue::new("gen_ai.tool.name", tool),
                    KeyValue::new("harness.denied", *result == Verdict::Denied),
                ];
                whole("call", *ms, about, *result != Verdict::Ok);
            }
            Event::Gated { checks, trouble, ms } => {
                whole("gate", *ms, vec![KeyValue::new("harness.checks", *checks as i64)], trouble.is_some())
            }
            Event::SessionEnded { failed, ms, .. } => {
                self.duration.record(*ms as f64 / 1e3, &[]);
                self.failures.add(u64::from(*failed), &[]);
                if let Some(session) = self.sessions.remove(&record.session) {
                    session.span().set_status(status(*failed));
                    session.span().end();
                }
            }
            Event::Landed { features, .. } => self.completed.add(features.len() as u64, &[]),
            Event::Progress { passing, total, .. } => self.completion_rate.record(*passing as f64 / *total as f64, &[]),
            Event::RunEnded { code, .. } => {
                self.run.span().set_attribute(KeyValue::new("process.exit.code", i64::from(*code)));
                self.run.span().end();
            }
            _ => {}
        }
    }
}
