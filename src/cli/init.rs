//! `harness init`.

use super::context::Where;
use crate::policies::PolicySource;
use crate::run::SPEC;
use anyhow::Context;
use std::io::Write;

pub const TEMPLATE: &str = include_str!("../../prompts/app_spec.txt");

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: Where,
    /// The built-in policy to start from
    #[arg(long, default_value = "web", value_parser = crate::policies::BUILT_IN.map(|(name, _)| name))]
    policy: String,
    /// Also write the prompts to prompts/, for `run --prompts prompts`
    #[arg(long)]
    prompts: bool,
}

pub fn init(args: Args) -> anyhow::Result<()> {
    let policy = format!("policies/{}.json", args.policy);
    let mut files =
        vec![(SPEC.to_owned(), TEMPLATE.to_owned()), (policy.clone(), PolicySource::read(&args.policy)?.text)];
    files.extend(
        crate::prompts::BUILT_IN
            .iter()
            .filter(|_| args.prompts)
            .map(|(name, text)| (format!("prompts/{name}"), text.to_string())),
    );
    for (name, text) in files {
        let path = args.place.project_dir.join(&name);
        let created =
            path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::File::create_new(&path));
        match created.and_then(|mut file| file.write_all(text.as_bytes())) {
            Err(_) if path.symlink_metadata().is_ok_and(|file| file.len() > 0) => {
                super::print(format!("kept {name}, which was there"))?
            }
            written => written
                .with_context(|| path.display().to_string())
                .and_then(|()| super::print(format!("wrote {name}")))?,
        }
    }
    super::print(format!(
        "\nDescribe your app in {SPEC}, set ANTHROPIC_API_KEY, and run:\n  harness run --policy {policy}"
    ))
}
