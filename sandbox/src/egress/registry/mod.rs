//! `{"registry": …}` grants: downloads from wherever the package manager is set to get them.

mod settings;

pub(crate) use settings::{Settings, Source};

use super::route::{Passage, Requests, Route};
use super::{Outside, http};
use crate::Error;
use crate::policy::endpoint::{Hosts, Target};
use crate::policy::{Endpoint, PathGlob, Registry};
use hyper::{HeaderMap, Method};
use regex::Regex;
use std::time::Duration;
use url::Url;

const PAGE_PATIENCE: Duration = Duration::from_secs(10);

/// An argv that prints, on its last line, the registry that the image's copy of the tool uses.
pub(crate) fn probe(registry: Registry) -> Vec<&'static str> {
    const PIP: &str = "from pip._internal.commands import create_command\n\
                       print(create_command('install').parse_args([])[0].index_url)";
    // cargo has no command for this, but its program holds the address.
    const CARGO: &str = r#"grep -aoE 'sparse\+https://[a-z]+\.[a-z.]+/' "$(rustup which cargo 2>/dev/null || command -v cargo)" |
                           sort | uniq -c | sort -n | sed 's/.* //'"#;
    match registry {
        Registry::Npm => vec!["npm", "config", "get", "registry"],
        Registry::Pip => vec!["python3", "-c", PIP],
        Registry::Cargo => vec!["sh", "-c", CARGO],
    }
}

/// `downloads` is what [`download_hosts`] found for this source.
pub(crate) fn routes(registry: Registry, source: &Source, downloads: &[Url]) -> Result<Vec<Route>, Error> {
    let to = endpoint(&source.url)?;
    let base = globset::escape(&percent_encoding::percent_decode_str(source.url.path()).decode_utf8_lossy());
    let route = |to: &Endpoint, methods: &[Method], paths: &[String], headers: &HeaderMap| {
        let paths = paths.iter().filter_map(|path| PathGlob::try_from(path.clone()).ok()).collect();
        let allows_plain = source.url.scheme() == "http";
        let requests = Requests { methods: methods.to_vec(), paths, headers: headers.clone(), allows_plain };
        Route { to: to.clone(), requests: Some(requests) }
    };
    let (read, nothing) = ([Method::GET, Method::HEAD], HeaderMap::new());
    let mut routes = Vec::new();
    if registry == Registry::Npm {
        routes.push(route(&to, &[Method::POST], &[format!("{base}-/npm/v1/security/**")], &source.headers));
        // With the token, these would tell a cell about the account and its tokens.
        routes.push(route(&to, &read, &[format!("{base}-/**"), format!("{base}auth/*")], &nothing));
    }
    let folders =
        downloads.iter().filter(|url| url.origin() == source.url.origin()).map(|url| globset::escape(url.path()));
    let own: Vec<String> = [base].into_iter().chain(folders).map(|folder| format!("{folder}**")).collect();
    routes.push(route(&to, &read, &own, &source.headers));
    for url in [&source.url].into_iter().chain(downloads) {
        routes.push(route(&endpoint(url)?, &read, &[], &nothing));
    }
    Ok(routes)
}

/// The folders from which the index says its files come. `None` if it could not be asked.
pub(crate) async fn download_hosts(outside: &Outside, registry: Registry, source: &Source) -> Option<Vec<Url>> {
    let (page, link) = match registry {
        Registry::Npm => return Some(Vec::new()),
        // The one package that every index has.
        Registry::Pip => ("pip/", r#"href="([^"]*?/(?:packages|files|\+f)/|[^"]*/)"#),
        Registry::Cargo => ("config.json", r#""dl"\s*:\s*"([^"{]*)"#),
    };
    let (url, to) = (source.url.join(page).ok()?, endpoint(&source.url).ok()?);
    let target = match to.hosts.clone() {
        Hosts::Exact(name) => Target::Name(name),
        Hosts::Network(network) => Target::Address(network.addr()),
        _ => Target::Localhost,
    };
    let port = to.port;
    let to = Passage::find(&[Route { to, requests: None }], target, port)?.to;
    let page =
        tokio::time::timeout(PAGE_PATIENCE, http::fetch(outside, &to, &url, source.headers.clone())).await.ok()??;
    let found = Regex::new(link).ok()?.captures_iter(&page).last().and_then(|link| url.join(&link[1]).ok());
    // The index chooses this name, so it may not be the host's own loopback, nor an address that is trusted as it is.
    let is_safe = |found: &Url| {
        found.origin() == url.origin() || endpoint(found).is_ok_and(|to| matches!(to.hosts, Hosts::Exact(_)))
    };
    Some(found.into_iter().filter(is_safe).collect())
}

fn endpoint(url: &Url) -> Result<Endpoint, Error> {
    let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(443));
    let endpoint = format!("{host}:{port}").parse().ok().filter(|_| !host.contains('*'));
    endpoint.ok_or_else(|| Error::Grant(format!("the registry's host `{}` cannot be granted", host.escape_debug())))
}
