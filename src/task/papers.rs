//! The files that a task starts from and keeps. They are read and written through a cell, as a call may have made
//! any of them a link.

use crate::agent::tools::Tools;
use crate::run::GUIDES;
use crate::run::site::put;
use anyhow::Context;
use sandbox::{Call, Permit};
use std::path::Path;

const INSTRUCTIONS: &str = ".agent/instructions.md";
const MEMORY: &str = ".agent/memory";

pub async fn read(tools: &Tools, path: &str) -> anyhow::Result<Option<String>> {
    let bytes = tools.sandbox.read_file(Permit::to_read(Call::file("read_file", path))).await?.ok();
    bytes.map(|bytes| crate::text::decode(&bytes).with_context(|| path.to_owned())).transpose()
}

pub async fn guide(tools: &Tools) -> anyhow::Result<String> {
    for name in GUIDES {
        if let Some(guide) = read(tools, name).await? {
            return Ok(guide);
        }
    }
    Ok(String::new())
}

pub async fn top_instruction(tools: &Tools) -> anyhow::Result<String> {
    let entry = top_entry(&read(tools, INSTRUCTIONS).await?.unwrap_or_default());
    entry.with_context(|| format!("there is no task: give one as `harness task \"…\"`, or write it in {INSTRUCTIONS}"))
}

/// Entries are set apart by headings or by `---`, or else are the items of a list. A heading with nothing under it is
/// the file's title, and a ticked item is done.
fn top_entry(text: &str) -> Option<String> {
    let is_item = |line: &str| {
        line.starts_with("- ")
            || line.starts_with("* ")
            || line.split_once(". ").is_some_and(|(number, _)| number.parse::<u32>().is_ok())
    };
    let depth = |line: &str| {
        line.split_once(' ')
            .map(|(marks, _)| marks)
            .filter(|marks| !marks.is_empty() && marks.bytes().all(|mark| mark == b'#'))
            .map(str::len)
    };
    let (mut entries, mut is_fenced): (Vec<Vec<&str>>, _) = (vec![Vec::new()], false);
    for line in text.lines() {
        let entry = entries.last()?;
        let (first, has_body) = (
            entry.first().copied().unwrap_or_default(),
            entry.iter().any(|line| depth(line).is_none() && !line.trim().is_empty()),
        );
        let is_new_section =
            depth(line).is_some_and(|new| !has_body || depth(first).is_none_or(|current| new <= current));
        let is_new_item = is_item(line) && (is_item(first) || !has_body && depth(first).is_none_or(|depth| depth == 1));
        if !is_fenced && (line.trim() == "---" || is_new_section || is_new_item) {
            entries.push(Vec::new());
        }
        is_fenced ^= line.starts_with("```");
        let entry = entries.last_mut()?;
        entry.extend(
            Some(line)
                .filter(|line| is_fenced || line.trim() != "---" && !(entry.is_empty() && line.trim().is_empty())),
        );
    }
    let is_open = |entry: &String| {
        entry.lines().any(|line| depth(line).is_none())
            && !entry.get(2..5).is_some_and(|tick| tick.eq_ignore_ascii_case("[x]"))
    };
    entries.into_iter().map(|lines| lines.join("\n").trim().to_owned()).find(is_open)
}

fn memories(project: &Path) -> Vec<(u32, String)> {
    let names = project
        .join(MEMORY)
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    names
        .filter(|name| name.ends_with(".md"))
        .filter_map(|name| Some((name.split_once("--")?.0.parse().ok()?, format!("{MEMORY}/{name}"))))
        .collect()
}

pub fn find_memory(project: &Path, id: Option<&str>) -> anyhow::Result<String> {
    let found = memories(project).into_iter().filter(|(number, _)| id.is_none_or(|id| id.parse() == Ok(*number))).max();
    found.map(|(_, path)| path).with_context(|| format!("there is no such task to resume in {MEMORY}"))
}

pub async fn create_memory(project: &Path, tools: &Tools, request: &str) -> anyhow::Result<String> {
    let id = memories(project).iter().map(|(id, _)| id.saturating_add(1)).max().unwrap_or(1);
    let words = request.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).take(6);
    let title: String = words.collect::<Vec<_>>().join("-").to_lowercase().chars().take(48).collect();
    let path = format!("{MEMORY}/{id:03}--{title}.md");
    put(tools, &path, format!("# Task\n\n{request}\n\n# Plan\n\n# Steps taken\n\n# Findings\n").as_bytes()).await?;
    Ok(path)
}

/// So that a later resume knows what else the user has asked for, whatever the agent writes down.
pub async fn add_request(tools: &Tools, memory: &str, request: &str) -> anyhow::Result<()> {
    let before = read(tools, memory).await?.unwrap_or_default();
    put(tools, memory, format!("{}\n\n# The user added\n\n{request}\n", before.trim_end()).as_bytes()).await
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_top_entry_is_found_however_the_file_is_laid_out() {
        for (text, entry) in [
            ("Fix it.\nWell.\n\n---\nLater.", "Fix it.\nWell."),
            (
                "# Tasks\n\n## One\nFix:\n- a\n- b\n### How\n```\n# x\n```\n## Two\nLater.",
                "## One\nFix:\n- a\n- b\n### How\n```\n# x\n```",
            ),
            ("# Tasks\n\n- [x] done\n- [ ] fix\n  it\n- later", "- [ ] fix\n  it"),
            ("1. fix\n2. later", "1. fix"),
        ] {
            assert_eq!(super::top_entry(text).as_deref(), Some(entry));
        }
        assert_eq!(super::top_entry("# Tasks\n"), None);
    }
}
