//! What the user sees, and how they reach a run.

use crate::*;
use mcp::Mcp;

const HOSTILE: &str = "<img src=x onerror=document.title='run'></script>\x1b]0;title\x07\u{9b}2J\u{202e}";

/// Feature 1 passes, and feature 2, whose text is hostile, is blocked.
fn eventful(flags: &[&str]) -> (Fixture, Ran) {
    let mut it = planned(2);
    let mut list = features(2);
    list[1]["description"] = format!("Second {HOSTILE}").into();
    it.write("feature_list.json", json!(list).to_string());
    it.commit_all();
    let _server = it.serve(|request| match (feature_of(request), request.turn()) {
        (Some(2), 0) => Answer::calls(vec![
            exec(&["sh", "-c", "echo \"$0\"; curl -s https://cdn.test", HOSTILE]),
            write(".mcp.json", "{}"),
            ("block_feature", json!({ "id": 2, "reason": HOSTILE })),
        ]),
        (Some(2), _) => Answer::text(HOSTILE),
        _ => dutiful(request, 2),
    });
    let ran = it.run(flags).ends(4, "");
    (it, ran)
}

#[test]
fn no_view_passes_a_control_sequence_on() {
    let (it, ran) = eventful(&[]);
    let views = [
        &["status"][..],
        &["status", "--json"],
        &["log"],
        &["log", "--transcript"],
        &["log", "--json"],
        &["policy", "suggest"],
    ];
    for shown in views.map(|args| it.harness(args).ok()).into_iter().chain([ran.all()]) {
        assert!(shown.contains("<img") && !shown.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']), "{shown:?}");
    }
    let first = it.harness(&["log", "--feature", "1"]).ok();
    assert!(
        first.contains("Landed")
            && !first.contains("Second")
            && !it.harness(&["log", "--session", "2"]).ok().contains("File 1")
    );
}

#[test]
fn json_is_one_event_a_line() {
    let (_it, ran) = eventful(&["--json"]);
    let records: Vec<harness::events::Record> =
        ran.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(matches!(records.last().unwrap().event, harness::events::Event::RunEnded { code: 4, passing: 1, .. }));
}

#[test]
fn the_report_works_in_a_browser_and_runs_no_text() {
    let ((it, _), viewer) = (eventful(&[]), Fixture::new());
    it.harness(&["report", "--output", viewer.project.join("report.html").to_str().unwrap()]).ok();
    let mut mcp = Mcp::start(&viewer, None);
    mcp.call("service", json!({ "action": "start", "name": "web", "command": "python3", "args": ["-m", "http.server", "3000"], "timeout_s": 60 })).unwrap();
    let steps = json!([
        { "goto": "http://localhost:3000/report.html" },
        { "expect_text": "Feature 2 is blocked: Second <img src=x onerror=", "in": ".needs" },
        { "expect_text": "cdn.test:443", "in": ".needs" },
        { "expect_text": ".mcp.json", "in": ".needs" },
        { "expect_text": "The reviewer was off" },
        { "expect_count": "img", "count": 0 },
        { "expect_count": "article", "count": 2 },
        { "select": "combobox \"Verdict\"", "value": "proven" },
        { "expect_text": "harness verify --feature 1", "in": "article" },
        { "fill": "searchbox \"Search\"", "value": "second" },
        { "expect_text": "0 of 2 features" },
        { "evaluate": "document.title" },
    ]);
    let seen = mcp.call("browser", json!({ "steps": steps })).unwrap();
    assert!(seen.contains("project: 1 of 2 passing") && !seen.contains("Content Security"), "{seen}");
}

#[test]
fn a_message_reaches_the_next_turn_and_a_skipped_feature_is_left() {
    let mut it = planned(2);
    let mut orders = [it.command(program(), &["steer", "Use", "blue."]), it.command(program(), &["skip", "2"])];
    let server = it.serve(move |request| {
        if request.turn() == 0 {
            orders.iter_mut().for_each(|order| assert!(order.output().unwrap().status.success()));
        }
        dutiful(request, 2)
    });
    it.run(&[]).ends(4, "1 of 2");
    assert!(server.requests()[1].last_text().contains("Use blue.") && server.request_count() == 2);
}

#[test]
fn notify_tells_a_command_and_a_webhook() {
    let (mut it, hook) = (planned(1), web::Web::saying(""));
    let command = ["sh", "-c", &format!("(cat; env) >> {}/told", it.root.display())];
    it.policy(json!({ "rules": [{ "write": ["."] }], "notify": { "command": command, "webhook": format!("http://127.0.0.1:{}/hook", hook.port) } }));
    let _server = it
        .serve(|request| once(request, vec![("block_feature", json!({ "id": 1, "reason": "It needs an account." }))]));
    it.run(&[]).ends(4, "");
    let posted: String =
        hook.requests().iter().map(|request| String::from_utf8_lossy(&request.body).into_owned()).collect();
    for told in [posted, it.read("../told")] {
        assert!(
            told.contains("is blocked: It needs an account.")
                && told.contains("only blocked features remain")
                && !told.contains(model_server::KEY)
        );
    }
}

#[test]
fn a_terminal_gets_a_bar_and_a_line_for_the_worker() {
    let mut it = planned(2);
    let _server = it.serve(|request| {
        if feature_of(request) == Some(2) {
            Answer::error(429, "rate_limit_error", "wait").with_header("retry-after", "600")
        } else {
            dutiful(request, 2)
        }
    });
    let mut screen = terminal::Screen::start(&it, &["run", "--policy", &it.policy_path(), "--no-review"]);
    ["1/2 passing", "retry in 9m5"].iter().for_each(|text| screen.wait_for(text));
    screen.press("\x03");
    let (code, shown) = screen.finish();
    assert!(code == 130 && shown.contains("run the same command again"), "{shown}");
}

#[test]
fn an_otlp_receiver_decodes_the_traces_and_metrics_and_finds_no_text() {
    use opentelemetry_proto::tonic::collector::{
        metrics::v1::ExportMetricsServiceRequest, trace::v1::ExportTraceServiceRequest,
    };
    use prost::Message;
    let (mut it, receiver) = (planned(1), web::Web::saying(""));
    it.set("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{}", receiver.port));
    let _server = it.serve(|request| {
        once(request, [vec![exec(&["echo", DUMMY]), (DUMMY, json!({}))], build(1)].concat()).with_text(DUMMY)
    });
    it.run(&[]).ok();
    let bodies = |path: &'static str| {
        receiver.requests().into_iter().filter(move |request| request.line.ends_with(path)).map(|request| request.body)
    };
    let traces = bodies("/v1/traces")
        .flat_map(|body| ExportTraceServiceRequest::decode(body.as_slice()).unwrap().resource_spans);
    let spans: Vec<_> = traces.flat_map(|it| it.scope_spans).flat_map(|it| it.spans).collect();
    let span = |name: &str| spans.iter().find(|span| span.name == name).unwrap();
    for (child, parent) in [("session", "run"), ("gate", "run"), ("model request", "session"), ("call", "session")] {
        assert_eq!(span(child).parent_span_id, span(parent).span_id, "{child}");
    }
    let metrics = bodies("/v1/metrics")
        .flat_map(|body| ExportMetricsServiceRequest::decode(body.as_slice()).unwrap().resource_metrics);
    let metrics: Vec<_> = metrics.flat_map(|it| it.scope_metrics).flat_map(|it| it.metrics).collect();
    let data = |name: &str| {
        format!("{:?}", metrics.iter().rfind(|metric| metric.name == format!("harness.{name}")).unwrap().data)
    };
    assert!(
        data("features.completed").contains("AsInt(1)") && data("features.completion_rate").contains("AsDouble(1.0)")
    );
    assert!(data("session.duration").contains("count: 1") && data("session.failures").contains("AsInt(0)"));
    assert!(data("tokens").contains("cache_write") && data("cost").contains("AsDouble(0.0"));
    let sent: String = bodies("").map(|body| String::from_utf8_lossy(&body).into_owned()).collect();
    assert!(!sent.contains(DUMMY) && !sent.contains(model_server::KEY));
}
