//! Factorisations of batches of dense matrices, each in row-major order.

mod orthogonal;
mod square;

use faer::dyn_stack::{MemBuffer, MemStack, StackReq};

pub use crate::blocks::Triangle;
use crate::{Failure, Result, filled, largest, scratch};

/// The share of a matrix's largest element by which an element may differ from its mirror image.
/// Products in `f32` and finite differences stay below it; a missing triangle does not.
pub const ASYMMETRY: f64 = 1e-4;

/// An eigenvector's first element above this share of its largest is made positive, so that it keeps
/// its sign when the matrix changes a little. It is irregular, as simple ratios are common.
pub const LARGE: f64 = 0.437;

/// What to compute for each matrix, as `inputs -> outputs`.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the variants explain their fields")]
pub enum Kernel {
    /// `a -> factors, swaps`
    Lu { allow_singular: bool },
    /// `factors, swaps, b -> x`, where `b` has `sides` columns.
    SolveLu { sides: usize, transposed: bool },
    /// `a, b -> x`, by substitution.
    Substitute { sides: usize, triangle: Triangle, transposed: bool },
    /// `a -> inverse`
    Inverse,
    /// `a -> determinant, its sign, the logarithm of its magnitude`
    Determinant,
    /// `a -> l`, of the symmetric part.
    Cholesky { allow_singular: bool },
    /// `a -> q, r`, reduced.
    Qr,
    /// `a -> rising values, vectors`, of the symmetric part.
    Eigh { vectors: bool },
    /// `a -> falling values, u, vᵀ`
    Svd { vectors: bool, full: bool },
}

impl Kernel {
    /// The shapes of the outputs for a matrix of `[rows, columns]`.
    pub fn outputs(self, [rows, columns]: [usize; 2]) -> Vec<Vec<usize>> {
        let (square, least) = (vec![rows, rows], rows.min(columns));
        match self {
            Self::Lu { .. } => vec![square, vec![rows]],
            Self::SolveLu { sides, .. } | Self::Substitute { sides, .. } => vec![vec![rows, sides]],
            Self::Inverse | Self::Cholesky { .. } => vec![square],
            Self::Determinant => vec![vec![]; 3],
            Self::Qr => vec![vec![rows, least], vec![least, columns]],
            Self::Eigh { vectors: false } | Self::Svd { vectors: false, .. } => vec![vec![least]],
            Self::Eigh { .. } => vec![vec![rows], square],
            Self::Svd { full: true, .. } => vec![vec![least], square, vec![columns, columns]],
            Self::Svd { .. } => vec![vec![least], vec![rows, least], vec![least, columns]],
        }
    }

    /// Runs on `count` matrices of `shape`. Inputs and outputs that it does not have are empty. A
    /// failure comes with the number of its matrix.
    pub fn run(
        self,
        shape: [usize; 2],
        count: usize,
        inputs: [&[f64]; 3],
        mut outputs: [&mut [f64]; 3],
    ) -> Result<(), (usize, Failure)> {
        let input_lens = inputs.map(|input| input.len() / count);
        let output_lens = outputs.each_ref().map(|output| output.len() / count);
        let swaps = filled(0, shape[0].min(shape[1])).map_err(|failure| (0, failure))?;
        let mut workspace = Workspace { shape, swaps, numbers: Vec::new(), memory: None };
        (0..count).try_for_each(|index| {
            let inputs =
                [0, 1, 2].map(|at| &inputs[at][index * input_lens[at]..][..input_lens[at]]);
            let outputs = [0, 1, 2].map(|at| {
                outputs[at].split_off_mut(..output_lens[at]).expect("a part for each matrix")
            });
            self.run_one(&mut workspace, inputs, outputs).map_err(|failure| (index, failure))
        })
    }

    fn run_one(
        self,
        workspace: &mut Workspace,
        inputs: [&[f64]; 3],
        outputs: [&mut [f64]; 3],
    ) -> Result<()> {
        let ([a, second, third], [out, more, last]) = (inputs, outputs);
        let is_solve = matches!(self, Self::SolveLu { .. } | Self::Substitute { .. });
        if !is_solve && !largest(a).is_finite() {
            return Err(Failure::NotFinite);
        }
        match self {
            Self::Lu { allow_singular } => {
                square::factorize(workspace, a, out, allow_singular)?;
                more.iter_mut().zip(&workspace.swaps).for_each(|(out, &swap)| *out = swap as f64);
            }
            Self::SolveLu { sides, transposed } => {
                workspace.swaps.iter_mut().zip(second).for_each(|(swap, &it)| *swap = it as usize);
                out.copy_from_slice(third);
                square::solve(workspace, a, transposed, out, sides);
            }
            Self::Substitute { sides, triangle, transposed } => {
                out.copy_from_slice(second);
                let size = workspace.shape[0];
                triangle.solve(rows(a, [size, size]), transposed, rows_mut(out, [size, sides]));
            }
            Self::Inverse => square::invert(workspace, a, out)?,
            Self::Determinant => [out[0], more[0], last[0]] = square::determinant(workspace, a)?,
            Self::Cholesky { allow_singular } => {
                square::cholesky(workspace, a, out, allow_singular)?
            }
            Self::Qr => orthogonal::qr(workspace, a, out, more)?,
            Self::Eigh { vectors } => orthogonal::eigh(workspace, a, out, vectors.then_some(more))?,
            Self::Svd { vectors, full } => {
                orthogonal::svd(workspace, a, out, vectors.then_some([more, last]), full)?;
            }
        }
        Ok(())
    }
}

/// The memory that the matrices of a batch use in turn.
struct Workspace {
    shape: [usize; 2],
    swaps: Vec<usize>,
    numbers: Vec<f64>,
    memory: Option<MemBuffer>,
}

/// `len` numbers of a workspace.
fn numbers(numbers: &mut Vec<f64>, len: usize) -> Result<&mut [f64]> {
    if numbers.len() != len {
        *numbers = filled(0., len)?;
    }
    Ok(numbers)
}

/// The scratch of a workspace. All its matrices `need` the same.
fn stack(memory: &mut Option<MemBuffer>, need: impl FnOnce() -> StackReq) -> Result<&mut MemStack> {
    match memory {
        Some(memory) => Ok(MemStack::new(memory)),
        None => Ok(MemStack::new(memory.insert(scratch(need())?))),
    }
}

fn rows(values: &[f64], [rows, columns]: [usize; 2]) -> faer::MatRef<'_, f64> {
    faer::MatRef::from_row_major_slice(values, rows, columns)
}

fn rows_mut(values: &mut [f64], [rows, columns]: [usize; 2]) -> faer::MatMut<'_, f64> {
    faer::MatMut::from_row_major_slice_mut(values, rows, columns)
}

fn columns_mut(values: &mut [f64], [rows, columns]: [usize; 2]) -> faer::MatMut<'_, f64> {
    faer::MatMut::from_column_major_slice_mut(values, rows, columns)
}

fn set_identity(mut matrix: faer::MatMut<f64>) {
    matrix.fill(0.);
    (0..matrix.nrows().min(matrix.ncols())).for_each(|at| matrix[(at, at)] = 1.);
}

/// Writes `(a + aᵀ) / 2`, unless `a` is far from that.
fn symmetrize(a: &[f64], out: &mut [f64], size: usize) -> Result<()> {
    const TILE: usize = 16;
    let (allowed, mut is_near) = (ASYMMETRY * largest(a), true);
    for top in (0..size).step_by(TILE) {
        for left in (0..=top).step_by(TILE) {
            for row in top..size.min(top + TILE) {
                for column in left..(row + 1).min(left + TILE) {
                    let (here, there) = (row * size + column, column * size + row);
                    let gap = a[there] - a[here];
                    is_near &= gap.abs() <= allowed;
                    (out[here], out[there]) = (a[here] + gap / 2., a[here] + gap / 2.);
                }
            }
        }
    }
    if is_near { Ok(()) } else { Err(Failure::NotSymmetric) }
}
