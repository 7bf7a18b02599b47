//! Times rushlight beside its peers, and prints the table of `docs/performance.md`.

mod case;
mod inputs;
mod kernels;
mod machine;
mod peer;
mod report;
mod training;

use std::path::PathBuf;

use clap::Parser;
use rushlight::{Device, Result};

use case::Case;
use peer::Peer;

/// Times rushlight beside PyTorch, SciPy and PyG, after checking that their results agree.
#[derive(Parser)]
struct Arguments {
    /// Runs only the cases whose "work: input" holds one of these texts.
    filters: Vec<String>,
    /// A Python with PyTorch, SciPy and safetensors. Give it again for one with PyG.
    #[arg(long)]
    python: Vec<PathBuf>,
    /// A folder of real inputs, beside the generated ones.
    #[arg(long, env = "RUSHLIGHT_DATA")]
    data: Option<PathBuf>,
    /// Where both sides run.
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// The folder with the peers' scripts.
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/peers"))]
    scripts: PathBuf,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let mut peers = Vec::new();
    for python in &arguments.python {
        for tuned_allocator in [false, true] {
            peers.push(Peer::start(python, &arguments.scripts, arguments.device, tuned_allocator)?);
        }
    }
    let workloads = inputs::workloads(arguments.data.as_deref());
    let is_wanted = |case: &Case| {
        let title = format!("{}: {}", case.work, case.input);
        arguments.filters.is_empty()
            || arguments.filters.iter().any(|filter| title.contains(filter))
    };

    let mut table = report::Table::start(machine::Limits::measure()?);
    for case in
        kernels::cases(&workloads).into_iter().chain(training::cases(&workloads)).filter(is_wanted)
    {
        rushlight::manual_seed(0);
        let inputs = (case.inputs)()?;
        let (ours, expected) = case.measure(&inputs, arguments.device)?;
        let theirs = peer::measure(&mut peers, &case, &inputs, &expected)?;
        table.add(&case, &inputs, &ours, &theirs);
    }
    table.finish();
    Ok(())
}
