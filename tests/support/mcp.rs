//! A bare MCP client, through which tests call the agent's tools.
#![allow(dead_code, reason = "each test program uses its own part")]

use super::fixture::Fixture;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout};

pub struct Mcp {
    pub child: Child,
    replies: BufReader<ChildStdout>,
    /// What the user answers when asked, and the questions so far.
    pub answer: Value,
    pub questions: Vec<String>,
}

impl Mcp {
    /// With no `answer`, the client cannot ask its user.
    pub fn start(fixture: &Fixture, answer: Option<Value>) -> Mcp {
        let mut child = fixture.start(&["mcp", "--policy", &fixture.policy_path()]);
        let capabilities = if answer.is_some() { json!({ "elicitation": {} }) } else { json!({}) };
        let replies = BufReader::new(child.stdout.take().expect("its output"));
        let mut mcp = Mcp { child, replies, answer: answer.unwrap_or_default(), questions: Vec::new() };
        mcp.request("initialize", json!({ "protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": { "name": "test", "version": "1" } }));
        mcp.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        mcp
    }

    fn send(&mut self, message: Value) {
        self.child.stdin.as_mut().expect("its input").write_all(format!("{message}\n").as_bytes()).expect("it reads");
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({ "jsonrpc": "2.0", "id": fastrand::u32(..), "method": method, "params": params }));
        loop {
            let mut line = String::new();
            self.replies.read_line(&mut line).expect("it answers");
            let mut message: Value =
                serde_json::from_str(&line).unwrap_or_else(|_| panic!("no answer to {method}: {line}"));
            let Some(question) = message["params"]["message"].as_str() else { return message["result"].take() };
            self.questions.push(question.into());
            self.send(json!({ "jsonrpc": "2.0", "id": message["id"], "result": self.answer }));
        }
    }

    pub fn call(&mut self, tool: &str, input: Value) -> Result<String, String> {
        let result = self.request("tools/call", json!({ "name": tool, "arguments": input }));
        let text = result["content"][0]["text"].as_str().expect("a text").into();
        if result["isError"] == true { Err(text) } else { Ok(text) }
    }

    pub fn exec(&mut self, argv: &[&str]) -> Result<String, String> {
        self.call("exec", json!({ "command": argv[0], "args": argv[1..] }))
    }
}

impl Drop for Mcp {
    fn drop(&mut self) {
        self.child.stdin.take();
        let _ = self.child.wait();
    }
}

/// Asserts that a call failed, for the reason that `text` shows.
#[track_caller]
pub fn refused(result: Result<String, String>, text: &str) {
    assert!(result.as_ref().is_err_and(|why| why.contains(text)), "wanted a failure with {text:?}, got {result:?}");
}
