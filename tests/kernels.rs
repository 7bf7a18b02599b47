//! The CPU kernels at sizes that reach their threads, tiles and cut rows.

use rushlight::check::{Tolerance, assert_close_with};
use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Device, Generator, Layout, Pattern, Result, Tensor};
use rushlight_dense::memory::requested_bytes;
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
                    assert_equal(&sparse::sampled_dot(&a, &y, &x)?.values()?, &dots.values()?)?;
                    // Both gradients come from one pass over the transpose.
                    let [a, x] = [&a, &x].map(|it| it.clone().requires_grad_(true).unwrap());
                    sparse::mm(&a, &x, Reduce::Sum)?.mul(&y)?.sum_all()?.backward()?;
                    assert_equal(&a.grad().unwrap().values()?, &dots.values()?)?;
                    assert_equal(&x.grad().unwrap(), &adjoint)?;
                    let y = y.clone().requires_grad_(true)?;
                    a.zero_grad();
                    sparse::mm(&a.transpose(0, 1)?, &y, Reduce::Sum)?
                        .mul(x.detach())?
                        .sum_all()?
                        .backward()?;
                    assert_equal(&a.grad().unwrap().values()?, &dots.values()?)?;
                    assert_equal(&y.grad().unwrap(), &product)
                })
                .inspect_err(|_| eprintln!("{heads} heads of {width} on {}", level.name()))?;
        }
    }
    Ok(())
}

#[test]
fn a_bias_and_bare_ones_count_once_in_a_cut_row() -> Result<()> {
    rushlight::manual_seed(0);
    let a = Tensor::ones_on(&pattern()?.coalesce()?, DType::F32)?;
    let (x, bias) = (integers(&[COLUMNS, 9], DType::F32)?, integers(&[9], DType::F32)?);
    assert_equal(&bias.addmm(&a, &x)?, &a.to_dense()?.matmul(&x)?.add(&bias)?)
}

#[test]
fn blocks_are_exact_at_every_width_and_simd_level() -> Result<()> {
    rushlight::manual_seed(0);
    let layouts = [
        Layout::Bsr([8, 4]),
        Layout::Bsc([4, 4]),
        Layout::Bsr([6, 2]),
        Layout::Bsr([3, 5]),
        Layout::Bsr([9, 1]),
    ];
    for (layout, width) in layouts.into_iter().cycle().zip((1..90).chain(255..265)) {
        let (Layout::Bsr([rows, columns]) | Layout::Bsc([rows, columns])) = layout else {
            unreachable!()
        };
        let kept = Tensor::rand([72 / rows, 1, 20 / columns, 1], DType::F32, CPU)?.lt(0.4)?;
        let blocks = integers(&[72 / rows, rows, 20 / columns, columns], DType::F32)?;
        let dense = blocks.mul(kept)?.reshape([72, 20])?;
        let (a, x, bias) = (
            dense.to_layout(layout)?,
            integers(&[20, width], DType::F32)?,
            integers(&[width], DType::F32)?,
        );
        let product = bias.addmm(&dense, &x)?;
        assert_equal(&a.t()?.matmul(&a)?.to_dense()?, &dense.t()?.matmul(&dense)?)?;
        for level in Level::available() {
            assert_equal(&level.scope(|| bias.addmm(&a, &x))?, &product)?;
            assert_equal(&level.scope(|| a.t()?.matmul(&product))?, &dense.t()?.matmul(&product)?)?;
        }
    }
    Ok(())
}

#[test]
fn panels_and_streamed_results_are_exact() -> Result<()> {
    rushlight::manual_seed(0);
    // Each column is read often enough for panels, and the tall results are written past the cache.
    let sizes =
        [[200, 120, 64], [200, 120, 128], [300, 40, 300], [17_000, 48, 256], [17_000, 48, 260]];
    for [rows, columns, width] in sizes.into_iter().chain([[110_000, 12, 40]]) {
        let dense = integers(&[rows, columns], DType::F32)?.relu()?;
        let (a, x) = (dense.to_layout(Layout::Csr)?, integers(&[width, columns], DType::F32)?.t()?);
        let bias = integers(&[width], DType::F32)?;
        let product = bias.addmm(&dense, &x)?;
        let adjoint = dense.t()?.matmul(&product)?;
        for level in Level::available() {
            assert!(level.scope(|| bias.addmm(&a, &x))? == product);
            assert!(level.scope(|| a.t()?.matmul(&product))? == adjoint);
        }
    }
    Ok(())
}

#[test]
fn panels_are_exact_for_blocks_and_cut_rows() -> Result<()> {
    rushlight::manual_seed(0);
    let blocks = integers(&[96, 64], DType::F32)?.to_layout(Layout::Bsr([4, 4]))?;
    let long_rows = integers(&[14, 6000], DType::F32)?.to_layout(Layout::Csr)?;
    for a in [blocks, long_rows] {
        let (x, bias) =
            (integers(&[a.shape()[1], 515], DType::F32)?, integers(&[515], DType::F32)?);
        let product = bias.addmm(&a.to_dense()?, &x)?;
        for level in Level::available() {
            assert!(level.scope(|| bias.addmm(&a, &x))? == product);
        }
    }
    Ok(())
}

#[test]
fn both_gradients_of_a_product_are_exact_in_panels() -> Result<()> {
    rushlight::manual_seed(0);
    for (dtype, width) in
        [(DType::F32, 130), (DType::F32, 600), (DType::F64, 75), (DType::BF16, 256)]
    {
        // Sums of these stay within 256, and so are exact in bf16 too.
        let signs = |shape: &[usize]| integers(shape, dtype)?.sign();
        let dense = signs(&[150, 120])?.relu()?;
        let (x, y) = (signs(&[120, width])?, signs(&[150, width])?);
        let a = dense.to_layout(Layout::Csr)?;
        let expected = [y.matmul(&x.t()?)?.sparse_mask(&a)?, dense.t()?.matmul(&y)?];
        for level in Level::available() {
            let [a, x] = [&a, &x].map(|it| it.clone().requires_grad_(true).unwrap());
            level.scope(|| a.matmul(&x)?.mul(&y)?.sum_all()?.backward())?;
            assert!([a.grad().unwrap(), x.grad().unwrap()] == expected);
        }
    }
    Ok(())
}

#[test]
fn a_pruned_layer_is_exact_for_any_batch_and_block() -> Result<()> {
    rushlight::manual_seed(0);
    let cases =
        [(1, 300, DType::F32), (1, 1, DType::F64), (4, 264, DType::F32), (6, 150, DType::F64)];
    for (side, batch, dtype) in
        cases.into_iter().chain([(3, 128, DType::F32), (12, 40, DType::F32)])
    {
        let kept = Tensor::randint(0, 4, [132 / side, 1, 156 / side, 1], CPU)?.eq(0)?;
        let kept = kept.expand([132 / side, side, 156 / side, side])?.reshape([132, 156])?;
        let dense = integers(&[132, 156], dtype)?.mul(kept)?;
        let layout = if side == 1 { Layout::Csr } else { Layout::Bsr([side; 2]) };
        let (weight, seed) = (dense.to_layout(layout)?, integers(&[batch, 132], dtype)?);
        let (x, bias) = (integers(&[batch, 156], dtype)?, integers(&[132], dtype)?);
        let run = |matrix: &Tensor, tracks_x: bool| -> Result<[Tensor; 4]> {
            let [matrix, bias] = [matrix, &bias].map(|it| it.clone().requires_grad_(true).unwrap());
            let x = x.clone().requires_grad_(tracks_x)?;
            let y = rushlight::nn::linear(&x, &matrix, Some(&bias))?;
            y.mul(&seed)?.sum_all()?.backward()?;
            let of_weight = matrix.grad().unwrap().sparse_mask(&weight)?;
            Ok([y, of_weight, bias.grad().unwrap(), x.grad().unwrap_or(x)])
        };
        for (level, tracks_x) in
            Level::available().into_iter().flat_map(|it| [(it, true), (it, false)])
        {
            let got = level.scope(|| run(&weight, tracks_x))?;
            assert!(got[0].is_contiguous()?);
            got.iter().zip(&run(&dense, tracks_x)?).try_for_each(|(a, b)| assert_equal(a, b))?;
        }
    }
    Ok(())
}

#[test]
fn half_precision_rows_are_read_as_they_are() -> Result<()> {
    rushlight::manual_seed(0);
    let pattern = pattern()?;
    let a = Tensor::from_pattern(&pattern, &integers(&[pattern.nnz()], DType::F32)?)?.coalesce()?;
    for (dtype, width) in [DType::F16, DType::BF16]
        .into_iter()
        .flat_map(|it| [1, 5, 8, 40, 77].map(|width| (it, width)))
    {
        let x = integers(&[COLUMNS, width], DType::F32)?.div(8)?;
        let (expected, [a, x]) =
            (a.matmul(&x)?.to_dtype(dtype)?, [&a, &x].map(|it| it.to_dtype(dtype).unwrap()));
        for level in Level::available() {
            assert_equal(&level.scope(|| a.matmul(&x))?, &expected)?;
        }
    }
    Ok(())
}

#[test]
fn gradients_on_a_symmetric_pattern_go_to_their_own_entries() -> Result<()> {
    rushlight::manual_seed(0);
    let kept = Tensor::rand([90, 90], DType::F32, CPU)?.lt(0.1)?.to_dtype(DType::F32)?;
    let symmetric = kept.add(kept.t()?)?;
    let (x, y) = (integers(&[90, 5], DType::F32)?, integers(&[90, 5], DType::F32)?);
    for layout in [Layout::Coo, Layout::Csr, Layout::Csc] {
        let a = integers(&[90, 90], DType::F32)?.sparse_mask(&symmetric.to_layout(layout)?)?;
        let expected = [y.matmul(&x.t()?)?.sparse_mask(&a)?, a.to_dense()?.t()?.matmul(&y)?];
        let [a, x] = [&a, &x].map(|it| it.clone().requires_grad_(true).unwrap());
        a.matmul(&x)?.mul(&y)?.sum_all()?.backward()?;
        assert!([a.grad().unwrap(), x.grad().unwrap()] == expected);
    }
    Ok(())
}

#[test]
fn transposing_the_layout_keeps_every_entry() -> Result<()> {
    rushlight::manual_seed(0);
    for [rows, columns] in [[700, 300], [3, 100_000], [5, 1 << 20]] {
        let indices = [rows, columns].map(|size| Tensor::randint(0, size, [90_000], CPU).unwrap());
        let values = integers(&[90_000], DType::F32)?;
        let coo = Tensor::sparse_coo(&Tensor::stack(&indices, 0)?, &values, [rows, columns])?;
        let csc = coo.to_layout(Layout::Csr)?.to_layout(Layout::Csc)?;
        let flipped = Tensor::stack(&[&indices[1], &indices[0]], 0)?;
        let expected =
            Tensor::sparse_coo(&flipped, &values, [columns, rows])?.to_layout(Layout::Csr)?;
        assert!(csc.ccol_indices()? == expected.crow_indices()?);
        assert!(
            csc.row_indices()? == expected.col_indices()? && csc.values()? == expected.values()?
        );
    }
    Ok(())
}

#[test]
fn sparse_products_are_exact_at_every_density() -> Result<()> {
    rushlight::manual_seed(0);
    // Rows of the result with a few terms, with fewer than its words of bits, and with more.
    for (entries, columns) in [(2, 300), (3, 9), (5, 40), (8, 30_000), (30, 3000), (7, 1 << 20)] {
        let random = |rows: i64, columns: i64| {
            let count = rows as usize * entries;
            let indices =
                [rows, columns].map(|size| Tensor::randint(0, size, [count], CPU).unwrap());
            let values = integers(&[count], DType::F64)?;
            Tensor::sparse_coo(&Tensor::stack(&indices, 0)?, &values, [rows, columns])?
                .to_layout(Layout::Csr)
        };
        let (a, b) = (random(50, 12_000)?, random(12_000, columns)?);
        let (product, x) = (a.matmul(&b)?, integers(&[columns as usize, 2], DType::F64)?);
        let (crow, col) = (product.crow_indices()?, product.col_indices()?);
        let checked = Tensor::sparse_csr(&crow, &col, &product.values()?, product.shape())?;
        assert_equal(&checked.matmul(&x)?, &a.matmul(&b.matmul(&x)?)?)?;
    }
    Ok(())
}

#[test]
fn relu_passes_its_gradient_where_the_input_is_above_zero_or_nan() -> Result<()> {
    rushlight::manual_seed(0);
    for (len, dtype) in [(5, DType::F32), (513, DType::F64), (70_001, DType::F32)] {
        let x = integers(&[len], dtype)?;
        let x = x.eq(4)?.where_cond(f64::NAN, &x)?.requires_grad_(true)?;
        let (y, weights) = (x.relu()?, integers(&[len], dtype)?);
        y.retain_grad()?;
        y.mul(&weights)?.sum_all()?.backward()?;
        assert_equal(&x.grad().unwrap(), &x.le(0)?.where_cond(0, &weights)?)?;
        assert!(y.grad().unwrap() == weights && y.lt(0)?.sum_all()?.item::<i64>()? == 0);
    }
    Ok(())
}

#[test]
fn softmax_is_the_same_with_and_without_a_peak_to_subtract() -> Result<()> {
    rushlight::manual_seed(0);
    let pattern = pattern()?.coalesce()?;
    for heads in [1, 3, 8] {
        let values = integers(&[pattern.nnz(), heads], DType::F32)?.mul(8)?;
        let softmax = |values: &Tensor| {
            sparse::softmax(&Tensor::from_pattern(&pattern, values)?, 1)?.values()
        };
        let exact = softmax(&values.to_dtype(DType::F64)?.add(500)?)?.to_dtype(DType::F32)?;
        for shift in [0, 1, -900] {
            assert_close_with(&softmax(&values.add(shift)?)?, &exact, Tolerance::new(1e-5, 0.))?;
        }
    }
    Ok(())
}

#[test]
fn large_conversions_and_sparse_products_keep_every_entry() -> Result<()> {
    rushlight::manual_seed(0);
    // Long rows, too many columns to count, and rows that are short enough to sort one by one.
    for (rows, columns, entries) in
        [(300, 900, 200_000), (40, 1 << 20, 150_000), (20_000, 50, 70_000)]
    {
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
    rushlight::manual_seed(0);
    let shapes =
        [[300, 17, 530], [7, 40_000, 9], [5000, 3, 1], [1, 700, 300], [13, 600, 70], [2, 1, 2]];
    let narrow = [[70, 333, 1], [9, 101, 37], [530, 45, 4], [8, 50, 1100], [1, 5000, 1]];
    for [m, k, n] in shapes.into_iter().chain(narrow) {
        let (a, b) = (integers(&[m, k], DType::I64)?, integers(&[k, n], DType::I64)?);
        let (product, bias) = (a.unsqueeze(2)?.mul(&b)?.sum(1)?, integers(&[n], DType::I64)?);
        let in_both_orders =
            |x: &Tensor| Ok::<_, rushlight::Error>([x.clone(), x.t()?.contiguous()?.t()?]);
        for dtype in [DType::I64, DType::F32, DType::F64] {
            let [a, b, bias, product] =
                [&a, &b, &bias, &product].map(|x| x.to_dtype(dtype).unwrap());
            for (a, level) in in_both_orders(&a)?
                .iter()
                .flat_map(|a| Level::available().into_iter().map(move |level| (a, level)))
            {
                for b in &in_both_orders(&b)? {
                    assert!(level.scope(|| a.matmul(b))? == product);
                    assert!(level.scope(|| bias.addmm(a, b))? == product.add(&bias)?);
                }
            }
        }
    }
    Ok(())
}

#[test]
fn many_small_products_are_exact() -> Result<()> {
    rushlight::manual_seed(0);
    for [m, k, n] in
        [[3, 3, 3], [7, 2, 4], [4, 4, 1], [1, 19, 1], [5, 6, 7], [1, 9, 17], [9, 8, 8], [11, 1, 1]]
    {
        let a = integers(&[3, 500, k, m], DType::F32)?.permute([1, 0, 3, 2])?;
        for b in [
            integers(&[500, 3, k, n], DType::F32)?,
            integers(&[3, n, k], DType::F32)?.transpose(1, 2)?,
        ] {
            let product = a.unsqueeze(-1)?.mul(b.unsqueeze(-3)?)?.sum(-2)?;
            for level in Level::available() {
                assert!(level.scope(|| a.matmul(&b))? == product);
                assert!(level.scope(|| a.contiguous()?.matmul(&b))? == product);
            }
        }
    }
    Ok(())
}

/// The results of every kernel, on numbers that are rounded at each step.
fn exercise() -> Result<Vec<Tensor>> {
    let a = Tensor::from_pattern(&pattern()?, &Tensor::randn([3000 + COLUMNS], DType::F32, CPU)?)?;
    let (a, x) = (a.to_layout(Layout::Csc)?, Tensor::randn([COLUMNS, 37], DType::F32, CPU)?);
    let product = a.matmul(&x)?;
    // An odd number of panels, which threads take whole or share.
    let crowded = Tensor::randn([300, 200], DType::F32, CPU)?.relu()?.to_layout(Layout::Csr)?;
    let crowded = crowded.requires_grad_(true)?;
    let wide = Tensor::randn([200, 270], DType::F32, CPU)?.requires_grad_(true)?;
    crowded.matmul(&wide)?.square()?.sum_all()?.backward()?;
    Ok(vec![
        crowded.grad().unwrap().values()?,
        wide.grad().unwrap(),
        sparse::sampled_dot(&a, &product, &x)?.values()?,
        sparse::mm(&a, &x, Reduce::Max)?,
        sparse::softmax(&a, 1)?.values()?,
        a.matmul(&a.t()?)?.values()?,
        a.sum(1)?,
        x.t()?.matmul(&x)?,
        x.narrow(0, 0, 500)?.matmul(&x.narrow(0, 500, 450)?.t()?)?,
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
fn what_helper_threads_allocate_counts_for_the_caller() -> Result<()> {
    rushlight::manual_seed(0);
    let a = Tensor::randn([2000, 500], DType::F32, CPU)?.relu()?.to_layout(Layout::Csr)?;
    let x = Tensor::randn([500, 256], DType::F32, CPU)?;
    a.matmul(&x)?;
    let bytes = |threads: usize| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| {
            let before = requested_bytes();
            a.matmul(&x).map(|_| requested_bytes() - before)
        })
    };
    // The result, and a copy of `x` in panels.
    assert_eq!([bytes(1)?, bytes(4)?], [(2000 + 500) * 256 * 4; 2]);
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
fn a_long_softmax_over_several_columns_stays_accurate() -> Result<()> {
    const LEN: usize = 1_000_000;
    let x = Tensor::full([LEN, 3], 0.1, DType::F32, CPU)?;
    let shares = x.full_like(1. / LEN as f64)?;
    let row = Tensor::ones([1, LEN], DType::F32, CPU)?.to_layout(Layout::Csr)?.pattern()?;
    let heads = sparse::softmax(&Tensor::from_pattern(&row, &x)?, 1)?.values()?;
    assert_close_with(&heads, &shares, Tolerance::new(5e-6, 0.))?;
    assert_close_with(&x.softmax(0)?, &shares, Tolerance::new(2e-4, 0.))
}

#[test]
fn large_copies_keep_every_element() -> Result<()> {
    let x = Tensor::arange(0, 333 * 257, DType::I32, CPU)?.reshape([333, 257])?;
    let transposed: Vec<i32> = (0..333 * 257).map(|at| at % 333 * 257 + at / 333).collect();
    assert_eq!(x.t()?.to_vec::<i32>()?, transposed);
    assert_eq!(x.t()?.add(x.t()?)?.sub(x.t()?)?.to_vec::<i32>()?, transposed);
    assert_equal(&Tensor::cat(&x.split_with_sizes(&[1, 200, 0, 56], 1)?, 1)?, &x)?;
    assert_equal(&x.flip([0, 1])?.add(&x)?, &x.full_like(333 * 257 - 1)?)
}
