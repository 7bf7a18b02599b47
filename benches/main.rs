//! Times rushlight beside its peers, and prints the table of `docs/benchmarks.md`.

mod allocator;
mod case;
mod inputs;
mod kernels;
mod machine;
mod off_path;
mod peer;
mod programs;
mod report;
mod rivals;
mod sampling;
mod scale;
mod sweep;
mod training;
mod unfused;

use std::path::PathBuf;

use clap::Parser;
use rushlight::{Device, Error, ErrorKind, Result};

use case::{Inputs, Timing, Work};
use peer::{Peer, Setup};
use report::Turns;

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
    /// The turns of rushlight and of the two fastest peers. Other load on the machine comes in
    /// spells that outlast a turn, so each side keeps its best one.
    #[arg(long, default_value_t = 3)]
    turns: usize,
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
        // The host's allocator makes no difference to work on a GPU.
        let allocators = if arguments.device == Device::Cpu { 2 } else { 1 };
        for tuned_allocator in [false, true].into_iter().take(allocators) {
            let (python, scripts) = (python.clone(), arguments.scripts.clone());
            let setup = Setup { python, scripts, device: arguments.device, tuned_allocator };
            peers.push(Peer::start(setup)?);
        }
    }
    let workloads = inputs::workloads(arguments.data.as_deref());
    let is_wanted = |title: &str| {
        arguments.filters.is_empty()
            || arguments.filters.iter().any(|filter| title.contains(filter))
    };

    let mut table = report::Table::start(machine::Limits::measure()?);
    let cases = match arguments.scale {
        true => scale::cases(),
        false => {
            let groups = [
                kernels::cases,
                off_path::cases,
                programs::cases,
                training::cases,
                sampling::cases,
            ];
            let on_workloads = groups.into_iter().flat_map(|cases| cases(&workloads));
            on_workloads.chain(sweep::cases()).chain(unfused::cases()).collect()
        }
    };
    let mut failed = Vec::new();
    for case in &cases {
        let title = format!("{}: {}", case.work.name, case.input);
        if !is_wanted(&title) {
            continue;
        }
        rushlight::manual_seed(0);
        let timed = (case.inputs)().and_then(|inputs| {
            let turns = take_turns(&case.work, &inputs, &mut peers, &arguments);
            turns.map(|turns| table.add(case, &inputs, &turns))
        });
        if let Err(error) = timed {
            eprintln!("{title} failed: {error}");
            failed.push(title);
        }
    }
    let outcome = match failed.is_empty() {
        true => Ok(()),
        false => Err(Error::new(ErrorKind::Check, format!("these cases failed: {failed:?}"))),
    };
    if arguments.scale {
        is_wanted("GATv2").then(scale::print_attention).transpose()?;
        is_wanted("memory").then(scale::print_memory_over_time).transpose()?;
    } else {
        table.finish();
    }
    outcome
}

/// Times every peer once, and the two fastest again after each further turn of rushlight.
fn take_turns(
    work: &Work,
    inputs: &Inputs,
    peers: &mut [Peer],
    arguments: &Arguments,
) -> Result<Turns> {
    let device = arguments.device;
    let (ours, expected) = work.measure(inputs, device)?;
    let request = peer::Request::new(work, inputs, &expected, peers)?;
    let mut theirs = request.time_all(peers)?;
    theirs.extend(work.measure_rival(inputs, device, &expected)?);
    let mut turns = Turns::first(ours, theirs);
    let finalists = turns.finalists();
    for _ in (1..arguments.turns).filter(|_| !finalists.is_empty()) {
        turns.ours.push(work.measure(inputs, device)?.0);
        for Timing { process, name, .. } in &finalists {
            match process {
                Some(process) => turns.theirs.extend(request.time_again(peers, *process, name)?),
                None => turns.theirs.extend(work.measure_rival(inputs, device, &expected)?),
            }
        }
    }
    Ok(turns)
}
