//! Nothing passes from one check to the next, or between tabs.

use futures_util::future::join_all;
use harness::browser::{Detail, Tab};
use serde_json::{Value, json};

use crate::{SITE, blank_tab, browser, evaluate, fails, page, passes, run, site};

/// Stores something in every place, and keeps doing so to the page's last moment.
const LITTER: &str = "
    const write = () => { localStorage.a = sessionStorage.a = window.name = 'x'; document.cookie = 'script=1' };
    write(); setInterval(write, 1); onpagehide = document.onvisibilitychange = write;
    await fetch('/cookie'); await caches.open('c'); history.pushState(null, '', '/deep');
    await new Promise(done => indexedDB.open('d').onsuccess = done);
    await (await navigator.storage.getDirectory()).getFileHandle('f', {create: true});
    await navigator.serviceWorker.register('/worker.js'); await navigator.serviceWorker.ready; 0";

const INVENTORY: &str = "({
    local: localStorage.length, session: sessionStorage.length, name: window.name.length,
    cookies: (await (await fetch('/cookies')).text()).length, caches: (await caches.keys()).length,
    databases: (await indexedDB.databases()).length,
    files: (await Array.fromAsync((await navigator.storage.getDirectory()).keys())).length,
    workers: (await navigator.serviceWorker.getRegistrations()).length,
    history: history.length, width: innerWidth,
})";

async fn inventory(tab: &mut Tab, origin: &str) -> Value {
    passes(tab, json!([{"goto": origin}])).await;
    evaluate(tab, INVENTORY).await
}

#[tokio::test]
async fn reset_leaves_nothing_behind() {
    let mut tab = blank_tab().await;
    let clean = inventory(&mut tab, SITE).await;
    for origins in [vec![SITE], vec![SITE, "http://127.0.0.1:3001"], vec![SITE]] {
        for origin in &origins {
            passes(&mut tab, json!([{"goto": origin}, {"evaluate": LITTER}, {"resize": [400, 400]}])).await;
            let littered = evaluate(&mut tab, INVENTORY).await;
            for (place, amount) in clean.as_object().unwrap() {
                assert_ne!(&littered[place], amount, "the test stored nothing in {place}");
            }
        }
        for origin in origins {
            tab.reset().await;
            fails(&mut tab, json!({"expect": "h1"}), "no page is open").await;
            assert_eq!(inventory(&mut tab, origin).await, clean);
            passes(&mut tab, json!([{"goto": format!("{origin}/who")}, {"expect_text": "the server"}])).await;
        }
    }
}

#[tokio::test]
async fn reset_forgets_dialog_answers_events_and_the_pointer() {
    let html =
        "<style>button:hover { color: red }</style><button onclick=\"this.append(confirm('Sure?'))\">Go</button>";
    let mut tab = blank_tab().await;
    passes(&mut tab, json!([{"goto": page(html)}, {"click": "button"}, {"dialog": "dismiss"}])).await;
    tab.reset().await;
    let steps = json!([
        {"goto": page(html)}, {"wait": 200}, {"expect_style": "button", "property": "color", "value": "black"},
        {"click": "button"}, {"expect_text": "Gotrue"},
    ]);
    assert_eq!(passes(&mut tab, steps).await.events.dialogs.iter().count(), 1);
}

#[tokio::test]
async fn reset_gets_past_a_page_that_will_not_leave() {
    let mut tab = blank_tab().await;
    for script in ["navigation.onnavigate = event => event.preventDefault()", "onpagehide = () => { for (;;); }"] {
        passes(&mut tab, json!([{"goto": SITE}, {"evaluate": format!("localStorage.a = 1; {script}; 0")}])).await;
        tab.reset().await;
        assert_eq!(inventory(&mut tab, SITE).await["local"], 0);
    }
}

#[tokio::test]
async fn checks_keep_the_http_cache_and_the_agent_bypasses_it() {
    let mut tab = blank_tab().await;
    let visit = |text| json!([{"goto": format!("{SITE}/cached")}, {"expect_text": text}]);
    passes(&mut tab, visit("hit 1")).await;
    tab.reset().await;
    passes(&mut tab, visit("hit 1")).await;
    assert_eq!(run(&mut tab, visit("hit 2"), Detail::Full).await.failure, None);
}

#[tokio::test]
async fn tabs_run_together_and_share_nothing() {
    let browser = browser(site().await);
    let html = "<input><button onclick=\"document.cookie = localStorage.name = document.querySelector('input').value\">Keep</button>
        <script>document.write(`[${document.cookie}|${localStorage.name ?? ''}]`)</script>";
    let tabs = (0..4).map(|number| {
        let browser = browser.clone();
        tokio::spawn(async move {
            let mut tab = browser.tab().await.unwrap();
            for round in 0..5 {
                let name = format!("tab{number}round{round}");
                let steps = json!([
                    {"goto": page(html)}, {"expect_text": "[|]"}, {"fill": "input", "value": name}, {"click": "button"},
                    {"reload": true}, {"expect_text": format!("[{name}|{name}]")},
                ]);
                passes(&mut tab, steps).await;
                tab.reset().await;
            }
        })
    });
    assert!(join_all(tabs).await.iter().all(Result::is_ok));
}
