//! `harness verify`.

use super::context::Where;
use super::print;
use crate::agent::approval::Approvals;
use crate::run::features::FeatureList;
use crate::run::proof::{Stand, Trial, Until};
use crate::text::{self, count, inert};
use anyhow::{Context, bail};
use console::style;
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  harness verify\n  harness verify --feature 12\n  harness verify --policy policies/web.json --junit results.xml\n\nIt exits with 1 if a check fails."
)]
pub struct Args {
    /// A policy file, or the name of a built-in [default: the last run's, or web]
    #[arg(long)]
    policy: Option<String>,
    #[command(flatten)]
    place: Where,
    /// Only this feature's check
    #[arg(long, value_name = "ID")]
    feature: Vec<usize>,
    /// The commit or branch to check
    #[arg(long, value_name = "REV", default_value = "HEAD")]
    commit: String,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

pub async fn verify(args: Args) -> anyhow::Result<u8> {
    let context = args.place.find()?;
    let source = context.policy(args.policy.as_deref())?;
    let stand = Stand::open(context.site(&source, source.parse()?, Approvals::default()).await?, &args.commit).await?;
    let (list, mut checks) = (&stand.list, stand.list.checks());
    checks.retain(|(id, _)| args.feature.is_empty() || args.feature.contains(id));
    if let Some(id) = args.feature.iter().find(|id| checks.iter().all(|(checked, _)| checked != *id)) {
        bail!("feature {id} has no passing check in commit {:.7}", stand.commit);
    }
    if checks.is_empty() {
        bail!("commit {:.7} has no checks to replay in this folder: `harness run` gives features theirs", stand.commit);
    }
    let replay = async { stand.start(&checks).await?.replay(&checks, Until::End).await };
    let trials = super::context::stop_signal(|| ())?.run_until_cancelled(replay).await;
    stand.close().await;
    let Some(trials) = trials.transpose()? else { return Ok(130) };

    for (id, trial) in &trials {
        let title = list.get(*id).map(|feature| feature.title()).unwrap_or_default();
        print(match trial.failure {
            None if trial.is_retry => format!("{} {id}. {title} (at the second try)", style("✓").yellow()),
            None => format!("{} {id}. {title}", style("✓").green()),
            Some(_) => format!(
                "{} {id}. {title}\n{}",
                style("✗").red(),
                textwrap::indent(&inert(&text::clip(&trial.account(), 3000)), "    ")
            ),
        })?;
    }
    let failed = trials.values().filter(|trial| trial.failure.is_some()).count();
    let unproven = list.iter().filter(|(_, feature)| feature.passes && !feature.is_proven()).count();
    let unproven =
        if unproven > 0 { format!("; {unproven} more marked as passing have no check") } else { String::new() };
    print(format!(
        "{} of {} passed on commit {:.7}{unproven}",
        trials.len() - failed,
        count(trials.len(), "check"),
        stand.commit
    ))?;
    if let Some(path) = args.junit {
        std::fs::write(&path, junit(list, &trials, failed)?).with_context(|| path.display().to_string())?;
    }
    Ok(u8::from(failed > 0))
}

fn junit(list: &FeatureList, trials: &BTreeMap<usize, Trial>, failed: usize) -> std::io::Result<Vec<u8>> {
    // XML has no way to write these two at all.
    let legal = |text: &str| inert(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    let mut writer = Writer::new_with_indent(Vec::new(), b' ', 2);
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let totals = [("name", "features"), ("tests", &trials.len().to_string()), ("failures", &failed.to_string())];
    writer.create_element("testsuite").with_attributes(totals).write_inner_content(|writer| {
        for (id, trial, feature) in trials.iter().filter_map(|(id, trial)| Some((id, trial, list.get(*id)?))) {
            let (name, seconds) =
                (legal(&format!("{id}. {}", feature.title())), format!("{:.3}", trial.took.as_secs_f64()));
            let case = writer.create_element("testcase").with_attributes([
                ("name", &*name),
                ("classname", &legal(&feature.category)),
                ("time", &seconds),
            ]);
            match &trial.failure {
                None => case.write_empty(),
                Some(failure) => case.write_inner_content(|writer| {
                    let element = writer
                        .create_element("failure")
                        .with_attribute(("message", &*legal(&text::line(failure, 500))));
                    element.write_text_content(BytesText::new(&legal(&trial.account()))).map(drop)
                }),
            }?;
        }
        Ok(())
    })?;
    Ok(writer.into_inner())
}
