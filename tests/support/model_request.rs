//! A request to the model server, read in the same way for both protocols.

use hyper::HeaderMap;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Anthropic,
    OpenAi,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub protocol: Protocol,
    pub headers: HeaderMap,
    /// `Null` if it was not JSON.
    pub body: Value,
}

impl Request {
    pub(super) fn parse(protocol: Protocol, headers: HeaderMap, body: &[u8]) -> Request {
        Request { protocol, headers, body: serde_json::from_slice(body).unwrap_or_default() }
    }

    pub fn messages(&self) -> &[Value] {
        list(&self.body["messages"])
    }

    pub fn system(&self) -> String {
        match self.protocol {
            Protocol::Anthropic => text(&self.body["system"]),
            Protocol::OpenAi => self.first_text_from("system"),
        }
    }

    /// The text of the first user message.
    pub fn first_message(&self) -> String {
        self.first_text_from("user")
    }

    /// How many assistant messages there are so far.
    pub fn turn(&self) -> usize {
        self.messages().iter().filter(|message| message["role"] == "assistant").count()
    }

    pub fn tool_names(&self) -> Vec<String> {
        let names = list(&self.body["tools"]).iter().map(|tool| &tool.get("function").unwrap_or(tool)["name"]);
        names.map(text).collect()
    }

    /// The text of each result since the last assistant message.
    pub fn last_results(&self) -> Vec<String> {
        let messages = self.since_reply().iter().filter(|message| message["role"] == "tool");
        let blocks = self.since_reply().iter().flat_map(|message| list(&message["content"]));
        let results = messages.chain(blocks.filter(|block| block["type"] == "tool_result"));
        results.map(|result| text(&result["content"])).collect()
    }

    /// What the user has said since the last assistant message, without results.
    pub fn last_text(&self) -> String {
        let said = self.since_reply().iter().filter(|message| message["role"] == "user");
        said.map(|message| text(&message["content"])).collect::<Vec<_>>().join("\n\n")
    }

    /// Every picture's block, those inside results too.
    pub fn pictures(&self) -> Vec<&Value> {
        self.blocks().filter(|block| block["type"] == "image" || block["type"] == "image_url").collect()
    }

    pub(super) fn blocks(&self) -> impl Iterator<Item = &Value> {
        let outer = self.messages().iter().flat_map(|message| list(&message["content"]));
        outer.flat_map(|block| [block].into_iter().chain(list(&block["content"])))
    }

    fn first_text_from(&self, role: &str) -> String {
        let first = self.messages().iter().find(|message| message["role"] == role);
        first.map(|message| text(&message["content"])).unwrap_or_default()
    }

    fn since_reply(&self) -> &[Value] {
        self.messages().rsplit(|message| message["role"] == "assistant").next().unwrap_or_default()
    }
}

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Content is a string or a list of blocks.
pub(super) fn text(content: &Value) -> String {
    let texts = content.as_str().into_iter().chain(list(content).iter().filter_map(|block| block["text"].as_str()));
    texts.collect::<Vec<_>>().join("\n\n")
}
