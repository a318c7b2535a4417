//! Passes a connection's HTTP requests on one by one, each checked against the grant.

use super::dial::{Destination, Hop, broken};
use super::route::Passage;
use super::{Egress, Failure, Outside};
use crate::policy::endpoint::{Name, Target};
use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Empty, Full, Limited};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use std::convert::Infallible;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Mutex;

type Payload = BoxBody<Bytes, hyper::Error>;

/// Headers with which a server would be asked for another method, path or site than the one that was checked.
const OVERRIDES: [&str; 7] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
    "x-forwarded-host",
    "proxy-authorization",
];
const MAX_PAGE: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Scheme {
    Http,
    Https,
}

struct Upstream {
    requests: SendRequest<Payload>,
    hop: Hop,
}

pub async fn serve(
    egress: Arc<Egress>,
    passage: Passage,
    scheme: Scheme,
    client: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) {
    let shared = Arc::new((egress, passage, Mutex::new(None)));
    let service = hyper::service::service_fn(move |request| {
        let shared = shared.clone();
        async move {
            let (egress, passage, upstream) = &*shared;
            let response = forward(&egress.outside, passage, scheme, &mut *upstream.lock().await, request).await;
            Ok::<_, Infallible>(response.unwrap_or_else(|failure| explain(egress.report(failure))))
        }
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    server.preserve_header_case(true).half_close(true).auto_date_header(false);
    // A client that hangs up or sends nonsense has ended only its own connection.
    let _ = server.serve_connection(TokioIo::new(client), service).with_upgrades().await;
}

async fn forward(
    outside: &Outside,
    passage: &Passage,
    scheme: Scheme,
    upstream: &mut Option<Upstream>,
    mut request: Request<Incoming>,
) -> Result<Response<Payload>, Failure> {
    check(passage, scheme, &mut request)?;
    let upgrade = request.headers().contains_key(header::UPGRADE).then(|| hyper::upgrade::on(&mut request));
    let mut response = send(outside, &passage.to, scheme, upstream, request.map(BodyExt::boxed)).await?;
    if let Some(inner) = upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
        let outer = hyper::upgrade::on(&mut response);
        tokio::spawn(async move {
            if let Ok((inner, outer)) = tokio::try_join!(inner, outer) {
                super::splice(TokioIo::new(inner), TokioIo::new(outer)).await;
            }
        });
    }
    Ok(response.map(BodyExt::boxed))
}

/// Refuses the request, or leaves it as it may be sent.
fn check(passage: &Passage, scheme: Scheme, request: &mut Request<Incoming>) -> Result<(), Failure> {
    let (to, method, path) = (&passage.to, request.method().clone(), request.uri().path().to_owned());
    let refuse = |why: &str| Err(Failure::Refused(format!("{method} {path:.200} to {to} {why}")));
    let hosts = request.headers().get_all(header::HOST).iter().map(|host| Authority::try_from(host.as_bytes()).ok());
    let mut sites = hosts.chain(request.uri().authority().cloned().map(Some)).peekable();
    let is_granted = |site: Option<Authority>| match (&to.target, site.filter(|site| !site.as_str().contains('@'))) {
        (Target::Name(name), Some(site)) => site.host().parse::<Name>().as_ref() == Ok(name),
        (Target::Address(address), Some(site)) => site.host() == address.to_string(),
        (Target::Localhost, Some(site)) => ["localhost", "127.0.0.1"].contains(&site.host()),
        (_, None) => false,
    };
    if sites.peek().is_none() || !sites.all(is_granted) {
        return refuse("names another site, or none, as its `Host`");
    }
    let Some(allowed) = passage.admit(&method, &path) else {
        return refuse("is not among the requests that are granted");
    };
    if scheme == Scheme::Http && !allowed.headers.is_empty() && !allowed.allows_plain {
        return refuse("would carry the grant's headers without TLS");
    }
    let has_body = !request.body().is_end_stream();
    let headers = request.headers_mut();
    // After an upgrade to HTTP/2, no further request could be checked.
    if !headers.get_all(header::UPGRADE).iter().all(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        headers.remove(header::UPGRADE);
    }
    if passage.is_filtered() {
        if has_body && [Method::GET, Method::HEAD].contains(&method) && !allowed.methods.is_empty() {
            return refuse("has a body");
        }
        OVERRIDES.iter().for_each(|name| drop(headers.remove(*name)));
    }
    headers.extend(allowed.headers);
    Ok(())
}

async fn send(
    outside: &Outside,
    to: &Destination,
    scheme: Scheme,
    kept: &mut Option<Upstream>,
    mut request: Request<Payload>,
) -> Result<Response<Incoming>, Failure> {
    let mut reusable = kept.take();
    if let Some(upstream) = &mut reusable
        && upstream.requests.ready().await.is_err()
    {
        reusable = None;
    }
    let upstream = kept.insert(match reusable {
        Some(upstream) => upstream,
        None => connect(outside, to, scheme).await?,
    });
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    let url = if matches!(upstream.hop, Hop::Direct) { path.to_owned() } else { format!("http://{to}{path}") };
    *request.uri_mut() = url.parse().map_err(|error| broken(to, error))?;
    if let Hop::Proxy(Some(credentials)) = &upstream.hop {
        request.headers_mut().insert(header::PROXY_AUTHORIZATION, credentials.clone());
    }
    upstream.requests.send_request(request).await.map_err(|error| broken(to, error))
}

async fn connect(outside: &Outside, to: &Destination, scheme: Scheme) -> Result<Upstream, Failure> {
    if scheme == Scheme::Http {
        let (stream, hop) = outside.dialler.for_plain_http(to).await?;
        return Ok(Upstream { requests: speak(stream, to).await?, hop });
    }
    let name = to.target.to_string().try_into().map_err(|error| broken(to, error))?;
    let connector =
        tokio_rustls::TlsConnector::from(outside.trust().map_err(|error| broken(to, error))?.client.clone());
    let stream = connector.connect(name, outside.dialler.tunnel(to).await?).await.map_err(|error| broken(to, error))?;
    Ok(Upstream { requests: speak(stream, to).await?, hop: Hop::Direct })
}

async fn speak(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    to: &Destination,
) -> Result<SendRequest<Payload>, Failure> {
    let handshake =
        hyper::client::conn::http1::Builder::new().preserve_header_case(true).handshake(TokioIo::new(stream)).await;
    let (requests, connection) = handshake.map_err(|error| broken(to, error))?;
    tokio::spawn(connection.with_upgrades());
    Ok(requests)
}

fn explain((status, text): (StatusCode, String)) -> Response<Payload> {
    let mut response = Response::new(Full::from(format!("harness: {text}\n")).map_err(|never| match never {}).boxed());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}

/// A request of the host's own.
pub async fn fetch(outside: &Outside, to: &Destination, url: &url::Url, headers: HeaderMap) -> Option<String> {
    let site = &url[url::Position::BeforeHost..url::Position::AfterPort];
    let request = Request::get(url.path()).header(header::HOST, site).header(header::USER_AGENT, "harness");
    let mut request = request.body(Empty::new().map_err(|never| match never {}).boxed()).ok()?;
    request.headers_mut().extend(headers);
    let scheme = if url.scheme() == "http" { Scheme::Http } else { Scheme::Https };
    let mut connection = None;
    let response =
        send(outside, to, scheme, &mut connection, request).await.ok().filter(|it| it.status().is_success())?;
    let page = Limited::new(response.into_body(), MAX_PAGE).collect().await.ok()?;
    Some(String::from_utf8_lossy(&page.to_bytes()).into())
}
