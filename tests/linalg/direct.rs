//! LU, Cholesky and substitution.

use rushlight::linalg::{self, SolveOptions, TriangularOptions};
use rushlight::{DType, Layout, Result, Tensor, io, sparse};

use super::{CPU, GENERAL, POSITIVE, SIDES, laplacian, layouts, residual};
use crate::common::{assert_fails, data_file, flat};

fn cholesky(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    linalg::solve_with(a, b, SolveOptions::new().cholesky(true))
}

fn csr<const N: usize>(rows: [[f64; N]; N]) -> Tensor {
    Tensor::new(rows, CPU).unwrap().to_layout(Layout::Csr).unwrap()
}

fn ones(len: usize) -> Tensor {
    Tensor::ones([len], DType::F64, CPU).unwrap()
}

#[test]
fn solves_in_every_layout_and_dtype() -> Result<()> {
    for (dtype, bound) in [(DType::F32, 1e-6), (DType::F64, 1e-15)] {
        let many = Tensor::new(SIDES, CPU)?.to_dtype(dtype)?;
        for layout in layouts() {
            let matrix = |rows| csr(rows).to_dtype(dtype)?.to_layout(layout);
            let (general, positive) = (matrix(GENERAL)?, matrix(POSITIVE)?);
            for b in [&many, &many.select(1, 0)?] {
                let x = linalg::solve(&general, b)?;
                assert_eq!((x.shape(), x.dtype()), (b.shape(), dtype));
                assert!(residual(&general, &x, b)? < bound);
                assert!(residual(&positive, &cholesky(&positive, b)?, b)? < bound);
                let x = linalg::lu_factor(&general)?.solve_transposed(b)?;
                assert!(residual(&general.t()?, &x, b)? < bound);
            }
        }
    }
    Ok(())
}

#[test]
fn a_large_system_gives_the_same_bits_on_any_number_of_threads() -> Result<()> {
    let solve = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| -> Result<_> {
            let (a, b) = (laplacian(120, 0.01, CPU)?, ones(120 * 120));
            let solutions = [linalg::solve(&a, &b)?, cholesky(&a, &b)?];
            for x in &solutions {
                assert!(residual(&a, x, &b)? < 1e-11);
            }
            Ok(solutions.each_ref().map(flat))
        })
    };
    assert!(solve(1)? == solve(3)?);
    Ok(())
}

#[test]
fn empty_systems_have_empty_solutions() -> Result<()> {
    let none = sparse::zeros([0, 0], Layout::Csr, DType::F64, CPU)?;
    let solvers =
        [linalg::solve, cholesky, linalg::cg, linalg::bicgstab, |a: &Tensor, b: &Tensor| {
            linalg::solve_triangular(a, b, true)
        }];
    for solve in solvers {
        assert_eq!(solve(&none, &ones(0))?.shape(), [0]);
        assert_eq!(
            solve(&csr(POSITIVE), &Tensor::zeros([4, 0], DType::F64, CPU)?)?.shape(),
            [4, 0]
        );
    }
    Ok(())
}

#[test]
fn triangular_solves_read_one_triangle() -> Result<()> {
    let b = Tensor::new(SIDES, CPU)?;
    let dense = Tensor::new(GENERAL, CPU)?.add(Tensor::new(POSITIVE, CPU)?)?;
    for layout in layouts() {
        for case in 0..8 {
            let [upper, transpose, unit] = [1, 2, 4].map(|bit| case & bit != 0);
            let options = TriangularOptions::new().transpose(transpose).unitriangular(unit);
            let x = linalg::solve_triangular_with(&dense.to_layout(layout)?, &b, upper, options)?;
            let triangle = if upper { dense.triu(0)? } else { dense.tril(0)? };
            let diagonal = Tensor::eye(4, DType::Bool, CPU)?;
            let triangle = if unit { diagonal.where_cond(1., triangle)? } else { triangle };
            let triangle = if transpose { triangle.t()? } else { triangle };
            assert!(residual(&triangle, &x, &b)? < 1e-15, "{layout}, case {case}");
        }
    }
    Ok(())
}

#[test]
fn a_unit_diagonal_need_not_be_stored() -> Result<()> {
    let strict = csr([[0.; 4], [2., 0., 0., 0.], [0., 3., 0., 0.], [0., 4., 0., 0.]]);
    let options = TriangularOptions::new().transpose(true);
    for (lower, unit) in [(&strict, true), (&sparse::set_diag(&strict, 1.)?, false)] {
        let x = linalg::solve_triangular_with(lower, &ones(4), false, options.unitriangular(unit))?;
        assert_eq!(flat(&x), [13., -6., 1., 1.]);
    }
    assert_fails(linalg::solve_triangular(&strict, &ones(4), false), &["singular", "(0, 0)"]);
    Ok(())
}

#[test]
fn a_singular_matrix_is_an_error() -> Result<()> {
    let singular = [
        csr([[0.; 2]; 2]),
        csr([[1., 2.], [0., 0.]]),
        csr([[1., 0.], [2., 0.]]),
        csr([[1., 2.], [2., 4.]]),
        csr([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]]),
        csr(GENERAL).mul(0.)?,
        laplacian(3, 0., CPU)?,
        laplacian(120, 0., CPU)?,
    ];
    for a in &singular {
        // Even with a right-hand side that has solutions.
        let b = a.matmul(&ones(a.shape()[0]))?;
        assert_fails(linalg::solve(a, &b), &["linalg::solve", "singular"]);
    }
    for a in &singular[5..] {
        assert_fails(linalg::cholesky_factor(a), &["singular"]);
    }
    Ok(())
}

#[test]
fn bad_scaling_is_not_singularity() -> Result<()> {
    let scales = Tensor::new([1e-20, 1., 1e30, 1e5], CPU)?;
    let a = csr(POSITIVE).mul(scales.unsqueeze(1)?)?;
    let x = linalg::solve(&a, &a.matmul(&ones(4))?)?;
    approx::assert_relative_eq!(&flat(&x)[..], &[1.; 4][..], max_relative = 1e-12);

    for a in [csr(POSITIVE).mul(&scales)?, a.mul(&scales)?] {
        let x = linalg::solve(&a, &a.matmul(&ones(4).div(&scales)?)?)?.mul(&scales)?;
        approx::assert_relative_eq!(&flat(&x)[..], &[1.; 4][..], max_relative = 1e-12);
    }
    Ok(())
}

#[test]
fn other_faults_are_named() -> Result<()> {
    let (a, b) = (csr(GENERAL), ones(4));
    assert_fails(linalg::solve(&a.narrow(1, 0, 3)?, &b), &["square", "[4, 3]"]);
    assert_fails(linalg::solve(&a, &ones(3)), &["[4]", "[3]"]);
    assert_fails(linalg::solve(&a, &a), &["dense", "to_dense"]);
    assert_fails(linalg::solve(&a, &b.to_dtype(DType::F32)?), &["f64", "f32"]);
    assert_fails(linalg::lu_factor(&a.to_dtype(DType::I64)?), &["f32 or f64"]);
    assert_fails(linalg::solve(&a.mul(f64::NAN)?, &b), &["matrix", "NaN"]);
    assert_fails(linalg::solve(&a, &b.div(0.)?), &["right-hand side", "infinity"]);
    assert_fails(linalg::solve(&a.mul(1e-200)?, &b.mul(1e200)?), &["overflows f64"]);
    assert_fails(cholesky(&a, &b), &["not symmetric", "row 0"]);
    assert_fails(cholesky(&csr([[1., 2.], [2., 1.]]), &ones(2)), &["indefinite", "LU"]);
    Ok(())
}

#[cfg(feature = "cuda")]
#[test]
fn a_direct_solve_on_a_gpu_points_to_the_iterative_ones() -> Result<()> {
    let gpu = rushlight::Device::Cuda(0);
    let (a, b) = (csr(POSITIVE).to_device(gpu)?, ones(4).to_device(gpu)?);
    assert_fails(linalg::solve(&a, &b), &["linalg::cg", "linalg::bicgstab"]);
    assert_fails(linalg::solve_triangular(&a, &b, true), &["linalg::cg"]);
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_DATA"]
fn residuals_are_within_ten_times_those_of_scipy() -> Result<()> {
    for line in include_str!("residuals.tsv").lines() {
        let [name, side, scipy] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let a = io::load(data_file(&format!("matrices/{name}.mtx.gz")), CPU)?;
        let b = ones(a.shape()[0]);
        let b = if side == "ones" { b } else { a.matmul(&b)? };
        let mut solutions = vec![linalg::solve(&a, &b)?];
        if matches!(name, "bcsstk28" | "bodyy6") {
            solutions.push(cholesky(&a, &b)?);
        }
        for x in &solutions {
            let ours = residual(&a, x, &b)?;
            println!("{line}\t{ours:.2e}");
            assert!(ours <= 10. * scipy.parse::<f64>().unwrap(), "{line}: {ours:e}");
        }
    }
    Ok(())
}
