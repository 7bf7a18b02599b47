//! `x.i(..)` with steps and several tensors, and diagonals off the main one.

use rushlight::{DType, Layout, LayoutOptions, Result, Step, Tensor, autograd, check, sparse};

use crate::common::{LAYOUTS, assert_fails, device, flat, tensor};

/// The numbers from 1 in `[2, 4, 2, 3]`, dense, and sparse with each number of dense dimensions.
fn counted() -> Result<Vec<Tensor>> {
    let dense = Tensor::arange(1, 49, DType::F64, device())?.reshape([2, 4, 2, 3])?;
    let mut all = vec![dense.clone()];
    for dense_dim in 0..3 {
        let options = || LayoutOptions::new().dense_dim(dense_dim);
        for layout in [Layout::Coo, Layout::Csr, Layout::Csc, Layout::Bsr([2, 1])] {
            all.push(dense.to_layout_with(layout, options())?);
        }
    }
    Ok(all)
}

#[test]
fn a_small_box_of_a_large_tensor_has_the_derivatives_of_its_slices() -> Result<()> {
    let x = Tensor::arange(0, 3 * 50 * 60, DType::F64, device())?.reshape([3, 50, 60])?;
    let (x, columns) = (x.requires_grad_(true)?, tensor([7i64, 7, 0]));
    type Cut<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;
    let cuts: [[Cut; 2]; 5] = [
        [&|x| x.i((1, -2, 3)), &|x| x.select(0, 1)?.select(0, 48)?.select(0, 3)],
        [&|x| x.i((1.., .., -2..)), &|x| x.narrow(0, 1, 2)?.narrow(2, 58, 2)],
        [&|x| x.i((2, Step(4..7, 2))), &|x| x.select(0, 2)?.narrow(0, 4, 3)?.i(Step(.., 2))],
        [&|x| x.i((0, 9, &columns)), &|x| x.select(0, 0)?.select(0, 9)?.i(&columns)],
        [&|x| x.i((0, 70..)), &|x| x.select(0, 0)?.narrow(0, 50, 0)],
    ];
    for pair in cuts {
        let [got, expected] = pair.map(|cut| {
            let (part, twice) = (cut(&x)?, cut(&x)?.mul(cut(&x)?)?.sum_all()?);
            let options = autograd::BackwardOptions::new().create_graph(true);
            let first = autograd::grad_with(&[twice], &[&x], options)?.remove(0);
            let second = autograd::grad(&[first.square()?.sum_all()?], &[&x])?.remove(0);
            let tangent = autograd::jvp(|inputs| cut(&inputs[0]), &[&x], &[x.neg()?])?.1;
            let name = part.grad_fn().unwrap().name().to_owned();
            Ok::<_, rushlight::Error>((name, part, first, second, tangent))
        });
        assert_eq!(got?, expected?);
    }
    assert_fails(x.i((0, 50)), &["i: ", "index 50", "size 50"]);
    Ok(())
}

#[test]
fn rows_and_columns_name_single_elements() -> Result<()> {
    let (rows, columns) = (tensor([0i64, 1, 0]), tensor([0i32, 0, 1]));
    for layout in LAYOUTS {
        let a = tensor([[1f64, 0.], [5., 7.]]).to_layout(layout)?.requires_grad_(true)?;
        let picked = a.i((&rows, &columns))?;
        assert_eq!((picked.layout(), flat(&picked)), (Layout::Coo, vec![1., 5., 0.]));
        assert_eq!(picked.grad_fn().unwrap().name(), "IndexBackward0");
        let crossed = a.i((&rows.unsqueeze(1)?, &columns))?;
        assert_eq!(flat(&crossed), [1., 1., 0., 5., 5., 7., 1., 1., 0.]);
        assert_eq!(crossed.layout(), a.index_select(0, &rows)?.layout());
        check::gradgradcheck(|a| a[0].i((&rows, &columns))?.square(), &[a])?;
    }
    Ok(())
}

/// The shapes and elements are PyTorch's.
#[test]
fn tensors_and_steps_follow_pytorch_on_every_layout() -> Result<()> {
    let (two, column) = (tensor([1i64, -2]), tensor([[0i64], [1]]));
    let (mask, one) = (tensor([false, true, false, true]), tensor(1i64));
    let (grid, none) = (tensor([[true, false, false], [false, false, true]]), two.i(..0)?);
    for x in counted()? {
        let cases: [(_, &[usize], &[u8]); 13] = [
            (x.i((&two, &two))?, &[2, 2, 3], &[31, 32, 33, 34, 35, 36, 13, 14, 15, 16, 17, 18]),
            (x.i((.., &two, &column, 0))?, &[2, 2, 2], &[7, 13, 10, 16, 31, 37, 34, 40]),
            (x.i((&two, ..2, &two))?, &[2, 2, 3], &[28, 29, 30, 34, 35, 36, 1, 2, 3, 7, 8, 9]),
            (x.i((.., &two, ..1, &two))?, &[2, 2, 1], &[8, 32, 14, 38]),
            (x.i((.., ..2, &two, &two))?, &[2, 2, 2], &[5, 2, 11, 8, 29, 26, 35, 32]),
            (x.i((&two, 1, &two))?, &[2, 3], &[34, 35, 36, 7, 8, 9]),
            (x.i((&one, .., &two, &two))?, &[4, 2], &[29, 26, 35, 32, 41, 38, 47, 44]),
            (x.i((&two, &mask, 1))?, &[2, 3], &[34, 35, 36, 22, 23, 24]),
            (x.i((&two, 2.., &grid))?, &[2, 2], &[37, 43, 18, 24]),
            (x.i((&column, &two, &two, &column))?, &[2, 2], &[10, 13, 35, 38]),
            (x.i((.., &none, &none))?, &[2, 0, 3], &[]),
            (
                x.i((1, Step(1.., 2), .., Step(.., 2)))?,
                &[2, 2, 2],
                &[31, 33, 34, 36, 43, 45, 46, 48],
            ),
            (x.i((Step(.., usize::MAX), Step(-4..=-1, 3), &two, 0))?, &[1, 2, 2], &[4, 1, 22, 19]),
        ];
        for (case, (result, shape, expected)) in cases.into_iter().enumerate() {
            let expected: Vec<_> = expected.iter().map(|&number| f64::from(number)).collect();
            assert_eq!((result.shape(), flat(&result)), (shape, expected), "case {case} of {x}");
            assert_eq!(result.is_sparse(), x.is_sparse());
        }
        let x = x.requires_grad_(true)?;
        check::gradcheck(|x| x[0].i((&two, Step(1.., 2), .., &column)), &[x])?;
    }
    Ok(())
}

#[test]
fn the_cost_follows_the_entries_and_not_the_shape() -> Result<()> {
    let size = 1usize << 40;
    let a = Tensor::sparse_coo(&tensor([[4i64, 5], [9, 3]]), &tensor([1f32, 2.]), [size, size])?;
    let stepped = a.i((Step(.., 2), Step(.., 3)))?;
    assert_eq!((stepped.size(0)?, flat(&stepped.indices()?)), (size / 2, vec![2., 3.]));
    assert_eq!(flat(&a.i((&tensor([5i64, -1]), &tensor([3i64, 0])))?), [2., 0.]);
    Ok(())
}

#[test]
fn bad_subscripts_are_refused() -> Result<()> {
    let (two, three) = (tensor([0i64, 1]), tensor([0i64, 1, 1]));
    for x in &counted()?[..3] {
        assert_fails(x.i((&two, &three)), &["[2]", "[3]", "broadcast"]);
        assert_fails(x.i((&two, &tensor([4i64, 0]))), &["out of range"]);
        assert_fails(x.i((&two, &tensor([0f32, 1.]))), &["i32 or i64"]);
        assert_fails(x.i(Step(.., 0)), &["step", "flip"]);
    }
    Ok(())
}

#[test]
fn any_diagonal_can_be_set_or_removed() -> Result<()> {
    let dense = tensor([[1f64, 0., 3., 4.], [0., 6., 7., 0.]]);
    let distance = tensor([0i64, 1, 2, 3]).sub(tensor([[0i64], [1]]))?;
    for layout in LAYOUTS {
        let a = dense.to_layout(layout)?;
        for offset in [i64::MIN, -2, -1, 0, 1, 3, 4, i64::MAX] {
            let on = distance.eq(offset)?;
            let removed = sparse::remove_diag_with(&a, offset)?;
            assert_eq!(flat(&removed), flat(&on.where_cond(0, &dense)?));
            let set = sparse::set_diag_with(&a, 9, offset)?;
            assert_eq!(flat(&set), flat(&on.where_cond(9, &dense)?));
        }
        let inputs = [a.requires_grad_(true)?, tensor([8f64, 9.]).requires_grad_(true)?];
        let set = |x: &[Tensor]| sparse::set_diag_with(&x[0], &x[1], 2);
        assert_eq!(flat(&set(&inputs)?), [1., 0., 8., 4., 0., 6., 7., 9.]);
        check::gradcheck(set, &inputs)?;
        assert_fails(sparse::set_diag_with(&inputs[0], &inputs[1], 3), &["[2]", "[1]"]);
    }
    Ok(())
}
