//! The command line. Each file here reads one command's flags, and calls the code that does its work.

mod context;
mod doctor;
mod exec;
mod init;
mod look;
mod models;
mod policy;
mod preview;
mod run;
mod task;
mod verify;

use crate::views::stderr::complain;
use clap::{CommandFactory, Parser, Subcommand};
use context::Where;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

const EXAMPLES: &str = "Examples:
  harness init                                 write a spec template and a policy
  harness run --policy policies/web.json       build the app that app_spec.txt describes
  harness status                               see what passes, and what needs you
  harness exec --policy web -- npm install     run one command in the sandbox
  harness task \"fix the failing test\"          give an agent one job in this project";

/// Builds an app from a spec inside a sandbox, with proof for every feature.
#[derive(Parser)]
#[command(name = "harness", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// Deferred, as building every command's flags would be an eighth of all that `exec` does.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Write a spec template and policies/web.json
    Init(init::Args),
    /// Build the app that the spec describes. The same command resumes
    Run(Box<run::Args>),
    /// Show what passes, what is blocked and what it has cost
    Status(look::StatusArgs),
    /// Show what a run's agents said and did
    Log(look::LogArgs),
    /// Write the report, as one HTML file
    Report(look::ReportArgs),
    /// Replay the checks of the last commit, with no model
    Verify(verify::Args),
    /// Start the last good commit in the sandbox, and show it on localhost
    Preview(preview::Args),
    /// Leave a message for the agent's next turn
    Steer(look::SteerArgs),
    /// Have blocked features tried again
    Unblock(look::FeatureArgs),
    /// Have features left out
    Skip(look::FeatureArgs),
    /// Run one command in the sandbox
    Exec(exec::Args),
    /// End this project's warm cells
    Stop(Where),
    /// Give an agent one supervised job in this project
    Task(Box<task::Args>),
    /// Serve the tools over MCP on stdio
    Mcp(task::McpArgs),
    /// Check, explain and improve policies
    #[command(subcommand)]
    Policy(policy::Command),
    /// Find out which promises hold on this machine
    Doctor(doctor::Args),
    /// Build a policy's image now, and print its id
    Image(doctor::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    KeepWarm { socket: PathBuf },
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let failure = if matches!(command, Command::Exec(_)) { 125 } else { 1 };
    // Each connection through a cell takes a descriptor, and many systems start a process with room for 256.
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let wanted = Some(files.maximum.unwrap_or(u64::MAX).min(10_240)).max(files.current);
    let _ = rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: wanted, ..files },
    );
    // One thread: the work is waiting, and waking another thread would be most of what a call costs.
    let result =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Into::into).and_then(|runtime| {
            let result = tokio::task::LocalSet::new().block_on(&runtime, dispatch(command));
            runtime.shutdown_background();
            result
        });
    ExitCode::from(result.unwrap_or_else(|error| {
        // The reader of our output has seen enough.
        if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
            return 141;
        }
        complain(&format!("{error:#}"));
        failure
    }))
}

async fn dispatch(command: Command) -> anyhow::Result<u8> {
    let done = |()| 0;
    match command {
        Command::Init(args) => init::init(args).map(done),
        Command::Run(args) => Box::pin(run::run(*args)).await,
        Command::Status(args) => look::status(args).await.map(done),
        Command::Log(args) => look::log(args).await.map(done),
        Command::Report(args) => look::report(args).await.map(done),
        Command::Verify(args) => Box::pin(verify::verify(args)).await,
        Command::Preview(args) => Box::pin(preview::preview(args)).await.map(done),
        Command::Steer(args) => look::steer(args).map(done),
        Command::Unblock(args) => look::order(args, crate::run::store::Order::Unblock).await.map(done),
        Command::Skip(args) => look::order(args, crate::run::store::Order::Skip).await.map(done),
        Command::Exec(args) => exec::exec(args).await,
        Command::Stop(place) => exec::stop(place).await.map(done),
        Command::Task(args) => Box::pin(task::task(*args)).await,
        Command::Mcp(args) => Box::pin(task::mcp(args)).await.map(done),
        Command::Policy(command) => policy::policy(command).map(done),
        Command::Doctor(args) => Box::pin(doctor::doctor(args)).await,
        Command::Image(args) => Box::pin(doctor::image(args)).await.map(done),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "harness", &mut script);
            print(String::from_utf8_lossy(&script)).map(done)
        }
        Command::KeepWarm { socket } => Box::pin(crate::daemon::serve(&socket)).await.map(done),
    }
}

fn print(text: impl std::fmt::Display) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{text}")?)
}
