//! Prints the results as Markdown.

use crate::case::{Case, Inputs, Timing};
use crate::machine::Limits;

/// One turn of each side.
pub struct Round {
    pub ours: Timing,
    pub theirs: Vec<Timing>,
}

impl Round {
    fn fastest(&self) -> (&str, f64) {
        let fastest = self.theirs.iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds));
        fastest.map_or(("-", f64::NAN), |peer| (&peer.name, peer.seconds))
    }

    /// The fastest peer's time over ours.
    pub fn ratio(&self) -> f64 {
        self.fastest().1 / self.ours.seconds
    }
}

pub struct Table {
    limits: Limits,
    /// Each case's work, and the fastest peer's time over ours.
    ratios: Vec<(&'static str, f64)>,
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
        Self { limits, ratios: Vec::new() }
    }

    pub fn add(&mut self, case: &Case, inputs: &Inputs, round: &Round) {
        let (Round { ours, theirs }, (name, seconds)) = (round, round.fastest());
        let input_bytes: usize = inputs
            .values()
            .map(|x| x.shape().iter().product::<usize>() * x.dtype().size_in_bytes())
            .sum();
        let leanest = theirs.iter().map(|peer| peer.peak_bytes).fold(f64::INFINITY, f64::min);
        let [our_memory, their_memory] =
            [ours.peak_bytes, leanest].map(|bytes| rounded((bytes + input_bytes as f64) / 1e6));
        let [time, first, their_time] =
            [ours.seconds, ours.first_seconds, seconds].map(|seconds| rounded(seconds * 1e3));
        let floor = case.work.cost.map_or(f64::NAN, |cost| self.limits.floor(cost(inputs)));
        let [ratio, gap] = [round.ratio(), ours.seconds / floor].map(rounded);
        let (work, input) = (case.work.name, &case.input);
        println!(
            "| {work} | {input} | {time} | {first} | {name} | {their_time} | {ratio} | {our_memory} | {their_memory} | {gap} |"
        );
        self.ratios.push((work, round.ratio()));
    }

    pub fn finish(self) {
        println!(
            "\n| Work | Cases | Geometric mean of the ratios | Lowest |\n| --- | ---: | ---: | ---: |"
        );
        for cases in self.ratios.chunk_by(|a, b| a.0 == b.0) {
            let ratios = cases.iter().map(|(_, ratio)| *ratio);
            let mean = (ratios.clone().map(f64::ln).sum::<f64>() / cases.len() as f64).exp();
            println!(
                "| {} | {} | {} | {} |",
                cases[0].0,
                cases.len(),
                rounded(mean),
                rounded(ratios.fold(f64::INFINITY, f64::min))
            );
        }
    }
}
