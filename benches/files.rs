//! Reading the same random edges from an edge list and from a Matrix Market file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use clap::{Parser, value_parser};
use rushlight::{Device, Result, Tensor, io};

const CPU: Device = Device::Cpu;
const RUNS: usize = 5;

/// Times the readers of text files.
#[derive(Parser)]
struct Args {
    /// The number of edges, among a fifth as many nodes.
    #[arg(long, default_value_t = 5_000_000, value_parser = value_parser!(i64).range(5..))]
    edges: i64,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

type Reader = fn(&Path) -> Result<()>;
type Spelling = fn(i64) -> String;

fn main() -> Result<()> {
    let Args { edges, .. } = Args::parse();
    let nodes = edges / 5;
    rushlight::manual_seed(0);
    let ends = Tensor::randint(1, nodes + 1, [2 * edges], CPU)?.to_vec::<i64>()?;
    let banner =
        format!("%%MatrixMarket matrix coordinate pattern general\n{nodes} {nodes} {edges}");
    let matrix: Reader = |path| io::load(path, CPU).map(drop);
    let list: Reader = |path| io::load_edge_list(path, CPU).map(drop);
    let cases: [(_, &str, Spelling, _); 4] = [
        ("matrix.mtx", &banner, |id| id.to_string(), matrix),
        ("numbers.txt", "# numbers", |id| id.to_string(), list),
        ("wide_numbers.txt", "# numbers", |id| (id * 1_000_003).to_string(), list),
        ("names.txt", "source target", |id| format!("n{id}"), list),
    ];
    let folder = tempfile::tempdir()?;
    for (name, top, spell, read) in cases {
        let path = folder.path().join(name);
        let mut out = BufWriter::new(File::create(&path)?);
        writeln!(out, "{top}")?;
        for edge in ends.chunks(2) {
            writeln!(out, "{} {}", spell(edge[0]), spell(edge[1]))?;
        }
        out.flush()?;
        let run = |_| {
            let start = Instant::now();
            read(&path).map(|()| start.elapsed().as_secs_f64())
        };
        let mut seconds: Vec<_> = (0..RUNS).map(run).collect::<Result<_>>()?;
        seconds.sort_by(f64::total_cmp);
        let megabytes = path.metadata()?.len() / 1_000_000;
        println!("{name}: {megabytes} MB, median {:.2} s", seconds[RUNS / 2]);
    }
    Ok(())
}
