//! Sparse LU and Cholesky factorisations, each in a symbolic half and a numeric one.

use std::sync::{Arc, OnceLock};

use faer::dyn_stack::MemStack;
use faer::sparse::linalg::LuError;
use faer::sparse::linalg::cholesky::supernodal::SupernodalLltRef;
use faer::sparse::linalg::cholesky::{
    LltRef, SymbolicCholesky, SymbolicCholeskyRaw, factorize_symbolic_cholesky,
};
use faer::sparse::linalg::lu::{LuRef, NumericLu, SymbolicLu, factorize_symbolic_lu};
use faer::{Conj, MatMut, Par, Side};

use crate::condition::{Condition, System, condition};
use crate::supernodal::Tree;
use crate::vector::solve_cholesky;
use crate::{
    Failure, Matrix, Result, Structure, Supernodal, collected, filled, largest, out_of_memory,
    scratch,
};

/// The largest multiplier of an LU that pivots within supernodes. A larger limit would keep its
/// small fill for more matrices, and lose more digits before refinement.
const GROWTH_LIMIT: f64 = 1e5;

/// The largest multiplier with which its solutions need no refinement.
const HARMLESS_GROWTH: f64 = 10.;

/// The most steps of refinement. Each must halve the error, and most gain several digits.
const REFINEMENTS: usize = 10;

/// The orderings and the shapes of the factors, which follow from a [`Structure`] alone. Each is
/// found when first needed. Clones share them.
#[derive(Clone)]
pub struct Analysis(Arc<Symbolic>);

struct Symbolic {
    structure: Structure,
    suits_supernodes: OnceLock<bool>,
    tree: OnceLock<Arc<Tree>>,
    lu: OnceLock<Arc<SymbolicLu<usize>>>,
    cholesky: OnceLock<Arc<SymbolicCholesky<usize>>>,
}

/// The factors of a matrix.
pub struct Factors {
    numeric: Numeric,
    matrix: Matrix,
    refines: bool,
}

enum Numeric {
    Empty,
    Supernodal(Supernodal),
    Lu(Arc<SymbolicLu<usize>>, Box<NumericLu<usize, f64>>),
    Cholesky(Arc<SymbolicCholesky<usize>>, Vec<f64>),
}

fn once<T>(cell: &OnceLock<Arc<T>>, make: impl FnOnce() -> Result<T>) -> Result<&Arc<T>> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| Arc::new(value))),
    }
}

impl Analysis {
    /// For the matrices of `structure`.
    pub fn new(structure: Structure) -> Self {
        let (suits_supernodes, tree, lu, cholesky) = Default::default();
        Self(Arc::new(Symbolic { structure, suits_supernodes, tree, lu, cholesky }))
    }

    /// What is analysed.
    pub fn structure(&self) -> &Structure {
        &self.0.structure
    }

    /// About the memory that it comes to take. faer does not tell.
    pub fn bytes(&self) -> usize {
        3 * self.structure().bytes()
    }

    /// About the multiplications of a Cholesky factorisation of a matrix with rows.
    pub fn cholesky_work(&self) -> Result<f64> {
        let squared = |height: usize| (height as f64).powi(2);
        Ok(match self.symbolic_cholesky()?.raw() {
            SymbolicCholeskyRaw::Simplicial(columns) => {
                columns.col_ptr().windows(2).map(|ends| squared(ends[1] - ends[0])).sum()
            }
            SymbolicCholeskyRaw::Supernodal(nodes) => {
                let heights = |index: usize| {
                    let below = nodes.supernode(index).pattern().len();
                    below..below + nodes.supernode_end()[index] - nodes.supernode_begin()[index]
                };
                (0..nodes.n_supernodes()).flat_map(heights).map(squared).sum()
            }
        })
    }

    fn symbolic_cholesky(&self) -> Result<&Arc<SymbolicCholesky<usize>>> {
        once(&self.0.cholesky, || {
            let (structure, ordering) = ((*self.structure().columns).as_ref(), Default::default());
            factorize_symbolic_cholesky(structure, Side::Lower, ordering, Default::default())
                .map_err(out_of_memory)
        })
    }

    fn tree(&self) -> Result<&Arc<Tree>> {
        once(&self.0.tree, || Tree::new(self.structure(), None))
    }

    /// Whether nearly all of the diagonal is stored, and most entries have a mirror image.
    fn suits_supernodes(&self) -> bool {
        *self.0.suits_supernodes.get_or_init(|| {
            let (structure, mut diagonal, mut mirrored) = (self.structure(), 0, 0);
            for (row, column) in structure.positions() {
                diagonal += usize::from(row == column);
                let mirrors = || structure.columns.row_idx_of_col_raw(row).binary_search(&column);
                mirrored += 2 * usize::from(row < column && mirrors().is_ok());
            }
            10 * diagonal >= 9 * structure.size()
                && 2 * mirrored > structure.sources.len() - diagonal
        })
    }

    /// The LU factors of a matrix of finite values with the analysed structure.
    pub fn lu(&self, matrix: &Matrix, allow_singular: bool) -> Result<Factors> {
        Factors::new(self.numeric_lu(matrix)?, matrix, allow_singular)
    }

    /// The Cholesky factor of such a matrix, from its lower triangle.
    pub fn cholesky(&self, matrix: &Matrix, allow_singular: bool) -> Result<Factors> {
        let symbolic = self.symbolic_cholesky()?;
        let mut values = filled(0., symbolic.len_val())?;
        let mut memory =
            scratch(symbolic.factorize_numeric_llt_scratch::<f64>(Par::Seq, Default::default()))?;
        let (stack, no_regularization) = (MemStack::new(&mut memory), Default::default());
        let done = symbolic.factorize_numeric_llt(
            &mut values,
            matrix.view(),
            Side::Lower,
            no_regularization,
            Par::Seq,
            stack,
            Default::default(),
        );
        done.map_err(|_| Failure::Indefinite)?;
        Factors::new(Numeric::Cholesky(symbolic.clone(), values), matrix, allow_singular)
    }

    /// LU factors of a regular matrix with rows, in the form that gives determinants.
    pub fn supernodal(&self, matrix: &Matrix) -> Result<Supernodal> {
        let mut numeric = self.lu(matrix, false)?.numeric;
        if matches!(&numeric, Numeric::Supernodal(it) if it.growth > HARMLESS_GROWTH.powi(3)) {
            numeric = self.pivoted_lu(matrix)?;
        }
        let tree = match numeric {
            Numeric::Supernodal(factors) => return Ok(factors),
            // In the order that partial pivoting found, the diagonal gives good pivots.
            Numeric::Lu(symbolic, numeric) => {
                let lu = LuRef::new_unchecked(&symbolic, &numeric);
                let steps = [lu.row_perm(), lu.col_perm()].map(|order| order.arrays().1);
                Tree::new(self.structure(), Some(steps))?
            }
            Numeric::Empty | Numeric::Cholesky(..) => unreachable!("an LU of some rows"),
        };
        Supernodal::new(&Arc::new(tree), matrix, f64::MAX)?.ok_or(Failure::Singular)
    }

    fn numeric_lu(&self, matrix: &Matrix) -> Result<Numeric> {
        if matrix.size() == 0 {
            return Ok(Numeric::Empty);
        }
        if self.suits_supernodes()
            && let Some(factors) = Supernodal::new(self.tree()?, matrix, GROWTH_LIMIT)?
        {
            return Ok(Numeric::Supernodal(factors));
        }
        self.pivoted_lu(matrix)
    }

    fn pivoted_lu(&self, matrix: &Matrix) -> Result<Numeric> {
        let symbolic = once(&self.0.lu, || {
            factorize_symbolic_lu((*self.structure().columns).as_ref(), Default::default())
                .map_err(out_of_memory)
        })?;
        let (mut numeric, params) = (Box::new(NumericLu::new()), Default::default());
        let mut memory = scratch(symbolic.factorize_numeric_lu_scratch::<f64>(Par::Seq, params))?;
        let stack = MemStack::new(&mut memory);
        match symbolic.factorize_numeric_lu(&mut numeric, matrix.view(), Par::Seq, stack, params) {
            Ok(_) => Ok(Numeric::Lu(symbolic.clone(), numeric)),
            Err(LuError::SymbolicSingular { .. }) => Err(Failure::Singular),
            Err(LuError::Generic(_)) => Err(Failure::OutOfMemory),
        }
    }
}

impl Factors {
    fn new(numeric: Numeric, matrix: &Matrix, allow_singular: bool) -> Result<Self> {
        let has_grown = matches!(&numeric, Numeric::Supernodal(it) if it.growth > HARMLESS_GROWTH);
        let factors = Self { numeric, matrix: matrix.clone(), refines: has_grown };
        match condition(&factors)? {
            Condition::Good => Ok(factors),
            Condition::Ill => Ok(Self { refines: true, ..factors }),
            Condition::Singular if allow_singular => Ok(factors),
            Condition::Singular => Err(Failure::Singular),
        }
    }

    /// Solves in place with the matrix or its transpose. The right-hand sides lie one after another.
    pub fn solve(&self, transposed: bool, sides: &mut [f64]) -> Result<()> {
        if !self.refines {
            return self.solve_roughly(transposed, sides);
        }
        let given = collected(sides.iter().copied())?;
        self.solve_roughly(transposed, sides)?;
        for (x, side) in sides.chunks_mut(self.size()).zip(given.chunks(self.size())) {
            let mut error = largest(x);
            for _ in 0..REFINEMENTS {
                let mut step = self.matrix.residual(transposed, side, x)?;
                self.solve_roughly(transposed, &mut step)?;
                let rate = largest(&step) / error;
                if rate.is_nan() || rate > 0.5 {
                    break;
                }
                error *= rate;
                x.iter_mut().zip(step).for_each(|(x, step)| *x += step);
                if error * rate <= f64::EPSILON * largest(x) {
                    break;
                }
            }
        }
        Ok(())
    }

    /// [`solve`](Self::solve) without refinement: the exact solution for a matrix nearby.
    pub(crate) fn solve_roughly(&self, transposed: bool, sides: &mut [f64]) -> Result<()> {
        if sides.is_empty() {
            return Ok(());
        }
        let (size, count) = (self.size(), sides.len() / self.size());
        match &self.numeric {
            Numeric::Empty => {}
            Numeric::Supernodal(factors) if count == 1 => {
                factors.solve_vector(transposed, sides)?
            }
            Numeric::Supernodal(factors) => factors.solve(transposed, sides)?,
            Numeric::Lu(symbolic, numeric) => {
                let sides = MatMut::from_column_major_slice_mut(sides, size, count);
                // faer needs the same room in both directions.
                let mut memory = scratch(symbolic.solve_in_place_scratch::<f64>(count, Par::Seq))?;
                let (lu, stack) =
                    (LuRef::new_unchecked(symbolic, numeric), MemStack::new(&mut memory));
                match transposed {
                    true => lu.solve_transpose_in_place_with_conj(Conj::No, sides, Par::Seq, stack),
                    false => lu.solve_in_place_with_conj(Conj::No, sides, Par::Seq, stack),
                }
            }
            Numeric::Cholesky(symbolic, values) => {
                if let (1, SymbolicCholeskyRaw::Supernodal(nodes), Some(order)) =
                    (count, symbolic.raw(), symbolic.perm())
                {
                    return solve_cholesky(SupernodalLltRef::new(nodes, values), order, sides);
                }
                let sides = MatMut::from_column_major_slice_mut(sides, size, count);
                let mut memory = scratch(symbolic.solve_in_place_scratch::<f64>(count, Par::Seq))?;
                let (llt, stack) = (LltRef::new(symbolic, values), MemStack::new(&mut memory));
                llt.solve_in_place_with_conj(Conj::No, sides, Par::Seq, stack);
            }
        }
        Ok(())
    }
}

impl System for Factors {
    fn size(&self) -> usize {
        self.matrix.size()
    }

    fn add_magnitudes(&self, transposed: bool, x: &[f64], sums: &mut [f64]) {
        self.matrix
            .for_each(transposed, |row, column, value| sums[row] += (value * x[column]).abs());
    }

    fn solve_one(&self, transposed: bool, side: &mut [f64]) -> Result<()> {
        self.solve_roughly(transposed, side)
    }
}
