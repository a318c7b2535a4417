//! Patterns for words and for paths.

use super::shapes::TextOr;
use globset::{Glob, GlobBuilder, GlobSet};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use std::path::{Component, Path, PathBuf};

/// A string is exact; `{"regex": …}` must match a whole value.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "TextOr<RegexForm>")]
#[schemars(with = "TextOr<RegexForm>")]
pub enum Pattern {
    Exact(String),
    Regex(Regex),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegexForm {
    regex: String,
}

impl TryFrom<TextOr<RegexForm>> for Pattern {
    type Error = String;
    fn try_from(form: TextOr<RegexForm>) -> Result<Pattern, String> {
        match form {
            TextOr::Text(text) => Ok(Pattern::Exact(text)),
            // Checked alone first: `a)|(b` would escape the anchors.
            TextOr::Object(RegexForm { regex }) => Regex::new(&regex)
                .and_then(|_| Regex::new(&format!(r"\A(?s:{regex})\z")))
                .map(Pattern::Regex)
                .map_err(|error| {
                    let cause = error.to_string();
                    format!("`{regex}` is not a regex: {}", cause.rsplit("error: ").next().unwrap_or_default())
                }),
        }
    }
}

impl Pattern {
    pub fn matches(&self, value: &str) -> bool {
        match self {
            Pattern::Exact(text) => text == value,
            Pattern::Regex(regex) => regex.is_match(value),
        }
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Pattern::Exact(text) => out.write_str(text),
            Pattern::Regex(regex) => {
                write!(out, "({}", regex.as_str().trim_start_matches(r"\A(?s:").trim_end_matches(r"\z"))
            }
        }
    }
}

/// A glob in which `*` stays within one segment and `**` crosses them.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct PathGlob(Glob, GlobSet);

impl TryFrom<String> for PathGlob {
    type Error = String;
    fn try_from(text: String) -> Result<PathGlob, String> {
        let glob = GlobBuilder::new(text.trim_start_matches("./")).literal_separator(true).build();
        // As a set, since a lone glob panics when it is nested too deeply to compile.
        glob.and_then(|glob| Ok(PathGlob(glob.clone(), GlobSet::new([glob])?))).map_err(|error| error.to_string())
    }
}

impl PathGlob {
    pub fn matches(&self, path: impl AsRef<Path>) -> bool {
        self.1.is_match(path)
    }
}

impl PartialEq for PathGlob {
    fn eq(&self, other: &PathGlob) -> bool {
        self.0 == other.0
    }
}

impl Eq for PathGlob {}

impl std::hash::Hash for PathGlob {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl std::fmt::Display for PathGlob {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

/// Patterns as in a .gitignore, without regard to letter case.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>")]
#[schemars(with = "Vec<String>")]
pub struct FilePatterns(Gitignore);

impl Default for FilePatterns {
    fn default() -> FilePatterns {
        FilePatterns(Gitignore::empty())
    }
}

impl TryFrom<Vec<String>> for FilePatterns {
    type Error = String;
    fn try_from(lines: Vec<String>) -> Result<FilePatterns, String> {
        let mut builder = GitignoreBuilder::new("");
        builder.case_insensitive(true).map_err(|error| error.to_string())?;
        for line in lines {
            // A .gitignore would let `./a` match nothing.
            let line = line.strip_prefix("./").map_or(line.clone(), |rest| format!("/{rest}"));
            builder.add_line(None, &line).map_err(|error| error.to_string())?;
        }
        builder.build().map(FilePatterns).map_err(|error| error.to_string())
    }
}

impl FilePatterns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the path, which is relative to the project, or a folder above it is matched.
    pub fn covers(&self, path: &Path, is_folder: bool) -> bool {
        !self.is_empty() && !path.has_root() && self.0.matched_path_or_any_parents(path, is_folder).is_ignore()
    }
}

/// Resolves `.` and `..` by the text alone. A relative path that climbs out keeps its leading `..`.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match (component, normal.components().next_back()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(normal.pop()),
            _ => normal.push(component),
        }
    }
    normal
}
