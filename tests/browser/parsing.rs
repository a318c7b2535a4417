//! Steps as JSON. These need no browser.

use harness::browser::{STEPS_HELP, Step};
use serde_json::{Value, json};

fn parse(step: &Value) -> Result<Step, String> {
    serde_json::from_value(step.clone()).map_err(|error| error.to_string())
}

#[test]
fn every_example_in_the_help_parses_and_round_trips() {
    let help = STEPS_HELP.replace(": S", ": \"main\"");
    let examples: Vec<_> =
        help.split('{').skip(1).map(|rest| format!("{{{}}}", rest.split('}').next().unwrap())).collect();
    assert!(examples.len() > 20);
    for example in examples {
        let value: Value = serde_json::from_str(&example).unwrap();
        let step = parse(&value).unwrap();
        assert_eq!(serde_json::to_string(&step).unwrap(), value.to_string());
        assert_eq!(step.is_assertion(), example.starts_with("{\"expect"), "{example}");
        assert_eq!(step.is_goto(), example.starts_with("{\"goto"), "{example}");
        assert_eq!(step.is_evaluate(), example.starts_with("{\"evaluate"), "{example}");
    }
}

#[test]
fn a_step_keeps_its_keys_in_their_order() {
    let source = r#"{"timeout_ms":100,"value":7,"fill":"label={{unique}}"}"#;
    let step: Step = serde_json::from_str(source).unwrap();
    assert_eq!(serde_json::to_string(&step).unwrap(), source);
    assert_eq!(step.to_string(), "fill label={{unique}} timeout_ms=100 value=7");
}

#[test]
fn a_bad_step_is_refused_with_a_way_to_mend_it() {
    for (step, expected) in [
        (json!("click"), "a step is an object"),
        (json!({"tap": "a"}), "one of these keys: goto, reload"),
        (json!({"click": "a", "hover": "a"}), "`click` and `hover` need a step each"),
        (json!({"fill": "a", "text": "b"}), "unknown key `text`; `fill` takes: value, timeout_ms"),
        (json!({"fill": "a"}), "`value` is missing"),
        (json!({"click": "a", "timeout_ms": 60001}), "at most 60000"),
        (json!({"click": "a", "count": 0}), "`count` is 1, 2 or 3"),
        (json!({"click": "a >> "}), "a part is empty"),
        (json!({"click": "xpath=//a"}), "`xpath=` is unknown"),
        (json!({"click": "role=button[pressed]"}), "write a role as"),
        (json!({"click": "nth=0"}), "narrow a part before them"),
        (json!({"press": "hello"}), "`fill` types text"),
        (json!({"press": "Hyper+a"}), "no modifier"),
        (json!({"resize": [1, 1]}), "each from 100 to 4000"),
        (json!({"screenshot": false}), "takes true or"),
        (json!({"dialog": "dismiss", "text": "x"}), "`dialog` takes"),
        (json!({"expect": "a", "state": "shiny"}), "expected one of `visible`"),
        (json!({"expect": "text="}), "the text to find is empty"),
        (json!({"expect_text": ""}), "`expect_text` is empty"),
        (json!({"expect_text": " \u{200b}\u{feff}\n"}), "`expect_text` is empty"),
        (json!({"expect_dialog": ""}), "`expect_dialog` is empty"),
        (json!({"expect_url": "*"}), "takes a path"),
    ] {
        let error = parse(&step).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_check_cannot_bring_its_own_page() {
    assert!(parse(&json!({"goto": "HTTPS://localhost/"})).is_ok());
    for url in ["data:text/html,http://", "javascript://%0a1", "file:///x", "about:blank", "blob:http://a/b", "/path"] {
        assert!(parse(&json!({"goto": url})).unwrap_err().contains("http or https"), "{url}");
    }
}
