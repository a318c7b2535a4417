//! The other tests rely on the model server to reject bad requests. This shows that it does.

use serde_json::Value;

use crate::{model_server::KEY, *};

type Edit = fn(&mut Value);

/// Makes a sound third request, then sends it again with each edit.
async fn check(spec: &str, path: &str, edits: &[(Edit, &str)]) {
    let server = serve([ls(), ls()]);
    let mut conversation = begin(&open(spec, &server, &[]));
    for _ in 0..3 {
        ask(&mut conversation).await;
    }
    let sound = server.requests().remove(2).body;
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().expect("a client");
    let status = async |body: &Value| {
        let request = client.post(server.url() + path).bearer_auth(KEY).header("anthropic-version", "2026-10-21");
        request.json(body).send().await.expect("a response").status()
    };
    assert_eq!(status(&sound).await, 200);
    for (edit, words) in edits {
        let mut body = sound.clone();
        edit(&mut body);
        assert_eq!(status(&body).await, 400, "{words}");
        let why = server.rejections().pop().expect("a rejection");
        assert!(why.contains(words), "{why}");
    }
}

fn list(value: &mut Value) -> &mut Vec<Value> {
    value.as_array_mut().expect("a list")
}

fn push(body: &mut Value, block: Value) {
    list(&mut body["messages"][4]["content"]).push(block);
}

#[tokio::test]
async fn bad_messages_requests_are_rejected() {
    let edits: [(Edit, _); 11] = [
        (|body| body["system"][0]["text"] = "Other".into(), "different conversation"),
        (|body| body["tools"][0]["description"] = "Other".into(), "different conversation"),
        (|body| body["messages"][2]["content"][0]["content"] = "Trimmed".into(), "different conversation"),
        (|body| drop(list(&mut body["messages"][3]["content"]).remove(0)), "was removed"),
        (|body| body["messages"][4]["content"][0]["tool_use_id"] = "stray".into(), "has no tool_use"),
        (|body| body["messages"][4]["content"] = "No result".into(), "has no tool_result"),
        (|body| list(&mut body["messages"]).push(json!({"role": "assistant", "content": "I"})), "prefill"),
        (|body| body["temperature"] = 0.into(), "temperature"),
        (|body| push(body, json!({"type": "text", "text": " "})), "must not be empty"),
        (|body| push(body, json!({"type": "image", "source": {"media_type": "image/png", "data": ""}})), "decoded"),
        (|body| (0..2).for_each(|_| push(body, json!({"type": "text", "text": "a", "cache_control": {}}))), "four"),
    ];
    check(DEFAULT_MODEL, "/v1/messages", &edits).await;
}

#[tokio::test]
async fn bad_chat_requests_are_rejected() {
    let edits: [(Edit, _); 4] = [
        (|body| body["messages"][0]["content"] = "Other".into(), "different conversation"),
        (|body| body["messages"][5]["tool_call_id"] = "stray".into(), "has no call"),
        (|body| drop(list(&mut body["messages"]).pop()), "has no tool message"),
        (|body| body["messages"][4]["tool_calls"][0]["function"]["arguments"] = "{".into(), "JSON object"),
    ];
    check("openai:local", "/v1/chat/completions", &edits).await;
}
