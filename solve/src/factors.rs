//! LU and Cholesky factorisations, each in a symbolic half and a numeric one.

use std::sync::Arc;

use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::sparse::linalg::LuError;
use faer::sparse::linalg::cholesky::{LltRef, SymbolicCholesky, factorize_symbolic_cholesky};
use faer::sparse::linalg::lu::{LuRef, NumericLu, SymbolicLu, factorize_symbolic_lu};
use faer::{Conj, MatMut, Par, Side};

use crate::{Failure, Matrix, Structure, filled};

/// A matrix counts as singular once rounding its entries could change a right-hand side by this
/// share. A smaller one would refuse hard systems that still give a few digits.
const SINGULAR_NOISE: f64 = 0.01;

/// The solves spent on a matrix before it is called singular. Most pass with the first.
const PROBES: usize = 4;

/// The ordering and the shape of the factors, which follow from a [`Structure`] alone.
#[derive(Clone)]
pub struct Analysis(Symbolic);

#[derive(Clone)]
enum Symbolic {
    Lu(Arc<SymbolicLu<usize>>),
    Cholesky(Arc<SymbolicCholesky<usize>>),
}

/// The factors of a matrix.
pub struct Factors(Numeric);

enum Numeric {
    Lu(Arc<SymbolicLu<usize>>, Box<NumericLu<usize, f64>>),
    Cholesky(Arc<SymbolicCholesky<usize>>, Vec<f64>),
}

impl Analysis {
    /// For LU with partial pivoting.
    pub fn lu(structure: &Structure) -> Result<Self, Failure> {
        let symbolic = factorize_symbolic_lu((*structure.0).as_ref(), Default::default());
        Ok(Self(Symbolic::Lu(Arc::new(symbolic.map_err(out_of_memory)?))))
    }

    /// For Cholesky's method, which reads the lower triangle.
    pub fn cholesky(structure: &Structure) -> Result<Self, Failure> {
        let (structure, ordering) = ((*structure.0).as_ref(), Default::default());
        let symbolic =
            factorize_symbolic_cholesky(structure, Side::Lower, ordering, Default::default());
        Ok(Self(Symbolic::Cholesky(Arc::new(symbolic.map_err(out_of_memory)?))))
    }

    /// About the memory that it takes for this `structure`. faer does not tell.
    pub fn bytes(structure: &Structure) -> usize {
        2 * structure.bytes()
    }

    /// The factors of a matrix of finite values with the analysed structure.
    pub fn factorize(&self, matrix: &Matrix) -> Result<Factors, Failure> {
        let factors = Factors(match &self.0 {
            Symbolic::Lu(symbolic) => Numeric::Lu(symbolic.clone(), lu(symbolic, matrix)?.into()),
            Symbolic::Cholesky(symbolic) => {
                Numeric::Cholesky(symbolic.clone(), cholesky(symbolic, matrix)?)
            }
        });
        factors.check_regular(matrix)?;
        Ok(factors)
    }
}

fn lu(symbolic: &SymbolicLu<usize>, matrix: &Matrix) -> Result<NumericLu<usize, f64>, Failure> {
    let mut numeric = NumericLu::new();
    let mut memory =
        scratch(symbolic.factorize_numeric_lu_scratch::<f64>(Par::Seq, Default::default()))?;
    let stack = MemStack::new(&mut memory);
    let done = symbolic.factorize_numeric_lu(
        &mut numeric,
        matrix.view(),
        Par::Seq,
        stack,
        Default::default(),
    );
    match done {
        Ok(_) => Ok(numeric),
        Err(LuError::SymbolicSingular { .. }) => Err(Failure::Singular),
        Err(LuError::Generic(_)) => Err(Failure::OutOfMemory),
    }
}

fn cholesky(symbolic: &SymbolicCholesky<usize>, matrix: &Matrix) -> Result<Vec<f64>, Failure> {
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
    Ok(values)
}

impl Factors {
    /// Solves in place with the matrix or its transpose. The right-hand sides lie one after another.
    pub fn solve(&self, transposed: bool, sides: &mut [f64]) -> Result<(), Failure> {
        let size = match &self.0 {
            Numeric::Lu(symbolic, _) => symbolic.nrows(),
            Numeric::Cholesky(symbolic, _) => symbolic.nrows(),
        };
        if sides.is_empty() {
            return Ok(());
        }
        let count = sides.len() / size;
        let sides = MatMut::from_column_major_slice_mut(sides, size, count);
        match &self.0 {
            Numeric::Lu(symbolic, numeric) => {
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
                let mut memory = scratch(symbolic.solve_in_place_scratch::<f64>(count, Par::Seq))?;
                let (llt, stack) = (LltRef::new(symbolic, values), MemStack::new(&mut memory));
                llt.solve_in_place_with_conj(Conj::No, sides, Par::Seq, stack);
            }
        }
        Ok(())
    }

    /// faer divides by any pivot, and rounding seldom leaves one at exactly zero. So this solves
    /// for an irregular right-hand side, which a singular matrix can only reach by huge terms that
    /// cancel.
    ///
    /// Bad scaling is not singularity: each row is measured in its own units, and a probe that
    /// fails gives the next one the units of the unknowns.
    fn check_regular(&self, matrix: &Matrix) -> Result<(), Failure> {
        let mut units = filled(1., matrix.size())?;
        for _ in 0..PROBES {
            let mut side = matrix.magnitudes_times(&units)?;
            for (row, value) in side.iter_mut().enumerate() {
                // Roots obey no linear rule that a matrix's rows could share.
                *value *= 0.25 + (1000. * (row as f64 + 2.).sqrt()).fract();
            }
            let mut x = filled(0., side.len())?;
            x.copy_from_slice(&side);
            self.solve(false, &mut x)?;
            let mut rows = matrix.magnitudes_times(&x)?.into_iter().zip(side);
            let is_quiet = rows.all(|(terms, side)| terms * f64::EPSILON < SINGULAR_NOISE * side);
            if is_quiet && x.iter().all(|x| x.is_finite()) {
                return Ok(());
            }
            units.iter_mut().zip(x).for_each(|(unit, x)| *unit += x.abs());
        }
        Err(Failure::Singular)
    }
}

fn scratch(need: StackReq) -> Result<MemBuffer, Failure> {
    MemBuffer::try_new(need).map_err(out_of_memory)
}

fn out_of_memory<Cause>(_: Cause) -> Failure {
    Failure::OutOfMemory
}
