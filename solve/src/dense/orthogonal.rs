//! QR, symmetric eigenvalues and singular values.

use faer::diag::DiagMut;
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect,
};
use faer::linalg::qr::no_pivoting::factor::{
    qr_in_place, qr_in_place_scratch, recommended_block_size,
};
use faer::linalg::svd::{ComputeSvdVectors, svd as decompose, svd_scratch};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Conj, MatMut, Par};

use super::{
    LARGE, Workspace, columns_mut, numbers, rows, rows_mut, set_identity, stack, symmetrize,
};
use crate::{Failure, Result, largest};

pub(super) fn qr(workspace: &mut Workspace, a: &[f64], q: &mut [f64], r: &mut [f64]) -> Result<()> {
    let shape @ [height, width] = workspace.shape;
    let least = height.min(width);
    if least == 0 {
        return Ok(());
    }
    let block = recommended_block_size::<f64>(height, width);
    let numbers = numbers(&mut workspace.numbers, a.len() + q.len() + block * least)?;
    let (copy, rest) = numbers.split_at_mut(a.len());
    let (basis, factors) = rest.split_at_mut(q.len());
    let (mut copy, unit) = scaled_copy(a, copy, shape);
    let (mut basis, mut factors) =
        (columns_mut(basis, [height, least]), columns_mut(factors, [block, least]));
    let (par, params) = (Par::Seq, Default::default());
    let stack = stack(&mut workspace.memory, || {
        qr_in_place_scratch::<f64>(height, width, block, par, params)
            .or(reflect_scratch::<f64>(height, block, least))
    })?;
    factors.fill(0.);
    qr_in_place(copy.rb_mut(), factors.rb_mut(), par, stack, params);
    for (row, values) in r.chunks_mut(width).enumerate() {
        values[..row].fill(0.);
        (row..width).for_each(|column| values[column] = copy[(row, column)] * unit);
    }
    set_identity(basis.rb_mut());
    reflect(copy.rb().subcols(0, least), factors.rb(), Conj::No, basis.rb_mut(), par, stack);
    rows_mut(q, [height, least]).copy_from(basis.rb());
    Ok(())
}

pub(super) fn eigh(
    workspace: &mut Workspace,
    a: &[f64],
    values: &mut [f64],
    vectors: Option<&mut [f64]>,
) -> Result<()> {
    let shape @ [size, _] = workspace.shape;
    if size == 0 {
        return Ok(());
    }
    let (copy, found) = numbers(&mut workspace.numbers, 2 * a.len())?.split_at_mut(a.len());
    symmetrize(a, copy, size)?;
    let unit = rescale(copy);
    let (copy, mut found) = (columns_mut(copy, shape), columns_mut(found, shape));
    let (par, params, wanted) = (Par::Seq, Default::default(), vectors.is_some());
    let compute = if wanted { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
    let stack = stack(&mut workspace.memory, || {
        self_adjoint_evd_scratch::<f64>(size, compute, par, params)
    })?;
    let (diagonal, out) = (DiagMut::from_slice_mut(values), wanted.then(|| found.rb_mut()));
    self_adjoint_evd(copy.rb(), diagonal, out, par, stack, params)
        .map_err(|_| Failure::NotConverged)?;
    values.iter_mut().for_each(|value| *value *= unit);
    if let Some(vectors) = vectors {
        (0..size).for_each(|column| _ = orient(found.rb_mut(), column));
        rows_mut(vectors, shape).copy_from(found.rb());
    }
    Ok(())
}

pub(super) fn svd(
    workspace: &mut Workspace,
    a: &[f64],
    values: &mut [f64],
    vectors: Option<[&mut [f64]; 2]>,
    full: bool,
) -> Result<()> {
    let (shape @ [height, width], least) = (workspace.shape, values.len());
    let (compute, counts) = match (&vectors, full) {
        (None, _) => (ComputeSvdVectors::No, [0, 0]),
        (Some(_), false) => (ComputeSvdVectors::Thin, [least, least]),
        (Some(_), true) => (ComputeSvdVectors::Full, shape),
    };
    let (copy, left) =
        numbers(&mut workspace.numbers, a.len() + height * counts[0])?.split_at_mut(a.len());
    let ((copy, unit), mut left) =
        (scaled_copy(a, copy, shape), columns_mut(left, [height, counts[0]]));
    let (u, mut right) = vectors.map(|[u, vt]| (u, columns_mut(vt, [width, counts[1]]))).unzip();
    if least > 0 {
        let (par, params) = (Par::Seq, Default::default());
        let stack = stack(&mut workspace.memory, || {
            svd_scratch::<f64>(height, width, compute, compute, par, params)
        })?;
        let (diagonal, left) =
            (DiagMut::from_slice_mut(values), u.is_some().then(|| left.rb_mut()));
        decompose(copy.rb(), diagonal, left, right.rb_mut(), par, stack, params)
            .map_err(|_| Failure::NotConverged)?;
    } else if let Some(right) = right.rb_mut() {
        [left.rb_mut(), right].into_iter().for_each(set_identity);
    }
    values.iter_mut().for_each(|value| *value *= unit);
    if let Some((u, mut right)) = u.zip(right) {
        for column in (0..least).filter(|&column| orient(left.rb_mut(), column)) {
            negate(right.rb_mut(), column);
        }
        rows_mut(u, [height, counts[0]]).copy_from(left.rb());
    }
    Ok(())
}

/// `a` in columns, and the unit that it is in.
fn scaled_copy<'a>(a: &[f64], copy: &'a mut [f64], shape: [usize; 2]) -> (MatMut<'a, f64>, f64) {
    columns_mut(copy, shape).copy_from(rows(a, shape));
    let unit = rescale(copy);
    (columns_mut(copy, shape), unit)
}

/// Divides by a power of two that keeps the squares in range, and returns it.
fn rescale(values: &mut [f64]) -> f64 {
    let exponent = largest(values).to_bits() & f64::INFINITY.to_bits();
    let unit = f64::from_bits(exponent).max(f64::MIN_POSITIVE);
    values.iter_mut().for_each(|value| *value *= 1. / unit);
    unit
}

/// Makes the first [`LARGE`] element of a column positive. Returns whether that flipped it.
fn orient(vectors: MatMut<f64>, column: usize) -> bool {
    let elements = || vectors.rb().col(column).iter();
    let large = LARGE * elements().fold(0., |most: f64, value| most.max(value.abs()));
    let flips = elements().find(|value| value.abs() > large).is_some_and(|&value| value < 0.);
    if flips {
        negate(vectors, column);
    }
    flips
}

fn negate(vectors: MatMut<f64>, column: usize) {
    vectors.col_mut(column).iter_mut().for_each(|value| *value = -*value);
}
