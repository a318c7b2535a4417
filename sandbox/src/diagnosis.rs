//! Reads a failed call's output for signs that the policy was the cause, and says so.

use crate::Sandbox;
use crate::audit::Need;
use crate::watchers::Watcher;

/// Node reports a read-only folder as a missing one, when it makes folders recursively.
const READ_ONLY_SIGNS: [&str; 5] =
    ["EROFS", "ead-only file system", "readonly database", "directory, mkdir '", "resource busy"];
const OFFLINE_SIGNS: [&str; 3] = ["ENETUNREACH", "etwork is unreachable", "etwork unreachable"];

pub fn explain(output: &str, watcher: &Watcher, sandbox: &Sandbox) {
    let permit = &watcher.permit;
    let (rule, shows) = (&permit.rule, |signs: &[&str]| signs.iter().any(|sign| output.contains(sign)));
    if shows(&READ_ONLY_SIGNS) {
        let folders: Vec<String> = permit.grants.write.iter().map(ToString::to_string).collect();
        let is_all = folders.iter().any(|folder| folder == ".");
        let note = match folders.as_slice() {
            [] => format!("the project is read-only by policy: {rule} has no `write` grant; /tmp is writable"),
            _ if is_all && !sandbox.project().is_in_place() => {
                "outside the project, only /tmp and $HOME are writable".into()
            }
            _ => format!(
                "by policy, {rule} may write only `{}`, and no hidden or protected file in it",
                folders.join("`, `")
            ),
        };
        watcher.note(note.clone());
        if !is_all {
            sandbox.record(watcher.denied(note, Some(Need::Write(folder_named_in(output, sandbox)))));
        }
    }
    if shows(&OFFLINE_SIGNS) {
        watcher.note(format!("the policy refused a connection: {rule} has no `net` grant for that address"));
    }
}

/// The project's top folder in which the failed write was, or else the whole project.
fn folder_named_in(output: &str, sandbox: &Sandbox) -> String {
    let root = format!("{}/", sandbox.root().display());
    let line = output.lines().find(|line| READ_ONLY_SIGNS.iter().any(|sign| line.contains(sign))).unwrap_or_default();
    let path = line.split(['\'', '"', '‘', '’', ' ', ':']).find(|word| word.contains('/')).unwrap_or_default();
    let folder =
        path.strip_prefix(&root).unwrap_or(path).trim_start_matches("./").split_once('/').map(|(folder, _)| folder);
    folder.filter(|folder| folder.parse::<crate::policy::Folder>().is_ok()).unwrap_or(".").into()
}
