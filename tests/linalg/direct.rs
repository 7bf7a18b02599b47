//! LU, Cholesky and substitution.

use rushlight::linalg::{self, Factorization, LstsqOptions, SolveOptions, TriangularOptions};
use rushlight::{DType, Generator, Layout, Result, Tensor, autograd, io, sparse};

use super::{
    CPU, GENERAL, POSITIVE, SIDES, assert_near, laplacian, layouts, numbers, residual,
    second_difference,
};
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
    let solvers = [
        linalg::solve,
        cholesky,
        linalg::cg,
        linalg::bicgstab,
        linalg::gmres,
        linalg::lstsq,
        |a: &Tensor, b: &Tensor| linalg::solve_triangular(a, b, true),
    ];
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
        assert_fails(linalg::logdet(a), &["linalg::logdet", "singular"]);
        if a.size(0)? < 100 {
            assert_fails(linalg::solve(&a.to_dense()?, &b), &["singular", "allow_singular"]);
            assert_fails(linalg::inv(&a.to_dense()?), &["linalg::inv", "singular"]);
        }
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

#[test]
fn a_long_beam_is_not_singular() -> Result<()> {
    let size = 5000;
    let l = second_difference(size, CPU)?;
    let (beam, load) = (l.matmul(&l)?, ones(size).div((size as f64 + 1.).powi(4))?);
    for x in [linalg::solve(&beam, &load)?, cholesky(&beam, &load)?] {
        approx::assert_relative_eq!(x.amax_all()?.item::<f64>()?, 5. / 384., max_relative = 1e-6);
    }
    Ok(())
}

#[test]
fn inverse_iteration_runs_up_to_the_eigenvalue() -> Result<()> {
    let (size, angle) = (200, std::f64::consts::PI / 201.);
    let (l, value) = (second_difference(size, CPU)?, 4. * (angle / 2.).sin().powi(2));
    let mode = Tensor::arange(1, size + 1, DType::F64, CPU)?.mul(angle)?.sin()?.normalize(2., 0)?;
    for (gap, allow) in [(1e-10, false), (1e-14, false), (0., true)] {
        for layout in [Layout::Csr, Layout::Strided] {
            let shifted = sparse::set_diag(&l, 2. - (value + gap))?.to_layout(layout)?;
            let factors =
                Factorization::new_with(&shifted, SolveOptions::new().allow_singular(allow))?;
            let x = factors.solve(&factors.solve(&ones(size))?)?.normalize(2., 0)?;
            assert_near(&x.abs()?, &mode, 1e-9)?;
        }
    }
    Ok(())
}

#[test]
fn a_kernel_matrix_with_a_tiny_jitter_is_not_singular() -> Result<()> {
    for (size, width) in [(50, 1.), (300, 0.3), (600, 0.1)] {
        let points = Tensor::linspace(0., 1., size, DType::F64, CPU)?;
        let kernel = points.unsqueeze(1)?.sub(&points)?.div(width)?.square()?.mul(-0.5)?.exp()?;
        let (a, b) = (kernel.add(Tensor::eye(size, DType::F64, CPU)?.mul(1e-12)?)?, points.sin()?);
        for a in [a.to_layout(Layout::Csr)?, a] {
            for x in [linalg::solve(&a, &b)?, cholesky(&a, &b)?] {
                assert!(residual(&a, &x, &b)? < 1e-10);
            }
        }
    }
    Ok(())
}

#[test]
fn a_factorization_takes_new_values_and_new_entries() -> Result<()> {
    let (a, b) = (laplacian(9, 0.1, CPU)?, ones(81));
    for first in [linalg::lu_factor(&a)?, linalg::cholesky_factor(&a)?] {
        for other in [laplacian(9, 3., CPU)?, a.matmul(&a)?, a.to_dense()?] {
            assert!(residual(&other, &first.refactor(&other)?.solve(&b)?, &b)? < 1e-11);
        }
    }
    Ok(())
}

/// Each has a pattern or values that lead to another kind of factors.
fn hard_matrices() -> Result<Vec<Tensor>> {
    let (mesh, order) =
        (laplacian(14, 0., CPU)?, Generator::new(1).scope(|| Tensor::randperm(196, CPU))?);
    let drifting = sparse::set_diag(&mesh, 7.)?.add(mesh.triu(1)?.mul(-0.6)?)?;
    let hollow = sparse::set_diag(&mesh, 1e-9)?;
    Ok(vec![laplacian(14, -2.7, CPU)?, drifting.index_select(0, &order)?, drifting, hollow])
}

#[test]
fn sparse_and_dense_factors_agree() -> Result<()> {
    for a in hard_matrices()? {
        let (dense, a) = (a.to_dense()?, a.requires_grad_(true)?);
        let b = numbers(&[196, 3], 0)?.to_device(CPU)?;
        let lu = linalg::lu_factor(&a)?;
        for b in [b.select(1, 0)?, b] {
            assert!(residual(&a, &lu.solve(&b)?, &b)? < 1e-12);
            assert!(residual(&a.t()?, &lu.solve_transposed(&b)?, &b)? < 1e-12);
        }
        let ((sign, log), expected) = (linalg::slogdet(&a)?, linalg::slogdet(&dense)?);
        assert_eq!(sign, expected.0);
        assert_near(&log, &expected.1, 1e-11)?;
        let inverse = linalg::inv(&dense)?.t()?.sparse_mask(&a)?;
        assert_near(&autograd::grad(&[log], &[&a])?[0], &inverse, 1e-8)?;
    }
    Ok(())
}

#[test]
fn a_log_determinant_and_its_gradient_stay_sparse() -> Result<()> {
    let size = 200_000;
    let l = second_difference(size, CPU)?.requires_grad_(true)?;
    let log = linalg::logdet(&l)?;
    approx::assert_relative_eq!(log.item::<f64>()?, (size as f64 + 1.).ln(), max_relative = 1e-6);
    let rising = Tensor::arange(1, size + 1, DType::F64, CPU)?;
    let expected = rising.mul(rising.flip(0)?)?.div(size as f64 + 1.)?;
    assert_near(&autograd::grad(&[log], &[&l])?[0].diagonal(0)?, &expected, 1e-5)
}

#[test]
fn least_squares_keep_their_digits_and_name_a_low_rank() -> Result<()> {
    // Its normal equations would be singular to working precision.
    let powers = Tensor::arange(0, 13, DType::F64, CPU)?;
    let vandermonde =
        Tensor::linspace(0.01, 1., 60, DType::F64, CPU)?.unsqueeze(1)?.pow(&powers)?;
    let twins = Tensor::cat(&[&vandermonde.narrow(1, 0, 4)?; 2], 1)?;
    let hollow = vandermonde.narrow(1, 0, 4)?.pad([0, 1], 0)?;
    for layout in [Layout::Csr, Layout::Strided] {
        let a = vandermonde.to_layout(layout)?;
        assert_near(&linalg::lstsq(&a, &a.matmul(&ones(13))?)?, &ones(13), 1e-5)?;
        for low in [&twins, &hollow, &twins.t()?, &twins.zeros_like()?] {
            let (a, b) = (low.to_layout(layout)?, ones(low.size(0)?));
            assert_fails(linalg::lstsq(&a, &b), &["linalg::lstsq", "full rank", "damping"]);
            let x = linalg::lstsq_with(&a, &b, LstsqOptions::new().damping(0.5))?;
            assert_near(&a.t()?.matmul(&b.sub(a.matmul(&x)?)?)?, &x.mul(0.25)?, 1e-11)?;
        }
    }
    let mesh = laplacian(30, 0.1, CPU)?;
    let (tall, b) =
        (Tensor::cat(&[&mesh, &mesh.triu(0)?], 0)?, numbers(&[1800, 2], 0)?.to_device(CPU)?);
    let slope = tall.t()?.matmul(&b.sub(tall.matmul(&linalg::lstsq(&tall, &b)?)?)?)?;
    assert_near(&slope, &slope.zeros_like()?, 1e-11)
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

#[test]
fn least_squares_are_the_same_in_any_unit() -> Result<()> {
    for (shape, layout) in
        [([5, 3], Layout::Strided), ([3, 5], Layout::Strided), ([3, 5], Layout::Csr)]
    {
        let a = numbers(&shape, 1)?.to_layout(layout)?.requires_grad_(true)?;
        let b = numbers(&shape[..1], 2)?;
        let outcome = |unit: f64| {
            let x = linalg::lstsq(&a.mul(unit)?, &b.mul(unit)?)?;
            autograd::grad(&[x.sum_all()?], &[&a]).map(|mut all| [x, all.remove(0)])
        };
        for unit in [1e-200, 1e200] {
            for (got, expected) in outcome(unit)?.iter().zip(&outcome(1.)?) {
                assert_near(got, expected, 1e-10)?;
            }
        }
    }
    Ok(())
}
