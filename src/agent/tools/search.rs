//! The `glob` and `grep` tools, which run ripgrep in a cell.

use super::{Attempt, Response, Tools, describe, refuse, spec};
use crate::model::ToolSpec;
use sandbox::policy::PathGlob;
use sandbox::{Call, MAX_FILE_BYTES, Outcome};
use schemars::JsonSchema;
use serde::Deserialize;

const RIPGREP: [&str; 7] = ["rg", "--no-config", "--hidden", "--no-require-git", "--no-messages", "--glob", "!.git"];
const MAX_PATHS: usize = 500;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Glob {
    /// Such as "src/**/*.ts". One with no "/" matches file names at any depth.
    pattern: String,
    /// The folder to look in.
    path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Grep {
    /// A regular expression, as ripgrep reads it. Start it with (?i) to ignore case.
    pattern: String,
    /// The file or folder to look in.
    path: Option<String>,
    /// Only files whose name matches, such as "*.tsx".
    glob: Option<String>,
}

pub(super) fn specs() -> Vec<ToolSpec> {
    vec![
        spec::<Glob>("glob", "Lists the files that match a pattern, leaving out those that git ignores."),
        spec::<Grep>("grep", "Shows the lines that match a pattern, leaving out files that git ignores."),
    ]
}

impl Tools {
    pub(super) async fn glob(&self, Glob { pattern, path }: Glob) -> Attempt {
        let pattern = pattern.trim_start_matches("./");
        let whole = if pattern.contains('/') { pattern.to_owned() } else { format!("**/{pattern}") };
        let matcher = PathGlob::try_from(whole).or_else(refuse)?;
        // ripgrep's own `--glob` would bring ignored files back. Its types match names alone, and so only narrow the list.
        let name =
            pattern.rsplit('/').next().filter(|name| !name.contains([':', '}']) || name.matches('{').count() == 1);
        let (folder, outcome) = self.ripgrep("glob", path, vec!["--files".into()], name, MAX_FILE_BYTES).await?;
        let listing = outcome.stdout.to_string();
        let is_match = |path: &&str| {
            matcher.matches(path) || path.strip_prefix(&format!("{folder}/")).is_some_and(|rest| matcher.matches(rest))
        };
        let mut paths: Vec<&str> = listing.lines().filter(is_match).collect();
        paths.sort_unstable();
        Ok(Response::ok(match paths.len() {
            0 => "[no files match]".into(),
            1..=MAX_PATHS => paths.join("\n"),
            all => format!("{}\n[{all} files in all; narrow the pattern]", paths[..MAX_PATHS].join("\n")),
        }))
    }

    pub(super) async fn grep(&self, Grep { pattern, path, glob }: Grep) -> Attempt {
        let args =
            ["--line-number", "--with-filename", "--max-columns=300", "--max-columns-preview", "--regexp", &pattern];
        let name = glob.as_deref().and_then(|glob| glob.rsplit('/').next());
        let (_, outcome) = self.ripgrep("grep", path, args.map(Into::into).to_vec(), name, self.output_bytes()).await?;
        let lines = outcome.stdout.to_string();
        Ok(Response::ok(if lines.is_empty() { "[no lines match]".into() } else { lines }))
    }

    async fn ripgrep(
        &self,
        tool: &str,
        path: Option<String>,
        args: Vec<String>,
        name: Option<&str>,
        limit: usize,
    ) -> Attempt<(String, Outcome)> {
        let permit = self.authorize(Call::file(tool, path.as_deref().unwrap_or("."))).await?;
        let path = permit.call().path.clone().unwrap_or_default();
        let only = name
            .filter(|name| !name.contains(':') && *name != "**")
            .map(|name| [format!("--type-add=it:{name}"), "--type=it".into()]);
        let place = (path != ".").then(|| ["--".into(), path.clone()]);
        let argv = RIPGREP
            .map(Into::into)
            .into_iter()
            .chain(only.into_iter().flatten())
            .chain(args)
            .chain(place.into_iter().flatten());
        let outcome = self.sandbox.search(permit, argv.collect(), limit).await?;
        // It exits with 1 when nothing matches, and with 2, silently, when some file could not be read.
        let is_quiet = outcome.stderr.bytes().is_empty() && outcome.ending.code <= 2;
        if outcome.is_success() || is_quiet { Ok((path, outcome)) } else { refuse(describe(&outcome).text) }
    }
}
