//! Kernels on buffers too small for the cache, which have their exact size. `scripts/memcheck` sees
//! any step past them.

use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Device, Layout, Result, Tensor};
use rushlight_dense::simd::Level;

use crate::common::flat;

/// Their sums are exact in any order.
fn integers(shape: &[usize], dtype: DType) -> Result<Tensor> {
    Tensor::randint(1, 5, shape, Device::Cpu)?.to_dtype(dtype)
}

#[test]
fn products_reach_the_first_and_last_rows_at_every_width() -> Result<()> {
    rushlight::manual_seed(0);
    let layouts = [Layout::Csr, Layout::Csc, Layout::Bsr([4, 4])];
    for width in (1..=18).chain([23, 24, 31, 32, 33, 47, 48, 63, 64, 65, 127, 129]) {
        for dtype in [DType::F32, DType::F64] {
            let dense = integers(&[8, 12], dtype)?.tril(4)?;
            let (x, y) = (integers(&[12, width], dtype)?, integers(&[8, width], dtype)?);
            let products = [dense.matmul(&x)?, y.matmul(&x.t()?)?];
            let largest = dense.unsqueeze(2)?.mul(&x)?.amax(1)?;
            for layout in layouts {
                let a = dense.to_layout(layout)?;
                let expected = [&products[0], &products[1].sparse_mask(&a)?, &largest].map(flat);
                for level in Level::available() {
                    let got = level.scope(|| {
                        [
                            a.matmul(&x),
                            sparse::sampled_dot(&a, &y, &x),
                            sparse::mm(&a, &x, Reduce::Max),
                        ]
                    });
                    assert_eq!(got.map(|it| flat(&it.unwrap())), expected, "{width} {layout}");
                }
            }
        }
    }
    Ok(())
}

#[test]
fn heads_and_rows_of_every_length_stay_within_their_buffers() -> Result<()> {
    rushlight::manual_seed(0);
    for len in 1..=35 {
        let (heads, width) = (1 + len % 9, 1 + len % 11);
        let dense = integers(&[3, len, heads], DType::F32)?;
        let a = dense.to_layout_with(Layout::Csr, rushlight::LayoutOptions::new().dense_dim(1))?;
        let x = integers(&[len, heads, width], DType::F32)?;
        let y = dense.unsqueeze(3)?.mul(&x)?.sum(1)?;
        let dots = y.unsqueeze(1)?.mul(&x)?.sum(3)?;
        for level in Level::available() {
            level.scope(|| {
                assert_eq!(flat(&sparse::mm(&a, &x, Reduce::Sum)?), flat(&y));
                assert_eq!(flat(&sparse::sampled_dot(&a, &y, &x)?), flat(&dots));
                assert_eq!(flat(&sparse::reduce(&a, 1, Reduce::Max)?), flat(&dense.amax(1)?));
                let leaf = a.clone().requires_grad_(true)?;
                let weights = sparse::softmax(&leaf, 1)?;
                weights.square()?.sum_all()?.backward()?;
                rushlight::check::assert_close(&weights, &dense.softmax(1)?)
            })?;
        }
    }
    Ok(())
}
