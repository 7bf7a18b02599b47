//! Solves, factorisations and spectra.

mod batches;
mod dense;
mod direct;
mod eigsh;
mod gradients;
mod iterative;
mod recorded;

use rushlight::{DType, Device, Layout, Result, Tensor, sparse};

/// Direct methods run here whatever the device, so most of their tests do.
const CPU: Device = Device::Cpu;

/// Not symmetric, and with a zero on the diagonal, so that LU has to pivot.
const GENERAL: [[f64; 4]; 4] =
    [[0., 2., 0., 1.], [3., 1., 0., 0.], [0., -1., 4., 0.], [1., 0., 2., 5.]];

const POSITIVE: [[f64; 4]; 4] =
    [[4., -1., 0., 1.], [-1., 3., 0., 0.], [0., 0., 2., -1.], [1., 0., -1., 5.]];

const SIDES: [[f64; 2]; 4] = [[1., 0.], [2., -3.], [3., 0.5], [-4., 1.]];

fn layouts() -> impl Iterator<Item = Layout> {
    crate::common::LAYOUTS.into_iter().chain([Layout::Strided])
}

/// `|b - a @ x| / |b|`
fn residual(a: &Tensor, x: &Tensor, b: &Tensor) -> Result<f64> {
    let norm = |x: &Tensor| x.to_dtype(DType::F64)?.square()?.sum_all()?.sqrt()?.item::<f64>();
    Ok(norm(&b.sub(a.matmul(x)?)?)? / norm(b)?)
}

/// The singular Laplacian of a square grid with uneven weights, plus `shift` on the diagonal.
fn laplacian(side: i64, shift: f64, device: Device) -> Result<Tensor> {
    let steps = |at| [(at % side + 1 < side).then_some([at, at + 1]), Some([at, at + side])];
    let edges = (0..side * side).flat_map(steps).flatten().filter(|[_, to]| *to < side * side);
    let edges: Vec<_> = edges.collect();
    let weights: Vec<_> = (0..edges.len()).map(|edge| 1.5 + (edge as f64).sin()).collect();
    let (indices, weights) = (Tensor::new(edges, device)?.t()?, Tensor::new(weights, device)?);
    let half = Tensor::sparse_coo(&indices, &weights, [side * side; 2])?;
    let links = half.add(half.t()?)?;
    sparse::diag(&links.sum(1)?.add(shift)?, Layout::Csr)?.sub(links)
}

/// Irregular numbers between -1 and 1, which `record.py` has too.
fn numbers(shape: &[usize], seed: usize) -> Result<Tensor> {
    let number = |at: usize| (0.37 * ((at + 1) * (at + 1 + seed)) as f64).sin();
    Tensor::from_vec(
        (0..shape.iter().product()).map(number).collect(),
        shape,
        crate::common::device(),
    )
}

fn flipped(a: &Tensor) -> Result<Tensor> {
    a.transpose(-1, -2)
}

/// tridiag(-1, 2, -1)
fn second_difference(size: usize, device: Device) -> Result<Tensor> {
    let [side, middle] = [-1., 2.].map(|value| Tensor::new(value, device).unwrap());
    sparse::diags(&[&side, &middle, &side], &[-1, 0, 1], [size, size], Layout::Csr)
}

#[track_caller]
fn assert_near(got: &Tensor, expected: &Tensor, tolerance: f64) -> Result<()> {
    let [got, expected] = [got, expected].map(|x| x.detach().to_dense());
    let tolerance = rushlight::check::Tolerance::new(tolerance, tolerance);
    rushlight::check::assert_close_with(&got?, &expected?, tolerance).unwrap();
    Ok(())
}
