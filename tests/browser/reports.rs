//! What a report holds at each level of detail, and its bounds.

use harness::browser::Detail;
use serde_json::json;

use crate::{blank_tab, evaluate, page, run, tab_with};

#[tokio::test]
async fn the_text_of_a_report() {
    let mut tab = tab_with(
        r#"<title>Shop</title><nav><a href=/cart>Cart</a></nav><h1>Your <em>list</em></h1>
        <label for=item>Item</label><input id=item><select id=size><option>S<option selected>L</select>
        <ul><li><label><input type=checkbox checked> Milk</label> <button disabled>Delete</button><li>Eggs</ul>
        <p hidden>Secret</p><script>history.replaceState(null, '', '/list')</script>
        <button onclick="console.error('bad %s', 'thing', {id: 1}); fetch('/api?status=500', {method: 'POST'})">Add</button>"#,
    )
    .await;
    let steps = json!([
        {"fill": "label=Item", "value": "Tea"}, {"click": "text=Add"}, {"expect_no_text": "Secret"}, {"evaluate": "1 + 1"},
        {"expect_count": "li", "count": 3, "timeout_ms": 0}, {"screenshot": true},
    ]);
    let expected = r#"1. ok fill label=Item value="Tea"
2. ok click text=Add
3. ok expect_no_text Secret
4. ok evaluate 1 + 1: 2
5. FAILED expect_count li count=3 timeout_ms=0: the count is 2: li with text "Milk Delete", li with text "Eggs"
Steps not run: 1
URL: http://localhost:3000/list
Console errors:
- bad thing {id: 1}
Failed requests:
- POST http://localhost:3000/api?status=500: 500
Page:
  title "Shop"
  navigation: link "Cart" href=/cart
  heading "Your list"
  textbox "Item" value="Tea"
  combobox #size value="L" options=["S", "L"]
  list
    listitem
      checkbox "Milk" [checked]
      button "Delete" [disabled]
    listitem: "Eggs"
  button "Add" [focused]
"#;
    let report = run(&mut tab, steps, Detail::Full).await;
    assert_eq!(report.to_string(), expected);
    assert_eq!(report.failure.unwrap().step, 5);
}

#[tokio::test]
async fn detail_decides_the_outline_and_the_screenshots() {
    let mut tab = tab_with("<body style='margin: 0'><div style='height: 1500px'>Tall</div>").await;
    let steps = json!([{"screenshot": true}, {"screenshot": "full"}]);
    for (detail, has_outline, sizes) in [
        (Detail::Verdict, false, vec![]),
        (Detail::Full, true, vec![(1280, 720), (1280, 1500)]),
        (Detail::Evidence, false, vec![(1280, 720), (1280, 1500), (1280, 720)]),
    ] {
        let report = run(&mut tab, steps.clone(), detail).await;
        assert_eq!(report.outline.is_some(), has_outline, "{detail:?}");
        assert_eq!(report.screenshots.iter().map(|picture| picture.size()).collect::<Vec<_>>(), sizes, "{report}");
    }
    let failed = run(&mut tab, json!([{"expect_text": "Short", "timeout_ms": 0}]), Detail::Verdict).await;
    assert_eq!(failed.outline.as_deref(), Some("\"Tall\""));
}

#[tokio::test]
async fn uncaught_errors_and_refused_connections_are_reported_once() {
    let mut tab = blank_tab().await;
    let html = "<script>fetch('http://localhost:3999/api'); null.key</script>";
    let report = run(&mut tab, json!([{"goto": page(html)}]), Detail::Full).await.to_string();
    assert!(report.contains("- uncaught TypeError: Cannot read properties of null"), "{report}");
    assert!(report.contains("- GET http://localhost:3999/api: net::ERR_CONNECTION_REFUSED"), "{report}");
    assert!(report.contains("(nothing is visible)"), "{report}");
    let next = run(&mut tab, json!([]), Detail::Full).await.to_string();
    assert!(!next.contains("Cannot read"), "{next}");
}

#[tokio::test]
async fn a_noisy_page_gives_a_bounded_report_with_no_control_characters() {
    let mut tab = blank_tab().await;
    let html = r"<script>for (let i = 0; i < 2000; i++) document.write(`<p>row ${i} \x1b[2J \ud83d</p>`);
        for (let i = 0; i < 100; i++) console.error(i + '\x1b[31m\ud83d\n1. ok' + 'x'.repeat(10000))</script>";
    let steps = json!([{"goto": page(html)}, {"evaluate": "'y'.repeat(1e6)"}]);
    let report = run(&mut tab, steps, Detail::Full).await.to_string();
    assert!(report.len() < 30_000, "{} bytes", report.len());
    assert!(!report.contains(|c: char| c.is_control() && c != '\n'));
    assert_eq!(report.matches("\n1. ok").count(), 0);
    for expected in ["- and 80 more", "lines left out)", "row 0 ", "row 1999 "] {
        assert!(report.contains(expected), "no `{expected}` in {report}");
    }
}

#[tokio::test]
async fn a_verdict_names_failed_requests_too() {
    let html =
        "<body><script>fetch('/api?status=503').then(r => r.text()).then(() => document.body.append('Done'))</script>";
    let steps = json!([{"goto": page(html)}, {"expect_text": "Done"}, {"expect_text": "Data", "timeout_ms": 200}]);
    let report = run(&mut blank_tab().await, steps, Detail::Verdict).await.to_string();
    assert!(
        report.contains("- http://localhost:3000/api?status=503: the server responded with a status of 503"),
        "{report}"
    );
}

#[tokio::test]
async fn the_systems_font_is_not_monospaced() {
    let mut tab =
        tab_with("<span style='font-family: system-ui'>iiii</span> <span style='font-family: system-ui'>WWWW</span>")
            .await;
    let widths = evaluate(&mut tab, "[...document.querySelectorAll('span')].map((span) => span.offsetWidth)").await;
    assert!(widths[0].as_u64() < widths[1].as_u64(), "{widths}");
}
