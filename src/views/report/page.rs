//! The report's sections, in the order in which they matter at breakfast.

use super::chart::chart;
use super::facts::Facts;
use crate::run::features::Feature;
use crate::run::standing::Snapshot;
use crate::run::store::Store;
use crate::text::{self, count, duration, inert};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sandbox::policy::Suggestion;
use sha2::{Digest, Sha256};
use std::path::Path;

const STYLE: &str = include_str!("report.css");
const SCRIPT: &str = include_str!("report.js");
const LISTED_DENIALS: usize = 20;

pub fn render(project: &Path, store: &Store, snapshot: &Snapshot, facts: &Facts) -> Markup {
    let (name, tally) = (inert(&project.file_name().unwrap_or_default().to_string_lossy()), snapshot.tally());
    let allowed = format!(
        "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{}'",
        STANDARD.encode(Sha256::digest(SCRIPT))
    );
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(allowed);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (name) ": " (tally.passing) " of " (tally.total) " passing" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { (name) }
                p.quiet {
                    @match &facts.stopped {
                        Some((time, reason)) => { "Stopped " (time.to_zoned(jiff::tz::TimeZone::system()).strftime("%-d %b %Y, %H:%M")) ": " (inert(reason)) ". " }
                        None if snapshot.is_running => "A run is going on. ",
                        None => {}
                    }
                    @if !facts.model.is_empty() { "Model: " (inert(&facts.model)) ". Policy: " (inert(&facts.policy)) "." }
                    @if !facts.is_reviewed { " The reviewer was off (--no-review): nobody has judged whether these checks cover their features." }
                }
                div.figures {
                    div { b { (tally.passing) " of " (tally.total) } "features proven" }
                    div { b { (tally.blocked) } "blocked" }
                    div { b { (format!("${:.2}", tally.cost_usd)) } "spent" }
                    div { b { (duration(facts.seconds as u64)) } "in " (count(snapshot.ledger.sessions as usize, "session")) }
                }
                (needs(snapshot, facts))
                h2 { "Over time" }
                div.charts {
                    (chart("Features proven", &facts.passing, facts.seconds, tally.total as f64, |value| format!("{value:.0}")))
                    (chart("Cost", &facts.cost, facts.seconds, tally.cost_usd.max(0.01), |value| format!("${value:.2}")))
                }
                (features(store, snapshot))
                (hosts(facts))
                script { (PreEscaped(SCRIPT)) }
            }
        }
    }
}

fn needs(Snapshot { list, ledger, .. }: &Snapshot, facts: &Facts) -> Markup {
    let flaky = list.iter().filter(|(_, feature)| !feature.is_proven());
    let flaky =
        flaky.filter_map(|(id, feature)| Some((id, feature, ledger.standings.get(&feature.key())?.flaky.as_ref()?)));
    let blocks = || list.iter().filter_map(|(_, feature)| ledger.block_on(feature));
    let is_shown = |denial: &&Suggestion| blocks().any(|block| block.rules.iter().any(|it| it.rule == denial.rule));
    let items = html! {
        @if let Some((branch, why)) = &ledger.waiting {
            li { b { "Work waits on branch " code { (inert(branch)) } } p { "It has not landed, as " (inert(why)) "." } pre { "git merge " (inert(branch)) } }
        }
        @for (id, feature, block) in list.iter().filter_map(|(id, feature)| Some((id, feature, ledger.block_on(feature)?))) {
            li.blocked {
                b { "Feature " (id) " is blocked: " (feature.title()) }
                p { (inert(&block.reason)) }
                @for suggestion in &block.rules { (rule(suggestion)) }
                p.quiet { "To try it again: " code { "harness unblock " (id) } }
            }
        }
        @for denial in facts.denials.iter().take(LISTED_DENIALS).filter(|denial| !is_shown(denial)) {
            li { b { "Denied " (count(denial.times, "time")) ": " code { (text::line(&denial.call, 200)) } } (rule(denial)) }
        }
        @if facts.denials.len() > LISTED_DENIALS {
            li { (facts.denials.len() - LISTED_DENIALS) " more calls were denied. See them with " code { "harness policy suggest" } "." }
        }
        @for (id, feature, failure) in flaky {
            li { b { "The check of feature " (id) " is flaky: " (feature.title()) } p { (text::line(failure, 400)) } }
        }
        @if !facts.held_back.is_empty() {
            li { b { "Changes to protected files were kept from landing" } p { @for path in &facts.held_back { code { (inert(path)) } " " } } }
        }
    };
    html! {
        h2 { "Needs you" }
        @if items.0.is_empty() { p.quiet { "Nothing." } } @else { ul.needs { (items) } }
    }
}

fn rule(suggestion: &Suggestion) -> Markup {
    html! {
        p.quiet { "To allow it, put this rule before " (inert(&suggestion.before.to_string())) ":" }
        pre { (text::clip(&inert(&suggestion.rule.to_string()), 2000)) }
    }
}

fn features(store: &Store, snapshot: &Snapshot) -> Markup {
    let verdict = |feature: &Feature| match snapshot.ledger.block_on(feature) {
        Some(_) => "blocked",
        None if feature.is_proven() => "proven",
        None if feature.passes => "unproven",
        None => "open",
    };
    html! {
        h2 { "Features" }
        div.controls {
            input #search type="search" placeholder="Search" aria-label="Search";
            select #verdict aria-label="Verdict" {
                option value="" { "All" }
                @for word in ["proven", "blocked", "unproven", "open"] { option { (word) } }
            }
            span #shown .quiet { (count(snapshot.list.len(), "feature")) }
        }
        @for (id, feature) in snapshot.list.iter() {
            (entry(store, id, feature, verdict(feature), snapshot.ledger.standings.get(&feature.key()).map_or(0.0, |it| it.cost_usd)))
        }
    }
}

fn entry(store: &Store, id: usize, feature: &Feature, verdict: &str, cost_usd: f64) -> Markup {
    let evidence = feature.evidence.as_ref().filter(|_| feature.is_proven());
    // The list is a file that anyone may have edited.
    let name = evidence.and_then(|it| Path::new(it.screenshot.as_ref()?).file_name());
    let picture = name.and_then(|name| std::fs::read(store.path("evidence").join(name)).ok());
    let source = picture.and_then(|bytes| {
        Some(format!("data:{};base64,{}", image::guess_format(&bytes).ok()?.to_mime_type(), STANDARD.encode(&bytes)))
    });
    html! {
        article data-verdict=(verdict) {
            div {
                h3 { span class=(format!("verdict {verdict}")) { (verdict) } " " (id) ". " (inert(&feature.description)) }
                p.quiet {
                    (inert(&feature.category))
                    @if cost_usd > 0.0 { " · " (format!("${cost_usd:.2}")) }
                    @if let Some(evidence) = evidence {
                        " · commit " code { (text::line(&format!("{:.7}", evidence.commit), 8)) }
                        (if evidence.reviewed { " · reviewed" } else { " · not reviewed" })
                        (if evidence.failed_before { " · failed before the work" } else { " · passed before the work too" })
                        @if evidence.replaces > 0 { " · check replaced " (count(evidence.replaces as usize, "time")) }
                    }
                    @if feature.is_proven() { " · " code { "harness verify --feature " (id) } }
                }
                details {
                    summary { "Steps" @if feature.check.is_some() { " and check" } }
                    ol { @for step in &feature.steps { li { (inert(step)) } } }
                    @if let Some(check) = feature.check.as_ref().map(|check| check.as_json()) {
                        pre { @for step in check["browser"].as_array().map_or(std::slice::from_ref(check), Vec::as_slice) { (inert(&step.to_string())) "\n" } }
                    }
                }
            }
            @if let Some(source) = source { img src=(source) alt=(format!("The page after the check of feature {id}")) loading="lazy" tabindex="0"; }
        }
    }
}

fn hosts(facts: &Facts) -> Markup {
    html! {
        h2 { "Hosts contacted" }
        @if facts.hosts.is_empty() { p.quiet { "No call connected to anything." } } @else {
            table {
                tr { th { "Destination" } th { "Connections" } th { "Rule" } }
                @for (to, (connections, rules)) in &facts.hosts {
                    tr { td { code { (inert(to)) } } td { (connections) } td { (inert(&Vec::from_iter(rules.iter().cloned()).join(", "))) } }
                }
            }
        }
    }
}
