//! Compares a kernel with its definition in plain ops.

use rushlight::autograd::{self, BackwardOptions};
use rushlight::check::assert_close;
use rushlight::{DType, Device, Generator, Result, Tensor};
use rushlight_dense::simd::Level;

use crate::common::device;

type Op<'a> = &'a (dyn Fn(&[Tensor]) -> Result<Tensor> + Sync);

/// The result of `op` in `dtype`, and each input's gradient under uneven weights.
fn outcome(inputs: &[Tensor], op: Op<'_>, dtype: DType, create_graph: bool) -> Result<Vec<Tensor>> {
    let leaves = inputs.iter().map(|x| x.to_dtype(dtype)?.requires_grad_(true));
    let leaves = leaves.collect::<Result<Vec<_>>>()?;
    let result = op(&leaves)?;
    let weights =
        Generator::new(1).scope(|| Tensor::randn(result.shape(), DType::F64, device()))?;
    let loss = result.mul(weights.to_dtype(dtype)?)?.sum_all()?;
    let options = BackwardOptions::new().create_graph(create_graph);
    let all = [result].into_iter().chain(autograd::grad_with(&[loss], &leaves, options)?);
    all.map(|x| x.detach().to_dtype(DType::F64)).collect()
}

/// Fails unless results and gradients agree: in a recorded pass, and in both precisions at each
/// SIMD level.
pub(super) fn agree(
    inputs: &[Tensor],
    kernel: impl Fn(&[Tensor]) -> Result<Tensor> + Sync,
    definition: impl Fn(&[Tensor]) -> Result<Tensor> + Sync,
) -> Result<()> {
    let expected = outcome(inputs, &definition, DType::F64, false)?;
    let check = |dtype, create_graph| {
        let actual = outcome(inputs, &kernel, dtype, create_graph)?;
        actual.iter().zip(&expected).try_for_each(|(actual, expected)| {
            // The rounding of a sum goes by the size of its terms, which others show better.
            let size = expected.abs()?.amax_all()?.clamp_min(1)?;
            assert_close(
                &actual.div(&size)?.to_dtype(dtype)?,
                &expected.div(&size)?.to_dtype(dtype)?,
            )
        })
    };
    check(DType::F64, true)?;
    let levels = if device() == Device::Cpu { Level::available() } else { vec![Level::current()] };
    levels.into_iter().try_for_each(|level| {
        level.scope(|| check(DType::F64, false).and_then(|()| check(DType::F32, false)))
    })
}

/// Fails unless results and gradients have the same bits on one thread as on five.
pub(super) fn assert_repeats(
    inputs: &[Tensor],
    kernel: impl Fn(&[Tensor]) -> Result<Tensor> + Sync,
) -> Result<()> {
    let [one, five] = [1, 5].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| outcome(inputs, &kernel, DType::F32, false))
    });
    assert!(one? == five?);
    Ok(())
}
