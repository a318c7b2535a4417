//! Builds the guest as a static program, and packs its sources for hosts that must build it in a container.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=guest");
    println!("cargo::rerun-if-changed=src/wire.rs");
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let mut paths = fs::read_dir("guest")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.push("src/wire.rs".into());
    paths.sort();
    let mut sources = String::new();
    for path in paths {
        sources += &format!("({path:?}, include_str!({:?})),\n", path.canonicalize()?);
    }
    fs::write(out.join("guest_sources.rs"), format!("[{sources}]"))?;

    // An empty file means that there is no guest for this host: it is not Linux, or has no static C library.
    let guest = out.join("guest");
    fs::write(&guest, "")?;
    if env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        let mut rustc = Command::new(env::var("RUSTC")?);
        rustc.args(fs::read_to_string("guest/rustc-flags")?.split_whitespace());
        rustc.args(["guest/main.rs", "--target", &env::var("TARGET")?, "-o"]).arg(&guest);
        let output = rustc.output()?;
        if !output.status.success() {
            fs::write(&guest, "")?;
            eprintln!("{}", String::from_utf8_lossy(&output.stderr));
            println!("cargo::warning=the guest does not link statically here; it will be built in a container");
        }
    }
    Ok(())
}
