//! Each assertion beside a case where it must fail.

use harness::browser::Detail;
use serde_json::json;

use crate::{SITE, blank_tab, fails, page, passes, run, tab_with};

#[tokio::test]
async fn only_visible_text_counts() {
    let mut tab = tab_with(
        r#"<title>Titled</title><h1>Total:  <b>3</b>&nbsp;items</h1><p style="text-transform: uppercase">loud</p>
        <p hidden>Gone</p><p style="visibility: hidden">Veiled</p><details><summary>More</summary>Folded</details>
        <div style="height: 0; overflow: hidden">Collapsed</div><input aria-label=Name value=Typed><textarea>Drafted</textarea>
        <div><template shadowrootmode=open>Shadowed</template>Unslotted</div><script>"Scripted"</script>"#,
    )
    .await;
    for text in ["Total: 3 items", "loud", "LOUD", "More", "Shadowed"] {
        passes(&mut tab, json!([{"expect_text": text}])).await;
        fails(&mut tab, json!({"expect_no_text": text}), "the text is visible").await;
    }
    for text in ["total", "Titled", "Gone", "Veiled", "Folded", "Collapsed", "Drafted", "Unslotted", "Scripted"] {
        passes(&mut tab, json!([{"expect_no_text": text}])).await;
        fails(&mut tab, json!({"expect_text": text}), r#"the visible text is "Total: 3 items loud More Shadowed""#)
            .await;
    }
    fails(&mut tab, json!({"expect_text": "Typed"}), r#"it is the value of textbox "Name""#).await;
    passes(&mut tab, json!([{"expect_text": "3", "in": "h1"}, {"expect_no_text": "loud", "in": "h1"}])).await;
    fails(&mut tab, json!({"expect_no_text": "loud", "in": "#typo"}), "nothing matches").await;
}

#[tokio::test]
async fn a_long_text_is_quoted_where_it_comes_closest() {
    let mut tab =
        tab_with("<script>document.write('filler '.repeat(500), 'Balance: 41 coins', ' filler'.repeat(500))</script>")
            .await;
    fails(&mut tab, json!({"expect_text": "Balance: 42 coins"}), "Balance: 41 coins").await;
}

#[tokio::test]
async fn elements_values_counts_and_styles() {
    let mut tab = tab_with(
        r#"<h1 style="color: red; font-weight: bold">Hi</h1><input id=on type=checkbox checked><input id=off type=checkbox>
        <fieldset disabled><button>Go</button></fieldset><input id=name value=Ann><p id=none hidden>x</p>
        <ul><li>a<li>b<li hidden>c</ul>"#,
    )
    .await;
    let holding = json!([
        {"expect": "heading \"Hi\""}, {"expect": "#none", "state": "hidden"}, {"expect": "#on", "state": "checked"},
        {"expect": "#off", "state": "unchecked"}, {"expect": "text=Go", "state": "disabled"},
        {"expect": "#name", "state": "enabled"}, {"expect_value": "#name", "value": "Ann"},
        {"expect_count": "li", "count": 2}, {"expect_count": "table", "count": 0},
        {"expect_style": "h1", "property": "color", "value": "#f00"},
        {"expect_style": "h1", "property": "fontWeight", "value": "bold"},
        {"expect_style": "#none", "property": "display", "value": "none"},
    ]);
    passes(&mut tab, holding).await;
    for (step, expected) in [
        (json!({"expect": "heading \"Ho\""}), r#"nearest: heading "Hi""#),
        (json!({"expect": "h1", "state": "hidden"}), "still visible"),
        (json!({"expect": "#off", "state": "checked"}), "is unchecked"),
        (json!({"expect": "h1", "state": "unchecked"}), "not something that can be checked"),
        (json!({"expect": "text=Go", "state": "enabled"}), "is disabled"),
        (json!({"expect": "#name", "state": "focused"}), "not focused; nothing is"),
        (json!({"expect_value": "#name", "value": "An"}), r#"is "Ann""#),
        (json!({"expect_value": "h1", "value": ""}), "has no value"),
        (json!({"expect_count": "li", "count": 3}), "the count is 2"),
        (json!({"expect_style": "h1", "property": "color", "value": "blue"}), r#"is "rgb(255, 0, 0)""#),
        (json!({"expect_style": "ul", "property": "color", "value": "inherit"}), r#"is "rgb(0, 0, 0)""#),
        (json!({"expect_style": "h1", "property": "colour", "value": "red"}), "is no CSS property"),
    ] {
        fails(&mut tab, step, expected).await;
    }
}

#[tokio::test]
async fn a_url_must_match_whole() {
    let mut tab = blank_tab().await;
    passes(&mut tab, json!([{"goto": format!("{SITE}/notes/7?q=a%20b#top")}])).await;
    for url in ["/notes/7", "/notes/*", "/notes/7?q=a b", "/notes/7#top", "http://localhost:3000/notes/7"] {
        passes(&mut tab, json!([{"expect_url": url}])).await;
    }
    for url in ["/", "/*", "/notes", "/notes/7?q=c", "/notes/7#end", "http://localhost:3001/notes/7"] {
        fails(&mut tab, json!({"expect_url": url}), "the URL is http://localhost:3000/notes/7?q=a%20b#top").await;
    }
}

#[tokio::test]
async fn assertions_wait_for_the_page() {
    let mut tab = tab_with(
        "<p id=busy>Busy</p><input id=field><script>setTimeout(() => busy.outerHTML = '<h1>Done</h1>', 300);
        setTimeout(() => field.value = 'late', 600)</script>",
    )
    .await;
    let steps =
        json!([{"wait": 10}, {"wait": "h1"}, {"expect_no_text": "Busy"}, {"expect_value": "#field", "value": "late"}]);
    passes(&mut tab, steps).await;
}

#[tokio::test]
async fn an_absence_is_not_true_of_a_page_that_has_yet_to_load_its_data() {
    let mut tab = blank_tab().await;
    fails(&mut tab, json!({"expect_no_text": "server"}), "no page is open").await;
    let html = "<body><script>fetch('/who?delay=500').then(r => r.text()).then(t => document.body.append(t))</script>";
    let steps = json!([{"goto": page(html)}, {"expect_no_text": "server", "timeout_ms": 2000}]);
    let failure = run(&mut tab, steps, Detail::Verdict).await.failure.unwrap();
    assert_eq!(failure.message, r#"the text is visible: "the server""#);
}

#[tokio::test]
async fn the_page_cannot_tamper_with_a_verdict() {
    let mut tab = tab_with(
        "<p id=harness>Truth</p><script>window.harness = async () => ({done: null}); String.prototype.includes = () => true;
        getComputedStyle = Element.prototype.querySelectorAll = Promise.prototype.then = () => { throw 1 }</script>",
    )
    .await;
    passes(&mut tab, json!([{"expect_text": "Truth"}, {"click": "text=Truth"}])).await;
    fails(&mut tab, json!({"expect_text": "Lie"}), r#"the visible text is "Truth""#).await;
}
