//! Times rushlight beside its peers, and prints the table of `docs/performance.md`.

mod case;
mod inputs;
mod kernels;
mod machine;
mod off_path;
mod peer;
mod report;
mod rivals;
mod scale;
mod training;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Parser;
use rushlight::{Device, Result};

use case::Case;
use peer::Peer;
use report::Round;

/// Work with few cases has no mean to even out a noisy machine. So each is measured this often, or
/// for this long, and the round with the median ratio counts.
const ROUNDS: usize = 5;
const PATIENCE: Duration = Duration::from_secs(25);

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
    /// Times rushlight alone on a graph ten times as large, which takes 12 GB.
    #[arg(long)]
    scale: bool,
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
        let title = format!("{}: {}", case.work.name, case.input);
        arguments.filters.is_empty()
            || arguments.filters.iter().any(|filter| title.contains(filter))
    };

    let mut table = report::Table::start(machine::Limits::measure()?);
    let cases = match arguments.scale {
        true => scale::cases(),
        false => {
            let groups = [kernels::cases, off_path::cases, training::cases];
            groups.into_iter().flat_map(|cases| cases(&workloads)).collect()
        }
    };
    for case in cases.iter().filter(|case| is_wanted(case)) {
        rushlight::manual_seed(0);
        let (work, inputs, start) = (&case.work, (case.inputs)()?, Instant::now());
        let is_rare = cases.iter().filter(|other| other.work.name == work.name).count() <= 3;
        let mut rounds = Vec::new();
        while rounds.is_empty() || is_rare && rounds.len() < ROUNDS && start.elapsed() < PATIENCE {
            let (ours, expected) = work.measure(&inputs, arguments.device)?;
            let mut theirs = peer::measure(&mut peers, work, &inputs, &expected)?;
            theirs.extend(work.measure_rival(&inputs, arguments.device, &expected)?);
            rounds.push(Round { ours, theirs });
        }
        rounds.sort_by(|a, b| a.ratio().total_cmp(&b.ratio()));
        table.add(case, &inputs, &rounds[(rounds.len() - 1) / 2]);
    }
    if arguments.scale {
        return scale::print_memory_over_time();
    }
    table.finish();
    Ok(())
}
