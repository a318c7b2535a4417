//! Steps that act on the page, and the selectors that aim them.

use harness::browser::Detail;
use serde_json::json;

use crate::{evaluate, fails, page, passes, run, tab_with};

/// Keeps the id of each element that a real click reaches.
const CLICKS: &str =
    "<script>clicks = []; addEventListener('click', e => e.isTrusted && clicks.push(e.composedPath()[0].id))</script>";

#[tokio::test]
async fn each_kind_of_selector_finds_its_element() {
    let mut tab = tab_with(&format!(
        r#"{CLICKS}<button id=all>Save all</button><button id=save>Save</button><button hidden>Save</button>
        <button id=icon aria-label=Close>x</button><label>Email <input id=email></label>
        <input id=search placeholder="Search notes"><p id=tagged data-testid=cart>It's a &gt;&gt; b</p>
        <ul><li>Milk <button id=milk>Delete</button><li>Eggs <button id=eggs>Delete</button></ul>
        <div id=host><template shadowrootmode=open><button id=inner><slot></slot> inside</button></template>Deep</div>"#
    ))
    .await;
    let cases = [
        (r#"button "save""#, "save"),
        (r#"role=button[name="Close"]"#, "icon"),
        ("role=button[name=all]", "all"),
        ("text=Save", "save"),
        (r#""Save all""#, "all"),
        (r#"text="It's a >> b""#, "tagged"),
        ("text=It's a", "tagged"),
        ("label=Email", "email"),
        ("placeholder=Search", "search"),
        ("testid=cart", "tagged"),
        ("css=ul > li:first-child button", "milk"),
        (r#"role=listitem >> has=Eggs >> button "Delete""#, "eggs"),
        (r#"li:has-text("Milk") button"#, "milk"),
        (r#"button "Delete" >> nth=-1"#, "eggs"),
        (r#"button "Deep inside""#, "inner"),
        ("#host >> #inner", "inner"),
    ];
    for (selector, id) in cases {
        passes(&mut tab, json!([{"click": selector}])).await;
        let clicked = evaluate(&mut tab, "clicks.splice(0).map(id => id || 'inner')").await;
        assert_eq!(clicked, json!([id]), "{selector}");
    }
}

#[tokio::test]
async fn a_click_that_cannot_land_says_why_and_clicks_nothing() {
    let mut tab = tab_with(&format!(
        r#"{CLICKS}<style>@keyframes drift {{ to {{ transform: translateX(300px) }} }}</style>
        <button>Save note</button><button>Twin</button><button>Twin</button><button disabled>Locked</button>
        <button hidden id=secret>Secret</button><button style="animation: drift 1s linear infinite">Runner</button>
        <p style="position: relative"><button>Under</button><span id=veil style="position: absolute; inset: -5px"></span></p>
        <button style="position: fixed; left: -500px">Away</button><button style="pointer-events: none">Ghost</button>"#
    ))
    .await;
    for (selector, expected) in [
        (r#"button "Save notes""#, r#"nothing matches; nearest: button "Save note""#),
        ("text=Twin", r#"2 elements match: button "Twin", button "Twin""#),
        ("text=Twin >> nth=2", "nothing matches part 2 of the selector; before it there are 2"),
        ("text=Locked", r#"button "Locked" is disabled"#),
        ("#secret", "it is in the page but not visible"),
        ("text=Runner", "keeps moving"),
        ("text=Under", r#"button "Under" is covered by span#veil"#),
        ("text=Away", "is outside the viewport"),
        ("text=Ghost", "pointer-events: none"),
        ("button[", "not a valid selector"),
    ] {
        fails(&mut tab, json!({"click": selector}), expected).await;
    }
    assert_eq!(evaluate(&mut tab, "clicks").await, json!([]));
}

#[tokio::test]
async fn a_click_waits_until_it_can_land() {
    let mut tab = tab_with(&format!(
        r#"{CLICKS}<div style="height: 3000px"></div><button id=far disabled>Far</button>
        <div id=veil style="position: fixed; inset: 0"></div>
        <script>setTimeout(() => far.disabled = false, 200); setTimeout(() => veil.remove(), 400)</script>"#
    ))
    .await;
    passes(&mut tab, json!([{"click": "text=Far"}])).await;
    assert_eq!(evaluate(&mut tab, "clicks").await, json!(["far"]));
}

#[tokio::test]
async fn a_click_is_withheld_from_an_element_that_slips_under_the_pointer() {
    let mut tab = tab_with(&format!(
        r#"{CLICKS}<button id=wrong hidden style="display: none">Wrong one</button><br><button id=right>Right</button>
        <script>right.addEventListener('mousemove', () => {{
            wrong.style = 'display: block; height: 200px'; wrong.offsetTop }}, {{once: true}})</script>"#
    ))
    .await;
    passes(&mut tab, json!([{"click": "#right"}])).await;
    assert_eq!(evaluate(&mut tab, "clicks").await, json!(["right"]));
}

#[tokio::test]
async fn the_mouse_hovers_and_has_other_buttons() {
    let mut tab = tab_with(
        r#"<style>#menu a { display: none } @media (hover: hover) { #menu:hover a { display: block } }</style>
        <div id=menu>Menu <a href=#>Item</a></div>
        <p id=p ondblclick="this.append(' twice')" oncontextmenu="this.append(' right'); return false">Clicked</p>
        <input id=box type=checkbox style="position: absolute; width: 1px; height: 1px; clip: rect(0 0 0 0)">
        <label for=box>Agree</label>"#,
    )
    .await;
    let steps = json!([
        {"expect_no_text": "Item"}, {"hover": "#menu"}, {"expect_text": "Item"}, {"hover": "#box"},
        {"click": "#p", "count": 2}, {"click": "#p", "button": "right"}, {"expect_text": "Clicked twice right"},
        {"click": "checkbox \"Agree\""}, {"expect": "#box", "state": "checked"},
    ]);
    passes(&mut tab, steps).await;
}

#[tokio::test]
async fn fill_replaces_the_content_of_each_kind_of_field() {
    let mut tab = tab_with(
        r#"<input id=text value=old oninput="real = event.isTrusted"><textarea id=area>old</textarea>
        <input id=number type=number value=1><input id=date type=date onchange="changed = this.value">
        <div id=editor contenteditable><p>old</p></div><input id=fixed readonly><input id=box type=checkbox>"#,
    )
    .await;
    for (field, value) in [
        ("#text", "naïve 😀"),
        ("#text", ""),
        ("#area", "two\nlines"),
        ("#number", "42"),
        ("#date", "2030-01-31"),
        ("#editor", "new"),
    ] {
        passes(&mut tab, json!([{"fill": field, "value": value}, {"expect_value": field, "value": value}])).await;
    }
    assert_eq!(evaluate(&mut tab, "[real, changed]").await, json!([true, "2030-01-31"]));
    fails(&mut tab, json!({"fill": "#fixed", "value": "x"}), "is read-only").await;
    fails(&mut tab, json!({"fill": "#box", "value": "x"}), "is not a text field").await;
    fails(&mut tab, json!({"fill": "#date", "value": "soon"}), "no valid value for an input of type date").await;
    fails(&mut tab, json!({"fill": "#number", "value": "many"}), "no valid value for an input of type number").await;
}

#[tokio::test]
async fn select_chooses_by_label_or_value() {
    let mut tab = tab_with(
        r#"<label>Size <select onchange="seen = this.value"><option value=s>Small<option value=l>Large
        <option disabled>Huge</select></label><select id=many multiple><option>a<option>b<option>c</select><p>Plain"#,
    )
    .await;
    passes(&mut tab, json!([{"select": "label=Size", "value": "Large"}, {"select": "#many", "value": ["a", "c"]}]))
        .await;
    assert_eq!(
        evaluate(&mut tab, "[seen, ...[...many.selectedOptions].map(o => o.value)]").await,
        json!(["l", "a", "c"])
    );
    passes(&mut tab, json!([{"select": "label=Size", "value": "s"}, {"expect_value": "label=Size", "value": "Small"}]))
        .await;
    fails(&mut tab, json!({"select": "label=Size", "value": "Tiny"}), r#"there are: "Small", "Large""#).await;
    fails(&mut tab, json!({"select": "label=Size", "value": "Huge"}), "is disabled").await;
    fails(&mut tab, json!({"select": "p", "value": "x"}), "is not a <select>").await;
}

#[tokio::test]
async fn keys_type_edit_and_move_the_focus() {
    let mut tab = tab_with(
        r#"<form onsubmit="out.append('sent ' + a.value); return false"><input id=a></form><input id=b><p id=out>.</p>
        <script>onkeydown = e => { if (e.ctrlKey && e.key === 'k') out.append('palette') }</script>"#,
    )
    .await;
    let steps = json!([
        {"press": "x", "in": "#a"}, {"press": "Control+a"}, {"press": "Shift+h"}, {"press": "+"}, {"press": "!"},
        {"press": "Backspace"}, {"press": "Enter"}, {"expect_text": "sent H+"},
        {"press": "Tab"}, {"expect": "#b", "state": "focused"},
        {"press": "Control+K"}, {"expect_text": "palette"}, {"expect_value": "#b", "value": ""},
    ]);
    passes(&mut tab, steps).await;
    fails(&mut tab, json!({"press": "a", "in": "#out"}), "does not take the focus").await;
}

#[tokio::test]
async fn scroll_and_resize_change_the_view() {
    let mut tab = tab_with(
        r#"<div id=pane style="height: 100px; overflow: auto"><div style="height: 900px">Pane</div></div>
        <p id=out style="position: fixed; top: 200px"></p><div style="height: 5000px"></div><p>End</p>
        <script>onscroll = pane.onscroll = onresize = () =>
            out.textContent = `page ${scrollY}, pane ${pane.scrollTop}, width ${innerWidth}`</script>"#,
    )
    .await;
    let steps = json!([
        {"scroll": 50, "in": "#pane"}, {"expect_text": "page 0, pane 50"},
        {"scroll": 600}, {"expect_text": "page 600,"},
        {"resize": [375, 667]}, {"expect_text": "width 375"}, {"scroll": "text=End"},
    ]);
    passes(&mut tab, steps).await;
    assert_eq!(evaluate(&mut tab, "scrollY > 4000").await, true);
}

#[tokio::test]
async fn upload_reaches_a_hidden_input_directly_or_through_its_button() {
    let html = r#"<input id=file type=file hidden onchange="this.files[0].text().then(text => out.append(text))">
        <button onclick="file.click()">Attach</button><p id=out>.</p>"#;
    let mut tab = tab_with(html).await;
    for target in ["#file", "text=Attach"] {
        let upload = json!({"upload": target, "path": "hello.txt"});
        passes(&mut tab, json!([{"goto": page(html)}, upload, {"expect_text": "Hello from a file."}])).await;
    }
    fails(&mut tab, json!({"upload": "#file", "path": "missing.txt"}), "no readable file at").await;
    fails(&mut tab, json!({"upload": "#file", "path": ["hello.txt", "hello.txt"]}), "takes one file").await;
    fails(&mut tab, json!({"upload": "#out", "path": "hello.txt"}), "opened no file chooser").await;
}

#[tokio::test]
async fn dialogs_are_accepted_unless_a_step_says_otherwise() {
    let mut tab = tab_with(
        r#"<button onclick="out.textContent = confirm('Sure?')">Confirm</button><p id=out></p>
        <button onclick="out.textContent = prompt('Name?', 'Ann')">Prompt</button>
        <script>alert('Welcome'); onbeforeunload = event => event.preventDefault()</script>"#,
    )
    .await;
    passes(&mut tab, json!([{"expect_dialog": "Welcome"}])).await;
    fails(&mut tab, json!({"expect_dialog": "Welcome"}), "no dialog opened").await;
    let steps = json!([
        {"dialog": "dismiss"}, {"click": "text=Confirm"}, {"expect_dialog": "Sure?"}, {"expect_text": "false"},
        {"click": "text=Confirm"}, {"expect_text": "true"},
        {"click": "text=Prompt"}, {"expect_text": "Ann"},
        {"dialog": "accept", "text": "Bo"}, {"click": "text=Prompt"}, {"expect_text": "Bo"},
        {"reload": true}, {"expect_dialog": "Welcome"},
    ]);
    let report = passes(&mut tab, steps).await.to_string();
    assert!(report.contains("- confirm \"Sure?\": dismissed\n- confirm \"Sure?\": accepted\n"), "{report}");
    assert!(report.contains("beforeunload: accepted"), "{report}");
    let report =
        run(&mut tab, json!([{"click": "text=Prompt"}, {"expect_dialog": "Age?", "timeout_ms": 0}]), Detail::Verdict)
            .await;
    assert_eq!(report.failure.unwrap().message, r#"the last dialog said "Name?""#);
}

#[tokio::test]
async fn evaluate_sees_the_apps_variables() {
    let mut tab = tab_with("<p>Hi</p><script>state = {count: 2}</script>").await;
    for (expression, value) in [
        ("state", json!({"count": 2})),
        ("const one = 1; one", json!(1)),
        ("const one = 'again'; one", json!("again")),
        ("await (await fetch('/who')).text()", json!("the server")),
        ("fetch('/who').then(answer => answer.status)", json!(200)),
        ("() => document.querySelectorAll('p')", json!(["<p>Hi</p>"])),
    ] {
        assert_eq!(evaluate(&mut tab, expression).await, value, "{expression}");
    }
    fails(&mut tab, json!({"evaluate": "missing.key", "timeout_ms": 5000}), "ReferenceError: missing is not defined")
        .await;
    fails(&mut tab, json!({"evaluate": "new Promise(() => {})"}), "did not settle").await;
}
