//! Each solver takes a GPU's operands, and gives the CPU's solution and gradients there.

use rushlight::linalg::{self, EigshOptions, IterativeOptions, Preconditioner, System};
use rushlight::{DType, Device, Layout, Result, Tensor};

use super::compare::{assert_near, gradient, whole};

type Solver = fn(&Tensor, &Tensor) -> Result<Tensor>;

const POSITIVE: [[f64; 4]; 4] =
    [[4., -1., 0., 1.], [-1., 3., 0., 0.], [0., 0., 2., -1.], [1., 0., -1., 5.]];

/// `solve` sees a symmetric matrix. Its `F64` results are compared as `precision`.
fn check(layouts: &[Layout], precision: DType, solve: Solver) -> Result<()> {
    let (matrix, b) = (Tensor::new(POSITIVE, Device::Cpu)?, whole(&[4, 2], DType::F64));
    for &layout in layouts {
        assert_near([&matrix.to_layout(layout)?, &b], |[a, b]| {
            let x = |a: &Tensor, b: &Tensor| solve(&a.add(a.t()?)?, b);
            let all = [x(&a, &b)?, gradient(&a, |a| x(a, &b))?, gradient(&b, |b| x(&a, b))?];
            let all = all.iter().map(|it| it.detach().to_dense()?.flatten_all());
            Tensor::cat(&all.collect::<Result<Vec<_>>>()?, 0)?.to_dtype(precision)
        });
    }
    Ok(())
}

#[test]
fn direct_solvers() -> Result<()> {
    let solvers: [Solver; 7] = [
        linalg::solve,
        |a, b| linalg::lu_factor(a)?.refactor(&a.triu(0)?)?.solve_transposed(b),
        |a, b| linalg::cholesky_factor(a)?.solve(b),
        |a, b| linalg::solve_triangular(a, b, true),
        |a, b| linalg::lstsq(&a.narrow(1, 0, 3)?, b),
        |a, b| linalg::lstsq(&a.narrow(0, 0, 3)?, &b.narrow(0, 0, 3)?),
        |a, b| b.mul(linalg::logdet(a)?),
    ];
    let layouts = [Layout::Strided, Layout::Coo, Layout::Csr, Layout::Bsc([2, 2])];
    solvers.into_iter().try_for_each(|solve| check(&layouts, DType::F64, solve))
}

#[test]
fn iterative_solvers() -> Result<()> {
    fn system(a: &Tensor) -> System<'_> {
        System::new(a).options(IterativeOptions::new().tolerance(1e-12))
    }
    let solvers: [Solver; 5] = [
        |a, b| system(a).cg(b),
        |a, b| system(a).preconditioner(&Preconditioner::ilu(a)?).bicgstab(b),
        |a, b| system(a).guess(b).gmres(b),
        |a, b| linalg::eigsh(a, 2)?.1.square()?.mul(b),
        |a, b| linalg::eigsh_with(a, 2, EigshOptions::new().shift(5.))?.0.mul(b),
    ];
    solvers.into_iter().try_for_each(|solve| check(&[Layout::Csr], DType::F32, solve))
}
