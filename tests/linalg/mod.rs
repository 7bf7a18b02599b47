//! Sparse solves.

mod direct;
mod gradients;
mod iterative;

use rushlight::{DType, Device, Layout, Result, Tensor, sparse};

/// Direct solves run nowhere else.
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
