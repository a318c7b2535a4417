//! Whether git's ignore files cover a path.

use super::git::read_text;
use super::survey::Scope;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

#[derive(Default)]
pub struct Ignored {
    /// Each ignore file's text, with the matcher that was made from it.
    files: Mutex<HashMap<PathBuf, (String, Gitignore)>>,
    users: OnceLock<Gitignore>,
}

impl Ignored {
    pub fn covers(&self, scope: &Scope, path: &Path, is_folder: bool) -> bool {
        let top = scope.repository.as_ref().map_or(&scope.root, |repository| &repository.top);
        let inner = path.ancestors().take_while(|above| *above != scope.root && above.starts_with(&scope.root));
        // Nothing below an ignored folder can be included again.
        inner.enumerate().any(|(height, path)| {
            let is_folder = is_folder || height > 0;
            let folders = path.ancestors().skip(1).take_while(|folder| folder.starts_with(top));
            let exclude = scope.repository.as_ref().map(|it| (top.as_path(), it.common.join("info/exclude")));
            let mut files = folders.map(|folder| (folder, folder.join(".gitignore"))).chain(exclude);
            let verdict = files.find_map(|(folder, file)| self.verdict(folder, file, path, is_folder));
            let users = || self.users.get_or_init(|| GitignoreBuilder::new(top).build_global().0);
            verdict.unwrap_or_else(|| users().matched(path, is_folder).is_ignore())
        })
    }

    fn verdict(&self, folder: &Path, file: PathBuf, path: &Path, is_folder: bool) -> Option<bool> {
        let (text, mut files) = (read_text(&file)?, self.files.lock());
        if files.get(&file).is_none_or(|(known, _)| *known != text) {
            let mut builder = GitignoreBuilder::new(folder);
            text.trim_start_matches('\u{feff}').lines().for_each(|line| drop(builder.add_line(None, line)));
            files.insert(file.clone(), (text, builder.build().ok()?));
        }
        let found = files.get(&file)?.1.matched(path, is_folder);
        (!found.is_none()).then(|| found.is_ignore())
    }
}
