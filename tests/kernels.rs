//! The CPU kernels at sizes that reach their threads, tiles and cut rows.

use rushlight::check::{Tolerance, assert_close_with};
use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Device, Generator, Layout, Pattern, Result, Tensor};
use rushlight_dense::simd::Level;

const CPU: Device = Device::Cpu;
const ROWS: usize = 40;
const COLUMNS: usize = 6000;

/// Shuffled, with duplicates, empty rows, and a full row that has to be cut into pieces.
fn pattern() -> Result<Pattern> {
    let rows = Tensor::cat(
        &[Tensor::randint(5, 30, [3000], CPU)?, Tensor::full([COLUMNS], 33, DType::I64, CPU)?],
        0,
    )?;
    let columns = Tensor::cat(
        &[Tensor::randint(0, COLUMNS as i64, [3000], CPU)?, Tensor::randperm(COLUMNS, CPU)?],
        0,
    )?;
    Pattern::coo(&Tensor::stack(&[rows, columns], 0)?, [ROWS, COLUMNS])
}

/// Small integers, whose sums are exact in any order, with or without fused multiply-adds.
fn integers(shape: &[usize], dtype: DType) -> Result<Tensor> {
    Tensor::randint(-4, 5, shape, CPU)?.to_dtype(dtype)
}

fn assert_equal(got: &Tensor, expected: &Tensor) -> Result<()> {
    assert_close_with(got, expected, Tolerance::new(0., 0.))
}

#[test]
fn products_are_exact_at_every_width_and_simd_level() -> Result<()> {
    rushlight::manual_seed(0);
    let pattern = pattern()?;
    let widths =
        (1..=18).chain([24, 31, 32, 40, 48, 56, 64, 65, 128, 150, 257]).map(|width| (1, width));
    for (heads, width) in widths.chain([(2, 1), (3, 5), (8, 8), (15, 4), (3, 20), (2, 70)]) {
        let dtype = [DType::F32, DType::F32, DType::F64][width % 3];
        let a = Tensor::from_pattern(&pattern, &integers(&[pattern.nnz(), heads], dtype)?)?
            .coalesce()?;
        let (x, y) =
            (integers(&[COLUMNS, heads, width], dtype)?, integers(&[ROWS, heads, width], dtype)?);
        let by_head = |x: &Tensor| x.transpose(0, 1);
        let dense = a.to_dense()?.permute([2, 0, 1])?;
        let product = by_head(&dense.matmul(&by_head(&x)?)?)?;
        let adjoint = by_head(&dense.transpose(1, 2)?.matmul(&by_head(&y)?)?)?;
        let dots =
            by_head(&y)?.matmul(&x.permute([1, 2, 0])?)?.permute([1, 2, 0])?.sparse_mask(&a)?;
        for level in Level::available() {
            level
                .scope(|| {
                    assert_equal(&sparse::mm(&a, &x, Reduce::Sum)?, &product)?;
                    assert_equal(&sparse::mm(&a.transpose(0, 1)?, &y, Reduce::Sum)?, &adjoint)?;
                    assert_equal(&sparse::sampled_dot(&a, &y, &x)?.values()?, &dots.values()?)
                })
                .inspect_err(|_| eprintln!("{heads} heads of {width} on {}", level.name()))?;
        }
    }
    Ok(())
}

#[test]
fn a_bias_and_bare_ones_count_once_in_a_cut_row() -> Result<()> {
    let a = Tensor::ones_on(&pattern()?.coalesce()?, DType::F32)?;
    let (x, bias) = (integers(&[COLUMNS, 9], DType::F32)?, integers(&[9], DType::F32)?);
    assert_equal(&bias.addmm(&a, &x)?, &a.to_dense()?.matmul(&x)?.add(&bias)?)
}

#[test]
fn blocks_are_exact_at_every_width_and_simd_level() -> Result<()> {
    let kept = Tensor::rand([9, 1, 5, 1], DType::F32, CPU)?.lt(0.4)?;
    let dense = integers(&[9, 8, 5, 4], DType::F32)?.mul(kept)?.reshape([72, 20])?;
    for (layout, width) in [Layout::Bsr([8, 4]), Layout::Bsc([4, 4])].into_iter().cycle().zip(1..70)
    {
        let (a, x, bias) = (
            dense.to_layout(layout)?,
            integers(&[20, width], DType::F32)?,
            integers(&[width], DType::F32)?,
        );
        let product = bias.addmm(&dense, &x)?;
        for level in Level::available() {
            assert_equal(&level.scope(|| bias.addmm(&a, &x))?, &product)?;
            assert_equal(&level.scope(|| a.t()?.matmul(&product))?, &dense.t()?.matmul(&product)?)?;
        }
    }
    Ok(())
}

#[test]
fn large_conversions_and_sparse_products_keep_every_entry() -> Result<()> {
    // Sorted by counting, and with so many columns that the radix sort takes over.
    for (rows, columns, entries) in [(300, 900, 200_000), (40, 1 << 20, 150_000)] {
        let indices = [rows, columns].map(|size| Tensor::randint(0, size, [entries], CPU).unwrap());
        let values = integers(&[entries], DType::F32)?;
        let a = Tensor::sparse_coo(&Tensor::stack(&indices, 0)?, &values, [rows, columns])?;
        let x = integers(&[columns as usize], DType::F32)?;
        let expected = Tensor::zeros(rows, DType::F32, CPU)?.index_add(
            0,
            &indices[0],
            &values.mul(x.i(&indices[1])?)?,
        )?;

        let csc = a.to_layout(Layout::Csr)?.to_layout(Layout::Csc)?;
        let checked = Tensor::sparse_csc(
            &csc.ccol_indices()?,
            &csc.row_indices()?,
            &csc.values()?,
            a.shape(),
        )?;
        assert_equal(&checked.matmul(&x)?, &expected)?;
        assert_eq!(checked.to_layout(Layout::Coo)?.pattern()?, a.pattern()?.coalesce()?);

        let left = integers(&[9, rows as usize], DType::F32)?.relu()?.to_layout(Layout::Csr)?;
        let product = left.matmul(&a)?;
        let checked = Tensor::sparse_csr(
            &product.crow_indices()?,
            &product.col_indices()?,
            &product.values()?,
            product.shape(),
        )?;
        assert_equal(&checked.matmul(&x)?, &left.matmul(&expected)?)?;
    }
    Ok(())
}

#[test]
fn dense_products_are_exact_across_tiles() -> Result<()> {
    for [m, k, n] in [[300, 17, 530], [7, 40_000, 9], [5000, 3, 1], [1, 700, 300]] {
        let (a, b) = (integers(&[k, m], DType::I64)?.t()?, integers(&[k, n], DType::I64)?);
        let expected = a.unsqueeze(2)?.mul(&b)?.sum(1)?;
        for dtype in [DType::I64, DType::F32, DType::F64] {
            assert_equal(
                &a.to_dtype(dtype)?.matmul(&b.to_dtype(dtype)?)?,
                &expected.to_dtype(dtype)?,
            )?;
        }
    }
    Ok(())
}

/// The results of every kernel, on numbers that are rounded at each step.
fn exercise() -> Result<Vec<Tensor>> {
    let a = Tensor::from_pattern(&pattern()?, &Tensor::randn([3000 + COLUMNS], DType::F32, CPU)?)?;
    let (a, x) = (a.to_layout(Layout::Csc)?, Tensor::randn([COLUMNS, 37], DType::F32, CPU)?);
    let product = a.matmul(&x)?;
    Ok(vec![
        sparse::sampled_dot(&a, &product, &x)?.values()?,
        sparse::mm(&a, &x, Reduce::Max)?,
        sparse::softmax(&a, 1)?.values()?,
        a.matmul(&a.t()?)?.values()?,
        a.sum(1)?,
        x.t()?.matmul(&x)?,
        x.tanh()?.exp()?.log()?.sigmoid()?.dropout(0.3, true)?.log_softmax(1)?,
        x.to_dtype(DType::BF16)?.sum(0)?.to_dtype(DType::F32)?,
        x.sum_all()?,
        x.zeros_like()?.index_add(0, &Tensor::randint(0, 9, [COLUMNS], CPU)?, &x)?,
        product,
    ])
}

#[test]
fn every_simd_level_agrees_with_the_portable_one() -> Result<()> {
    let run = |level: Level| level.scope(|| Generator::new(0).scope(exercise));
    let portable = run(Level::Portable)?;
    for level in Level::available() {
        for (got, expected) in run(level)?.iter().zip(&portable) {
            let scale = expected.abs()?.amax_all()?.item::<f64>()?;
            assert_close_with(got, expected, Tolerance::new(0., 4e-6 * scale))?;
        }
    }
    Ok(())
}

#[test]
fn any_thread_count_gives_the_same_bits() -> Result<()> {
    let run = |threads: usize| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| Generator::new(0).scope(exercise))
    };
    let alone = run(1)?;
    for threads in [2, 7] {
        run(threads)?
            .iter()
            .zip(&alone)
            .try_for_each(|(got, expected)| assert_equal(got, expected))?;
    }
    Ok(())
}

#[test]
fn long_sums_stay_accurate() -> Result<()> {
    const LEN: usize = 2_000_000;
    let tenths = Tensor::full([LEN, 2], 0.1, DType::F32, CPU)?;
    let column = tenths.select(1, 0)?;
    let sums = [
        column.sum_all()?,
        tenths.sum(0)?,
        column.cumsum(0)?.select(0, -1)?,
        column.unsqueeze(0)?.to_layout(Layout::Csr)?.matmul(&tenths.ones_like()?)?,
        Tensor::zeros([1], DType::F32, CPU)?.index_add(
            0,
            &Tensor::zeros([LEN], DType::I32, CPU)?,
            &column,
        )?,
    ];
    for sum in sums {
        assert_close_with(&sum, &sum.full_like(0.1 * LEN as f64)?, Tolerance::new(2e-4, 0.))?;
    }
    Ok(())
}

#[test]
fn large_copies_keep_every_element() -> Result<()> {
    let x = Tensor::arange(0, 333 * 257, DType::I32, CPU)?.reshape([333, 257])?;
    let transposed: Vec<i32> = (0..333 * 257).map(|at| at % 333 * 257 + at / 333).collect();
    assert_eq!(x.t()?.to_vec::<i32>()?, transposed);
    assert_equal(&Tensor::cat(&x.split_with_sizes(&[1, 200, 0, 56], 1)?, 1)?, &x)?;
    assert_equal(&x.flip([0, 1])?.add(&x)?, &x.full_like(333 * 257 - 1)?)
}
