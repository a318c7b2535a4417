//! Loading pages, and steps that a navigation interrupts.

use serde_json::json;

use crate::{SITE, blank_tab, fails, page, passes, tab_with};

#[tokio::test]
async fn links_history_and_fragments() {
    let mut tab = tab_with("<a href=/next>Next</a>").await;
    fails(&mut tab, json!({"back": true}), "there is no earlier page").await;
    let steps = json!([
        {"click": "link \"Next\""}, {"expect_text": "At /next"},
        {"goto": format!("{SITE}/next#part")}, {"expect_url": "/next#part"},
        {"back": true}, {"back": true}, {"expect": "link \"Next\""},
    ]);
    passes(&mut tab, steps).await;
}

#[tokio::test]
async fn the_step_after_a_click_never_sees_the_page_that_was_left() {
    let form = "<form action=/slow><input type=hidden name=delay value=700><button>Old page</button></form>";
    let mut tab = tab_with(form).await;
    passes(&mut tab, json!([{"click": "button"}])).await;
    fails(&mut tab, json!({"expect_text": "Old page"}), "At /slow").await;
}

#[tokio::test]
async fn a_wait_survives_navigations() {
    let hop = |to: &str| format!("<script>setTimeout(() => location = '{to}', 200)</script>");
    let mut tab = tab_with(&hop(&page(&hop("http://127.0.0.1:3001/last")))).await;
    passes(&mut tab, json!([{"expect_text": "At /last"}])).await;
    passes(&mut tab, json!([{"goto": page("<script>location.replace('/moved')</script>")}, {"expect_url": "/moved"}]))
        .await;
}

#[tokio::test]
async fn a_reload_waits_for_a_save() {
    let mut tab = tab_with(
        r#"<button onclick="fetch('/who?delay=300').then(() => fetch('/store?key=k&value=saved', {method: 'POST'}))">Save</button>
        <script>fetch('/store?key=k').then(r => r.text()).then(t => document.body.append(t))</script>"#,
    )
    .await;
    passes(
        &mut tab,
        json!([{"expect_text": "nothing"}, {"click": "button"}, {"reload": true}, {"expect_text": "saved"}]),
    )
    .await;
}

#[tokio::test]
async fn requests_that_never_end_hold_up_no_step() {
    let url = page("<p>Here</p><img src=/never><script>fetch('/never?poll')</script>");
    passes(&mut blank_tab().await, json!([{"goto": url}, {"expect_text": "Here"}, {"expect_no_text": "There"}])).await;
}

#[tokio::test]
async fn a_page_that_does_not_load_fails_its_step_and_the_tab_goes_on() {
    let mut tab = blank_tab().await;
    fails(&mut tab, json!({"reload": true}), "no page is open").await;
    fails(&mut tab, json!({"goto": "http://localhost:3999/", "timeout_ms": 2000}), "nothing is listening").await;
    fails(&mut tab, json!({"expect_no_text": "anything"}), "http://localhost:3999/ did not load").await;
    fails(&mut tab, json!({"goto": format!("{SITE}/never")}), "the server did not answer").await;
    passes(&mut tab, json!([{"goto": page("<a href=/never>Stuck</a>")}])).await;
    fails(&mut tab, json!({"click": "a"}), "the server did not answer http://localhost:3000/never").await;
    passes(&mut tab, json!([{"expect_text": "Stuck"}])).await;
}

#[tokio::test]
async fn popups_and_downloads_are_reported_and_do_not_block() {
    let mut tab = tab_with(
        r#"<button onclick="popup = window.open('/?html=<script>alert(1)</script>')">Popup</button>
        <a href=/other target=_blank>Tab</a><a href=/who download=notes.txt>Export</a>"#,
    )
    .await;
    let closed = "while (!popup.closed) await new Promise(done => setTimeout(done, 20))";
    let steps = json!([
        {"click": "text=Export"}, {"click": "text=Popup"}, {"evaluate": closed}, {"click": "text=Tab"},
        {"wait": 500}, {"expect_url": "/"},
    ]);
    let events = passes(&mut tab, steps).await.events;
    assert!(events.windows.iter().any(|line| line.starts_with("http://localhost:3000/other")), "{events:?}");
    assert_eq!(events.downloads.iter().collect::<Vec<_>>(), ["notes.txt"]);
}
