//! Sessions side by side.

use crate::*;

/// Holds each session's first answer back until `count` sessions have begun, so that all start from one commit.
fn together(
    count: usize,
    mut answer: impl FnMut(&Request) -> Answer + Send + 'static,
) -> impl FnMut(&Request) -> Answer + Send + 'static {
    let mut begun = std::collections::HashSet::new();
    move |request| {
        begun.insert(feature_of(request));
        if begun.len() < count {
            Answer::error(529, "overloaded_error", "wait for the others")
        } else {
            answer(request)
        }
    }
}

#[test]
fn workers_take_each_feature_once_in_an_order_that_dependencies_allow() {
    let mut it = planned(6);
    let mut list = features(6);
    list[0]["depends_on"] = json!([6]);
    it.write("feature_list.json", json!(list).to_string());
    it.write("init.sh", "#!/bin/sh\nexec python3 -m http.server 3000");
    it.write("claude-progress.txt", "Notes\n");
    it.commit_all();
    let server = it.serve(together(3, |request| {
        let id = feature_of(request).unwrap();
        let note = exec(&["node", "-e", &format!("fs.appendFileSync('claude-progress.txt', 'Did {id}\\n')")]);
        once(
            request,
            vec![
                write(&format!("f{id}"), "ok"),
                note,
                exec(&["curl", "-fsS", &format!("localhost:3000/f{id}")]),
                pass(id),
            ],
        )
    }));
    it.run(&["--workers", "3"]).ends(0, "6 of 6");
    assert!(it.status()["sessions"] == 6 && it.read("claude-progress.txt").lines().count() == 7);
    assert_eq!(
        results(&server).iter().filter(|result| *result == "ok\n[exit 0]").count(),
        6,
        "each has its own localhost"
    );
    assert!(
        briefs(&server, 1)[0].contains("Pass feature 6")
            || tag(&briefs(&server, 1)[0], "notes").unwrap().contains("Did 6")
    );
}

#[test]
fn features_that_break_each_other_do_not_both_land_unrepaired() {
    let mut it = planned(2);
    let server = it.serve(together(2, |request| {
        let id = feature_of(request).unwrap();
        let alone = format!("test -e f{id} && {{ test -e peace || ! test -e f{}; }}", 3 - id);
        match tag(&request.first_message(), "trouble") {
            None => once(request, vec![write(&format!("f{id}"), "ok"), offer(id, &["sh", "-c", &alone])]),
            Some(_) => once(request, vec![write("peace", "")]),
        }
    }));
    it.run(&["--workers", "2", "--max-iterations", "2"]).ends(0, "1 of 2");
    assert!(it.has("f1") != it.has("f2"));
    it.run(&["--workers", "2"]).ends(0, "2 of 2");
    assert!(it.has("peace") && server.rejections().is_empty());
}

#[test]
fn features_that_edit_the_same_lines_both_land() {
    let mut it = planned(2);
    it.write("shared", "start\n");
    it.commit_all();
    let server = it.serve(together(2, |request| {
        let (id, first) = (feature_of(request).unwrap(), request.first_message());
        match tag(&first, "trouble") {
            None => once(
                request,
                vec![write("shared", &format!("f{id}\n")), offer(id, &["grep", &format!("f{id}"), "shared"])],
            ),
            Some(trouble) if trouble.contains("still in shared") => once(request, vec![write("shared", "f1 f2\n")]),
            Some(_) => once(request, vec![exec(&["cat", "shared"])]),
        }
    }));
    it.run(&["--workers", "2"]).ends(0, "2 of 2");
    assert!(
        results(&server).iter().any(|result| result.starts_with("<<<<<<<"))
            && !it.git(&["log", "-p"]).contains("<<<<<<<")
    );
    assert_eq!(it.read("shared"), "f1 f2\n");
}

#[test]
fn the_initializer_cannot_make_a_cycle() {
    let mut it = project();
    let with = |needs: usize| {
        (
            "add_features",
            json!({ "features": [{ "category": "functional", "description": "A", "steps": ["a"], "depends_on": [needs] }] }),
        )
    };
    let server = it.serve(move |request| once(request, [vec![with(1), with(7)], plan(1)].concat()));
    it.run(&["--max-iterations", "1"]).ends(0, "0 of 1");
    assert!(results(&server)[0].contains("cycle") && results(&server)[1].contains("depends on 7"));
}
