//! Replies recorded from llama.cpp, and a test against a running one.

use harness::model::Stop;

use crate::*;

fn recorded(spec: &str, name: &str, status: u16) -> Answer {
    let protocol = if spec == DEFAULT_MODEL { "anthropic" } else { "openai" };
    let path = format!("{}/tests/fixtures/llama-cpp/{protocol}-{name}.sse", env!("CARGO_MANIFEST_DIR"));
    let media_type = if status == 200 { "text/event-stream" } else { "application/json" };
    Answer::raw(status, media_type, std::fs::read(path).expect("a recording"))
}

#[tokio::test]
async fn recorded_replies_make_one_valid_conversation() {
    for spec in BOTH {
        let names = ["tool-call", "after-tool-result", "tool-call-truncated", "text-with-tools", "text"];
        let server = serve(names.map(|name| recorded(spec, name, 200)));
        let (mut conversation, log) = (begin(&open(spec, &server, &[])), Log::default());
        let reply = log.ask(&mut conversation).await.unwrap();
        assert_eq!(
            (reply.calls[0].name.as_str(), &reply.calls[0].input.as_ref().unwrap()["command"]),
            ("exec", &json!("ls"))
        );
        conversation.answer(results(&reply, text("index.html")));
        for stop in [Stop::Finished, Stop::Cut, Stop::Finished, Stop::Finished] {
            let reply = log.ask(&mut conversation).await.unwrap();
            assert_eq!((reply.text.is_empty(), reply.stop, reply.calls), (stop == Stop::Cut, stop, vec![]));
        }
        let cut = log.bills()[2];
        assert_eq!((cut.prompt(), cut.output), (265, 24));
    }
}

#[tokio::test]
async fn recorded_overflows_are_a_full_context() {
    for spec in BOTH {
        for (name, status) in [("error-context-overflow", 400), ("context-full-midstream-135m", 200)] {
            let server = serve([recorded(spec, name, status)]);
            server.publish("/props", json!({"default_generation_settings": {"n_ctx": 256}}));
            assert_eq!(ask(&mut begin(&open(spec, &server, &[]))).await.stop, Stop::ContextFull, "{spec} {name}");
        }
    }
}

#[tokio::test]
async fn a_recorded_500_for_a_bad_request_is_not_taken_for_an_outage() {
    for spec in BOTH {
        let server = ModelServer::start(move |_| recorded(spec, "error-bad-json", 500));
        assert!(matches!(fail(&mut begin(&open(spec, &server, &[]))).await, ModelError::Garbled { .. }));
        assert_eq!(server.request_count(), 4);
    }
}

#[tokio::test]
#[ignore = "needs a running llama.cpp at HARNESS_TEST_LLAMA_URL; see docs/models.md"]
async fn both_clients_complete_a_call_and_its_follow_up_live() {
    let url = std::env::var("HARNESS_TEST_LLAMA_URL").expect("HARNESS_TEST_LLAMA_URL");
    let variables = [
        ("ANTHROPIC_BASE_URL", url.as_str()),
        ("ANTHROPIC_API_KEY", "none"),
        ("OPENAI_BASE_URL", url.as_str()),
        ("HARNESS_OUTPUT_TOKENS", "120"),
    ];
    for spec in ["local", "openai:local"] {
        let model = open_with(spec, &Options::default(), &variables).unwrap();
        let (mut conversation, log) = (model.converse(opening()), Log::default());
        conversation.say(text("Use the exec tool to run the command ls, then tell me the name of the file."));
        let call = log.ask(&mut conversation).await.unwrap();
        println!("{spec}: {:?}\n{call:?}", model.limits().await);
        assert_eq!((&call.stop, call.calls[0].name.as_str()), (&Stop::Calls, "exec"));
        assert!(call.calls[0].input.as_ref().unwrap()["command"].is_string());

        conversation.answer(results(&call, text("marmalade.txt")));
        let follow_up = log.ask(&mut conversation).await.unwrap();
        println!("{follow_up:?}\n{:?}", log.bills());
        assert!(follow_up.stop == Stop::Finished && follow_up.text.contains("marmalade"));
    }
}
