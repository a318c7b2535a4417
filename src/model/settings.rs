//! Environment variables, parsed once into checked values.

use std::{net::IpAddr, time::Duration};

use reqwest::{
    Url,
    header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue},
};

use super::{ModelError, bounds};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Anthropic,
    OpenAi,
}

pub struct Variables<'a>(pub &'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    /// An empty variable counts as unset, and a key pasted with its newline still works.
    fn get(&self, name: &str) -> Option<String> {
        (self.0)(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn tokens(&self, name: &'static str) -> Result<Option<u64>, ModelError> {
        let bad = ModelError::BadVariable { name, problem: "must be a whole number of tokens above zero" };
        self.get(name).map(|value| value.parse().ok().filter(|&tokens| tokens > 0).ok_or(bad)).transpose()
    }

    fn seconds(&self, name: &'static str, default: f64) -> Result<Duration, ModelError> {
        self.get(name)
            .map_or(Some(default), |value| value.parse().ok())
            .filter(|seconds| (0.001..=1e7).contains(seconds))
            .map(Duration::from_secs_f64)
            .ok_or(ModelError::BadVariable { name, problem: "must be a number of seconds from 0.001 to 10000000" })
    }
}

/// Limits that the user has set in place of the model's own.
#[derive(Clone, Copy)]
pub struct Overrides {
    pub context: Option<u64>,
    pub output: Option<u64>,
}

impl Overrides {
    pub fn read(variables: &Variables) -> Result<Self, ModelError> {
        Ok(Self {
            context: variables.tokens("HARNESS_CONTEXT_TOKENS")?,
            output: variables.tokens("HARNESS_OUTPUT_TOKENS")?,
        })
    }
}

#[derive(Clone, Copy)]
pub struct Timing {
    pub first_byte: Duration,
    pub idle: Duration,
    pub patience: Duration,
    pub backoff: Duration,
}

impl Timing {
    pub fn read(variables: &Variables) -> Result<Self, ModelError> {
        Ok(Self {
            // A local server is silent while it reads the prompt, which takes minutes on a CPU.
            first_byte: variables.seconds("HARNESS_FIRST_BYTE_SECONDS", 600.0)?,
            idle: variables.seconds("HARNESS_IDLE_SECONDS", 300.0)?,
            // Outlasts an outage of an hour.
            patience: variables.seconds("HARNESS_PATIENCE_SECONDS", 5400.0)?,
            backoff: variables.seconds("HARNESS_BACKOFF_SECONDS", 0.5)?,
        })
    }
}

/// Where the API is, and how to sign in. It has no `Debug`, so that the key cannot be logged.
pub struct Endpoint {
    pub base: Url,
    pub base_variable: &'static str,
    pub key_variable: &'static str,
    pub headers: HeaderMap,
    secrets: Vec<String>,
}

impl Endpoint {
    pub fn read(protocol: Protocol, variables: &Variables) -> Result<Self, ModelError> {
        match protocol {
            Protocol::Anthropic => Self::anthropic(variables),
            Protocol::OpenAi => Self::openai(variables),
        }
    }

    fn anthropic(variables: &Variables) -> Result<Self, ModelError> {
        let mut endpoint = Self::at(variables, "ANTHROPIC_BASE_URL", "https://api.anthropic.com", "ANTHROPIC_API_KEY")?;
        // The variable should leave out `/v1`, unlike OpenAI's; both spellings are common.
        let path = format!("{}/v1", endpoint.base.path().trim_end_matches('/').trim_end_matches("/v1"));
        endpoint.base.set_path(&path);

        // Bedrock's token goes to Bedrock alone, and there it comes first.
        let on_bedrock = endpoint.is_within("amazonaws.com") || endpoint.is_within("api.aws");
        let bedrock = on_bedrock.then_some("AWS_BEARER_TOKEN_BEDROCK");
        let mut names = bedrock.into_iter().chain(["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"]);
        let (name, key) = names.find_map(|name| Some((name, variables.get(name)?))).ok_or(ModelError::MissingKey {
            fix: match bedrock {
                Some(_) => "set AWS_BEARER_TOKEN_BEDROCK",
                None => "set ANTHROPIC_API_KEY, or choose a local model with --model openai:NAME",
            },
        })?;
        endpoint.key_variable = name;
        match name {
            "ANTHROPIC_API_KEY" => endpoint.add(name, HeaderName::from_static("x-api-key"), "", key)?,
            _ => endpoint.add(name, AUTHORIZATION, "Bearer ", key)?,
        }

        let name = "ANTHROPIC_CUSTOM_HEADERS";
        for line in variables.get(name).unwrap_or_default().lines().filter(|line| !line.trim().is_empty()) {
            let (header, value) = line
                .split_once(':')
                .and_then(|(header, value)| Some((header.trim().parse().ok()?, value.trim())))
                .ok_or(ModelError::BadVariable { name, problem: "must hold one `Name: value` a line" })?;
            endpoint.add(name, header, "", value.to_owned())?;
        }
        Ok(endpoint)
    }

    fn openai(variables: &Variables) -> Result<Self, ModelError> {
        let mut endpoint = Self::at(variables, "OPENAI_BASE_URL", "https://api.openai.com/v1", "OPENAI_API_KEY")?;
        if endpoint.base.path() == "/" {
            endpoint.base.set_path("/v1");
        }
        match variables.get("OPENAI_API_KEY") {
            Some(key) => endpoint.add("OPENAI_API_KEY", AUTHORIZATION, "Bearer ", key)?,
            None if endpoint.is_within("openai.com") => {
                return Err(ModelError::MissingKey {
                    fix: "set OPENAI_API_KEY, or OPENAI_BASE_URL for a local server",
                });
            }
            None => {}
        }
        Ok(endpoint)
    }

    fn at(variables: &Variables, name: &'static str, default: &str, key: &'static str) -> Result<Self, ModelError> {
        let base = Url::parse(variables.get(name).as_deref().unwrap_or(default))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or(ModelError::BadVariable { name, problem: "must be a URL that starts with http:// or https://" })?;
        let secrets = base.password().map(str::to_owned).into_iter().collect();
        Ok(Self { base, base_variable: name, key_variable: key, headers: HeaderMap::new(), secrets })
    }

    fn add(&mut self, name: &'static str, header: HeaderName, prefix: &str, secret: String) -> Result<(), ModelError> {
        let mut value = HeaderValue::try_from(format!("{prefix}{secret}"))
            .map_err(|_| ModelError::BadVariable { name, problem: "holds a character that a header cannot carry" })?;
        value.set_sensitive(true);
        self.headers.insert(header, value);
        self.secrets.push(secret);
        Ok(())
    }

    /// The URL of `path` under the base. `..` goes up a level.
    pub fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{path}", self.base.path().trim_end_matches('/')));
        url
    }

    pub fn is_within(&self, domain: &str) -> bool {
        self.base.domain().and_then(|host| host.strip_suffix(domain)).is_some_and(|rest| rest.ends_with('.'))
    }

    pub fn is_loopback(&self) -> bool {
        let host = self.base.host_str().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    }

    /// Makes a server's words fit to show: one short line, with no secret and no control character.
    pub fn quote(&self, words: &str) -> String {
        // Shorter values are the dummies that local servers are given, and would match inside ordinary words.
        let secrets = self.secrets.iter().filter(|secret| secret.len() >= 6);
        let hidden = secrets.fold(words.to_owned(), |words, secret| words.replace(secret, "[hidden]"));
        crate::text::line(&hidden.replace(char::is_control, " "), bounds::DETAIL_CHARS)
    }
}
