//! The scripted model.

use std::time::Instant;

use harness::model::Stop;

use crate::*;

fn load(script: &str) -> Result<Model, ModelError> {
    let file = tempfile::NamedTempFile::new().expect("a file");
    std::fs::write(&file, script).expect("a script");
    open_with(&format!("script:{}", file.path().display()), &Options::default(), &[])
}

#[tokio::test]
async fn the_first_matching_session_plays() {
    let script = json!({"sessions": [
        {"role": "reviewer", "turns": [{"text": "review"}]},
        {"feature": 3, "attempt": 2, "turns": [{"text": "retry"}]},
        {"when": "fix {{feature}}", "turns": [{"text": "fix"}]},
        {"role": "coder", "turns": [{"text": "code"}]},
    ]});
    let model = load(&format!("\u{feff}{script}")).unwrap();
    assert!(model.is_scripted() && model.name() == "scripted");
    for (role, feature, attempt, first, expected) in [
        (Role::Reviewer, Some(3), 2, "", "review"),
        (Role::Coder, Some(3), 2, "", "retry"),
        (Role::Coder, Some(4), 2, "Please fix 4.", "fix"),
        (Role::Coder, Some(3), 1, "Please fix 4.", "code"),
        (Role::Task, None, 2, "", "The scripted model has no session for this conversation."),
    ] {
        let mut conversation = model.converse(Opening { role, feature, attempt, ..opening() });
        conversation.say(text(first));
        assert_eq!(ask(&mut conversation).await.text, expected);
    }
}

#[tokio::test]
async fn turns_play_in_order_with_the_feature_filled_in_and_play_the_same_again() {
    let call = json!({"tool": "mark", "input": {"id": "{{feature}}", "paths": ["f{{feature}}.js"]}});
    let turns = json!([{"calls": [call, {"tool": "list"}]}, {"text": "Did {{feature}}."}]);
    let model = load(&json!({"sessions": [{"when": "Build", "turns": turns}]}).to_string()).unwrap();
    let mut conversation = begin(&model);
    let first = ask(&mut conversation).await;
    assert_eq!(first.calls[0].input, Ok(json!({"id": 3, "paths": ["f3.js"]})));
    assert_eq!((&first.stop, &first.calls[1].input), (&Stop::Calls, &Ok(json!({}))));
    assert_ne!(first.calls[0].id, first.calls[1].id);
    conversation.answer(results(&first, text("ok")));
    assert_eq!(ask(&mut conversation).await.text, "Did 3.");
    let beyond = ask(&mut conversation).await;
    assert_eq!((beyond.text.as_str(), beyond.stop), ("The scripted model has no more turns.", Stop::Finished));
    assert_eq!(ask(&mut begin(&model)).await, first);
    assert_eq!(model.price().unwrap().cost(&conversation.worst_case().await), 0.0);
}

#[tokio::test]
async fn a_script_can_take_time_and_cost_money() {
    let model =
        load(r#"{"delay_ms": 100, "price": {"input": 2, "output": 9}, "sessions": [{"turns": [{"text": "One"}]}]}"#)
            .unwrap();
    let (mut conversation, log, start) = (begin(&model), Log::default(), Instant::now());
    let worst = conversation.worst_case().await;
    assert!(futures_util::FutureExt::now_or_never(log.ask(&mut conversation)).is_none());
    assert_eq!(log.ask(&mut conversation).await.unwrap().text, "One", "a dropped ask plays no turn");
    assert!(start.elapsed() >= Duration::from_millis(100));
    assert_eq!(log.bills(), [worst]);
    assert!(model.price().unwrap().cost(&worst) > 0.0);
}

#[test]
fn a_bad_script_is_reported_with_its_place() {
    for (script, words) in [
        (
            "{\"sessions\": [\n{\"turns\": [{\"txet\": \"\"}]}]}",
            "unknown field `txet`, expected `text` or `calls` at line 2 column 18",
        ),
        ("{\"sessions\": [{\"role\": \"coder\"}]}", "missing field `turns`"),
        ("{\"sessions\": [{\"role\": \"boss\", \"turns\": []}]}", "unknown variant `boss`"),
    ] {
        let error = load(script).unwrap_err().to_string();
        assert!(error.starts_with("script /") && error.contains(words), "{error}");
    }
}
