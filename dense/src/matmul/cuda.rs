//! Dense matrix products, by cuBLAS.

use crate::cuda::tiles::reading;
use crate::cuda::{BLOCK, Launch};
use crate::driver::{Gemm, Gpu, Matrices};
use crate::pointwise::{self, formulas};
use crate::{Array, DType, Result, error};

const SOURCE: &str = concat!(include_str!("../cuda/tiles.cuh"), include_str!("matmul.cu"));

/// The side of a block's tile, as in `tiles.cuh`.
const TILE: usize = 64;

/// Up to this summed size and this many multiply-adds, a product takes about as long as a launch.
/// One with a bias then runs as a single kernel of ours, since cuBLAS needs another to spread that.
const BRIEF: [usize; 2] = [128, 1 << 25];

/// [`Array::matmul`] into the `shape` of the result, where no size is 0.
pub(super) fn matmul(a: &Array, b: &Array, bias: Option<&Array>, shape: &[usize]) -> Result<Array> {
    let (dtype, device, k) = (a.dtype(), a.device(), a.shape()[a.rank() - 1]);
    device.expect_same(b.device())?;
    let (batch, &[m, n]) = shape.split_last_chunk().expect("a matrix");
    let batches: usize = batch.iter().product();
    let mut out = Array::empty(shape, dtype, device)?;
    if let Some(bias) = bias {
        if matches!(dtype, DType::F32 | DType::F64) && k <= BRIEF[0] && out.numel() <= BRIEF[1] / k
        {
            let (columns, bias) = (b.transpose(b.rank() - 2, b.rank() - 1), bias.packed(dtype)?);
            let launch = Launch::new(SOURCE, "biased_matmul").output(&mut out).input(&bias);
            let blocks = batches * m.div_ceil(TILE) * n.div_ceil(TILE);
            // SAFETY: a block writes its own tile.
            unsafe { reading(reading(launch, a), &columns).run(blocks * BLOCK) }?;
            return Ok(out);
        }
        out = pointwise::fill(out, &formulas::IDENTITY, &[bias.into()], dtype)?;
    }
    if !dtype.is_float() {
        let (a, b, total) = (a.contiguous()?, b.contiguous()?, out.numel());
        let launch = Launch::new(SOURCE, "integer_matmul").output(&mut out);
        let launch = launch.input(&a).input(&b).int(total).int(m).int(n).int(k);
        // SAFETY: the operands have these sizes, and a thread writes its own element.
        unsafe { launch.int(bias.is_some().into()).run(total) }?;
        return Ok(out);
    }

    // Read by columns, each matrix is its transpose, so the operands trade places.
    let (_left, left) = by_columns(b.reshape(&[batches, k, n])?)?;
    let (_right, right) = by_columns(a.reshape(&[batches, m, k])?)?;
    let (_, target) = by_columns(out.reshape(&[batches, m, n])?)?;
    let (batches, sizes) = (narrow(batches)?, [narrow(n)?, narrow(m)?, narrow(k)?]);
    let gemm = Gemm { dtype, batches, sizes, a: left, b: right, out: target, adds: bias.is_some() };
    // SAFETY: the matrices describe live arrays, and `out` is new.
    unsafe { Gpu::of(device)?.gemm(&gemm) }?;
    Ok(out)
}

/// The transposes of the `[batches, rows, columns]` in `x`, and the array that holds them: a copy
/// unless its rows or its columns are contiguous.
fn by_columns(x: Array) -> Result<(Array, Matrices)> {
    let (sizes, strides) = (&x.shape()[1..], &x.strides()[1..]);
    let pitch = |along: usize| {
        let pitch = if sizes[1 - along] == 1 { sizes[along] } else { strides[1 - along] };
        ((sizes[along] == 1 || strides[along] == 1) && pitch >= sizes[along]).then_some(pitch)
    };
    let Some(found) = pitch(1).or(pitch(0)) else { return by_columns(x.copy()?) };
    let (address, transposed, step) = (x.address(), pitch(1).is_none(), x.strides()[0] as i64);
    Ok((x, Matrices { address, transposed, pitch: narrow(found)?, step }))
}

fn narrow(size: usize) -> Result<i32> {
    let limit = i32::MAX;
    size.try_into().map_err(|_| error!(OutOfMemory, "cuBLAS takes sizes up to {limit}, got {size}"))
}
