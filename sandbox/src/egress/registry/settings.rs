//! The user's own registry settings, from the environment and user-level files. A project's are never read: a cell
//! could have written them.

use crate::egress::route::secret;
use crate::policy::Registry;
use crate::{Error, HostEnv};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;
use ini::{Ini, ParseOption};
use regex::{Captures, Regex};
use std::collections::BTreeMap;
use std::path::PathBuf;
use url::Url;

/// One registry. Its URL ends in `/`, and holds no credentials.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub url: Url,
    pub headers: HeaderMap,
}

#[derive(Default)]
pub(crate) struct Settings {
    /// What replaces the tool's default.
    pub main: Option<Source>,
    pub others: Vec<Source>,
    /// The same settings without their secrets, and the file under a cell's home that takes them.
    pub file: Option<(&'static str, String)>,
    npmrc: BTreeMap<String, String>,
}

impl Settings {
    pub fn read(registry: Registry, env: &HostEnv) -> Result<Settings, Error> {
        let home = env.home().unwrap_or_default();
        match registry {
            Registry::Npm => npm(env),
            Registry::Pip => pip(env, home),
            Registry::Cargo => cargo(env, home),
        }
    }

    /// A registry at this address, with the credentials that are in it or are stored for it.
    pub fn source(&self, address: &str) -> Result<Source, Error> {
        let address = address.trim().trim_start_matches("sparse+").trim_end_matches('/');
        let url = Url::parse(&format!("{address}/")).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut url =
            url.ok_or_else(|| Error::Grant("a registry is set to something that is no http or https URL".into()))?;
        let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let in_url =
            (!url.username().is_empty()).then(|| basic(&decode(url.username()), &decode(url.password().unwrap_or(""))));
        let _ = (url.set_username(""), url.set_password(None));
        let credentials = in_url.or_else(|| self.npm_credentials(&url));
        Ok(Source { url, headers: authorization(credentials.as_deref()) })
    }

    /// npm stores them under the URL without its scheme, or under a folder above it.
    fn npm_credentials(&self, url: &Url) -> Option<String> {
        let site = format!("//{}", &url[url::Position::BeforeHost..url::Position::AfterPath]);
        site.rmatch_indices('/').map(|(end, _)| &site[..end]).find_map(|folder| {
            let get = |key| {
                self.npmrc.get(&format!("{folder}/:{key}")).or_else(|| self.npmrc.get(&format!("{folder}:{key}")))
            };
            let pair =
                || Some(basic(get("username")?, &String::from_utf8(STANDARD.decode(get("_password")?).ok()?).ok()?));
            let token = get("_authToken").map(|token| format!("Bearer {token}"));
            token.or_else(|| get("_auth").map(|auth| format!("Basic {auth}"))).or_else(pair)
        })
    }
}

fn npm(env: &HostEnv) -> Result<Settings, Error> {
    let file = ini(env.npmrc().unwrap_or_default());
    let variable = Regex::new(r"\$\{(\w+)\??\}").map_err(|error| Error::Grant(error.to_string()))?;
    let fill = |text: &str| {
        variable.replace_all(text, |name: &Captures| env.get(&name[1]).unwrap_or("").to_owned()).into_owned()
    };
    let mut npmrc: BTreeMap<String, String> = file
        .lines()
        .filter_map(|line| line.split_once('='))
        .map(|(key, value)| (key.trim().to_owned(), fill(value.trim().trim_matches(['"', '\'']))))
        .collect();
    npmrc.extend(env.get_any_case("npm_config_registry").map(|url| ("registry".into(), url.into())));
    let (mut settings, mut text) = (Settings { npmrc: npmrc.clone(), ..Settings::default() }, String::new());
    for (key, address) in
        npmrc.iter().filter(|(key, _)| *key == "registry" || key.starts_with('@') && key.ends_with(":registry"))
    {
        let source = settings.source(address)?;
        text += &format!("{key}={}\n", source.url);
        if key == "registry" { settings.main = Some(source) } else { settings.others.push(source) }
    }
    Ok(Settings { file: Some((".npmrc", text)), ..settings })
}

fn pip(env: &HostEnv, home: PathBuf) -> Result<Settings, Error> {
    let config = env.get("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
    let usual = [home.join(".pip"), home.join("Library/Application Support/pip"), config.join("pip")];
    let files = ["/etc".into()].into_iter().chain(usual).map(|folder: PathBuf| folder.join("pip.conf"));
    let options =
        || ParseOption { enabled_escape: false, enabled_indented_mutiline_value: true, ..ParseOption::default() };
    let files = files.chain(env.get("PIP_CONFIG_FILE").map(PathBuf::from));
    let files: Vec<Ini> = files.filter_map(|file| Ini::load_from_str_opt(&ini(file), options()).ok()).collect();
    let get = |key: &str| {
        let underscored = key.replace('-', "_");
        let sections = ["install", "global"]
            .iter()
            .flat_map(|name| files.iter().rev().filter_map(|file| file.section(Some(*name))));
        let mut values = sections.filter_map(|section| section.get(key).or_else(|| section.get(&underscored)));
        env.get(&format!("PIP_{}", underscored.to_uppercase())).or_else(|| values.next())
    };
    let mut settings = Settings::default();
    settings.main = get("index-url").map(|address| settings.source(address)).transpose()?;
    let others = get("extra-index-url").unwrap_or_default().split_whitespace().map(|address| settings.source(address));
    settings.others = others.collect::<Result<_, _>>()?;
    let plain = settings.main.iter().chain(&settings.others).filter(|source| source.url.scheme() == "http");
    let lists: [(&str, Vec<&str>); 3] = [
        ("index-url", settings.main.iter().map(|source| source.url.as_str()).collect()),
        ("extra-index-url", settings.others.iter().map(|source| source.url.as_str()).collect()),
        ("trusted-host", plain.filter_map(|source| source.url.host_str()).collect()),
    ];
    let lines =
        lists.iter().filter(|(_, list)| !list.is_empty()).map(|(key, list)| format!("{key} = {}\n", list.join(" ")));
    let text = format!("[global]\n{}", lines.collect::<String>());
    Ok(Settings { file: Some((".config/pip/pip.conf", text)), ..settings })
}

fn cargo(env: &HostEnv, home: PathBuf) -> Result<Settings, Error> {
    let folder = env.get("CARGO_HOME").map_or(home.join(".cargo"), PathBuf::from);
    let read = |name: &str| {
        let text = [format!("{name}.toml"), name.into()]
            .map(|file| ini(folder.join(file)))
            .into_iter()
            .find(|text| !text.is_empty());
        text.unwrap_or_default().parse::<toml::Table>().unwrap_or_default()
    };
    let (config, credentials) = (read("config"), read("credentials"));
    let get = |file: &toml::Table, [table, name, key]: [&str; 3]| {
        Some(file.get(table)?.get(name)?.get(key)?.as_str()?.to_owned())
    };
    let mut settings = Settings::default();
    let Some(name) = get(&config, ["source", "crates-io", "replace-with"]) else { return Ok(settings) };
    let variable = |key: &str| {
        env.get(&format!("CARGO_REGISTRIES_{}_{key}", name.to_uppercase().replace('-', "_"))).map(Into::into)
    };
    let index = get(&config, ["source", &name, "registry"]).or_else(|| variable("INDEX"));
    let index =
        index.or_else(|| get(&config, ["registries", &name, "index"])).filter(|index| index.starts_with("sparse+"));
    let index = index.ok_or_else(|| {
        Error::Grant(format!("cargo's source `{name}` is not a sparse registry: grant its host in `net`"))
    })?;
    let mut source = settings.source(&index)?;
    let token = variable("TOKEN").or_else(|| get(&credentials, ["registries", &name, "token"]));
    source.headers.extend(authorization(token.as_deref()));
    // cargo asks a registry that needs a token for nothing until it has one of its own, which the host then replaces.
    let text = format!(
        "[source.crates-io]\nreplace-with = \"host\"\n[registries.host]\nindex = \"sparse+{}\"\n\
         token = \"added-by-the-host\"\ncredential-provider = \"cargo:token\"\n",
        source.url
    );
    settings.main = Some(source);
    Ok(Settings { file: Some((".cargo/config.toml", text)), ..settings })
}

/// A file that is missing holds no settings.
fn ini(path: PathBuf) -> String {
    std::fs::read_to_string(path).unwrap_or_default().trim_start_matches('\u{feff}').into()
}

fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))
}

fn authorization(value: Option<&str>) -> HeaderMap {
    value.and_then(secret).map(|value| (AUTHORIZATION, value)).into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(registry: Registry, files: &[(&str, &str)]) -> Settings {
        let home = tempfile::tempdir().unwrap();
        for (path, text) in files {
            crate::state::write_atomically(&home.path().join(path), text.as_bytes()).unwrap();
        }
        let env = [("HOME", home.path().to_str().unwrap()), ("TOKEN", "s3cret")];
        let settings =
            Settings::read(registry, &HostEnv(env.map(|(name, value)| (name.into(), value.into())).into())).unwrap();
        assert!(!settings.file.as_ref().unwrap().1.contains("s3cret"));
        settings
    }

    fn summary(source: &Source) -> (&str, &str) {
        (source.url.as_str(), source.headers.get(AUTHORIZATION).map_or("", |value| value.to_str().unwrap()))
    }

    #[test]
    fn an_npm_token_goes_only_to_its_own_registry() {
        let npmrc = "\u{feff}registry = https://a.test/npm\r\n@co:registry=https://b.test/\r\n//a.test/:_authToken=${TOKEN}\r\n";
        let settings = read(Registry::Npm, &[(".npmrc", npmrc)]);
        assert_eq!(summary(settings.main.as_ref().unwrap()), ("https://a.test/npm/", "Bearer s3cret"));
        assert_eq!(summary(&settings.others[0]), ("https://b.test/", ""));
    }

    #[test]
    fn pip_credentials_move_from_the_url_to_a_header() {
        let settings =
            read(Registry::Pip, &[(".config/pip/pip.conf", "[global]\nindex-url = https://u:s3cret@a.test/simple\n")]);
        assert_eq!(summary(settings.main.as_ref().unwrap()), ("https://a.test/simple/", "Basic dTpzM2NyZXQ="));
    }

    #[test]
    fn cargo_follows_its_source_replacement() {
        let config = "source.crates-io.replace-with = 'co'\nregistries.co.index = 'sparse+https://a.test/index/'\n";
        let files = [(".cargo/config.toml", config), (".cargo/credentials.toml", "registries.co.token = 's3cret'")];
        assert_eq!(summary(read(Registry::Cargo, &files).main.as_ref().unwrap()), ("https://a.test/index/", "s3cret"));
    }
}
