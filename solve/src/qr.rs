//! Sparse QR, for least squares.
//!
//! The matrix stands on a multiple of the identity, the *damping*, which may be zero. So its
//! structure always has full rank. faer's steps are called one by one, as its wrapper hides `R`.

use std::sync::Arc;

use faer::dyn_stack::{MemStack, StackReq};
use faer::perm::PermRef;
use faer::sparse::linalg::cholesky::supernodal::SupernodalLltRef;
use faer::sparse::linalg::qr::supernodal::{self, SupernodalQrRef, SymbolicSupernodalQr};
use faer::sparse::linalg::{colamd, qr};
use faer::{Conj, MatMut, Par};

use crate::{Failure, Matrix, Result, Structure, collected, filled, out_of_memory, scratch};

/// The order of the columns and the shape of the factors. Clones share them.
#[derive(Clone)]
pub struct QrAnalysis(Arc<Symbolic>);

struct Symbolic {
    shape: [usize; 2],
    transposed: Structure,
    /// The column of each step, and the step of each column.
    order: [Vec<usize>; 2],
    supernodes: SymbolicSupernodalQr<usize>,
}

/// The factors of a damped matrix with independent columns.
pub struct Qr {
    symbolic: Arc<Symbolic>,
    indices: [Vec<usize>; 4],
    /// `Rᵀ`, the reflections, and their factors.
    values: [Vec<f64>; 3],
}

impl QrAnalysis {
    /// For a matrix with some columns, from the row and the column of each entry.
    pub fn new(shape: [usize; 2], rows: &[usize], columns: &[usize]) -> Result<Self> {
        let (height, width) = (shape[0] + shape[1], shape[1]);
        let damped = |list: &[usize], first: usize| {
            let at = |entry: usize| {
                list.get(entry).copied().unwrap_or_else(|| first + entry - list.len())
            };
            collected((0..list.len() + width).map(at))
        };
        let (rows, columns) = (damped(rows, shape[0])?, damped(columns, 0)?);
        let structure = Structure::new([height, width], &rows, &columns)?;
        let transposed = Structure::new([width, height], &columns, &rows)?;
        let (a, a_transposed) = ((*structure.columns).as_ref(), (*transposed.columns).as_ref());

        let mut memory = scratch(StackReq::any_of(&[
            colamd::order_scratch::<usize>(height, width, rows.len()),
            qr::col_etree_scratch::<usize>(height, width),
            qr::postorder_scratch::<usize>(width),
            qr::column_counts_aat_scratch::<usize>(width, height),
            supernodal::factorize_supernodal_symbolic_qr_scratch::<usize>(height, width),
        ]))?;
        let stack = MemStack::new(&mut memory);
        let list = || filled(0, width);
        let [mut order, mut steps, mut parents, mut post, mut counts] =
            [list()?, list()?, list()?, list()?, list()?];
        colamd::order(&mut order, &mut steps, a, Default::default(), stack)
            .map_err(out_of_memory)?;
        let moved = Some(PermRef::new_checked(&order, &steps, width));
        let tree = qr::col_etree(a, moved, &mut parents, stack);
        qr::postorder(&mut post, tree, stack);
        let mut firsts = filled(0, height)?;
        qr::column_counts_ata(&mut counts, &mut firsts, a_transposed, moved, tree, &post, stack);
        let params = Default::default();
        let supernodes = supernodal::factorize_supernodal_symbolic_qr(
            a, moved, firsts, tree, &counts, stack, params,
        )
        .map_err(out_of_memory)?;
        Ok(Self(Arc::new(Symbolic { shape, transposed, order: [order, steps], supernodes })))
    }

    /// About the memory that it takes. faer does not tell.
    pub fn bytes(&self) -> usize {
        3 * self.0.transposed.bytes()
    }

    /// The factors for finite `values`. A column counts as dependent if less than the share `noise`
    /// of its length is new.
    pub fn factorize(&self, values: &[f64], damping: f64, noise: f64) -> Result<Qr> {
        let Symbolic { shape: [_, width], transposed, order: [order, steps], supernodes } =
            &*self.0;
        let damped = (0..values.len() + width).map(|at| values.get(at).copied().unwrap_or(damping));
        let matrix = Matrix::new(transposed.clone(), &collected(damped)?)?;

        let reflections = supernodes.householder();
        let rows = reflections.len_householder_row_idx();
        let list = || filled(0, rows + reflections.n_supernodes());
        let mut indices = [filled(0, rows)?, list()?, list()?, list()?];
        let mut values = [
            filled(0., supernodes.R_adjoint().len_val())?,
            filled(0., reflections.len_householder_val())?,
            filled(0., reflections.len_tau_val())?,
        ];
        let ([rows, blocks, heights, widths], [r, vectors, factors]) = (&mut indices, &mut values);
        let (par, params) = (Par::Seq, Default::default());
        let need = supernodal::factorize_supernodal_numeric_qr_scratch::<usize, f64>;
        supernodal::factorize_supernodal_numeric_qr(
            rows,
            blocks,
            heights,
            widths,
            r,
            vectors,
            factors,
            matrix.view(),
            Some(PermRef::new_checked(order, steps, *width)),
            supernodes,
            par,
            MemStack::new(&mut scratch(need(supernodes, par, params))?),
            params,
        );

        let mut lengths = filled(0f64, *width)?;
        matrix.for_each(true, |_, column, value| lengths[column] = lengths[column].hypot(value));
        let lower = SupernodalLltRef::new(supernodes.R_adjoint(), r);
        for node in (0..supernodes.R_adjoint().n_supernodes()).map(|index| lower.supernode(index)) {
            let is_new =
                |at| node.val()[(at, at)].abs() > noise * lengths[order[node.start() + at]];
            if !(0..node.val().ncols()).all(is_new) {
                return Err(Failure::RankDeficient);
            }
        }
        Ok(Qr { symbolic: self.0.clone(), indices, values })
    }
}

impl Qr {
    /// Writes the `x` of least `|a x - b|` for each `b`. In both, the vectors lie one after another.
    pub fn fit(&self, sides: &[f64], solutions: &mut [f64]) -> Result<()> {
        let Symbolic { shape: [height, width], order: [_, steps], supernodes, .. } =
            &*self.symbolic;
        let (count, tall) = (solutions.len() / width, height + width);
        let mut x = filled(0., tall * count)?;
        for (side, x) in x.chunks_mut(tall).enumerate() {
            x[..*height].copy_from_slice(&sides[side * height..][..*height]);
        }
        let ([rows, blocks, heights, widths], [r, vectors, factors]) =
            (&self.indices, &self.values);
        // SAFETY: faer filled these lists for this structure, and they have not changed since.
        let qr = unsafe {
            SupernodalQrRef::new_unchecked(
                supernodes, rows, blocks, heights, widths, r, vectors, factors,
            )
        };
        let mut memory = scratch(supernodes.solve_in_place_scratch::<f64>(count, Par::Seq))?;
        let out = MatMut::from_column_major_slice_mut(&mut x, tall, count);
        qr.solve_in_place_with_conj(Conj::No, out, Par::Seq, MemStack::new(&mut memory));
        for (solution, x) in solutions.chunks_mut(*width).zip(x.chunks(tall)) {
            solution.iter_mut().zip(steps).for_each(|(value, &step)| *value = x[step]);
        }
        Ok(())
    }

    /// Solves in place with the Gram matrix `aᵀ a`, which is `Rᵀ R`.
    pub fn solve_gram(&self, sides: &mut [f64]) -> Result<()> {
        let Symbolic { shape: [_, width], order: [order, steps], supernodes, .. } = &*self.symbolic;
        let (count, shape) = (sides.len() / width, supernodes.R_adjoint());
        let moved = |from: &[f64], order: &[usize], to: &mut [f64]| {
            for (to, from) in to.chunks_mut(*width).zip(from.chunks(*width)) {
                to.iter_mut().zip(order).for_each(|(to, &at)| *to = from[at]);
            }
        };
        let mut x = filled(0., sides.len())?;
        moved(sides, order, &mut x);
        let mut memory = scratch(shape.solve_in_place_scratch::<f64>(count, Par::Seq))?;
        let out = MatMut::from_column_major_slice_mut(&mut x, *width, count);
        let lower = SupernodalLltRef::new(shape, &self.values[0]);
        lower.solve_in_place_with_conj(Conj::No, out, Par::Seq, MemStack::new(&mut memory));
        moved(&x, steps, sides);
        Ok(())
    }
}
