//! Inputs that broke other sparse libraries, each on every layout that can hold it.
//!
//! Those about layers and optimizers are in `nn` and `optim`.

use rushlight::linalg::{self, TriangularOptions};
use rushlight::{DType, Device, Layout, Result, Tensor, memory, sparse};
use rushlight_dense::fuse::Mode;

use crate::common::{assert_fails, device, flat, in_own_process, tensor};

/// With blocks of one element, every layout stores exactly a matrix's entries.
const LAYOUTS: [Layout; 5] =
    [Layout::Coo, Layout::Csr, Layout::Csc, Layout::Bsr([1, 1]), Layout::Bsc([1, 1])];

fn tracked(x: &Tensor, layout: Layout) -> Result<Tensor> {
    x.to_layout(layout)?.requires_grad_(true)
}

/// The stored values in row-major order.
fn stored(x: &Tensor) -> Vec<f64> {
    flat(&x.to_layout(Layout::Coo).unwrap().values().unwrap())
}

fn ones(shape: &[usize]) -> Result<Tensor> {
    Tensor::ones(shape, DType::F64, device())
}

/// The matrix with these index arrays, or its transpose if `layout` compresses columns.
fn compressed(
    layout: Layout,
    [pointers, plain]: [&[i64]; 2],
    values: &Tensor,
    [lines, width]: [usize; 2],
) -> Result<Tensor> {
    let (pointers, plain, blocks) =
        (&tensor(pointers), &tensor(plain), &values.reshape((-1, 1, 1))?);
    match layout {
        Layout::Csr => Tensor::sparse_csr(pointers, plain, values, [lines, width]),
        Layout::Csc => Tensor::sparse_csc(pointers, plain, values, [width, lines]),
        Layout::Bsr(_) => Tensor::sparse_bsr(pointers, plain, blocks, [lines, width]),
        _ => Tensor::sparse_bsc(pointers, plain, blocks, [width, lines]),
    }
}

#[test]
fn gradients_of_sparse_products() -> Result<()> {
    let diagonal = |rows, columns| {
        Tensor::eye(5, DType::F64, device())?.narrow(0, 0, rows)?.narrow(1, 0, columns)
    };
    let (a, b) = (
        tensor([[0f64, 1., 2.], [3., 0., 0.], [4., 5., 0.]]),
        tensor([[0f64, 2.], [0., 0.], [4., 0.]]),
    );
    let cases: [(_, _, [&[f64]; 3]); 3] = [
        (diagonal(3, 3)?, diagonal(3, 3)?, [&[1.; 3]; 3]),
        (a, b, [&[8., 6., 8.], &[0., 4., 2., 2., 0.], &[7., 2.]]),
        (diagonal(3, 4)?, diagonal(4, 5)?, [&[1.; 3], &[1.; 3], &[1., 1., 1., 0.]]),
    ];
    for (a, b, expected) in cases {
        for (first, second) in
            LAYOUTS.into_iter().flat_map(|first| LAYOUTS.map(|second| (first, second)))
        {
            let (a, b) = (tracked(&a, first)?, tracked(&b, second)?);
            let product = a.matmul(&b)?;
            product.sum_all()?.backward()?;
            assert_eq!(
                [product, a.grad().unwrap(), b.grad().unwrap()].map(|x| stored(&x)),
                expected
            );
        }
    }
    Ok(())
}

#[test]
fn the_values_that_built_a_tensor_get_its_gradient() -> Result<()> {
    for layout in LAYOUTS {
        let values = ones(&[3])?.requires_grad_(true)?;
        let a = match layout {
            Layout::Coo => Tensor::sparse_coo(&tensor([[0i64, 0, 2], [0, 1, 2]]), &values, [3, 3]),
            _ => compressed(layout, [&[0, 2, 2, 3], &[0, 1, 2]], &values, [3, 3]),
        };
        a?.sum_all()?.backward()?;
        assert_eq!(flat(&values.grad().unwrap()), [1.; 3]);
    }
    Ok(())
}

#[test]
fn a_batched_product_has_a_sparse_gradient() -> Result<()> {
    for layout in LAYOUTS {
        let a = tracked(&ones(&[2, 3, 3])?, layout)?;
        a.matmul(&ones(&[2, 3, 3])?)?.sum_all()?.backward()?;
        assert_eq!(
            (a.grad().unwrap().layout(), stored(&a.grad().unwrap())),
            (layout, vec![3.; 18])
        );
    }
    Ok(())
}

#[test]
fn huge_tensors_take_a_few_megabytes() -> Result<()> {
    in_own_process(|| {
        for layout in LAYOUTS {
            let one =
                Tensor::sparse_coo(&tensor([[7i64], [99_999]]), &ones(&[1])?, [100_000, 100_000])?;
            let one = tracked(&one, layout)?;
            one.sum_all()?.backward()?;
            assert_eq!(stored(&one.grad().unwrap()), [1.]);

            let indices = tensor([[0i64, 5, 109_999], [109_999, 5, 3]]);
            let three =
                tracked(&Tensor::sparse_coo(&indices, &ones(&[3])?, [110_000, 110_000])?, layout)?;
            three.matmul(&ones(&[110_000, 2])?)?.sum_all()?.backward()?;
            assert_eq!(stored(&three.grad().unwrap()), [2.; 3]);
        }

        let last = (1i64 << 40) - 1;
        let tall = Tensor::sparse_coo(
            &tensor([[0, last, last], [1, 0, 3]]),
            &tensor([1f64, 2., 3.]),
            (1usize << 40, 4),
        )?;
        for layout in [Layout::Coo, Layout::Csc, Layout::Bsc([1, 1])] {
            let a = tracked(&tall, layout)?;
            assert_eq!(flat(&a.t()?.sum(1)?), [2., 1., 0., 3.]);
            assert_eq!(flat(&a.t()?.matmul(&a)?.diagonal(0)?), [4., 1., 0., 9.]);
            let rows = a.index_select(0, &tensor([last, 5, last]))?.mul(2)?;
            assert_eq!(flat(&rows), [4., 0., 0., 6., 0., 0., 0., 0., 4., 0., 0., 6.]);
            rows.sum_all()?.backward()?;
            assert_eq!(stored(&a.grad().unwrap()), [0., 4., 4.]);
        }
        assert_fails(tall.to_layout(Layout::Csr), &["pointers", "COO"]);
        assert!(memory::stats().peak_bytes < 16 << 20, "{:?}", memory::stats());
        Ok(())
    })
}

#[test]
fn a_million_steps_need_no_deep_stack() {
    let chain = |differentiate: bool| {
        let x = Tensor::new(1e-300f64, Device::Cpu)?.requires_grad_(true)?;
        let mut y = x.clone();
        for _ in 0..1_000_000 {
            y = (&y + 0.002 * &y)?;
        }
        differentiate.then(|| y.backward()).transpose()?;
        Ok::<_, rushlight::Error>(x.grad().map(|grad| flat(&grad)))
    };
    let thread = std::thread::Builder::new().stack_size(2 << 20);
    // Deferring each of these tiny steps would take minutes.
    let chains = move || Mode::Auto.scope(|| [false, true].map(|it| chain(it).unwrap()));
    let results = thread.spawn(chains).unwrap().join().unwrap();
    // 1.002 to the millionth power is about 1e868.
    assert_eq!(results, [None, Some(vec![f64::INFINITY])]);
}

/// Fewer steps, but still far more than a recursive walk could take on this stack.
#[test]
fn a_long_chain_of_sparse_steps_needs_no_deep_stack() {
    let chains = || {
        for (layout, differentiate) in LAYOUTS.into_iter().flat_map(|it| [(it, false), (it, true)])
        {
            let x = tracked(&Tensor::new([[1f64]], Device::Cpu)?, layout)?;
            let y = (0..5000).try_fold(x.clone(), |y, _| &y + 0.002 * &y)?;
            if differentiate {
                y.backward()?;
                approx::assert_relative_eq!(
                    stored(&x.grad().unwrap())[0],
                    1.002f64.powi(5000),
                    max_relative = 1e-9
                );
            }
        }
        Ok::<_, rushlight::Error>(())
    };
    std::thread::Builder::new()
        .stack_size(256 << 10)
        .spawn(chains)
        .unwrap()
        .join()
        .unwrap()
        .unwrap();
}

#[test]
fn a_sparse_operand_broadcasts_in_a_product() -> Result<()> {
    let matrix = tensor([[1f64, 2.], [3., 4.]]);
    for layout in LAYOUTS {
        for a in [matrix.unsqueeze(2)?.to_layout(layout)?, matrix.to_layout(layout)?.unsqueeze(2)?]
        {
            let product = a.mul(ones(&[1, 1, 3])?)?;
            assert!(product.is_sparse());
            for slice in 0..3 {
                assert_eq!(flat(&product.select(2, slice)?), [1., 2., 3., 4.]);
            }
        }
    }
    Ok(())
}

#[test]
fn duplicates_add_up_before_they_are_multiplied() -> Result<()> {
    let a = Tensor::sparse_coo(&tensor([[0i64, 1, 0]]), &tensor([1f64, 2., 3.]), [2])?;
    assert_eq!(flat(&a.mul(&a)?), [16., 4.]);
    Ok(())
}

#[test]
fn blocks_come_out_sorted() -> Result<()> {
    for layout in LAYOUTS {
        let a = tensor([[0f64, 0., 1., 0.], [0., 2., 0., 0.]])
            .to_layout(layout)?
            .to_layout(Layout::Bsr([2, 2]))?;
        assert_eq!(a.col_indices()?.to_vec::<i64>()?, [0, 1]);
        assert_eq!(flat(&a.values()?), [0., 0., 0., 2., 1., 0., 0., 0.]);
    }
    Ok(())
}

#[test]
fn expanded_values_add_like_any_others() -> Result<()> {
    let build = |values: Tensor| Tensor::sparse_coo(&tensor([[7i64, 1, 3]]), &values, [10, 3]);
    let sum = build(ones(&[3, 3])?)?.add(build(ones(&[])?.expand([3, 3])?)?)?;
    assert_eq!(flat(&sum.values()?), [2.; 9]);
    Ok(())
}

#[test]
fn a_transpose_is_not_taken_for_coalesced() -> Result<()> {
    let dense = tensor([[1f64, 0., 0., 1.], [0., 1., 0., 0.], [0., 1., 1., 0.], [0., 1., 0., 2.]]);
    for layout in LAYOUTS {
        let transposed = dense.to_layout(layout)?.coalesce()?.t()?;
        assert_eq!(flat(&transposed.matmul(&tensor([1f64, 2., 3., 4.]))?), [1., 9., 3., 9.]);
    }
    Ok(())
}

#[test]
fn factors_that_never_meet_give_an_empty_product() -> Result<()> {
    let (a, b) = (ones(&[2, 2])?.pad([0, 2], 0)?, ones(&[2, 2])?.pad([0, 0, 2, 0], 0)?);
    for layout in LAYOUTS {
        let product = a.to_layout(layout)?.matmul(&b.to_layout(layout)?)?;
        assert_eq!((product.shape(), product.nnz()?, product.layout()), (&[2, 2][..], 0, layout));
        assert_eq!(product.to_layout(Layout::Csr)?.crow_indices()?.to_vec::<i64>()?, [0; 3]);
    }
    Ok(())
}

#[test]
fn an_empty_matrix_gives_zeros_from_a_dirty_cache() -> Result<()> {
    for (layout, width) in LAYOUTS.into_iter().flat_map(|layout| [(layout, 150), (layout, 15_000)])
    {
        drop(Tensor::full([3, width], f64::NAN, DType::F64, device())?);
        let product =
            sparse::zeros([3, 10], layout, DType::F64, device())?.matmul(&ones(&[10, width])?)?;
        assert_eq!(flat(&product), vec![0.; 3 * width]);
    }
    Ok(())
}

#[test]
fn impossible_index_arrays_are_refused() -> Result<()> {
    for (&layout, (pointers, plain)) in
        LAYOUTS[1..].iter().zip([("crow", "col"), ("ccol", "row")].into_iter().cycle())
    {
        let build = |indices: [&[i64]; 2], shape| {
            compressed(layout, indices, &ones(&[indices[1].len()])?, shape)
        };
        assert_fails(
            build([&[0, 1, 2, 3], &[0, 0, 0]], [3, 0]),
            &[&format!("{plain}_indices[0] = 0"), "out of range for size 0"],
        );
        assert_fails(
            build([&[0, 5], &[1; 5]], [1, 3]),
            &[&format!("{plain}_indices[1] = 1"), "repeated"],
        );
        assert_fails(
            build([&[0, 3, 5], &[0, 1, 2, 0, 1, 2]], [2, 3]),
            &[&format!("{pointers}_indices[2] = 5"), "nnz, which is 6"],
        );
    }
    Ok(())
}

#[test]
fn more_positions_than_fit_in_64_bits() -> Result<()> {
    let indices =
        tensor([[999_999i64, 0, 999_999], [5, 999_999, 5], [999_999, 1, 999_999], [7, 999_998, 7]]);
    let a = Tensor::sparse_coo(&indices, &tensor([1f32, 2., 3.]), [1_000_000; 4])?;
    assert_eq!(a.indices()?.to_vec::<i64>()?, [0, 999_999, 999_999, 5, 1, 999_999, 999_998, 7]);
    let sum = a.add(a.transpose(0, 3)?)?;
    assert_eq!(sum.indices()?.select(0, 0)?.to_vec::<i64>()?, [0, 7, 999_998, 999_999]);
    assert_eq!(flat(&sum.values()?), [2., 4., 2., 4.]);
    assert!(sum.to_string().contains("size=(1000000, 1000000, 1000000, 1000000)"));
    let matrix = a.reshape((-1, 1_000_000_000_000usize))?;
    assert_eq!(
        matrix.indices()?.to_vec::<i64>()?,
        [999_999, 999_999_000_005, 1_999_998, 999_999_000_007]
    );
    assert_fails(a.numel(), &["numel", "too many"]);
    assert_fails(a.to_dense(), &["too many"]);
    Ok(())
}

#[test]
fn a_ragged_batch_is_padded_on_request() -> Result<()> {
    let batch = tensor([[[0f64, 1.], [2., 9.]], [[3., 0.], [0., 4.]]]);
    for layout in &LAYOUTS[1..] {
        for source in [batch.clone(), batch.to_layout(Layout::Coo)?] {
            assert_fails(source.to_layout(*layout), &["sparse::pad_batches"]);
            let padded = sparse::pad_batches(&source, *layout)?;
            assert_eq!((padded.layout(), padded.nnz()?, flat(&padded)), (*layout, 3, flat(&batch)));
            assert_eq!(flat(&padded.to_layout(Layout::Coo)?.to_layout(Layout::Csr)?), flat(&batch));
        }
    }
    Ok(())
}

#[test]
fn a_triangle_of_a_block_stores_no_zero() -> Result<()> {
    for layout in crate::common::LAYOUTS {
        assert_eq!(
            flat(&sparse::softmax(&ones(&[2, 2])?.to_layout(layout)?.tril(0)?, 1)?),
            [1., 0., 0.5, 0.5]
        );
    }
    Ok(())
}

#[test]
fn an_empty_row_survives_division_by_its_sum() -> Result<()> {
    for layout in LAYOUTS {
        let a = tracked(&tensor([[1f64, 3.], [0., 0.]]), layout)?;
        let normalised = a.div(a.sum_keepdim(1)?)?;
        normalised.square()?.sum_all()?.backward()?;
        assert_eq!(
            [stored(&normalised), stored(&a.grad().unwrap())],
            [[0.25, 0.75], [-0.1875, 0.0625]]
        );
    }
    Ok(())
}

#[test]
fn indices_have_no_grad_fn() -> Result<()> {
    let dense = tensor([[1f32, 2.], [3., 4.]]).requires_grad_(true)?;
    assert!(dense.to_layout(Layout::Csr)?.to_string().ends_with("grad_fn=<ToSparseCsrBackward0>)"));
    for layout in LAYOUTS {
        let a = dense.to_layout(layout)?;
        assert_eq!(a.to_string().matches("grad_fn").count(), 1);
        let indices = a.crow_indices().or(a.ccol_indices()).or(a.indices())?;
        assert!(!indices.to_string().contains("grad"));
    }
    Ok(())
}

#[test]
fn a_transposed_triangle_is_solved_from_its_other_end() -> Result<()> {
    let lower = [[1f64, 0., 0., 0.], [2., 1., 0., 0.], [0., 3., 1., 0.], [0., 4., 0., 1.]];
    let (lower, b) = (Tensor::new(lower, Device::Cpu)?, Tensor::new([1f64; 4], Device::Cpu)?);
    for layout in LAYOUTS.into_iter().chain([Layout::Bsr([2, 2]), Layout::Bsc([2, 2])]) {
        let (lower, transpose) =
            (lower.to_layout(layout)?, TriangularOptions::new().transpose(true));
        for x in [
            linalg::solve_triangular_with(&lower, &b, false, transpose)?,
            linalg::solve_triangular_with(&lower, &b, false, transpose.unitriangular(true))?,
            linalg::solve_triangular(&lower.t()?, &b, true)?,
        ] {
            assert_eq!(flat(&x), [13., -6., 1., 1.]);
        }
    }
    Ok(())
}
