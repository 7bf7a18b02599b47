//! Building sparse tensors, and looking inside them.

use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Layout, LayoutOptions, Pattern, Result, Tensor, memory};

use crate::common::{LAYOUTS, assert_fails, device, flat, in_own_process, tensor};

fn ones(shape: &[usize]) -> Tensor {
    Tensor::ones(shape, DType::F32, device()).unwrap()
}

#[test]
fn an_empty_sparse_tensor_has_pytorchs_dimensions() -> Result<()> {
    let a = Tensor::empty_sparse(DType::F32, device())?;
    assert_eq!((a.shape(), a.sparse_dim(), a.dense_dim(), a.nnz()?), (&[0][..], 1, 0, 0));
    assert_eq!((a.indices()?.shape(), a.values()?.shape()), (&[1, 0][..], &[0][..]));
    Ok(())
}

#[test]
fn dimensions_add_up_and_storage_is_refused() -> Result<()> {
    for layout in LAYOUTS {
        let a = ones(&[3, 2, 4, 5]).to_layout_with(layout, LayoutOptions::new().dense_dim(1))?;
        let expected = if layout == Layout::Coo { (0, 3, 1) } else { (1, 2, 1) };
        assert_eq!((a.batch_dim(), a.sparse_dim(), a.dense_dim()), expected);
        assert_fails(a.strides(), &["sparse tensors have no strides"]);
        assert_fails(a.is_contiguous(), &["sparse tensors have no contiguity"]);
        assert_fails(a.contiguous(), &["sparse tensors have no contiguity"]);
        assert_fails(a.storage(), &["sparse tensors have no storage"]);
        assert_fails(a.storage_offset(), &["sparse tensors have no storage offset"]);
    }
    let view = ones(&[3, 4]).narrow(1, 1, 2)?;
    assert_eq!(
        (view.strides()?, view.storage_offset()?, view.storage()?.shape()),
        (vec![4, 1], 1, &[12][..])
    );
    Ok(())
}

#[test]
fn no_sparse_dimension_is_a_sum_of_dense_values() -> Result<()> {
    let values = tensor([[1f32, 2.], [10., 20.]]).requires_grad_(true)?;
    let a = Tensor::sparse_coo(&Tensor::zeros([0, 2], DType::I64, device())?, &values, [2])?;
    assert_eq!((a.sparse_dim(), a.is_coalesced(), flat(&a)), (0, false, vec![11., 22.]));
    a.square()?.sum_all()?.backward()?;
    assert_eq!(flat(&values.grad().unwrap()), [22., 44., 22., 44.]);
    Ok(())
}

#[test]
fn new_contents_are_checked_one_fault_at_a_time() -> Result<()> {
    let (indices, values) = (tensor([[0i32, 1, 1], [2, 0, 2]]), ones(&[3, 4]));
    let a = Tensor::sparse_coo(&indices, &values, [2, 3, 4])?;
    assert_eq!(a.indices()?.dtype(), DType::I64);
    let replaced = a.with_indices_and_values(&tensor([[1i32], [1]]), &ones(&[1, 4]))?;
    assert_eq!((replaced.shape(), replaced.nnz()?), (a.shape(), 1));

    let faults = [
        (indices.to_layout(Layout::Coo)?, values.clone(), "indices must be a dense tensor"),
        (indices.clone(), values.to_layout(Layout::Coo)?, "values must be a dense tensor"),
        (indices.to_dtype(DType::F32)?, values.clone(), "indices must be integers"),
        (indices.select(0, 0)?, values.clone(), "indices must be 2-D"),
        (indices.clone(), ones(&[2, 4]), "nnz of 3"),
        (indices.clone(), ones(&[3]), "wrong rank"),
        (indices.clone(), ones(&[3, 5]), "must end in the dense sizes [4]"),
        (indices.repeat([2, 1])?, values.clone(), "must be sparse_dim"),
        (
            indices.add(1)?,
            values.clone(),
            "index 2 of entry 1 is out of range for dimension 0 of size 2",
        ),
        (indices.sub(1)?, values.clone(), "index -1 of entry 0 is negative"),
    ];
    for (indices, values, words) in faults {
        assert_fails(
            a.with_indices_and_values(&indices, &values),
            &["with_indices_and_values", words],
        );
        assert_fails(Tensor::sparse_coo(&indices, &values, [2, 3, 4]), &["sparse_coo", words]);
    }
    assert_fails(
        a.with_indices_and_values(&indices.narrow(0, 0, 1)?, &values),
        &["sparse_dim, 2, got 1"],
    );
    assert_fails(
        a.with_indices_and_values(&indices, &values.to_dtype(DType::F64)?),
        &["dtype f32, got f64"],
    );
    assert_fails(a.to_layout(Layout::Csr)?.with_indices_and_values(&indices, &values), &["COO"]);
    let elsewhere = a.pattern()?.to_device(rushlight::Device::Cuda(9));
    assert_fails(Tensor::from_pattern(&elsewhere, &values), &["indices are on cuda:9"]);
    Ok(())
}

#[test]
fn compressed_index_arrays_are_checked() -> Result<()> {
    let faults: [(&[i64], &[i64], &str); 6] = [
        (&[1, 1, 2], &[0, 1], "must start at 0"),
        (&[0, 3, 2], &[0, 1], "must not decrease"),
        (&[0, 2], &[0, 1], "must have shape [3]"),
        (&[0, 2, 2], &[1, 0], "[1] = 0 is not sorted"),
        (&[0, 1, 2], &[0, -1], "[1] = -1 is negative"),
        (&[0, 1, 2], &[2, 0], "[0] = 2 is out of range for size 2"),
    ];
    for (pointers, plain, words) in faults {
        let (pointers, plain) = (tensor(pointers), tensor(plain));
        assert_fails(Tensor::sparse_csr(&pointers, &plain, &ones(&[2]), [2, 2]), &[words]);
        assert_fails(Tensor::sparse_csc(&pointers, &plain, &ones(&[2]), [2, 2]), &[words]);
        assert_fails(Tensor::sparse_bsr(&pointers, &plain, &ones(&[2, 3, 1]), [6, 2]), &[words]);
        assert_fails(Tensor::sparse_bsc(&pointers, &plain, &ones(&[2, 3, 1]), [6, 2]), &[words]);
    }
    let (pointers, plain) = (tensor([0i32, 1]), tensor([0i32]));
    assert_fails(
        Tensor::sparse_csr(&pointers, &tensor([0i64]), &ones(&[1]), [1, 1]),
        &["i32 and i64"],
    );
    assert_fails(Tensor::sparse_csr(&pointers, &plain, &ones(&[2]), [1, 1]), &["nnz of 1"]);
    assert_fails(Tensor::sparse_csr(&pointers, &plain, &ones(&[1]), [1]), &["rows and columns"]);
    assert_fails(Tensor::sparse_bsr(&pointers, &plain, &ones(&[1]), [1, 1]), &["height, width"]);
    assert_fails(Tensor::sparse_bsr(&pointers, &plain, &ones(&[1, 2, 2]), [2, 3]), &["don't tile"]);
    assert_fails(Tensor::sparse_bsr(&pointers, &plain, &ones(&[1, 0, 2]), [2, 2]), &["don't tile"]);
    assert_fails(ones(&[3]).to_layout(Layout::Csr), &["two sparse dimensions"]);
    Ok(())
}

#[test]
fn every_layout_converts_to_every_other() -> Result<()> {
    let dense = tensor([[0f32, 1., 0., 0.], [2., 0., 0., 0.], [0., 0., 0., 3.], [0., 0., 0., 4.]]);
    for dense in [dense.clone(), Tensor::stack(&[&dense, &dense.t()?], 0)?] {
        for (first, second) in
            LAYOUTS.into_iter().flat_map(|first| LAYOUTS.map(|second| (first, second)))
        {
            let options = LayoutOptions::new().index_dtype(DType::I32);
            let converted = dense.to_layout_with(first, options)?.to_layout(second)?;
            assert_eq!((converted.layout(), flat(&converted)), (second, flat(&dense)));
            if let Ok(pointers) = converted.crow_indices() {
                assert_eq!(
                    pointers.dtype(),
                    if first == Layout::Coo { DType::I64 } else { DType::I32 }
                );
            }
        }
    }
    let hybrid = dense
        .to_layout(Layout::Csr)?
        .to_layout_with(Layout::Coo, LayoutOptions::new().dense_dim(1))?;
    assert_eq!((hybrid.values()?.shape(), flat(&hybrid)), (&[4, 4][..], flat(&dense)));
    Ok(())
}

#[test]
fn a_pattern_counts_and_lists_its_entries_on_every_layout() -> Result<()> {
    let dense =
        tensor([[1f32, 2., 0., 0.], [3., 4., 0., 0.], [5., 6., 7., 8.], [9., 10., 11., 12.]]);
    for layout in LAYOUTS {
        let a = dense.to_layout(layout)?;
        let pattern = a.pattern()?;
        assert_eq!(
            [flat(&pattern.row_counts()?), flat(&pattern.col_counts()?)],
            [[2., 2., 4., 4.], [4., 4., 2., 2.]]
        );
        let listed =
            Tensor::sparse_coo(&pattern.coordinates()?, &a.values()?.flatten_all()?, [4, 4])?;
        assert_eq!(flat(&listed), flat(&dense));
        assert_eq!(
            sparse::contains(&a, &tensor([[0i64, 0, 3], [1, 2, 0]]))?.to_vec::<bool>()?,
            [true, false, true]
        );

        let heads = a.with_values(&Tensor::stack(&[a.values()?, a.values()?.neg()?], -1)?)?;
        assert_eq!((heads.shape(), heads.pattern()?), (&[4, 4, 2][..], pattern));
    }
    Ok(())
}

#[test]
fn a_pattern_takes_values_in_the_order_first_given() -> Result<()> {
    let pattern = Pattern::coo(&tensor([[1i64, 0, 1], [0, 1, 0]]), [2, 2])?;
    let values = tensor([1f32, 2., 3.]).requires_grad_(true)?;
    let a = Tensor::from_pattern(&pattern, &values)?;
    a.matmul(&tensor([10f32, 100.]))?.sum_all()?.backward()?;
    assert_eq!(
        (flat(&a.raw_values()?), flat(&values.grad().unwrap())),
        (vec![1., 2., 3.], vec![10., 100., 10.])
    );
    assert_eq!(flat(&Tensor::ones_on(&pattern, DType::F32)?), [0., 1., 2., 0.]);
    assert_fails(a.coalesce()?.with_values(&values), &["nnz of 2"]);
    Ok(())
}

#[test]
fn ones_and_selected_rows_cost_no_copy_of_the_values() -> Result<()> {
    in_own_process(|| {
        let a = Tensor::ones([1000, 1000], DType::F64, rushlight::Device::Cpu)?
            .to_layout(Layout::Csr)?
            .compute()?;
        memory::reset_peak();
        let before = memory::stats().live_bytes;
        let (ones, rows) = (Tensor::ones_on(&a.pattern()?, DType::F64)?, a.narrow(0, 100, 800)?);
        let picked = a.index_select(0, &Tensor::new([7i64, 3], a.device())?)?;
        assert!(memory::stats().peak_bytes - before < 100 << 10, "{:?}", memory::stats());
        assert_eq!([ones, rows, picked].map(|x| flat(&x.sum_all().unwrap())[0]), [1e6, 8e5, 2e3]);
        Ok(())
    })
}

#[test]
fn new_matrices() -> Result<()> {
    for layout in LAYOUTS {
        let (identity, diagonal) = (
            sparse::eye(2, layout, DType::F32, device())?,
            sparse::diag(&tensor([2f32, 3.]), layout)?,
        );
        assert_eq!((identity.layout(), flat(&identity)), (layout, vec![1., 0., 0., 1.]));
        assert_eq!((diagonal.layout(), flat(&diagonal)), (layout, vec![2., 0., 0., 3.]));
        assert_eq!(sparse::zeros([3, 2, 2], layout, DType::U8, device())?.nnz()?, 0);

        let values = tensor([5f32, 6.]).requires_grad_(true)?;
        let set = sparse::set_diag(&tensor([[1f32, 2.], [0., 0.]]).to_layout(layout)?, &values)?;
        set.square()?.sum_all()?.backward()?;
        assert_eq!(
            (flat(&set), flat(&values.grad().unwrap())),
            (vec![5., 2., 0., 6.], vec![10., 12.])
        );
    }
    Ok(())
}

#[test]
fn edges_keep_their_attributes() -> Result<()> {
    let attributes = tensor([[1f32, 10.], [2., 20.], [3., 30.]]);
    let a = sparse::from_edge_index(&tensor([[2i64, 0, 1], [0, 1, 0]]), Some(&attributes), [3, 3])?;
    assert_eq!(flat(&a.select(2, 1)?), [0., 30., 10., 20., 0., 0., 0., 0., 0.]);
    for (how, both) in
        [(Reduce::Sum, 5.), (Reduce::Mean, 2.5), (Reduce::Max, 3.), (Reduce::Min, 2.)]
    {
        assert_eq!(
            flat(&sparse::to_undirected(&a, how)?.select(2, 0)?),
            [0., both, 1., both, 0., 0., 1., 0., 0.]
        );
    }
    assert_fails(sparse::from_edge_index(&tensor([0i64, 1]), None, [2, 2]), &["[2, edges]"]);
    Ok(())
}
