//! The names that make a file secret or protected. Letter case is ignored, as some file systems ignore it.

use std::path::Path;

/// What a protected file is renamed to end in, when a call has made one.
pub const HELD: &str = ".held-by-harness";

const SECRET_FILES: &str = ".npmrc .pypirc .netrc _netrc .git-credentials .pgpass .htpasswd .dev.vars .yarnrc.yml \
    credentials.json credentials.toml id_rsa id_dsa id_ecdsa id_ed25519";
const SECRET_ENDINGS: &str = ".env .pem .key .p8 .p12 .pfx .ppk .jks .keystore .tfvars .tfstate .tfstate.backup";
const SECRET_FOLDERS: [&str; 5] = [".ssh", ".aws", ".gnupg", ".kube", ".azure"];
const SAMPLES: [&str; 5] = [".example", ".sample", ".template", ".dist", ".d.ts"];
/// What editors, shells, git and other agents run without being asked.
const PROTECTED: [&str; 10] =
    [".git", ".vscode", ".idea", ".envrc", ".husky", ".githooks", ".claude", ".codex", ".cursor", ".mcp.json"];
/// Installed packages. Their keys and editor settings are their authors', and they are most of a project's files.
const DEPENDENCIES: [&str; 2] = ["node_modules", "site-packages"];

fn is_among(name: &std::ffi::OsStr, list: &[&str]) -> bool {
    list.iter().any(|listed| name.eq_ignore_ascii_case(listed))
}

/// Whether a file, given relative to the project, is one that usually holds credentials.
pub fn is_secret(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let is_named = name.starts_with(".env")
        || SECRET_FILES.split(' ').any(|secret| name == secret)
        || SECRET_ENDINGS.split(' ').any(|ending| name.ends_with(ending));
    is_named && !SAMPLES.iter().any(|ending| name.ends_with(ending))
        || file.iter().any(|folder| is_among(folder, &SECRET_FOLDERS))
}

/// Whether the path, given relative to the project, is or lies in something that the host runs by itself.
pub fn is_protected(path: &Path) -> bool {
    path.iter().any(|name| is_among(name, &PROTECTED))
}

pub(super) fn has_protected_name(path: &Path) -> bool {
    path.file_name().is_some_and(|name| is_among(name, &PROTECTED))
}

pub(super) fn is_git(name: &std::ffi::OsStr) -> bool {
    name.eq_ignore_ascii_case(".git")
}

pub fn is_dependency(path: &Path) -> bool {
    path.iter().any(|name| is_among(name, &DEPENDENCIES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_known_at_any_depth_and_in_any_case() {
        for path in [".env", "a/b/.ENV.local", "prod.env", "tls/Server.KEY", ".aws/config", "x/id_ed25519", ".envrc"] {
            assert!(is_secret(Path::new(path)), "{path}");
        }
        for path in [".env.example", "env.js", "keys.rs", "id_rsa.pub", ".env/bin/python", "monkey"] {
            assert!(!is_secret(Path::new(path)), "{path}");
        }
    }
}
