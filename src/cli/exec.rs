//! `harness exec` and `harness stop`.

use super::context::Where;
use crate::daemon::{self, Exec, Setup};
use crate::policies::PolicySource;
use anyhow::bail;
use sandbox::Call;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A background process may end just as it is called.
const TRIES: u32 = 3;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  harness exec -- npm test                          read-only, and no network
  harness exec --policy web -- npm install
  harness exec --allow-write=dist -- npm run build
  harness exec --allow-write --publish 3000 -- npm start
  harness exec -- bash

It exits with the command's code, or 124 timed out, 125 our failure, 126 denied, 127 not found.")]
pub struct Args {
    /// A policy file, or web, python, rust, readonly or strict [default: no grants]
    #[arg(long)]
    policy: Option<String>,
    #[command(flatten)]
    place: Where,
    /// Let it write the project, or with =DIR one folder of it
    #[arg(long, value_name = "DIR", num_args = 0..=1, require_equals = true, default_missing_value = ".")]
    allow_write: Vec<String>,
    /// Let it connect to host, host:port, *.host, an address, localhost:port or registry:npm
    #[arg(long, value_name = "DEST")]
    allow_net: Vec<String>,
    /// Show a port on the host's loopback, as PORT or HOST_PORT:PORT
    #[arg(long, value_name = "PORT", value_parser = ports)]
    publish: Vec<(u16, u16)>,
    /// Kill it after this many seconds
    #[arg(long, value_name = "SECS", value_parser = super::models::time)]
    timeout: Option<Duration>,
    /// Set a variable
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Run in this image
    #[arg(long, conflicts_with = "dockerfile")]
    image: Option<String>,
    /// Run in the image that this file builds
    #[arg(long, value_name = "FILE")]
    dockerfile: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    argv: Vec<String>,
}

pub fn ports(text: &str) -> Result<(u16, u16), &'static str> {
    let (outer, inner) = text.split_once(':').unwrap_or((text, text));
    let port = |text: &str| text.parse().ok().filter(|port| *port != 0);
    port(outer).zip(port(inner)).ok_or("give a port such as 3000, or 8080:3000")
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("write NAME=VALUE")
}

pub async fn exec(args: Args) -> anyhow::Result<u8> {
    if let [folder, dashes, ..] = &args.argv[..]
        && dashes == "--"
        && !args.allow_write.is_empty()
        && Path::new(folder).is_dir()
    {
        bail!("a folder follows an equals sign: write --allow-write={folder}");
    }
    let is_one_string = args.argv.len() == 1 && args.argv[0].contains(' ');
    let policy = args.policy.as_deref().map_or(Ok(PolicySource::without_grants()), PolicySource::read)?;
    let (context, dockerfile) = (args.place.find()?, args.dockerfile.map(std::path::absolute).transpose()?);
    let cwd = std::env::current_dir()
        .ok()
        .and_then(|here| Some(here.strip_prefix(&context.project).ok()?.to_str()?.to_owned()));
    let setup = Setup { project: context.project, policy, image: args.image, dockerfile };
    let is_interactive =
        std::io::stdin().is_terminal() && std::io::stdout().is_terminal() && std::io::stderr().is_terminal();
    let terminal = crate::terminal::size().filter(|_| is_interactive);
    let call = Call { cwd, env: args.env.into_iter().collect(), ..Call::exec(args.argv) };
    let exec = Exec {
        call,
        write: args.allow_write,
        net: args.allow_net,
        publish: args.publish,
        timeout_s: args.timeout.map(|it| it.as_secs_f64()),
        terminal,
    };
    for _ in 0..TRIES {
        if let Some(code) = daemon::relay(&daemon::connect(&setup, &context.env, &context.state)?, exec.clone()).await?
        {
            if code == 127 && is_one_string {
                super::complain("there is no shell: leave the quotes out, or write sh -c \"…\"");
            }
            return Ok(code);
        }
    }
    bail!("the background process keeps ending; try `harness doctor`")
}

pub async fn stop(place: Where) -> anyhow::Result<()> {
    let context = place.find()?;
    super::print(match daemon::stop_all(&context.project, &context.state).await {
        0 => "This project has no warm cells.",
        _ => "Stopped this project's warm cells.",
    })
}
