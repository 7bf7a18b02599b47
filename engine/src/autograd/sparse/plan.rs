//! What is found once for a sparse derivative, and the two ways to its values.
//!
//! A sweep over the graph for each colour works with any op and any pattern. Where all ops are
//! gathers, sums and products with known factors, carrying only the nonzeros along does less work.

use std::sync::Arc;

use rushlight_autograd::{is_grad_enabled, with_grad_enabled};
use rushlight_dense::{bail, ensure, shape};
use rushlight_sparse::circuit::{Accumulation, Circuit};
use rushlight_sparse::{Coloring, Products};

use super::Recording;
use super::accumulate::accumulate;
use crate::autograd::forward::Wiring;
use crate::autograd::{Tape, pull_back};
use crate::ops::Parts;
use crate::{DType, Device, ErrorKind, Generator, Layout, Pattern, Result, Tensor};

pub(crate) struct Plan {
    pub(crate) pattern: Pattern,
    pub(super) coloring: Coloring,
    /// Unless the pattern was given: the circuit that it was found from, and the short way to that
    /// one's values.
    found: Option<(Circuit, Option<Accumulation>)>,
}

impl Recording {
    fn tape(&self) -> Tape {
        Tape::new(&[&self.variable], &[&self.output])
    }

    /// The shape of the Jacobian.
    fn shape(&self) -> Result<[usize; 2]> {
        let count = |tensor: &Tensor| shape::count(&tensor.slot().stored_shape()?);
        Ok([count(&self.output)?, count(&self.variable)?])
    }

    /// The pattern of the Jacobian, from one that may hold only one triangle of a symmetric one.
    fn completed(&self, pattern: rushlight_sparse::Pattern) -> Result<rushlight_sparse::Pattern> {
        if self.is_gradient { pattern.symmetrized() } else { Ok(pattern) }
    }

    /// The vector `weights` times the Jacobian, by a backward pass.
    fn transposed_product(&self, weights: &Tensor) -> Result<Tensor> {
        let seed = self.output.slot().holding(weights)?;
        let found = pull_back([(&self.output, &seed)], &[&self.variable], is_grad_enabled())?;
        found[0].numbers()?.flatten_all()
    }
}

impl Plan {
    /// With the pattern that the graph shows.
    pub(crate) fn find(recording: &Recording) -> Result<Self> {
        let tape = recording.tape();
        let Wiring { circuit, .. } = Wiring::new(&tape)?;
        let plan = Self::colored(recording, &tape, circuit.pattern()?)?;
        let accumulation = circuit.accumulation(&plan.pattern.inner, plan.coloring.reads.len())?;
        Ok(Self { found: Some((circuit, accumulation)), ..plan })
    }

    /// With a user's pattern.
    pub(super) fn given(recording: &Recording, pattern: &Pattern) -> Result<Self> {
        let (shape, given) = (recording.shape()?, pattern.shape());
        ensure!(given == shape, Shape, "the pattern must have shape {shape:?}, got {given:?}");
        let rows = pattern.inner.to_device(Device::Cpu)?.coalesce()?.pattern;
        let rows = rows.convert(Layout::Csr, false)?.pattern;
        Self::colored(recording, &recording.tape(), rows)
    }

    fn colored(
        recording: &Recording,
        tape: &Tape,
        rows: rushlight_sparse::Pattern,
    ) -> Result<Self> {
        let products = match (tape.has_forward_mode()?, recording.is_gradient) {
            (false, _) => Products::Transposed,
            (true, false) => Products::Both,
            (true, true) => Products::Symmetric,
        };
        let inner = recording.completed(rows)?;
        let (coloring, device) = (inner.coloring(products)?, recording.variable.device());
        Ok(Self { pattern: Pattern { inner, device }, coloring, found: None })
    }

    /// The Jacobian of `recording`, which has a graph of its own if it `records`.
    pub(crate) fn matrix(&self, recording: &Recording, records: bool) -> Result<Tensor> {
        let (shape, prepared) = (recording.shape()?, self.pattern.shape());
        ensure!(
            prepared == shape,
            Shape,
            "the structure of the closure has changed: its matrix has shape {shape:?}, and was \
             prepared with {prepared:?}"
        );
        with_grad_enabled(records, || {
            let values = self.values(recording)?.to_dtype(recording.variable.dtype())?;
            let values = if records { values } else { values.detach() };
            let matrix = Parts { pattern: self.pattern.inner.clone(), values }.build()?;
            if self.found.is_none() {
                with_grad_enabled(false, || check_complete(&matrix, recording))?;
            }
            Ok(matrix)
        })
    }

    /// [`matrix`](Self::matrix) by an earlier `plan`, and the plan for the next. Unless that one
    /// `is_binding`, a closure that has taken another branch gets a new one.
    pub(crate) fn matrix_by(
        plan: Option<&Arc<Self>>,
        is_binding: bool,
        recording: &Recording,
        records: bool,
    ) -> Result<(Arc<Self>, Tensor)> {
        if let Some(plan) = plan {
            match plan.matrix(recording, records) {
                Err(error) if !is_binding && error.kind() == ErrorKind::Autograd => {}
                matrix => return Ok((plan.clone(), matrix?)),
            }
        }
        let plan = Arc::new(Self::find(recording)?);
        plan.matrix(recording, records).map(|matrix| (plan.clone(), matrix))
    }

    fn values(&self, recording: &Recording) -> Result<Tensor> {
        let tape = recording.tape();
        if let Some((circuit, accumulation)) = &self.found {
            let wiring = Wiring::new(&tape)?;
            if wiring.circuit != *circuit {
                // An op may take another way for other values, and still have its pattern.
                self.check_unchanged(&recording.completed(wiring.circuit.pattern()?)?)?;
            } else if let Some(accumulation) = accumulation {
                let values = accumulate(accumulation, &wiring, &recording.variable)?;
                return values.expand_to(&[self.pattern.entries()]);
            }
        }
        self.sweep(recording, &tape)
    }

    fn check_unchanged(&self, now: &rushlight_sparse::Pattern) -> Result<()> {
        let before = &self.pattern.inner;
        for (these, others, verb) in [(now, before, "gained"), (before, now, "lost")] {
            let at = these.all_coordinates()?;
            let found = others.locate(&at, these.entries())?;
            if let Some(entry) = found.iter().position(|it| it >= others.entries()) {
                let [row, column] = [0, 1].map(|dim| at[dim].ints().at(entry));
                bail!(
                    Autograd,
                    "the structure of the closure has changed since it was prepared: it has {verb} \
                     the entry [{row}, {column}]. Prepare it again, or use `with_pattern` with one \
                     that covers every case"
                );
            }
        }
        Ok(())
    }

    /// The values, by a forward sweep for each colour of columns and a backward one for each of rows.
    fn sweep(&self, recording: &Recording, tape: &Tape) -> Result<Tensor> {
        let Coloring { lines, of_columns, reads, order, .. } = &self.coloring;
        let Recording { variable, output, .. } = recording;
        let (dtype, device) = (variable.dtype(), variable.device());
        let [columns, rows] = lines.each_ref().map(|it| it.export(DType::I32, device));
        let (columns, rows) = (Tensor::constant(columns?), Tensor::constant(rows?));
        let mut found = vec![Tensor::zeros([0], dtype, device)?];
        for (color, read) in reads.iter().enumerate() {
            let product = if color < *of_columns {
                let tangent = variable.slot().holding(&columns.eq(color)?.to_dtype(dtype)?)?;
                tape.push_forward(&[Some(&tangent)])?[0].numbers()?.flatten_all()?
            } else {
                recording.transposed_product(&rows.eq(color)?.to_dtype(output.dtype())?)?
            };
            found.push(product.gather_by(read, 0)?.compute()?);
        }
        Tensor::cat(&found, 0)?.gather_by(order, 0)
    }
}

/// Fails unless a random vector times `matrix` is what a backward pass makes of that vector.
fn check_complete(matrix: &Tensor, recording: &Recording) -> Result<()> {
    let (&[rows, _], false) = (matrix.shape(), matrix.shape().contains(&0)) else { return Ok(()) };
    let (dtype, device) = (recording.output.dtype(), matrix.device());
    let weights = Generator::new(0).scope(|| Tensor::rand([rows], dtype, device))?.add(1)?;
    let expected = recording.transposed_product(&weights)?.to_dtype(DType::F64)?;
    let (matrix, weights) = (matrix.to_dtype(DType::F64)?, weights.to_dtype(DType::F64)?);
    let (product, sizes) = (weights.matmul(&matrix)?, weights.matmul(&matrix.abs()?)?);
    // Terms that cancel in one column leave roundings of the size of the others.
    let epsilon = recording.tape().epsilon();
    let largest = sizes.lt(f64::INFINITY)?.where_cond(&sizes, 0)?.amax_all()?;
    let allowed = sizes.mul(epsilon.sqrt())?.add(largest.mul(8. * epsilon)?)?;
    let is_wrong = product.sub(&expected)?.abs()?.gt(allowed)?;
    match is_wrong.array()?.nonzero_positions()?.to_host()?.iter().next() {
        None => Ok(()),
        Some(column) => bail!(
            Autograd,
            "the given pattern lacks an entry that is not zero here: column {column} does not \
             agree with a backward pass"
        ),
    }
}
