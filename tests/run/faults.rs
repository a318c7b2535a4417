//! An API that refuses, stalls and cuts, and a context that fills up.

use crate::*;
use harness::model::Usage;

#[test]
fn passing_faults_are_waited_out_and_no_call_runs_twice() {
    let mut it = planned(1);
    it.set("HARNESS_IDLE_SECONDS", "0.3");
    let append = || exec(&["node", "-e", "fs.appendFileSync('f1', 'ok')"]);
    let mut faults = vec![
        Answer::error(429, "rate_limit_error", "slow down").with_header("retry-after", "1"),
        Answer::error(529, "overloaded_error", "busy"),
        Answer::error(529, "overloaded_error", "busy"),
        Answer::calls(vec![append()]).cut_midway(),
        Answer::calls(vec![append()]).stall_midway(),
        Answer::calls(vec![append()]).with_stop("max_tokens"),
        Answer::raw_call("exec", "[1]"),
        Answer::calls(vec![append(), pass(1)]),
    ]
    .into_iter();
    let server = it.serve(move |_| faults.next().unwrap_or(Answer::text("Done.")));
    it.run(&[]).ends(0, "Waiting 1s");
    assert_eq!((it.read("f1"), server.rejections()), ("ok".into(), vec![]));
}

#[test]
fn a_lasting_fault_stops_the_run_after_one_request() {
    for (answer, code, cause) in [
        (Answer::error(401, "authentication_error", "invalid key"), 1, "did not accept the key"),
        (Answer::error(400, "invalid_request_error", "Your credit balance is too low"), 3, "out of credit"),
        (Answer::error(404, "not_found_error", "model: gone"), 1, "unknown or retired"),
        (
            Answer::error(429, "rate_limit_error", "wait").with_header("retry-after", "999999"),
            1,
            "too long to wait out",
        ),
    ] {
        let mut it = planned(1);
        let server = it.serve(move |_| answer.clone());
        it.run(&[]).ends(code, cause);
        assert!(server.request_count() == 1 && it.status()["blocked"] == 0 && it.containers().is_empty());
    }
}

#[test]
fn a_full_context_goes_on_in_a_fresh_one() {
    let mut it = planned(1);
    let server = it.serve(|request| match request.first_message() {
        first if first.contains("ended without a hand-over") => once(request, vec![pass(1)]),
        first if first.contains("f1 is written") && request.turn() == 0 => Answer::calls(vec![exec(&["ls"])]),
        first if first.contains("f1 is written") => {
            Answer::error(400, "invalid_request_error", "prompt is too long: 1000001 tokens > 1000000 maximum")
        }
        _ if request.turn() == 0 => {
            Answer::calls(vec![write("f1", "ok")]).with_usage(Usage { cache_read: 900_000, ..Usage::default() })
        }
        _ => Answer::text(if request.last_text().contains("Write a hand-over") {
            "f1 is written"
        } else {
            "It was not asked to hand over"
        }),
    });
    it.run(&["--max-iterations", "1"]).ends(0, "1 of 1");
    assert_eq!((server.request_count(), server.rejections()), (6, vec![]));
}

#[test]
fn nothing_that_a_tool_returns_spoils_the_conversation() {
    let mut it = planned(1);
    let encode = |height, format| {
        let mut bytes = std::io::Cursor::new(Vec::new());
        image::GrayImage::new(1280, height).write_to(&mut bytes, format).map(|()| bytes.into_inner()).unwrap()
    };
    it.write("tall.png", encode(20_000, image::ImageFormat::Png));
    it.write("jpeg.png", encode(10, image::ImageFormat::Jpeg));
    it.write("empty.png", "");
    it.write("broken.txt", b"\xff\xfe\xfd\x1b[2J");
    it.commit_all();
    let reads = ["tall.png", "jpeg.png", "empty.png", "broken.txt"].map(|path| ("read_file", json!({ "path": path })));
    let server =
        it.serve(move |request| once(request, [reads.to_vec(), vec![exec(&["cat", "tall.png"])], build(1)].concat()));
    it.run(&[]).ends(0, "1 of 1");
    assert_eq!((server.requests()[1].pictures().len(), server.rejections()), (2, vec![]));
}

#[test]
fn the_first_message_does_not_grow_with_the_list_or_the_notes() {
    let sizes = [(20, 1000), (2000, 100_000)].map(|(count, notes)| {
        let mut it = planned(count);
        it.write("claude-progress.txt", "A line of notes.\n".repeat(notes));
        it.commit_all();
        let server = it.serve(|_| Answer::text("Done."));
        it.run(&["--max-iterations", "1"]).ok();
        server.requests()[0].first_message().len()
    });
    assert!(sizes[0].abs_diff(sizes[1]) < 20, "{sizes:?}");
}

#[test]
#[ignore = "takes minutes"]
fn two_hundred_features_finish_though_a_tenth_of_the_requests_fail() {
    let (mut it, mut random) = (project(), fastrand::Rng::with_seed(1));
    it.write("app_spec.txt", "Make the files, as this long spec describes.\n".repeat(100));
    // Sessions of 15 turns, each of which reads about 1,000 tokens.
    let server = it.serve(move |request| match (random.u32(..20), feature_of(request), request.turn()) {
        (0, ..) => Answer::error(529, "overloaded_error", "busy"),
        (1, ..) => Answer::cut(),
        (_, Some(_), turn @ ..13) => Answer::calls(vec![exec(&["seq", &turn.to_string(), "900"])]),
        (_, Some(id), 13) => Answer::calls(build(id)),
        _ => dutiful(request, 200),
    });
    let mut child = it.start_run(&["--max-cost", "none"]);
    let mut output = child.stdout.take().unwrap();
    std::thread::spawn(move || std::io::copy(&mut output, &mut std::io::sink()));
    let memory_at = |feature: usize| {
        (1..=feature).for_each(|id| eventually("the next feature lands", || it.has(&format!("f{id}"))));
        memory_kb(child.id(), "RssAnon")
    };
    let (early, late) = (memory_at(40), memory_at(195));
    Ran::of(child).ok();
    let (stored, cached) = (it.stored("").len() >> 20, server.cached_share());
    println!(
        "memory {early} kB, then {late} kB; state {stored} MB; {:.1}% of input repeats a marked prefix",
        cached * 100.0
    );
    assert!(
        it.passes() == [true; 200]
            && server.rejections().is_empty()
            && late < early + 5000
            && stored < 50
            && cached >= 0.9
    );
}
