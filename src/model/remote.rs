//! A model behind an HTTP API: finding out its limits, and making one attempt at a request.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use reqwest::{
    Client,
    header::{CONTENT_TYPE, HeaderValue},
    redirect,
};
use serde_json::Value;
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout},
};

use super::{
    Effort, ModelError, bounds,
    catalog::{self, Profile},
    fault::Fault,
    retry::Hold,
    settings::{Endpoint, Protocol, Timing, Variables},
    stream::{self, Reader},
    types::OnProgress,
};

pub struct Remote {
    pub protocol: Protocol,
    pub name: String,
    pub effort: Option<Effort>,
    pub endpoint: Endpoint,
    pub timing: Timing,
    pub hold: Hold,
    client: Client,
    profile: OnceCell<Profile>,
    has_answered: AtomicBool,
}

impl Remote {
    pub fn new(
        protocol: Protocol,
        name: &str,
        effort: Option<Effort>,
        variables: &Variables,
    ) -> Result<Self, ModelError> {
        let endpoint = Endpoint::read(protocol, variables)?;
        let timing = Timing::read(variables)?;
        let mut headers = endpoint.headers.clone();
        if protocol == Protocol::Anthropic {
            headers.entry("anthropic-version").or_insert(HeaderValue::from_static(catalog::anthropic_version(name)));
        }
        let mut builder = Client::builder()
            .user_agent(concat!("harness/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            // A redirect would carry the key to another host.
            .redirect(redirect::Policy::none())
            .connect_timeout(bounds::CONNECT_TIME);
        if endpoint.is_loopback() {
            // A proxy's loopback is not ours.
            builder = builder.no_proxy();
            if endpoint.base.scheme() == "http" {
                // A local server must work on a machine with no certificates.
                builder = builder.tls_certs_only([]);
            }
        }
        let client = builder
            .build()
            .map_err(|error| ModelError::Setup { detail: endpoint.quote(&Fault::from_transport(error).detail) })?;
        Ok(Remote {
            protocol,
            name: name.to_owned(),
            effort,
            endpoint,
            timing,
            hold: Hold::default(),
            client,
            profile: OnceCell::new(),
            has_answered: AtomicBool::new(false),
        })
    }

    /// Until the server has answered once, a failure to connect more likely means a wrong address than an outage.
    pub fn has_answered(&self) -> bool {
        self.has_answered.load(Relaxed)
    }

    pub async fn profile(&self) -> Profile {
        let discover = async {
            let mut profile = Profile::from_table(&self.name);
            let _ = timeout(bounds::DISCOVERY_TIME.min(self.timing.first_byte), self.discover(&mut profile)).await;
            profile
        };
        *self.profile.get_or_init(|| discover).await
    }

    async fn discover(&self, profile: &mut Profile) {
        let description = match self.protocol {
            Protocol::Anthropic => self.get(&format!("models/{}", self.name)).await,
            Protocol::OpenAi => self.get("models").await.and_then(|list| {
                list["data"].as_array()?.iter().find(|model| model["id"] == self.name.as_str()).cloned()
            }),
        };
        let knows_context = description.is_some_and(|description| profile.learn(&description));
        // llama.cpp fixes its context at launch, and tells it here.
        if !knows_context && let Some(properties) = self.get("../props").await {
            profile.learn(&properties);
        }
    }

    async fn get(&self, path: &str) -> Option<Value> {
        let response = self.client.get(self.endpoint.url(path)).send().await.ok()?;
        self.has_answered.store(true, Relaxed);
        let body = stream::watch(response.error_for_status().ok()?, self.timing.idle, self.timing.idle);
        serde_json::from_slice(&stream::collect(body, bounds::LISTING_BYTES).await.ok()?).ok()
    }

    /// Sends `request` once, and feeds the reply to `reader`.
    pub async fn attempt(
        &self,
        request: Bytes,
        reader: &mut dyn Reader,
        progress: OnProgress<'_>,
    ) -> Result<(), Fault> {
        let Timing { first_byte, idle, .. } = self.timing;
        let url = self.endpoint.url(match self.protocol {
            Protocol::Anthropic => "messages",
            Protocol::OpenAi => "chat/completions",
        });
        let start = Instant::now();
        let sending = self.client.post(url).header(CONTENT_TYPE, "application/json").body(request).send();
        let response = timeout(first_byte, sending)
            .await
            .map_err(|_| Fault::transient(format!("no answer within {first_byte:?}")))?
            .map_err(Fault::from_transport)?;
        self.has_answered.store(true, Relaxed);

        let (status, headers) = (response.status(), response.headers().clone());
        if !status.is_success() {
            // The status is enough to go by when the body cannot be had.
            let body = stream::collect(stream::watch(response, idle, idle), bounds::ERROR_BYTES).await;
            return Err(Fault::from_response(status.as_u16(), &headers, &body.unwrap_or_default()));
        }
        // Headers can come long before the prompt has been read, so they do not count as the first byte.
        let body = stream::watch(response, first_byte.saturating_sub(start.elapsed()), idle);
        let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let reading = async {
            if media_type.contains("json") || media_type.contains("html") {
                reader.whole(stream::parse(&stream::collect(body, bounds::EVENT_BYTES).await?)?, progress)
            } else {
                stream::read_events(body, reader, progress).await
            }
        };
        timeout(bounds::STREAM_TIME.max(first_byte.saturating_mul(2)), reading)
            .await
            .map_err(|_| Fault::transient("the reply never ended"))?
    }
}
