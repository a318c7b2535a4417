use super::endpoint::{Name, Target};
use super::*;
use crate::audit::{Entry, Need};
use proptest::prelude::*;

fn policy(rules: &str) -> Policy {
    Policy::parse(&format!(r#"{{"version": 1, "default": "allow", "rules": [{rules}]}}"#), "p.json").unwrap()
}

fn error(text: &str) -> String {
    Policy::parse(text, "p.json").unwrap_err().to_string()
}

fn rule_of(policy: &Policy, call: Call) -> String {
    policy.matching(&call).map_or(RuleName::default(), |found| found.0).as_str().into()
}

#[test]
fn errors_name_the_line_the_column_and_the_fix() {
    for (text, expected) in [
        ("{\n  \"defualt\": \"allow\"\n}", "p.json:2:3: unknown field `defualt`"),
        ("{\"default\": \"ask\",\n \"default\": \"allow\"}", "p.json:2:2: duplicate field `default`"),
        (r#"{"hosts": {"a.test": "::1", "A.test.": "::2"}}"#, "duplicate key `a.test`"),
        (
            "{\"rules\": [\n\n{\"net\": [\"https://pkg.test/\"]}]}",
            "p.json:3:10: `https://pkg.test/` is a URL; write `pkg.test` or",
        ),
        (r#"{"rules": [{"net": ["registry:pypi"]}]}"#, "there are npm, pip and cargo"),
        (r#"{"limits": {"memory_mb": null}}"#, "invalid type: null, expected a whole number"),
        (r#"{"rules": [{"write": ["package-lock.json"]}]}"#, "looks like a file"),
        (r#"{"rules": [{"write": ["a/../../b"]}]}"#, "not a folder of the project"),
        (r#"{"rules": [{"command": {"regex": "a)|(b"}}]}"#, "is not a regex"),
        (r#"{"rules": [{"command": {"regexp": "a"}}]}"#, "unknown field `regexp`"),
        (r#"{"rules": [{"name": "t", "command": "npm test"}]}"#, "rule `t`: `command` is one program"),
        (r#"{"rules": [{"net": [{"to": "a.test", "methods": []}]}]}"#, "allows nothing"),
        (r#"{"rules": [{"command": "a", "on": "host", "write": ["."]}]}"#, "cannot be enforced on the host"),
        (r#"{"rules": [{"net": ["bücher.test"]}]}"#, "xn--"),
        (r#"{"version": 2}"#, "reads version 1"),
        (r#"{"version": 1 "rules": []}"#, "p.json:1:"),
        ("", "expected a policy"),
        (
            r#"{"rules": [{"command": "git"}, {"name": "b", "command": "git", "examples": {"match": [["git"]]}}]}"#,
            "rule `b`: its example `git` is decided by rule `#1`",
        ),
        (r#"{"rules": [{"command": "git", "examples": {"not": [["git"]]}}]}"#, "say it must not"),
    ] {
        assert!(error(text).contains(expected), "{text}: {}", error(text));
    }
}

#[test]
fn a_file_as_editors_save_it_means_the_same() {
    let saved = "\u{feff}// mine\r\n{\"rules\": [{\"name\": \"a\", /* why */ \"command\": \"ls\",},],}\r\n";
    assert_eq!(rule_of(&Policy::parse(saved, "p").unwrap(), Call::exec(["ls"])), "a");
}

#[test]
fn a_policy_with_no_default_denies() {
    assert!(matches!(Policy::parse("{}", "p").unwrap().decide(Call::exec(["ls"])), Decision::Deny(_)));
}

#[test]
fn a_rule_matches_whole_words_from_the_start() {
    let policy = policy(
        r#"{"name": "status", "command": "git", "args": ["status"]},
           {"name": "fd", "command": {"regex": "fd|find"}, "unless": {"regex": "--exec.*|-x"}},
           {"name": "check", "command": "npm", "args": ["run", "check"], "exact": true}"#,
    );
    for (argv, rule) in [
        (&["git", "status", "-s"][..], "status"),
        (&["./git", "status"], "default"),
        (&["git", "-c", "a=b", "status"], "default"),
        (&["git", "statusx"], "default"),
        (&["git"], "default"),
        (&["sh", "-c", "git status"], "default"),
        (&["fd", "-xy"], "fd"),
        (&["fd", "a", "--exec=a\nb"], "default"),
        (&["fdx"], "default"),
        (&["find\n"], "default"),
        (&["npm", "run", "check"], "check"),
        (&["npm", "run", "check", "--fix"], "default"),
    ] {
        assert_eq!(rule_of(&policy, Call::exec(argv.to_vec())), rule, "{argv:?}");
    }
}

#[test]
fn a_path_rule_sees_the_normal_path() {
    let policy = policy(r#"{"name": "src", "tool": "write_file", "path": "src/**"}"#);
    for (path, rule) in
        [("./src/a/b.js", "src"), ("src/../b.js", "default"), ("x/../src/b", "src"), ("srcx/b", "default")]
    {
        assert_eq!(rule_of(&policy, Call::file("write_file", path)), rule, "{path}");
    }
    assert_eq!(rule_of(&policy, Call::file("read_file", "src/a")), "default");
}

#[test]
fn a_call_with_net_sets_only_listed_variables() {
    let policy = policy(r#"{"command": "npm", "net": ["a.test"], "env": ["CI"]}"#);
    let with = |command: &str, name: &str| {
        policy.decide(Call { env: [(name.into(), "1".into())].into(), ..Call::exec([command]) })
    };
    assert!(matches!(with("npm", "CI"), Decision::Permit(_)));
    assert!(matches!(with("node", "NODE_OPTIONS"), Decision::Permit(_)));
    assert!(matches!(with("npm", "NODE_OPTIONS"), Decision::Deny(denial) if denial.reason.contains("NODE_OPTIONS")));
}

#[test]
fn a_wildcard_stops_at_label_boundaries() {
    let hosts = "*.ok.test".parse::<Endpoint>().unwrap().hosts;
    for (name, passes) in [
        ("a.ok.test", true),
        ("A.b.OK.test.", true),
        ("ok.test", false),
        ("notok.test", false),
        ("a.ok.test.other.test", false),
    ] {
        assert_eq!(hosts.contains(&Target::Name(name.parse().unwrap())), passes, "{name}");
    }
}

#[test]
fn odd_names_are_rejected() {
    for name in
        ["", ".", "a..test", "a.test..", "a\0.test", "a%2e.test", "u@a.test", "a .test", "2130706433", "0x7f.1", "a/b"]
    {
        assert!(name.parse::<Name>().is_err(), "{name:?}");
    }
}

#[test]
fn a_suggestion_allows_the_call_and_keeps_its_grants() {
    let rules = r#"{"name": "install", "command": "npm", "write": ["."], "net": [{"registry": "npm"}]}"#;
    let denied = |need| Entry::Denied {
        call: Call::exec(["npm", "ci"]),
        rule: policy(rules).rules().next().unwrap().0,
        reason: String::new(),
        need: Some(need),
    };
    let log =
        [Need::Net("cdn.test:443".into()), Need::Net("cdn.test:443".into()), Need::Write("src".into())].map(denied);
    let [suggestion] = &suggest(&policy(rules), log.clone())[..] else { panic!("one call, one rule") };
    assert_eq!((suggestion.times, suggestion.before.as_str()), (2, "install"));
    assert_eq!(
        suggestion.rule.to_string(),
        r#"{"command":"npm","args":["ci"],"exact":true,"write":["."],"net":[{"registry":"npm"},"cdn.test:443"]}"#
    );
    assert_eq!(suggest(&policy(&format!("{}, {rules}", suggestion.rule)), log), []);
}

#[test]
fn a_denial_under_another_rule_asks_for_no_host_beside_a_registry() {
    let (policy, call) = (policy(r#"{"name": "install", "net": ["registry:npm"]}"#), Call::exec(["npm", "install"]));
    let denial = |rule| Entry::Denied {
        call: call.clone(),
        rule,
        reason: String::new(),
        need: Some(Need::Net("pkg.test:443".into())),
    };
    assert_eq!(suggest(&policy, [denial(RuleName::default())]), []);
    let suggested = suggest(&policy, [denial(policy.matching(&call).unwrap().0)]);
    assert_eq!(suggested[0].rule["net"], serde_json::json!([{ "registry": "npm" }, "pkg.test:443"]));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn an_endpoint_reads_back_as_it_is_shown(text in r"(\*\.?)?([a-cA-C0-9_-]{0,3}\.?){0,4}(/[0-9]{1,2})?(:[0-9]{0,5})?") {
        if let Ok(endpoint) = text.parse::<Endpoint>() {
            prop_assert_eq!(endpoint.to_string().parse::<Endpoint>(), Ok(endpoint));
        }
    }

    #[test]
    fn any_destination_is_refused_or_reads_back(text in r"(\PC|[*.:/@%\[\]\x00-\x1f]|::1|localhost|xn--|[0-9]{1,4}){0,8}") {
        if let Ok(endpoint) = text.parse::<Endpoint>() {
            prop_assert!(endpoint.to_string().bytes().all(|byte| byte.is_ascii_graphic()));
            prop_assert_eq!(endpoint.to_string().parse::<Endpoint>(), Ok(endpoint));
        }
    }

    #[test]
    fn any_path_pattern_is_refused_or_can_be_matched(
        text in r"([*?/{},!\[\]\\.-]|\PC){0,10}",
        depth in prop_oneof![Just(0usize), 80..100usize],
        path in "[a-z]{1,3}(/[a-z]{1,3}){0,2}",
    ) {
        let text = format!("{}{text}{}", "{a,b".repeat(depth), "}".repeat(depth));
        if let Ok(glob) = PathGlob::try_from(text.clone()) {
            prop_assert!(!glob.matches(&path) || text.contains(['*', '?', '[', '{', '\\']) || text.ends_with(&path), "a plain name matched another");
        }
        if let Ok(patterns) = FilePatterns::try_from(vec![text]) {
            prop_assert!(!patterns.covers(path.as_ref(), true) || patterns.covers(&std::path::Path::new(&path).join("inner"), false));
        }
    }

    #[test]
    fn a_folder_never_leaves_the_project(text in r"(\.\.|\.|a|/|~){0,8}") {
        if let Ok(folder) = text.parse::<Folder>() {
            prop_assert!(folder.path().components().all(|part| matches!(part, std::path::Component::Normal(_))));
        }
    }

    #[test]
    fn a_regex_matches_only_whole_values(word in "[a-z]{1,5}", more in "[a-z\n]{1,3}") {
        let policy = policy(&format!(r#"{{"name": "r", "command": {{"regex": "{word}|0"}}}}"#));
        prop_assert_eq!(rule_of(&policy, Call::exec([&word])), "r");
        prop_assert_eq!(rule_of(&policy, Call::exec([format!("{word}{more}")])), "default");
        prop_assert_eq!(rule_of(&policy, Call::exec([format!("{more}0")])), "default");
    }

    #[test]
    fn a_damaged_policy_gives_one_line_or_loads(at in 0usize..120, noise in r#"[\[\]{}",:/*\\é\n]{1,3}"#) {
        let mut text = r#"{"version":1,"rules":[{"command":{"regex":"a+"},"net":[{"to":"a.test:80","paths":["/a/*"]}],"write":["s"]}],"hide":["*.k"]}"#.to_owned();
        text.insert_str(at, &noise);
        if let Err(error) = Policy::parse(&text, "p") {
            prop_assert!(error.to_string().starts_with("p:"));
        }
    }
}
