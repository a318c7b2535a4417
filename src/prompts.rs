//! The prompts, which a user can replace with files of the same names.

use anyhow::{Context, bail};
use std::path::Path;

const MAX_PROMPT_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Prompt {
    System,
    Initializer,
    Coding,
    Reviewer,
    Task,
}

/// In the order of `Prompt`.
pub const BUILT_IN: [(&str, &str); 5] = [
    ("system.md", include_str!("../prompts/system.md")),
    ("initializer.md", include_str!("../prompts/initializer.md")),
    ("coding.md", include_str!("../prompts/coding.md")),
    ("reviewer.md", include_str!("../prompts/reviewer.md")),
    ("task.md", include_str!("../prompts/task.md")),
];

pub struct Prompts([String; 5]);

impl Prompts {
    pub fn load(folder: Option<&Path>) -> anyhow::Result<Prompts> {
        let mut texts = BUILT_IN.map(|(_, text)| text.to_owned());
        let Some(folder) = folder else { return Ok(Prompts(texts)) };
        let mut has_any = false;
        for entry in folder.read_dir().with_context(|| format!("the prompts folder {}", folder.display()))?.flatten() {
            if let Some(index) = BUILT_IN.iter().position(|(name, _)| entry.file_name().eq_ignore_ascii_case(name)) {
                (texts[index], has_any) = (crate::text::read(&entry.path(), MAX_PROMPT_BYTES)?, true);
            }
        }
        if !has_any {
            bail!("{} holds none of {}", folder.display(), BUILT_IN.map(|(name, _)| name).join(", "));
        }
        Ok(Prompts(texts))
    }

    pub fn system(&self, policy: &sandbox::Policy) -> String {
        self.message(Prompt::System, &[("policy", &crate::policies::outline(policy))])
    }

    /// The facts, each in a tag of its name, and then the instructions. An empty fact is left out.
    pub fn message(&self, prompt: Prompt, facts: &[(&str, &str)]) -> String {
        let facts = facts.iter().filter(|(_, text)| !text.trim().is_empty());
        let facts = facts.map(|(tag, text)| format!("<{tag}>\n{}\n</{tag}>\n\n", text.trim()));
        facts.chain([self.0[prompt as usize].trim().to_owned()]).collect()
    }
}
