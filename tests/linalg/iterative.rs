//! CG, BiCGSTAB and GMRES.

use rushlight::linalg::{self, IterativeOptions, Preconditioner, System};
use rushlight::{DType, Generator, Layout, Result, Tensor, autograd, sparse};

use super::{CPU, GENERAL, POSITIVE, SIDES, assert_near, laplacian, layouts, residual};
use crate::common::{assert_fails, device, flat, tensor};

#[test]
fn solves_in_every_layout_and_dtype() -> Result<()> {
    for (dtype, bound) in [(DType::F32, 1e-6), (DType::F64, 1e-8)] {
        let b = tensor(SIDES).to_dtype(dtype)?;
        for layout in layouts() {
            let a = tensor(POSITIVE).to_dtype(dtype)?.to_layout(layout)?;
            assert!(residual(&a, &linalg::cg(&a, &b)?, &b)? < bound);
            let a = tensor(GENERAL).to_dtype(dtype)?.to_layout(layout)?;
            assert!(residual(&a, &linalg::bicgstab(&a, &b)?, &b)? < bound);
            assert!(residual(&a, &linalg::gmres(&a, &b)?, &b)? < bound);
            assert!(residual(&a, &System::from_fn(|x| a.matmul(x)).gmres(&b)?, &b)? < 10. * bound);
        }
    }
    Ok(())
}

#[test]
fn each_side_meets_the_tolerance_at_its_own_scale() -> Result<()> {
    let a = laplacian(20, 0.01, device())?;
    let b = Tensor::arange(0, 400, DType::F64, device())?.cos()?;
    let scales = [1e-200, 1e200, 0.];
    let sides = b.unsqueeze(1)?.mul(tensor(scales))?;
    let (options, generator) = (IterativeOptions::new().tolerance(1e-11), Generator::current());
    let drifting = a.add(a.triu(1)?.mul(-0.3)?)?;
    for (a, x) in [
        (&a, linalg::cg_with(&a, &sides, options)?),
        (&drifting, linalg::bicgstab_with(&drifting, &sides, options)?),
        (&drifting, linalg::gmres_with(&drifting, &sides, options)?),
    ] {
        for (side, &scale) in scales[..2].iter().enumerate() {
            assert!(residual(a, &x.select(1, side)?.div(scale)?, &b)? < 1.1e-11);
        }
        assert_eq!(flat(&x.select(1, 2)?), [0.; 400]);
    }
    assert_eq!(Generator::current(), generator);
    Ok(())
}

#[test]
fn the_preconditioner_undoes_a_diagonal() -> Result<()> {
    let diagonal = tensor([1., 10., 100., 1000.]);
    let (a, b) = (sparse::diag(&diagonal, Layout::Csr)?, diagonal.ones_like()?);
    let once = IterativeOptions::new().max_iterations(1);
    for solve in [linalg::cg_with, linalg::bicgstab_with, linalg::gmres_with] {
        assert!(residual(&a, &solve(&a, &b, once)?, &b)? < 1e-15);
        let words = ["did not converge", "after 1 iterations", "residual is", "max_iterations"];
        assert_fails(solve(&a, &b, once.jacobi(false)), &words);
    }
    Ok(())
}

#[test]
fn bicgstab_solves_a_permutation() -> Result<()> {
    let a = tensor([[0., 1.], [1., 0.]]).to_layout(Layout::Csr)?;
    let x = linalg::bicgstab(&a, &tensor([1., 0.]))?;
    approx::assert_abs_diff_eq!(&flat(&x)[..], &[0., 1.][..], epsilon = 1e-8);
    Ok(())
}

#[test]
fn a_good_guess_or_preconditioner_saves_iterations_in_backward_too() -> Result<()> {
    let mesh = laplacian(20, 0.05, CPU)?;
    let (drifting, b) =
        (mesh.add(mesh.triu(1)?.mul(-0.3)?)?, Tensor::arange(0, 400, DType::F64, CPU)?.cos()?);
    let b = b.requires_grad_(true)?;
    type Method = fn(&System, &Tensor) -> Result<Tensor>;
    let methods: [(&Tensor, Method, usize); 3] = [
        (&mesh, |it, b| it.cg(b), 45),
        (&drifting, |it, b| it.bicgstab(b), 12),
        (&drifting, |it, b| it.gmres(b), 20),
    ];
    for (a, solve, few) in methods {
        let (factors, exact) = (linalg::lu_factor(a)?, linalg::solve(a, &b)?);
        let slope = autograd::grad(&[exact.sum_all()?], &[&b])?.remove(0);
        let within = |limit| IterativeOptions::new().max_iterations(limit);
        assert_fails(solve(&System::new(a).options(within(few)), &b), &["did not converge"]);
        assert_near(&solve(&System::new(a).options(within(0)).guess(&exact), &b)?, &exact, 1e-14)?;
        for (preconditioner, limit) in [
            (Preconditioner::ilu(a)?, few),
            (Preconditioner::from_factors(&factors), 1),
            (Preconditioner::from_fn(move |x| factors.solve(x)), 1),
        ] {
            for system in [System::new(a), System::from_fn(|x| a.matmul(x))] {
                let x = solve(&system.options(within(limit)).preconditioner(&preconditioner), &b)?;
                assert_near(&x, &exact, 1e-6)?;
                assert_near(&autograd::grad(&[x.sum_all()?], &[&b])?[0], &slope, 1e-6)?;
            }
        }
    }
    Ok(())
}

#[test]
fn faults_of_a_system_are_named() -> Result<()> {
    let (a, b) = (
        sparse::eye(8, Layout::Csr, DType::F64, device())?.roll(1, 0)?,
        tensor([1., 0., 0., 0., 0., 0., 0., 0.]),
    );
    let every = |restart| linalg::gmres_with(&a, &b, IterativeOptions::new().restart(restart));
    assert!(residual(&a, &every(8)?, &b)? < 1e-15);
    assert_fails(every(7), &["linalg::gmres", "stalled", "restart"]);
    assert_fails(every(0), &["restart"]);
    let (hollow, sides) = (tensor(GENERAL).to_layout(Layout::Csr)?, tensor(SIDES));
    let mended =
        System::new(&hollow).preconditioner(&Preconditioner::ilu(&hollow)?).gmres(&sides)?;
    assert!(residual(&hollow, &mended, &sides)? < 1e-8);
    assert_fails(System::new(&a).guess(&tensor([1.])).gmres(&b), &["guess", "[8]"]);
    assert_fails(System::from_fn(|x| x.sum_all()).cg(&b), &["linalg::cg", "closure", "[8]"]);
    assert_fails(System::from_fn(|x| x.mul(f64::NAN)).gmres(&b), &["did not converge"]);
    let other = Preconditioner::ilu(&tensor(POSITIVE))?;
    assert_fails(System::new(&a).preconditioner(&other).gmres(&b), &["[8, 8]", "[4, 4]"]);
    Ok(())
}

#[test]
fn faults_are_named() -> Result<()> {
    let (b, csr) = (tensor([1., 0.]), |rows: [[f64; 2]; 2]| tensor(rows).to_layout(Layout::Csr));
    assert_fails(linalg::cg(&csr([[1., 2.], [0., 1.]])?, &b), &["not symmetric", "bicgstab"]);
    assert_fails(linalg::cg(&csr([[1., 0.], [0., -1.]])?, &b), &["indefinite", "(1, 1)"]);
    assert_fails(linalg::cg(&csr([[1., 2.], [2., 1.]])?, &b), &["indefinite", "curvature"]);
    assert_fails(linalg::bicgstab(&csr([[1., 1.], [1., 1.]])?, &b), &["did not converge"]);
    assert_fails(linalg::bicgstab(&csr([[f64::NAN, 0.], [0., 1.]])?, &b), &["matrix", "NaN"]);

    let (a, b) = (laplacian(6, 0.01, device())?, Tensor::arange(0, 36, DType::F64, device())?);
    let within = |tolerance| linalg::cg_with(&a, &b, IterativeOptions::new().tolerance(tolerance));
    assert_fails(within(1e-17), &["stalled", "residual is", "tolerance"]);
    assert_fails(within(f64::NAN), &["between 0 and 1"]);
    Ok(())
}
