//! `harness status`.

use crate::run::standing::{Snapshot, Tally};
use crate::text::{self, count};
use serde_json::{Value, json};

const LISTED: usize = 10;

pub fn as_json(snapshot: &Snapshot) -> Value {
    let Snapshot { list, ledger, is_running } = snapshot;
    let blocked = list.iter().filter_map(|(id, feature)| {
        ledger.block_on(feature).map(|block| json!({ "id": id, "description": feature.description, "reason": block.reason, "rules": block.rules }))
    });
    let mut status = json!(snapshot.tally());
    status["running"] = json!(is_running);
    status["sessions"] = json!(ledger.sessions);
    status["tokens"] = json!(ledger.usage);
    status["waiting_on"] = json!(ledger.waiting.as_ref().map(|(branch, _)| branch));
    status["blocked_features"] = blocked.collect();
    status
}

pub fn as_text(snapshot: &Snapshot) -> String {
    let (Snapshot { list, ledger, is_running }, Tally { passing, total, blocked, unproven, cost_usd, forecast_usd }) =
        (snapshot, snapshot.tally());
    let mut lines = vec![match total {
        0 => format!("No features yet, ${cost_usd:.2} spent"),
        _ => super::lines::progress(passing, total, blocked, cost_usd, forecast_usd),
    }];
    lines.extend(
        (unproven > 0)
            .then(|| format!("{} marked as passing with no check, and so unproven", count(unproven, "more feature"))),
    );
    lines.push(format!(
        "{} so far; {}",
        count(ledger.sessions as usize, "session"),
        if *is_running { "a run is going on" } else { "no run is going on" }
    ));
    lines.extend(ledger.waiting.as_ref().map(|(branch, why)| format!("Work waits on branch {branch}: {why}")));
    let current = ledger.work.values().filter_map(|work| Some((work.feature?, list.get(work.feature?)?)));
    lines.extend(current.map(|(id, feature)| format!("In progress: feature {id}: {}", feature.title())));
    for (id, feature, block) in
        list.iter().filter_map(|(id, feature)| Some((id, feature, ledger.block_on(feature)?))).take(LISTED)
    {
        lines.push(format!("\nBlocked: feature {id}: {}\n  {}", feature.title(), text::line(&block.reason, 600)));
        lines.extend(
            block
                .rules
                .iter()
                .map(|it| format!("  This rule, before {}, would allow what was denied: {}", it.before, it.rule)),
        );
        lines.push(format!("  To try it again: harness unblock {id}"));
    }
    lines.extend((blocked > LISTED).then(|| format!("\nSee the other {} with `harness report`.", blocked - LISTED)));
    text::inert(&lines.join("\n"))
}
