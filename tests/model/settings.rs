//! Choosing a model: keys, addresses, limits and prices.

use harness::model::{Effort, Limits};

use crate::{model_server::KEY, *};

#[test]
fn a_bad_setting_is_one_line_that_names_it() {
    let key = ("ANTHROPIC_API_KEY", KEY);
    let cases = [
        (DEFAULT_MODEL, vec![("ANTHROPIC_API_KEY", " ")], "no API key; set ANTHROPIC_API_KEY"),
        (DEFAULT_MODEL, vec![("AWS_BEARER_TOKEN_BEDROCK", KEY)], "no API key; set ANTHROPIC_API_KEY"),
        ("openai:local", vec![key], "no API key; set OPENAI_API_KEY"),
        ("openai:", vec![], "names no model"),
        ("script:", vec![], "names no model"),
        (DEFAULT_MODEL, vec![key, ("ANTHROPIC_BASE_URL", "localhost:8080")], "ANTHROPIC_BASE_URL must be a URL"),
        (DEFAULT_MODEL, vec![key, ("ANTHROPIC_CUSTOM_HEADERS", KEY)], "ANTHROPIC_CUSTOM_HEADERS must hold"),
        (DEFAULT_MODEL, vec![key, ("HARNESS_IDLE_SECONDS", "inf")], "HARNESS_IDLE_SECONDS must be"),
        (DEFAULT_MODEL, vec![key, ("HARNESS_CONTEXT_TOKENS", "0")], "HARNESS_CONTEXT_TOKENS must be"),
        (DEFAULT_MODEL, vec![("ANTHROPIC_API_KEY", "two\nlines")], "ANTHROPIC_API_KEY holds a character"),
    ];
    for (spec, variables, words) in cases {
        let error = open_with(spec, &Options::default(), &variables).unwrap_err().to_string();
        assert!(error.contains(words) && !error.contains(KEY) && !error.contains('\n'), "{error}");
    }
}

#[tokio::test]
async fn a_gateway_gets_its_token_and_headers() {
    let server = serve([]);
    let base = server.url() + "/v1/";
    let variables = [
        ("ANTHROPIC_BASE_URL", base.as_str()),
        ("ANTHROPIC_API_KEY", ""),
        ("ANTHROPIC_AUTH_TOKEN", KEY),
        ("ANTHROPIC_CUSTOM_HEADERS", "X-Team: web\nanthropic-version: 2023-06-01"),
    ];
    let name = "global.anthropic.claude-sonnet-5-6-v1:0";
    ask(&mut begin(&open(name, &server, &variables))).await;
    let request = server.requests().remove(0);
    assert_eq!(request.body["model"], name);
    let sent = ["authorization", "x-team", "anthropic-version"].map(|name| request.headers[name].to_str().unwrap());
    assert_eq!(sent, [&format!("Bearer {KEY}"), "web", "2023-06-01"]);
}

#[tokio::test]
async fn a_wrong_key_names_the_variable_that_held_it() {
    for (spec, name) in BOTH.into_iter().zip(["ANTHROPIC_API_KEY", "OPENAI_API_KEY"]) {
        let server = serve([]);
        let error = fail(&mut begin(&open(spec, &server, &[(name, "wrong"), ("ANTHROPIC_AUTH_TOKEN", KEY)]))).await;
        assert!(matches!(error, ModelError::Key { variable, .. } if variable == name), "{error}");
    }
}

#[tokio::test]
async fn thinking_and_effort_go_only_to_models_that_take_them() {
    let server = serve([]);
    let variables = server.variables();
    let variables: Vec<_> = variables.iter().map(|(name, value)| (*name, value.as_str())).collect();
    let options = Options { effort: Some(Effort::Xhigh), ..Options::default() };
    for spec in [DEFAULT_MODEL, "claude-haiku-4-5-20251001", "openai:qwen3:8b"] {
        ask(&mut begin(&open_with(spec, &options, &variables).unwrap())).await;
    }
    let [new, old, local] = &server.requests()[..] else { panic!("three requests") };
    assert_eq!(new.body["thinking"], json!({"type": "adaptive", "display": "summarized"}));
    assert_eq!(new.body["output_config"]["effort"], "xhigh");
    assert_eq!(new.headers["anthropic-version"], "2026-10-21");
    assert!(old.body["thinking"].is_null() && old.body["output_config"].is_null());
    assert_eq!((&local.body["model"], &local.body["reasoning_effort"]), (&json!("qwen3:8b"), &json!("xhigh")));
}

#[tokio::test]
async fn limits_come_from_the_user_then_the_api_then_the_table() {
    let server = serve([]);
    let limits = async |spec, extra: &[_]| {
        let Limits { context, output } = open(spec, &server, extra).limits().await;
        (context, output)
    };
    assert_eq!(limits(DEFAULT_MODEL, &[]).await, (1_000_000, 64_000));
    assert_eq!(limits("openai:local", &[]).await, (128_000, 16_000));

    server.publish("/v1/models/claude-sonnet-5-6", json!({"max_input_tokens": 300_000, "max_tokens": 9000}));
    server.publish(
        "/v1/models",
        json!({"data": [{"id": "other", "max_model_len": 1}, {"id": "big", "max_model_len": 32_000}]}),
    );
    server.publish("/props", json!({"default_generation_settings": {"n_ctx": 8192}}));
    assert_eq!(limits(DEFAULT_MODEL, &[]).await, (300_000, 9000));
    assert_eq!(limits("openai:big", &[]).await, (32_000, 8000));
    assert_eq!(limits("openai:local", &[]).await, (8192, 2048));
    assert_eq!(limits(DEFAULT_MODEL, &[("HARNESS_CONTEXT_TOKENS", "20000")]).await, (20_000, 5000));
    assert_eq!(limits(DEFAULT_MODEL, &[("HARNESS_OUTPUT_TOKENS", "100")]).await, (300_000, 100));

    let before = server.lookups();
    let model = open(DEFAULT_MODEL, &server, &[]);
    assert_eq!(server.lookups(), before, "opening uses no network");
    assert_eq!(model.limits().await, model.clone().limits().await);
    assert_eq!(server.lookups(), before + 1);
}

#[test]
fn the_table_prices_every_spelling_of_a_model_and_no_other() {
    let server = serve([]);
    let price = |spec| open(spec, &server, &[]).price();
    let million = Usage { input: 1_000_000, output: 1_000_000, cache_read: 1_000_000, cache_write: 1_000_000 };
    for spec in
        [DEFAULT_MODEL, "global.anthropic.claude-sonnet-5-6-20261021-v1:0", "openai:anthropic/claude-sonnet-5.6"]
    {
        assert_eq!(price(spec).unwrap().cost(&million), 14.6);
    }
    assert_eq!((price("claude-sonnet-5-9"), price("openai:local")), (None, None));
    let haiku = |input| price("claude-haiku-5-5").unwrap().cost(&Usage { input, ..Usage::default() });
    assert_eq!((haiku(100_000), haiku(200_000)), (0.01, 0.1));
}

#[test]
fn a_price_file_extends_and_overrides_the_table() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let price = |spec, json: &str| {
        std::fs::write(&file, json).unwrap();
        let variables = [
            ("OPENAI_BASE_URL", "http://127.0.0.1"),
            ("ANTHROPIC_BASE_URL", "http://127.0.0.1"),
            ("ANTHROPIC_API_KEY", KEY),
        ];
        open_with(spec, &Options { prices: Some(file.path().into()), effort: None }, &variables)
            .map(|model| model.price().unwrap())
    };
    let json = r#"{"local": {"input": 4, "output": 8}, "claude-opus-5-6": {"input": 0, "output": 0}}"#;
    let local = price("openai:local", json).unwrap();
    assert_eq!((local.input, local.output, local.cache_read, local.cache_write), (4.0, 8.0, 4.0, 5.0));
    assert_eq!(price("claude-opus-5-6", json).unwrap().output, 0.0);
    assert_eq!(price(DEFAULT_MODEL, json).unwrap().output, 10.0);
    for (bad, words) in [(r#"{"a": {"input": -1, "output": 1}}"#, "negative"), (r#"{"a": {"inptu": 1}}"#, "`inptu`")] {
        let error = price(DEFAULT_MODEL, bad).unwrap_err().to_string();
        assert!(error.contains(words) && error.contains("line 1"), "{error}");
    }
}
