//! Prints the results as Markdown.

use crate::case::{Case, Inputs, Timing};
use crate::machine::Limits;
use crate::programs;

/// The timings of both sides.
pub struct Turns {
    pub ours: Vec<Timing>,
    pub theirs: Vec<Timing>,
    /// The ratio after one turn of rushlight and of every peer.
    first_ratio: f64,
}

fn fastest(timings: &[Timing]) -> Option<&Timing> {
    timings.iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds))
}

fn least_seconds(timings: &[Timing]) -> f64 {
    fastest(timings).map_or(f64::NAN, |timing| timing.seconds)
}

impl Turns {
    pub fn first(ours: Timing, theirs: Vec<Timing>) -> Self {
        Self { first_ratio: least_seconds(&theirs) / ours.seconds, ours: vec![ours], theirs }
    }

    /// The two fastest peers, unless the second takes twice as long.
    pub fn finalists(&self) -> Vec<Timing> {
        let mut peers = self.theirs.clone();
        peers.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        peers.retain(|peer| peer.seconds < 2. * least_seconds(&self.theirs));
        peers.truncate(2);
        peers
    }
}

pub struct Table {
    limits: Limits,
    /// Each case's work, and the fastest peer's time over ours: in the end, and after one turn.
    ratios: Vec<(&'static str, [f64; 2])>,
    /// For each program of plain ops, our memory over eager PyTorch's.
    memory_shares: Vec<f64>,
}

/// Three significant digits, or a dash for what was not measured.
fn rounded(value: f64) -> String {
    match value {
        _ if !value.is_finite() => "-".into(),
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        1.0.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

impl Table {
    pub fn start(limits: Limits) -> Self {
        let [bandwidth, peak] =
            [limits.bytes_per_second, limits.flops_per_second].map(|rate| rounded(rate / 1e9));
        println!("The CPU reads {bandwidth} GB/s and multiplies at {peak} GFLOP/s.\n");
        println!(
            "| Work | Input | ms | First call | Fastest peer | Its ms | Ratio | MB | Peer's MB | Over floor |"
        );
        println!("| --- | --- | ---: | ---: | --- | ---: | ---: | ---: | ---: | ---: |");
        Self { limits, ratios: Vec::new(), memory_shares: Vec::new() }
    }

    pub fn add(&mut self, case: &Case, inputs: &Inputs, turns: &Turns) {
        let name = fastest(&turns.theirs).map_or("-", |peer| &peer.name);
        let [seconds, their_seconds] = [&turns.ours, &turns.theirs].map(|side| least_seconds(side));
        let input_bytes: usize = inputs
            .values()
            .map(|x| x.shape().iter().product::<usize>() * x.dtype().size_in_bytes())
            .sum();
        // A compiled peer's peak holds its compiler's, so it says little of the program's.
        let uncompiled = turns.theirs.iter().filter(|turn| turn.name != "torch.compile");
        let memory = [vec![&turns.ours[0]], uncompiled.collect()].map(|side| {
            let leanest = side.iter().map(|turn| turn.peak_bytes).fold(f64::INFINITY, f64::min);
            (leanest + input_bytes as f64) / 1e6
        });
        self.memory_shares.extend(
            (case.work.name == programs::WORK && memory[1].is_finite())
                .then(|| memory[0] / memory[1]),
        );
        let [our_memory, their_memory] = memory.map(rounded);
        let [time, first, their_time] = [seconds, turns.ours[0].first_seconds, their_seconds]
            .map(|seconds| rounded(seconds * 1e3));
        let floor = case.work.cost.map_or(f64::NAN, |cost| self.limits.floor(cost(inputs)));
        let [ratio, gap] = [their_seconds / seconds, seconds / floor].map(rounded);
        let (work, input) = (case.work.name, &case.input);
        println!(
            "| {work} | {input} | {time} | {first} | {name} | {their_time} | {ratio} | {our_memory} | {their_memory} | {gap} |"
        );
        self.ratios.push((work, [their_seconds / seconds, turns.first_ratio]));
    }

    pub fn finish(self) {
        println!("\n| Work | Cases | Geometric mean | Lowest | Mean after one turn |");
        println!("| --- | ---: | ---: | ---: | ---: |");
        for cases in self.ratios.chunk_by(|a, b| a.0 == b.0) {
            let (work, count) = (cases[0].0, cases.len());
            let ratios = |which: usize| cases.iter().map(move |(_, ratios)| ratios[which]);
            let mean = |which| (ratios(which).map(f64::ln).sum::<f64>() / count as f64).exp();
            let [mean, lowest, first] =
                [mean(0), ratios(0).fold(f64::INFINITY, f64::min), mean(1)].map(rounded);
            println!("| {work} | {count} | {mean} | {lowest} | {first} |");
        }
        if let shares @ [_, ..] = &self.memory_shares[..] {
            let logarithm =
                shares.iter().map(|share| share.ln()).sum::<f64>() / shares.len() as f64;
            println!("\nPlain ops take {} of eager PyTorch's memory.", rounded(logarithm.exp()));
        }
    }
}
