//! What a rule grants. Calls with equal grants share a cell.

use super::endpoint::Endpoint;
use super::pattern::{PathGlob, normalize};
use super::shapes::{TextOr, Unique, checked_text};
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Grants {
    pub write: BTreeSet<Folder>,
    pub net: Vec<NetGrant>,
    pub cache: BTreeSet<CacheFolder>,
    pub ports: BTreeSet<u16>,
}

impl Grants {
    pub fn write_project() -> Grants {
        Grants { write: [Folder(".".into())].into(), ..Grants::default() }
    }

    /// From a command line.
    pub fn parse(write: &[impl AsRef<str>], net: &[impl AsRef<str>]) -> Result<Grants, String> {
        Ok(Grants {
            write: write.iter().map(|folder| folder.as_ref().parse()).collect::<Result<_, _>>()?,
            net: net.iter().map(|text| text.as_ref().parse()).collect::<Result<_, _>>()?,
            ..Grants::default()
        })
    }

    pub(super) fn add(&mut self, other: &Grants) {
        self.write.extend(other.write.iter().cloned());
        self.net.extend(other.net.iter().cloned());
    }
}

impl fmt::Display for Grants {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fn list(label: &str, items: impl IntoIterator<Item: ToString>) -> Option<String> {
            let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
            (!items.is_empty()).then(|| format!("{label} {}", items.join(" ")))
        }
        let parts: Vec<String> = [list("write", &self.write), list("net", &self.net), list("ports", &self.ports)]
            .into_iter()
            .flatten()
            .collect();
        if parts.is_empty() { out.write_str("no grants") } else { out.write_str(&parts.join(", ")) }
    }
}

checked_text! {
    /// A folder of the project; `.` is all of it.
    Folder
}

impl Folder {
    pub fn path(&self) -> &Path {
        Path::new(if self.0 == "." { "" } else { &self.0 })
    }
}

impl FromStr for Folder {
    type Err = String;
    fn from_str(text: &str) -> Result<Folder, String> {
        let path = normalize(Path::new(text));
        let shown = text.escape_debug();
        if text.is_empty() || text.starts_with(['/', '~']) || path.starts_with("..") || text.contains('\0') {
            Err(format!("`{shown}` is not a folder of the project; write a relative path such as `src`, or `.`"))
        } else if text.contains(['*', '?']) {
            Err(format!("`{shown}` is a pattern; `write` takes folders, and covers all that is in them"))
        } else if path.extension().is_some() && !text.ends_with('/') {
            Err(format!(
                "`{shown}` looks like a file, and only folders can be granted; if it is a folder, write `{shown}/`"
            ))
        } else {
            Ok(Folder(if path.as_os_str().is_empty() { ".".into() } else { path.to_string_lossy().into() }))
        }
    }
}

checked_text! {
    /// A folder under `~` that persists for the project.
    CacheFolder
}

impl FromStr for CacheFolder {
    type Err = String;
    fn from_str(text: &str) -> Result<CacheFolder, String> {
        let path = text.strip_prefix("~/").map(|rest| normalize(Path::new(rest)));
        match path.filter(|path| path.is_relative() && path.file_name().is_some() && !path.starts_with("..")) {
            Some(path) => Ok(CacheFolder(format!("~/{}", path.display()))),
            None => Err(format!("`{}` is not under the home folder; write it like `~/.npm`", text.escape_debug())),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Registry {
    Npm,
    Pip,
    Cargo,
}

impl fmt::Display for Registry {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(["npm", "pip", "cargo"][*self as usize])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "TextOr<NetForm>")]
#[schemars(with = "TextOr<NetForm>")]
pub enum NetGrant {
    /// TLS passes through untouched.
    Open(Endpoint),
    Filtered(Filter),
    Registry(Registry),
}

/// A grant for some HTTP requests only. An empty list restricts nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Filter {
    pub to: Endpoint,
    pub methods: Vec<hyper::Method>,
    pub paths: Vec<PathGlob>,
    pub headers: Unique<HeaderName, HeaderValue>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NetForm {
    /// Downloads from the registry that this package manager is set to use.
    registry: Option<Registry>,
    to: Option<Endpoint>,
    /// The HTTP methods that may be sent.
    methods: Option<Vec<String>>,
    /// Globs for the URL paths that may be asked for, such as `/v1/**`.
    paths: Option<Vec<PathGlob>>,
    /// Headers that the host adds to each request.
    headers: Option<Unique<HeaderName, HeaderValue>>,
}

impl std::str::FromStr for NetGrant {
    type Err = String;
    fn from_str(text: &str) -> Result<NetGrant, String> {
        let registries = [Registry::Npm, Registry::Pip, Registry::Cargo].map(NetGrant::Registry);
        match (registries.into_iter().find(|it| it.to_string() == text), text.parse()) {
            (Some(registry), _) => Ok(registry),
            (None, Err(_)) if text.starts_with("registry:") => {
                Err(format!("{text:?} is no registry: there are npm, pip and cargo"))
            }
            (None, endpoint) => endpoint.map(NetGrant::Open),
        }
    }
}

impl TryFrom<TextOr<NetForm>> for NetGrant {
    type Error = String;
    fn try_from(form: TextOr<NetForm>) -> Result<NetGrant, String> {
        let NetForm { registry, to, methods, paths, headers } = match form {
            TextOr::Text(text) => return text.parse(),
            TextOr::Object(form) => form,
        };
        let is_filtered = methods.is_some() || paths.is_some() || headers.is_some();
        if methods.as_ref().is_some_and(Vec::is_empty) || paths.as_ref().is_some_and(Vec::is_empty) {
            return Err("an empty `methods` or `paths` allows nothing; remove the grant, or the key".into());
        }
        if let Some(path) = paths.iter().flatten().find(|path| !path.to_string().starts_with('/')) {
            return Err(format!("the path `{path}` must start with `/`"));
        }
        let method =
            |text: String| text.to_ascii_uppercase().parse().map_err(|_| format!("{text:?} is not an HTTP method"));
        match (registry, to) {
            (Some(registry), None) if !is_filtered => Ok(NetGrant::Registry(registry)),
            (None, Some(to)) if !is_filtered => Ok(NetGrant::Open(to)),
            (None, Some(to)) => Ok(NetGrant::Filtered(Filter {
                to,
                methods: methods.into_iter().flatten().map(method).collect::<Result<_, _>>()?,
                paths: paths.unwrap_or_default(),
                headers: headers.unwrap_or_default(),
            })),
            _ => {
                Err("a grant has either `registry` alone, or `to` with optional `methods`, `paths` and `headers`"
                    .into())
            }
        }
    }
}

impl fmt::Display for NetGrant {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            NetGrant::Open(to) => to.fmt(out),
            NetGrant::Registry(registry) => write!(out, "registry:{registry}"),
            NetGrant::Filtered(Filter { to, methods, paths, headers }) => {
                let methods = methods.iter().map(ToString::to_string);
                let headers = headers.keys().map(|name| format!("+{name}"));
                let terms: Vec<String> = methods.chain(paths.iter().map(ToString::to_string)).chain(headers).collect();
                write!(out, "{to}[{}]", terms.join(" "))
            }
        }
    }
}

checked_text! {
    /// The name of an HTTP header.
    HeaderName
}

impl FromStr for HeaderName {
    type Err = String;
    fn from_str(text: &str) -> Result<HeaderName, String> {
        match hyper::header::HeaderName::from_str(text).map(|name| name.as_str().to_owned()) {
            Ok(name) if !["host", "content-length", "transfer-encoding"].contains(&name.as_str()) => {
                Ok(HeaderName(name))
            }
            _ => Err(format!("{text:?} is not a header that can be added")),
        }
    }
}

/// A string, or `{"env": "NAME"}` for a variable that is read on the host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(from = "TextOr<VariableForm>")]
#[schemars(with = "TextOr<VariableForm>")]
pub enum HeaderValue {
    Text(String),
    Variable { name: String, prefix: String },
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VariableForm {
    env: String,
    /// Text to put before the variable's value, such as `Bearer `.
    #[serde(default)]
    prefix: String,
}

impl From<TextOr<VariableForm>> for HeaderValue {
    fn from(form: TextOr<VariableForm>) -> HeaderValue {
        match form {
            TextOr::Text(text) => HeaderValue::Text(text),
            TextOr::Object(VariableForm { env, prefix }) => HeaderValue::Variable { name: env, prefix },
        }
    }
}
