//! Grants, made concrete: endpoints, and the requests that may be sent to each.

use super::dial::Destination;
use super::vet::Reach;
use crate::policy::endpoint::{Hosts, Target};
use crate::policy::{Endpoint, Filter, HeaderValue, PathGlob};
use crate::{Error, HostEnv};
use hyper::{HeaderMap, Method};

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub to: Endpoint,
    /// `None` lets any bytes through.
    pub requests: Option<Requests>,
}

/// An empty list restricts nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Requests {
    pub methods: Vec<Method>,
    pub paths: Vec<PathGlob>,
    pub headers: HeaderMap,
    /// Whether the user's own setting has the headers travel without TLS.
    pub allows_plain: bool,
}

impl Route {
    pub fn filtered(filter: &Filter, env: &HostEnv) -> Result<Route, Error> {
        let mut headers = HeaderMap::new();
        for (name, value) in filter.headers.iter() {
            let problem = |what: String| Error::Grant(format!("the header `{name}` for {} {what}", filter.to));
            let text = match value {
                HeaderValue::Text(text) => text.clone(),
                HeaderValue::Variable { name, prefix } => {
                    [prefix, env.get(name).ok_or_else(|| problem(format!("needs the variable {name}: set it")))?]
                        .concat()
                }
            };
            let value = secret(&text).ok_or_else(|| problem("holds a character that no header may".into()))?;
            headers.extend(name.as_str().parse::<hyper::header::HeaderName>().map(|name| (name, value)));
        }
        // A cell could otherwise send plain HTTP to a TLS port, and so put the token on the wire.
        let allows_plain = filter.to.hosts == Hosts::Localhost || filter.to.port == 80;
        let requests = Requests { methods: filter.methods.clone(), paths: filter.paths.clone(), headers, allows_plain };
        Ok(Route { to: filter.to.clone(), requests: Some(requests) })
    }
}

pub fn secret(text: &str) -> Option<hyper::header::HeaderValue> {
    let mut value = hyper::header::HeaderValue::from_str(text.trim()).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// The routes that lead to one destination.
#[derive(Clone)]
pub struct Passage {
    pub to: Destination,
    routes: Vec<Route>,
}

impl Passage {
    pub fn find(routes: &[Route], target: Target, port: u16) -> Option<Passage> {
        let routes: Vec<Route> =
            routes.iter().filter(|route| route.to.port == port && route.to.hosts.contains(&target)).cloned().collect();
        let reach = routes.iter().map(|route| match route.to.hosts {
            Hosts::Network(network) if network.prefix_len() == 32 => Reach::Pinned,
            Hosts::Exact(_) | Hosts::Network(_) | Hosts::Localhost => Reach::Private,
            Hosts::Below(_) | Hosts::AnyPublic => Reach::Public,
        });
        Some(Passage { to: Destination { target, port, reach: reach.max()? }, routes })
    }

    /// Whether the host has to read the requests, to refuse some or to add to them.
    pub fn is_filtered(&self) -> bool {
        let filters = || self.routes.iter().filter_map(|route| route.requests.as_ref());
        filters().count() == self.routes.len() || filters().any(|requests| !requests.headers.is_empty())
    }

    /// The first filter that lets this request through, or else an open route's.
    pub fn admit(&self, method: &Method, path: &str) -> Option<Requests> {
        let path = plain(path);
        let admits = |requests: &&Requests| {
            let is_path_allowed =
                path.as_ref().is_some_and(|path| requests.paths.iter().any(|glob| glob.matches(path)));
            (requests.methods.is_empty() || requests.methods.contains(method))
                && (requests.paths.is_empty() || is_path_allowed)
                // The answer to TRACE repeats the request's headers.
                && (method != Method::TRACE || requests.headers.is_empty())
        };
        let filter = self.routes.iter().filter_map(|route| route.requests.as_ref()).find(admits).cloned();
        let open = || self.routes.iter().any(|route| route.requests.is_none()).then(Requests::default);
        filter.or_else(open).filter(|_| method != Method::CONNECT)
    }
}

/// The decoded path, unless a server might read it as another.
fn plain(path: &str) -> Option<String> {
    let path = percent_encoding::percent_decode_str(path).decode_utf8().ok()?;
    let is_odd = |segment: &str| matches!(segment.split(';').next(), Some("." | ".."));
    let is_plain = !path.split('/').any(is_odd) && !path.contains(['\\', '%', '\0']) && !path.contains("//");
    is_plain.then(|| path.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_is_spelt_out_may_lead_to_a_private_address() {
        for (grant, reach) in [("*", Reach::Public), ("*.api.test", Reach::Public), ("a.api.test", Reach::Private)] {
            let routes = [Route { to: grant.parse().unwrap(), requests: None }];
            let passage = Passage::find(&routes, Target::Name("a.api.test".parse().unwrap()), 443).unwrap();
            assert_eq!(passage.to.reach, reach, "{grant}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_plain_path_stays_where_its_text_says(path in r"(/|\.|%2[eEfF5]|%5c|%00|;|\\|a|\PC){0,12}") {
            if let Some(path) = plain(&format!("/v1/{path}")) {
                proptest::prop_assert!(crate::policy::normalize(path.as_ref()).starts_with("/v1") && !path.contains('%'));
            }
        }
    }

    #[test]
    fn a_path_cannot_be_spelt_past_its_filter() {
        let paths = vec![PathGlob::try_from("/v1/**".to_owned()).unwrap()];
        let requests = Some(Requests { methods: vec![Method::GET], paths, ..Requests::default() });
        let routes = [Route { to: "api.test".parse().unwrap(), requests }];
        let passage = Passage::find(&routes, Target::Name("api.test".parse().unwrap()), 443).unwrap();
        for path in ["/v1/a", "/v1/@scope%2fname", "/%761/a"] {
            assert!(passage.admit(&Method::GET, path).is_some(), "{path}");
        }
        for path in ["/v2/a", "/v1/../x", "/v1/%2e%2e/x", "/v1/..%2fx", "/v1/..;/x", "/v1/%252e%252e/x", "/v1/..\\x"] {
            assert!(passage.admit(&Method::GET, path).is_none(), "{path}");
        }
        assert!(passage.admit(&Method::PUT, "/v1/a").is_none());
    }
}
