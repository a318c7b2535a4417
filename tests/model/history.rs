//! Whatever the caller or the model does, the next request is valid, and repeats the one before.

use harness::model::Stop;

use crate::*;

#[tokio::test]
async fn a_call_its_result_and_a_remark_make_the_round_trip() {
    for spec in BOTH {
        let usage = Usage { input: 5, output: 7, cache_read: 1100, cache_write: 13 };
        let server = serve([ls().with_thinking("Look first.").with_text("Listing, naïvely.").with_usage(usage)]);
        let mut conversation = begin(&open(spec, &server, &[]));
        let log = Log::default();
        let reply = log.ask(&mut conversation).await.unwrap();
        assert_eq!((&reply.stop, reply.calls[0].name.as_str()), (&Stop::Calls, "exec"));
        assert_eq!(reply.calls[0].input, Ok(json!({"command": "ls"})));
        let seen =
            [Progress::Thinking("Look first.".into()), Progress::Text(reply.text.clone()), Progress::Billed(usage)];
        assert_eq!(*log.0.lock(), seen);

        conversation.answer(results(&reply, text(&"a".repeat(3000))));
        conversation.say(text("Wrap up."));
        assert!((1125 + 1000..1125 + 1500).contains(&conversation.prompt_tokens()));
        assert_eq!(ask(&mut conversation).await, Reply { text: "Done.".into(), calls: vec![], stop: Stop::Finished });
        let last = server.requests().remove(1);
        assert_eq!((last.system(), last.first_message(), last.turn()), (opening().system, "Build it.".into(), 1));
        assert_eq!((last.last_results(), last.last_text()), (vec!["a".repeat(3000)], "Wrap up.".into()));
        assert_eq!(last.tool_names(), ["exec"]);
    }
}

#[tokio::test]
async fn the_worst_case_covers_the_bill() {
    for spec in BOTH {
        let server = serve([]);
        let mut conversation = begin(&open(spec, &server, &[]));
        conversation.say(text(&"fn main() {}\n".repeat(500)));
        let (worst, log) = (conversation.worst_case().await, Log::default());
        log.ask(&mut conversation).await.unwrap();
        assert!(worst.prompt() >= log.bills()[0].prompt());
        assert_eq!(server.requests()[0].body["max_tokens"], worst.output);
    }
}

#[tokio::test]
async fn each_request_reads_the_one_before_from_the_cache_even_after_a_wide_turn() {
    let server = ModelServer::start(|_| Answer::calls(vec![("exec", json!({"command": "ls"})); 15]));
    let model = open(DEFAULT_MODEL, &server, &[]);
    let (mut conversation, log) = (begin(&model), Log::default());
    for _ in 0..25 {
        let reply = log.ask(&mut conversation).await.unwrap();
        conversation.answer(results(&reply, text("index.html")));
    }
    assert!(log.bills().windows(2).all(|pair| pair[1].cache_read == pair[0].prompt()));
    assert!(server.cached_share() > 0.9, "{}", server.cached_share());

    let mut other = model.converse(opening());
    other.say(text("Something else."));
    log.ask(&mut other).await.unwrap();
    assert!(log.bills()[25].cache_read > 0, "tools and system prompt are shared");
}

#[tokio::test]
async fn a_cut_call_never_runs_and_the_conversation_goes_on() {
    for spec in BOTH {
        for answer in [Answer::raw_call("exec", "{\"command\": \"rm"), ls(), ls().with_text("First")] {
            let server = serve([answer.with_stop("max_tokens")]);
            let mut conversation = begin(&open(spec, &server, &[]));
            let reply = ask(&mut conversation).await;
            assert_eq!((reply.stop, reply.calls), (Stop::Cut, vec![]));
            conversation.say(text("Write less."));
            assert_eq!(ask(&mut conversation).await.text, "Done.");
        }
    }
}

#[tokio::test]
async fn bad_arguments_and_odd_names_can_be_answered() {
    let deep = format!("{{\"a\": {}{}}}", "[".repeat(125), "]".repeat(125));
    for spec in BOTH {
        for (arguments, is_sound) in [("{\"command\": ", false), ("[1]", false), (&deep, false), ("", true)] {
            let server = serve([Answer::raw_call("tools.run it", arguments)]);
            let mut conversation = begin(&open(spec, &server, &[]));
            let reply = ask(&mut conversation).await;
            assert_eq!(reply.calls[0].input.is_ok(), is_sound);
            conversation.answer(results(&reply, text("Try again.")));
            assert_eq!(ask(&mut conversation).await.text, "Done.");
        }
    }
}

#[tokio::test]
async fn empty_replies_and_empty_messages_do_not_poison_the_history() {
    for spec in BOTH {
        let server =
            serve([Answer::text(""), Answer::text(" \n"), Answer::stop("tool_use"), Answer::stop("stop_sequence")]);
        let mut conversation =
            open(spec, &server, &[]).converse(Opening { system: String::new(), tools: vec![], ..opening() });
        for _ in 0..5 {
            conversation.say(text(" "));
            assert_eq!(ask(&mut conversation).await.stop, Stop::Finished);
        }
        assert_eq!(server.requests()[4].turn(), 4);
    }
}

#[tokio::test]
async fn every_call_gets_exactly_one_result_whatever_the_caller_gives() {
    for spec in BOTH {
        let server = serve([Answer::calls(vec![("exec", json!({})); 3])]);
        let mut conversation = begin(&open(spec, &server, &[]));
        let calls = ask(&mut conversation).await.calls;
        let result = |id: &str, words| ToolResult { id: id.into(), parts: text(words), is_error: false };
        conversation.say(text("Said too soon."));
        conversation.answer(vec![
            result(&calls[2].id, "c"),
            result("stray", "x"),
            result(&calls[0].id, ""),
            result(&calls[2].id, "c"),
        ]);
        ask(&mut conversation).await;
        let sent = server.requests()[1].last_results();
        assert_eq!((sent.len(), sent[0].as_str(), sent[2].as_str()), (3, "(no output)", "c"));
        assert!(sent[1].ends_with("This call was not run."));
    }
}

#[tokio::test]
async fn oversized_text_keeps_both_ends() {
    let server = serve([]);
    let mut conversation = begin(&open(DEFAULT_MODEL, &server, &[]));
    conversation.say(text(&format!("start {} end", "€".repeat(12_000_000))));
    ask(&mut conversation).await;
    let sent = server.requests()[0].last_text();
    assert!(sent.len() < 401_000 && sent.contains("start €") && sent.contains("left out") && sent.ends_with("€ end"));
}

#[tokio::test]
async fn a_turn_cannot_outgrow_the_request() {
    let server = serve([]);
    let mut conversation = begin(&open(DEFAULT_MODEL, &server, &[]));
    assert!(!conversation.is_heavy());
    conversation.say(vec![Part::Text("x".repeat(400_000)); 85]);
    assert!(conversation.is_heavy());
    assert_eq!(ask(&mut conversation).await.stop, Stop::Finished);
}

#[tokio::test]
async fn a_paused_turn_is_continued_but_not_for_ever() {
    let server = serve([Answer::stop("pause_turn"), ls().with_text("and on")]);
    let (mut conversation, log) = (begin(&open(DEFAULT_MODEL, &server, &[])), Log::default());
    let reply = log.ask(&mut conversation).await.unwrap();
    assert_eq!((reply.text.as_str(), reply.calls.len(), log.bills().len()), ("So far\n\nand on", 1, 2));
    assert_eq!(ask(&mut conversation).await.text, "Done.");

    let server = ModelServer::start(|_| Answer::stop("pause_turn"));
    assert!(fail(&mut begin(&open(DEFAULT_MODEL, &server, &[]))).await.spoils_only_conversation());
    assert_eq!((server.request_count(), server.rejections()), (9, vec![]));
}

#[tokio::test]
async fn a_refusal_is_discarded_and_an_unknown_stop_runs_nothing() {
    for (spec, why) in BOTH.into_iter().zip(["cyber", "content filter"]) {
        let server = serve([ls().with_text("Partial").with_stop("refusal"), ls().with_stop("novel")]);
        let mut conversation = begin(&open(spec, &server, &[]));
        assert_eq!(
            ask(&mut conversation).await,
            Reply { text: String::new(), calls: vec![], stop: Stop::Refused(why.into()) }
        );
        let error = fail(&mut conversation).await;
        assert!(error.spoils_only_conversation() && error.to_string().contains("`novel`"), "{error}");
        assert_eq!(server.requests()[1].turn(), 0);
    }
}

#[tokio::test]
async fn plain_json_is_read_and_what_is_unknown_in_it_goes_back_unchanged() {
    let content = json!([
        {"type": "redacted_thinking", "data": "abc"},
        {"type": "novel", "weight": 1.5},
        {"type": "tool_use", "id": "a", "name": "exec", "input": {"command": "ls"}, "caller": {"type": "direct"}},
    ]);
    let function = json!({"name": "exec", "arguments": "{\"command\": \"ls\"}"});
    let call = json!({"id": "a", "type": "function", "function": function, "extra_content": {"signature": "s"}});
    let message =
        json!({"role": "assistant", "content": null, "reasoning_content": "Hm.", "novel": [1], "tool_calls": [call]});
    let cases = [
        (json!({"content": content, "stop_reason": "tool_use"}), json!({"role": "assistant", "content": content})),
        (json!({"choices": [{"message": message, "finish_reason": "stop"}]}), message),
    ];
    for (spec, (body, echo)) in BOTH.into_iter().zip(cases) {
        let server = serve(vec![Answer::raw(200, "application/json", body.to_string()); 2]);
        let (mut conversation, log) = (begin(&open(spec, &server, &[])), Log::default());
        let first = log.ask(&mut conversation).await.unwrap();
        assert_eq!(first.calls[0].input, Ok(json!({"command": "ls"})));
        assert!(log.bills()[0].input > 0, "usage that is not reported is estimated");
        assert_ne!(ask(&mut conversation).await.calls[0].id, first.calls[0].id, "a reused id is replaced");
        ask(&mut conversation).await;
        assert!(server.requests()[2].messages().contains(&echo));
    }
}
