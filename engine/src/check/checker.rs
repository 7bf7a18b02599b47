//! Compares the derivatives that backward gives with finite differences.
//!
//! The outputs are seen through *probes*: weighted sums, each of which takes one backward pass.
//! The full mode has a probe for each output number and moves one input number at a time. The fast
//! mode has one probe for all, moves a whole input at once, and halves it while the check fails.
//! So both end at a single entry.

use std::collections::HashSet;
use std::ops::Range;

use rushlight_dense::{bail, ensure};

use super::slopes::{REFINEMENT, Slopes, Verdict};
use super::{GradcheckOptions, Kink, Report};
use crate::autograd::{Tape, pull_back};
use crate::modes::no_grad;
use crate::tensor::walk::{name_and_place, nodes_below};
use crate::tensor::{Node, with_tracing};
use crate::{DType, Device, Generator, Result, Tensor};

/// The largest Jacobian of the full mode, in numbers: 512 MiB.
const MAX_JACOBIAN: usize = 1 << 26;

/// A tensor, with what messages call it.
pub(super) type Named = (String, Tensor);

/// Computes the outputs from the present values of the variables.
pub(super) type Function<'a> = &'a dyn Fn() -> Result<Vec<Named>>;

/// Checks the gradients of `function` for the leaves `variables`, which keep their values.
pub(super) fn check(
    function: Function<'_>,
    variables: &[Named],
    options: GradcheckOptions,
) -> Result<Report> {
    let _restore = Restore::new(variables.iter().map(|(_, leaf)| leaf));
    let checker = Checker::new(function, variables, options)?;
    let mut report = Report::default();
    for (index, variable) in checker.variables.iter().enumerate() {
        let count = variable.numbers.len();
        let width = if options.fast { count.max(1) } else { 1 };
        for start in (0..count).step_by(width) {
            checker.check_range(index, start..start + width, &mut report)?;
        }
    }
    if options.forward {
        checker.check_forward_mode()?;
    }
    ensure!(
        report.kinks.is_empty() || report.checked >= options.min_checked,
        Check,
        "too few entries could be checked: {report}\nmove the inputs off the kinks, or accept \
         this with `GradcheckOptions::min_checked({})`",
        report.checked
    );
    Ok(report)
}

/// Gives leaves their values back, also after an error or a panic.
pub(super) struct Restore(Vec<(Tensor, Tensor)>);

impl Restore {
    pub(super) fn new<'a>(leaves: impl Iterator<Item = &'a Tensor>) -> Self {
        Self(leaves.map(|leaf| (leaf.clone(), leaf.detach())).collect())
    }
}

impl Drop for Restore {
    fn drop(&mut self) {
        for (leaf, values) in &self.0 {
            leaf.set_data(values).expect("a leaf takes the values that it had");
        }
    }
}

/// Random numbers of either sign and a size near 1, so that no term of a sum vanishes.
pub(super) fn random_weights(count: usize, generator: &mut Generator) -> Result<Vec<f64>> {
    let uniform = generator.scope(|| Tensor::rand([count], DType::F64, Device::Cpu))?;
    let weight = |u: f64| if u < 0.5 { -0.5 - 2. * u } else { 2. * u - 0.5 };
    Ok(uniform.to_vec()?.into_iter().map(weight).collect())
}

/// One run of the function.
struct Evaluation {
    outputs: Vec<Named>,
    /// The stored numbers of all outputs, one output after the other.
    numbers: Vec<f64>,
    /// Where each output's numbers are.
    spans: Vec<Range<usize>>,
}

impl Evaluation {
    fn new(function: Function<'_>) -> Result<Self> {
        let (outputs, mut numbers, mut spans) = (function()?, Vec::new(), Vec::new());
        for (_, output) in &outputs {
            let start = numbers.len();
            numbers.extend(output.stored_numbers::<f64>()?);
            spans.push(start..numbers.len());
        }
        Ok(Self { outputs, numbers, spans })
    }

    fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.outputs.iter().map(|(_, output)| output)
    }

    /// Whether the outputs store the same positions as those of `other`.
    fn lines_up_with(&self, other: &Self) -> Result<bool> {
        let mut same = self.spans == other.spans;
        for (a, b) in self.tensors().zip(other.tensors()) {
            same &= a.shape() == b.shape() && a.slot().has_entries_of(&b.slot())?;
        }
        Ok(same)
    }

    /// The patterns of all results on the way to the outputs.
    fn inner_patterns(&self) -> Vec<rushlight_sparse::Pattern> {
        let patterns = |node: &Node| -> Vec<_> {
            node.slots().iter().filter_map(|slot| slot.pattern.clone()).collect()
        };
        nodes_below(self.tensors(), Node::edges).flat_map(|node| patterns(&node)).collect()
    }

    /// The gradient for each of `leaves` of the sum of the numbers in `probe` times their `weights`.
    fn gradients(
        &self,
        probe: &Range<usize>,
        weights: &[f64],
        leaves: &[&Tensor],
    ) -> Result<Vec<Vec<f64>>> {
        let mut roots = Vec::new();
        for (output, span) in self.tensors().zip(&self.spans) {
            if span.start < probe.end && probe.start < span.end {
                let weight = |index| if probe.contains(&index) { weights[index] } else { 0. };
                let seed: Vec<f64> = span.clone().map(weight).collect();
                roots.push((output, output.with_stored_numbers(&seed)?));
            }
        }
        let roots = roots.iter().map(|(output, seed)| (*output, seed));
        pull_back(roots, leaves, false)?.iter().map(Tensor::stored_numbers).collect()
    }
}

struct Variable<'a> {
    name: &'a str,
    leaf: &'a Tensor,
    numbers: Vec<f64>,
    /// How far each number moves, in steps, when several move together.
    direction: Vec<f64>,
}

/// A weighted sum of some output numbers.
struct Probe {
    span: Range<usize>,
    /// What backward gives for each variable.
    gradients: Vec<Vec<f64>>,
    /// Dividing by it takes the weight off a probe of a single number.
    scale: f64,
}

/// The slopes of each probe, or why there are none.
type Measurement = Result<Vec<Slopes>, &'static str>;

struct Checker<'a> {
    function: Function<'a>,
    options: GradcheckOptions,
    variables: Vec<Variable<'a>>,
    base: Evaluation,
    /// For each output number; 0 for one that is not finite.
    weights: Vec<f64>,
    probes: Vec<Probe>,
}

impl<'a> Checker<'a> {
    fn new(function: Function<'a>, named: &'a [Named], options: GradcheckOptions) -> Result<Self> {
        let mut generator = Generator::new(options.seed);
        let mut variables = Vec::new();
        for (name, leaf) in named {
            let numbers = leaf.stored_numbers()?;
            let direction = random_weights(numbers.len(), &mut generator)?;
            variables.push(Variable { name, leaf, numbers, direction });
        }

        // Backward sees the inputs as they were given, with their strides and duplicates.
        let given = Evaluation::new(function)?;
        let rows = given.numbers.len();
        let columns: usize = variables.iter().map(|variable| variable.numbers.len()).sum();
        ensure!(
            options.fast || rows.saturating_mul(columns) <= MAX_JACOBIAN,
            Argument,
            "a Jacobian of {rows} x {columns} is too large; use `GradcheckOptions::fast(true)`"
        );
        let mut weights = random_weights(rows, &mut generator)?;
        for (weight, number) in weights.iter_mut().zip(&given.numbers) {
            *weight *= f64::from(number.is_finite());
        }
        let leaves: Vec<&Tensor> = named.iter().map(|(_, leaf)| leaf).collect();
        let width = if options.fast { rows.max(1) } else { 1 };
        let mut probes = Vec::new();
        for span in (0..rows).step_by(width).map(|start| start..start + width) {
            if weights[span.clone()].iter().any(|&weight| weight != 0.) {
                let scale = if width == 1 { weights[span.start] } else { 1. };
                let gradients = given.gradients(&span, &weights, &leaves)?;
                probes.push(Probe { span, gradients, scale });
            }
        }

        for Variable { leaf, numbers, .. } in &variables {
            leaf.set_data(&leaf.with_stored_numbers(numbers)?)?;
        }
        let base = Evaluation::new(function)?;
        let tolerance = options.tolerance.equal_nan(true);
        ensure!(
            base.lines_up_with(&given)?
                && base.numbers.iter().zip(&given.numbers).all(|(&a, &b)| tolerance.accepts(a, b)),
            Check,
            "two runs on equal inputs gave different outputs; the function must keep no state, and \
             not depend on strides or duplicates"
        );
        Ok(Self { function, options, variables, base, weights, probes })
    }

    /// Runs the function with the numbers in `range` moved by `step`.
    fn moved(&self, index: usize, range: &Range<usize>, step: f64) -> Result<Evaluation> {
        let Variable { leaf, numbers, direction, .. } = &self.variables[index];
        let mut numbers = numbers.clone();
        for entry in range.clone() {
            numbers[entry] += if range.len() == 1 { step } else { step * direction[entry] };
        }
        let _restore = Restore::new([*leaf].into_iter());
        leaf.set_data(&leaf.with_stored_numbers(&numbers)?)?;
        Evaluation::new(self.function)
    }

    fn measure(&self, index: usize, range: &Range<usize>, step: f64) -> Result<Measurement> {
        let [left, right] = [self.moved(index, range, -step)?, self.moved(index, range, step)?];
        let base = &self.base.numbers;
        for side in [&left, &right] {
            if !side.lines_up_with(&self.base)? {
                return Ok(Err("the pattern of an output changes"));
            }
            if side.numbers.iter().zip(base).any(|(a, b)| a.is_finite() != b.is_finite()) {
                return Ok(Err("an output is not finite on one side"));
            }
        }
        let slopes = |probe: &Probe| {
            let mut slopes = Slopes { left: 0., right: 0., noise: 0. };
            for row in probe.span.clone().filter(|&row| base[row].is_finite()) {
                let factor = self.weights[row] / probe.scale / step;
                slopes.left += (base[row] - left.numbers[row]) * factor;
                slopes.right += (right.numbers[row] - base[row]) * factor;
                slopes.noise = slopes.noise.max((base[row] * factor * f64::EPSILON).abs());
            }
            slopes
        };
        Ok(Ok(self.probes.iter().map(slopes).collect()))
    }

    fn check_range(&self, index: usize, range: Range<usize>, report: &mut Report) -> Result<()> {
        let Variable { name, leaf, direction, .. } = &self.variables[index];
        if range.len() == 1 {
            match self.check_entry(index, range.start)? {
                None => report.checked += 1,
                Some(reason) => {
                    let coordinates = leaf.coordinates_of(range.start)?;
                    report.kinks.push(Kink { input: name.to_string(), coordinates, reason });
                }
            }
            return Ok(());
        }
        let confirms = |(probe, slopes): (&Probe, &Slopes)| {
            let terms = range.clone().map(|entry| probe.gradients[index][entry] * direction[entry]);
            let derivative = terms.sum::<f64>() / probe.scale;
            // The tolerance of one typical term, or a single wrong one would drown in the sum.
            let allowed = self.options.tolerance.around(derivative / (range.len() as f64).sqrt());
            (derivative - slopes.central()).abs() <= allowed
        };
        let measured = self.measure(index, &range, self.options.eps)?;
        if !self.has_only_non_finite_outputs()
            && measured.is_ok_and(|slopes| self.probes.iter().zip(&slopes).all(confirms))
        {
            report.checked += range.len();
            return Ok(());
        }
        let middle = range.start + range.len() / 2;
        self.check_range(index, range.start..middle, report)?;
        self.check_range(index, middle..range.end, report)
    }

    /// Fails unless forward mode gives each probe the slope that its gradients give.
    fn check_forward_mode(&self) -> Result<()> {
        let run = with_tracing(true, || Evaluation::new(self.function))?;
        for (index, Variable { name, leaf, direction, .. }) in self.variables.iter().enumerate() {
            let tape = Tape::new(&[leaf], &run.tensors().collect::<Vec<_>>());
            let (tangent, mut slopes) = (leaf.with_stored_numbers(direction)?, Vec::<f64>::new());
            for output in no_grad(|| tape.push_forward(&[Some(&tangent)]))? {
                slopes.extend(output.stored_numbers::<f64>()?);
            }
            for probe in &self.probes {
                let rows = probe.span.clone().filter(|&row| self.weights[row] != 0.);
                let forward = rows.map(|row| slopes[row] * self.weights[row]).sum::<f64>();
                let backward = probe.gradients[index].iter().zip(direction).map(|(a, b)| a * b);
                let [forward, backward] = [forward, backward.sum()].map(|it| it / probe.scale + 0.);
                if backward.is_finite() && !self.options.tolerance.accepts(forward, backward) {
                    let (what, roots) = self.subject(probe)?;
                    bail!(
                        Check,
                        "wrong forward derivative along a random direction of {name}\n  \
                         derivative of:      {what}\n  forward mode gives: {forward:.6e}\n  \
                         backward gives:     {backward:.6e}\n  nodes on the path:  {}",
                        path(roots, leaf)
                    );
                }
            }
        }
        Ok(())
    }

    fn has_only_non_finite_outputs(&self) -> bool {
        self.probes.is_empty() && !self.base.numbers.is_empty()
    }

    /// Fails if the gradient of one number is wrong. At a kink, says what kind it is.
    fn check_entry(&self, index: usize, entry: usize) -> Result<Option<&'static str>> {
        let (range, GradcheckOptions { eps, tolerance, .. }) = (entry..entry + 1, self.options);
        if self.has_only_non_finite_outputs() {
            return Ok(Some("no output is finite"));
        }
        let derivative = |probe: &Probe| probe.gradients[index][entry] / probe.scale;
        let coarse = match self.measure(index, &range, eps)? {
            Ok(slopes) => slopes,
            Err(reason) => return Ok(Some(reason)),
        };
        let probes = || self.probes.iter().zip(&coarse);
        if probes().all(|(probe, slopes)| slopes.confirm(derivative(probe), tolerance)) {
            return Ok(None);
        }
        let fine = match self.measure(index, &range, eps / REFINEMENT)? {
            Ok(slopes) => slopes,
            Err(reason) => return Ok(Some(reason)),
        };
        let mut kink = None;
        for ((probe, coarse), fine) in probes().zip(fine) {
            match coarse.judge(fine, derivative(probe), tolerance) {
                Verdict::Right => {}
                Verdict::Kink => kink = Some("the slopes on its two sides disagree"),
                Verdict::Wrong if derivative(probe).is_nan() && self.weights.contains(&0.) => {
                    kink = Some("an output is not finite");
                }
                Verdict::Wrong if self.changes_a_pattern(index, &range)? => {
                    return Ok(Some("the pattern of an intermediate result changes"));
                }
                Verdict::Wrong => {
                    // Adding zero turns a negative zero into a plain one.
                    let numbers = [derivative(probe) + 0., coarse.central() + 0.];
                    bail!(Check, "{}", self.describe(index, entry, probe, numbers)?);
                }
            }
        }
        Ok(kink)
    }

    fn changes_a_pattern(&self, index: usize, range: &Range<usize>) -> Result<bool> {
        let (base, eps) = (self.base.inner_patterns(), self.options.eps);
        Ok(self.moved(index, range, eps)?.inner_patterns() != base
            || self.moved(index, range, -eps)?.inner_patterns() != base)
    }

    /// What messages call `probe`, and the outputs that it sees.
    fn subject(&self, probe: &Probe) -> Result<(String, Vec<&Tensor>)> {
        let (mut what, mut roots) =
            ("a random sum of the outputs".to_owned(), self.base.tensors().collect());
        for ((name, output), span) in self.base.outputs.iter().zip(&self.base.spans) {
            if probe.span.len() == 1 && span.contains(&probe.span.start) {
                let coordinates = output.coordinates_of(probe.span.start - span.start)?;
                (what, roots) = (format!("{name} at {coordinates:?}"), vec![output]);
            }
        }
        Ok((what, roots))
    }

    fn describe(
        &self,
        index: usize,
        entry: usize,
        probe: &Probe,
        [computed, measured]: [f64; 2],
    ) -> Result<String> {
        let Variable { name, leaf, numbers, .. } = &self.variables[index];
        let (what, roots) = self.subject(probe)?;
        Ok(format!(
            "wrong gradient for {name} at {:?}, whose value is {:?}\n  derivative of:      {what}\n  \
             backward gives:     {computed:.6e}\n  finite differences: {measured:.6e}\n  \
             nodes on the path:  {}",
            leaf.coordinates_of(entry)?,
            numbers[entry],
            path(roots, leaf)
        ))
    }
}

/// The nodes through which a gradient gets from `roots` to `leaf`, in the order of backward.
fn path(roots: Vec<&Tensor>, leaf: &Tensor) -> String {
    const SHOWN: usize = 12;
    let nodes: Vec<_> = nodes_below(roots, Node::shown_edges).collect();
    let mut leading: HashSet<u64> = leaf.edge().iter().map(|edge| edge.node.sequence()).collect();
    let mut names = Vec::new();
    for node in nodes.iter().rev() {
        if node.shown_edges().iter().flatten().any(|edge| leading.contains(&edge.node.sequence())) {
            leading.insert(node.sequence());
            names.push(name_and_place(node));
        }
    }
    names.reverse();
    match names.len() {
        0 => return "none; the graph is cut, as by `detach` or `no_grad`".to_owned(),
        1..=SHOWN => {}
        count => drop(names.splice(SHOWN.., [format!("and {} more", count - SHOWN)])),
    }
    names.join("\n                      ")
}
