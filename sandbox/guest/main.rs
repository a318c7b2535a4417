//! The guest: PID 1 of a cell. It is one static program that needs only `std`, so it runs in any Linux image and
//! `rustc` alone can build it, on the host or in a container.
#![cfg(target_os = "linux")]

mod dns;
mod files;
mod flow;
mod orphans;
mod route;
mod runner;
mod serve;
mod sockets;
mod sys;
#[path = "../src/wire.rs"]
mod wire;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let result = match args[..] {
        ["serve"] => serve::serve(),
        // File operations are calls of their own: inside PID 1, `/proc/self` would lead to the stream.
        ["read", within, path, limit] => files::read(Path::new(within), Path::new(path), limit),
        ["write", within, path, length] => files::write(Path::new(within), Path::new(path), length),
        ["within", within, path, ref argv @ ..] => files::run_within(Path::new(within), Path::new(path), argv),
        ["which", ref names @ ..] => {
            writeln!(io::stdout(), "{}", names.iter().find(|name| runner::find(name).is_some()).unwrap_or(&""))
        }
        ["route", ref networks @ ..] => networks.iter().try_for_each(|network| route::make_local(network)),
        _ => Err(io::Error::other("this program is started by harness")),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::from(2)
        }
    }
}
