//! Each kind of fault is retried, or ends in the error that names it.

use std::time::Instant;

use harness::model::Stop;
use tokio::time::timeout;

use crate::{model_server::KEY, *};

const MS: Duration = Duration::from_millis(1);

fn overloaded() -> Answer {
    Answer::error(529, "overloaded_error", "Overloaded")
}

fn rate_limited() -> Answer {
    Answer::error(429, "rate_limit_error", "Slow down")
}

#[tokio::test]
async fn passing_faults_are_retried_with_the_same_request_and_a_growing_wait() {
    for spec in BOTH {
        let server = serve([
            overloaded(),
            overloaded(),
            Answer::raw(502, "text/html", "<h1>Bad gateway</h1>"),
            Answer::error(408, "timeout_error", ""),
            Answer::error(400, "invalid_request_error", "Odd").with_header("x-should-retry", "true"),
            Answer::stream_error("overloaded_error"),
        ]);
        let log = Log::default();
        assert_eq!(log.ask(&mut begin(&open(spec, &server, &[]))).await.unwrap().text, "Done.");
        let requests = server.requests();
        assert_eq!(requests.len(), 7);
        assert!(requests.iter().all(|request| request.body == requests[0].body));
        let waits = log.waits();
        assert_eq!(waits[0].0, "status 529: Overloaded");
        assert!(waits.len() == 6 && waits.is_sorted_by_key(|(_, delay)| *delay), "{waits:?}");
    }
}

#[tokio::test]
async fn a_retry_delay_is_waited_out() {
    for (header, value) in [("retry-after", "0.2"), ("retry-after-ms", "200")] {
        let server = serve([rate_limited().with_header(header, value)]);
        let (log, start) = (Log::default(), Instant::now());
        log.ask(&mut begin(&open(DEFAULT_MODEL, &server, &[]))).await.unwrap();
        assert!(start.elapsed() >= 200 * MS);
        assert_eq!(log.waits(), [("status 429: Slow down".to_owned(), 200 * MS)]);
    }
}

#[tokio::test]
async fn a_senseless_retry_delay_falls_back_to_the_backoff() {
    for value in ["-1", "NaN", "soon", "Thu, 01 Jan 1970 00:00:00 GMT"] {
        let server = serve([rate_limited().with_header("retry-after", value)]);
        let log = Log::default();
        log.ask(&mut begin(&open(DEFAULT_MODEL, &server, &[]))).await.unwrap();
        assert!(log.waits()[0].1 <= 5 * MS, "{value}");
    }
}

#[tokio::test]
async fn a_wait_beyond_the_patience_is_an_error_at_once() {
    for value in ["86400", "1e300", "Fri, 01 Jan 2100 00:00:00 GMT"] {
        let server = serve([rate_limited().with_header("retry-after", value)]);
        let error = fail(&mut begin(&open(DEFAULT_MODEL, &server, &[]))).await;
        assert!(matches!(&error, ModelError::Outage { detail } if detail.contains("asked to wait")), "{error}");
        assert_eq!(server.request_count(), 1);
    }
}

#[tokio::test]
async fn one_conversations_rate_limit_holds_the_others() {
    let server = serve([rate_limited().with_header("retry-after", "1")]);
    let model = open(DEFAULT_MODEL, &server, &[]);
    let (limited, start) = (tokio::sync::Notify::new(), Instant::now());
    let first = async { begin(&model).ask(&|_| limited.notify_one()).await.unwrap() };
    let second = async {
        limited.notified().await;
        ask(&mut begin(&model.clone())).await;
        start.elapsed()
    };
    assert!(tokio::join!(first, second).1 >= 1000 * MS);
    assert_eq!(server.request_count(), 3);
}

#[tokio::test]
async fn an_outage_ends_with_the_patience() {
    let server = ModelServer::start(|_| overloaded());
    let start = Instant::now();
    let error = fail(&mut begin(&open(DEFAULT_MODEL, &server, &[("HARNESS_PATIENCE_SECONDS", "0.3")]))).await;
    assert!(matches!(error, ModelError::Outage { .. }) && !error.spoils_only_conversation(), "{error}");
    assert!(start.elapsed() >= 300 * MS && server.request_count() > 1);
}

#[tokio::test]
async fn lasting_faults_take_one_request_and_name_their_cause() {
    let coded = |error| Answer::raw(429, "application/json", json!({"error": error}).to_string());
    let invalid = |message| Answer::error(400, "invalid_request_error", message);
    let cases = [
        (Answer::error(401, "authentication_error", "Bad key"), "_API_KEY", false),
        (Answer::error(403, "permission_error", "No"), "may not do this", false),
        (Answer::error(404, "not_found_error", "model"), "unknown or retired", false),
        (invalid("Retention is required"), "rejected the request (status 400: Retention is required)", false),
        (overloaded().with_header("x-should-retry", "false"), "rejected the request", false),
        (Answer::stream_error("authentication_error"), "did not accept the key", false),
        (Answer::error(402, "billing_error", "Pay"), "out of credit", true),
        (Answer::stream_error("billing_error"), "out of credit", true),
        (invalid("Your credit balance is too low"), "out of credit", true),
        (coded(json!({"code": "insufficient_quota"})), "out of credit", true),
        (invalid("You have reached your specified API usage limits"), "spend limit", true),
        (coded(json!({"details": {"error_code": "enforced_spend_limit_reached"}})), "spend limit", true),
        (coded(json!({"details": {"error_code": "contract_spend_limit_reached"}})), "spend limit", true),
    ];
    for spec in BOTH {
        for (answer, words, is_out_of_funds) in cases.clone() {
            let server = serve([answer]);
            let error = fail(&mut begin(&open(spec, &server, &[]))).await;
            assert!(error.to_string().contains(words), "{error}");
            assert_eq!(
                (error.is_out_of_funds(), error.spoils_only_conversation()),
                (is_out_of_funds, false),
                "{error}"
            );
            assert_eq!(server.request_count(), 1);
        }
    }
}

#[tokio::test]
async fn a_later_rejection_spoils_only_the_conversation() {
    let server = serve([ls(), Answer::error(400, "invalid_request_error", "bound to a different conversation")]);
    let mut conversation = begin(&open(DEFAULT_MODEL, &server, &[]));
    ask(&mut conversation).await;
    assert!(fail(&mut conversation).await.spoils_only_conversation());
}

#[tokio::test]
async fn a_request_that_is_too_long_is_never_resent() {
    let cases = [
        Answer::error(400, "invalid_request_error", "prompt is too long: 1000001 tokens > 1000000 maximum"),
        Answer::error(400, "BadRequestError", "This model's maximum context length is 4096 tokens"),
        Answer::raw(413, "text/html", "<h1>Too large</h1>"),
        Answer::stop("model_context_window_exceeded"),
    ];
    for spec in BOTH {
        for answer in cases.clone() {
            let server = serve([answer]);
            let mut conversation = begin(&open(spec, &server, &[]));
            assert_eq!(ask(&mut conversation).await.stop, Stop::ContextFull);
            assert_eq!(ask(&mut conversation).await.stop, Stop::ContextFull);
            assert_eq!(server.request_count(), 1);
        }
    }
}

#[tokio::test]
async fn broken_streams_are_retried_and_their_calls_never_surface() {
    let doomed = || Answer::calls(vec![("exec", json!({"command": "a"})); 4]);
    for spec in BOTH {
        let server = serve([doomed().cut_midway(), doomed().stall_midway(), ls()]);
        let log = Log::default();
        let reply = log.ask(&mut begin(&open(spec, &server, &[("HARNESS_IDLE_SECONDS", "0.3")]))).await.unwrap();
        assert_eq!(Vec::from_iter(reply.calls.into_iter().map(|call| call.input)), [Ok(json!({"command": "ls"}))]);
        assert_eq!(log.waits()[1].0, "the reply stalled");
        let bills = log.bills();
        assert!(bills.len() == 3 && bills.iter().all(|bill| bill.prompt() > 0 && bill.output > 1), "{bills:?}");
    }
}

#[tokio::test]
async fn silence_before_the_first_byte_has_its_own_deadline() {
    let server = serve([Answer::text("Late.").after(60_000 * MS), Answer::text("In time.").after(200 * MS)]);
    let model = open(DEFAULT_MODEL, &server, &[("HARNESS_FIRST_BYTE_SECONDS", "1"), ("HARNESS_IDLE_SECONDS", "0.1")]);
    assert_eq!(ask(&mut begin(&model)).await.text, "In time.");
}

#[tokio::test]
async fn pings_keep_a_slow_stream_alive() {
    for spec in BOTH {
        let server = serve([Answer::text("Slowly.").slow(1000 * MS)]);
        assert_eq!(ask(&mut begin(&open(spec, &server, &[("HARNESS_IDLE_SECONDS", "0.5")]))).await.text, "Slowly.");
    }
}

#[tokio::test]
async fn a_dropped_ask_is_billed_and_leaves_the_history_alone() {
    let server = serve([Answer::stall()]);
    let mut conversation = begin(&open(DEFAULT_MODEL, &server, &[]));
    let log = Log::default();
    assert!(timeout(1000 * MS, log.ask(&mut conversation)).await.is_err());
    assert_eq!(log.bills().len(), 1);
    // Spawning also shows that the future is `Send`.
    tokio::spawn(async move { ask(&mut conversation).await }).await.unwrap();
    let requests = server.requests();
    assert_eq!(requests[0].body, requests[1].body);
}

#[tokio::test]
async fn unusable_replies_are_retried_only_a_few_times() {
    let endless = format!("data: {}", "x".repeat(6 << 20));
    let cases = [
        (Answer::raw(200, "text/html", "<h1>Welcome</h1>"), "not JSON"),
        (Answer::raw(200, "text/event-stream", "data: {oops\n\n"), "not JSON"),
        (Answer::raw(200, "text/event-stream", endless), "too large"),
        (ls().with_stop("schema_enforcement_failed"), "schema_enforcement_failed"),
    ];
    for (answer, words) in cases {
        let server = ModelServer::start(move |_| answer.clone());
        let error = fail(&mut begin(&open(DEFAULT_MODEL, &server, &[]))).await;
        assert!(matches!(&error, ModelError::Garbled { detail, .. } if detail.contains(words)), "{error}");
        assert_eq!(server.request_count(), 4);
    }
}

#[tokio::test]
async fn a_refused_connection_is_an_outage_only_once_the_server_has_answered() {
    // A socket that is bound but not listening refuses connections, and keeps its port from other tests.
    let hold = |address: &str| {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(address.parse().unwrap()).unwrap();
        socket
    };
    let server = serve([]);
    let address = server.url().replace("http://", "");
    let (used, unused) =
        (open(DEFAULT_MODEL, &server, &[("HARNESS_PATIENCE_SECONDS", "0.2")]), open(DEFAULT_MODEL, &server, &[]));
    ask(&mut begin(&used)).await;
    drop(server);
    let _port = hold(&address);
    assert!(matches!(fail(&mut begin(&used)).await, ModelError::Outage { .. }));
    let error = fail(&mut begin(&unused)).await.to_string();
    assert!(error.starts_with(&format!("cannot reach http://{address} ")), "{error}");
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = serve([]);
    let server =
        serve([Answer::raw(307, "text/plain", "").with_header("location", &(elsewhere.url() + "/v1/messages"))]);
    assert!(matches!(fail(&mut begin(&open(DEFAULT_MODEL, &server, &[]))).await, ModelError::Redirected { .. }));
    assert_eq!(elsewhere.request_count(), 0);
}

#[tokio::test]
async fn a_servers_words_are_shown_on_one_short_line_without_the_key() {
    let words = format!("Bad key {KEY}\n\u{1b}[2J{}", "and more ".repeat(500));
    let server = serve([Answer::error(503, "api_error", &words), Answer::error(401, "authentication_error", &words)]);
    let log = Log::default();
    let error = log.ask(&mut begin(&open(DEFAULT_MODEL, &server, &[]))).await.unwrap_err();
    for shown in [error.to_string(), format!("{error:?}"), log.waits().remove(0).0] {
        assert!(
            shown.contains("Bad key [hidden]") && shown.len() < 500 && !shown.contains(char::is_control),
            "{shown}"
        );
    }
}
