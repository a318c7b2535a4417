//! What is asked of the sandbox: a program with its arguments, or a file tool with its path.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    /// `exec`, `service`, a file tool, `browser` or an MCP tool.
    pub tool: String,
    /// The command and its arguments. Empty for a tool that runs no command of the caller's.
    pub argv: Vec<String>,
    /// A file tool's path.
    pub path: Option<String>,
    /// A folder of the project. The default is its root.
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
}

impl Call {
    pub fn exec<S: Into<String>>(argv: impl IntoIterator<Item = S>) -> Call {
        Call { argv: argv.into_iter().map(Into::into).collect(), ..Call::tool("exec") }
    }

    pub fn file(tool: &str, path: &str) -> Call {
        Call { path: Some(path.into()), ..Call::tool(tool) }
    }

    pub fn tool(tool: &str) -> Call {
        Call { tool: tool.into(), ..Call::default() }
    }

    /// If the call is written for a shell, what to send instead.
    pub fn shell_mistake(&self) -> Option<String> {
        let (command, args) = self.argv.split_first()?;
        let json = |words: &[String]| serde_json::json!({ "command": words[0], "args": words[1..] }).to_string();
        let operator = |arg: &&String| ["&&", "||", "|", ">", ">>", "2>&1", "2>/dev/null", "&"].contains(&arg.as_str());
        // These take such words as data.
        let takes_operators =
            ["grep", "rg", "awk", "cut", "tr", "sort", "expr", "test", "[", "printf"].contains(&command.as_str());
        if command.trim().is_empty() {
            Some("`command` is empty: send the program's name, such as \"npm\"".into())
        } else if command == "cd" {
            Some(
                "there is no shell, so `cd` does nothing: send the folder as `cwd` with the command to run there"
                    .into(),
            )
        } else if ["export", "source", "unset", "alias"].contains(&command.as_str()) || is_assignment(command) {
            Some("there is no shell to keep variables: send them as `env` with the command that needs them".into())
        } else if command
            .split_whitespace()
            .nth(1)
            .is_some_and(|_| !command.starts_with(['/', '.']) || command.contains(" -"))
        {
            let words =
                shlex::split(command).filter(|words| !words.is_empty()).unwrap_or_else(|| vec![command.clone()]);
            let split = Call::exec([words, args.to_vec()].concat());
            let advice = (split.argv[0] != *command).then(|| split.shell_mistake()).flatten();
            Some(
                advice.unwrap_or_else(|| {
                    format!("`command` is one program, with no arguments: send {}", json(&split.argv))
                }),
            )
        } else {
            let found = args.iter().find(operator).filter(|found| *found == "&&" || !takes_operators)?;
            Some(match found.as_str() {
                "&&" | "||" => {
                    format!("there is no shell, so `{found}` is only a word: send each command as its own call")
                }
                "&" => "there is no shell, so `&` is only a word: use the `service` tool for a server".into(),
                _ => format!(
                    "there is no shell, so `{found}` is only a word: leave it out, as both outputs are returned; \
                     use `stdin` to feed a command, and `write_file` to save text"
                ),
            })
        }
    }
}

fn is_assignment(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
}

/// An argv as one line that shows exactly where each word ends, with no control character.
pub fn quote(argv: &[String]) -> String {
    let is_plain =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=@+,%^~".contains(c));
    argv.iter()
        .map(|word| if is_plain(word) { word.clone() } else { format!("{word:?}") })
        .collect::<Vec<_>>()
        .join(" ")
}

impl fmt::Display for Call {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.argv.is_empty() {
            return out.write_str(&quote(&[&self.tool].into_iter().chain(&self.path).cloned().collect::<Vec<_>>()));
        }
        let env = self.env.iter().map(|(name, value)| format!("{name}={value}"));
        out.write_str(&quote(&env.chain(self.argv.iter().cloned()).collect::<Vec<_>>()))?;
        self.cwd.iter().try_for_each(|cwd| write!(out, " (in {})", quote(std::slice::from_ref(cwd))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shell_habit_gets_its_own_advice() {
        for (argv, advice) in [
            (&["cd", "src"][..], "`cwd`"),
            (&["cd src && ls"], "`cwd`"),
            (&["npm test"], r#"{"command":"npm","args":["test"]}"#),
            (&["git commit -m 'a b'"], r#""args":["commit","-m","a b"]"#),
            (&["npm", "ci", "&&", "npm", "test"], "its own call"),
            (&["PORT=1", "node"], "`env`"),
            (&["node", "s.js", "&"], "`service`"),
            (&["ls", "|", "wc"], "`stdin`"),
            (&["it's broken"], "one program"),
            (&[""], "is empty"),
        ] {
            let given = Call::exec(argv.to_vec()).shell_mistake().unwrap_or_default();
            assert!(given.contains(advice), "{argv:?}: {given}");
        }
    }

    #[test]
    fn words_that_only_look_like_shell_pass() {
        for argv in
            [&["find", ".", "-exec", "ls", "{}", ";"][..], &["cut", "-d", "|"], &["./my tool"], &["sh", "-c", "a && b"]]
        {
            assert_eq!(Call::exec(argv.to_vec()).shell_mistake(), None, "{argv:?}");
        }
    }

    #[test]
    fn a_shown_call_holds_no_control_character() {
        assert_eq!(Call::exec(["echo", "a b", "\x1b[2J\u{202e}"]).to_string(), r#"echo "a b" "\u{1b}[2J\u{202e}""#);
    }
}
