//! Copies, ranks, counts, gathers and distances against plain loops, on a shape for each way of
//! cutting the work.

use rushlight::DType::{BF16, Bool, F32, F64, I32, I64, U8};
use rushlight::sparse::{self, Reduce};
use rushlight::{Device, Layout, Result, Tensor, autograd, check, nn};
use rushlight_dense::shape::{around, resized, row_major_strides, unravel};
use rushlight_dense::simd::Level;

use crate::common::{assert_fails, device, flat, tensor};

/// Each with the dimension to work along. A simulated GPU gets the small ones.
fn shapes() -> Vec<(&'static [usize], usize)> {
    let mut all: Vec<(&[usize], usize)> = vec![(&[5, 3], 1), (&[3, 70, 2], 1), (&[4, 333], 1)];
    if device() == Device::Cpu {
        all.extend([(&[150, 301][..], 0), (&[9000, 3], 1), (&[2, 9000], 1), (&[5000, 7], 0)]);
    }
    all
}

fn integers(bound: usize, shape: &[usize]) -> Result<Tensor> {
    Tensor::randint(0, bound as i64, shape, device())
}

/// The row-major position of the coordinates `at`.
fn position(at: &[usize], shape: &[usize]) -> usize {
    at.iter().zip(row_major_strides(shape)).map(|(at, stride)| at * stride).sum()
}

/// The positions of each line along `dim`.
fn lines(shape: &[usize], dim: usize) -> impl Iterator<Item = Vec<usize>> {
    let [outer, len, inner] = around(shape, dim);
    (0..outer * inner).map(move |line| {
        (0..len).map(|at| (line / inner * len + at) * inner + line % inner).collect()
    })
}

#[test]
fn copies_put_each_element_in_its_place() -> Result<()> {
    let large = [[3, 70, 300], [150, 2, 131], [6000, 3, 2], [2, 17_000, 1]];
    for shape in
        [[2, 5, 9]].into_iter().chain(large.into_iter().filter(|_| device() == Device::Cpu))
    {
        for dtype in [U8, F32, I64] {
            let all = Tensor::arange(0, shape.iter().product::<usize>(), I64, device())?;
            let x = all.reshape(shape)?.to_dtype(dtype)?.compute()?;
            let values = flat(&x);
            for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [2, 1, 0], [1, 2, 0]] {
                let view = x.permute(order)?;
                let (sizes, steps) =
                    (view.shape(), order.map(|dim| row_major_strides(&shape)[dim]));
                let read =
                    |[a, b, c]: [usize; 3]| values[a * steps[0] + b * steps[1] + c * steps[2]];
                let check = |got: Tensor, expected: &dyn Fn([usize; 3]) -> f64| {
                    let [_, rows, columns] = got.shape().try_into().unwrap();
                    let at =
                        |nth: usize| [nth / columns / rows, nth / columns % rows, nth % columns];
                    let wrong =
                        flat(&got).iter().enumerate().position(|(nth, &x)| x != expected(at(nth)));
                    assert_eq!(wrong, None, "{shape:?} as {order:?}, {dtype}");
                };
                check(view.contiguous()?, &read);
                check(view.flip([0, 2])?, &|[a, b, c]| {
                    read([sizes[0] - 1 - a, b, sizes[2] - 1 - c])
                });
                check(Tensor::cat(&[&view, &view], 2)?, &|[a, b, c]| read([a, b, c % sizes[2]]));
                check(view.triu(-1)?, &|[a, b, c]| if c + 1 >= b { read([a, b, c]) } else { 0. });
                check(view.pad([1, 2, -1, 1], 7)?, &|[a, b, c]| {
                    let is_inside = b + 1 < sizes[1] && (1..=sizes[2]).contains(&c);
                    if is_inside { read([a, b + 1, c - 1]) } else { 7. }
                });
            }
        }
    }
    Ok(())
}

#[test]
fn ranks_are_those_of_a_stable_sort() -> Result<()> {
    rushlight::manual_seed(0);
    let long = [(&[140_000][..], 0)].into_iter().filter(|_| device() == Device::Cpu);
    for (shape, dim) in shapes().into_iter().chain(long) {
        let special = tensor([f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -0., 0., -1e-40, 2.]);
        let inputs = [
            Tensor::randn(shape, F32, device())?,
            Tensor::randn(shape, F64, device())?,
            special.i(&integers(7, shape)?)?,
            integers(3, shape)?.sub(1)?.mul(i64::MAX)?,
            integers(2, shape)?.to_dtype(I32)?,
        ];
        for (x, descending) in inputs.iter().zip([true, false].into_iter().cycle()) {
            // No NaN here has its sign set, and adding zero clears that of a zero.
            let values: Vec<_> = flat(x).iter().map(|x| x + 0.).collect();
            let mut expected = vec![];
            for line in lines(shape, dim) {
                let mut order = Vec::from_iter(0..line.len());
                order.sort_by(|&a, &b| {
                    let [a, b] = if descending { [b, a] } else { [a, b] };
                    values[line[a]].total_cmp(&values[line[b]])
                });
                expected.push(order);
            }
            for k in [1, shape[dim].min(9), shape[dim] / 5, shape[dim]] {
                let got = x.topk_with(k, dim, descending)?.1.to_vec::<i64>()?;
                for (line, expected) in lines(&resized(shape, dim, k), dim).zip(&expected) {
                    let agree =
                        line.iter().zip(expected).all(|(&at, &place)| got[at] == place as i64);
                    assert!(agree, "{k} of {shape:?}, {}", x.dtype());
                }
            }
            let first = if descending { x.argmax(dim)? } else { x.argmin(dim)? };
            assert!(flat(&first).iter().zip(&expected).all(|(&at, order)| at == order[0] as f64));
        }
    }
    Ok(())
}

#[test]
fn running_sums_go_along_each_line_and_their_gradients_back() -> Result<()> {
    rushlight::manual_seed(1);
    for (shape, dim) in shapes() {
        let x = integers(9, shape)?.to_dtype(F32)?.requires_grad_(true)?;
        let sums = x.cumsum(dim)?;
        sums.mul(x.detach())?.sum_all()?.backward()?;
        let (values, sums, back) = (flat(&x), flat(&sums), flat(&x.grad().unwrap()));
        for line in lines(shape, dim) {
            let (mut total, all) = (0., line.iter().map(|&at| values[at]).sum::<f64>());
            for at in line {
                assert_eq!([sums[at], back[at]], [total + values[at], all - total], "{shape:?}");
                total += values[at];
            }
        }
    }
    Ok(())
}

#[test]
fn gathers_and_scatters_follow_whole_and_repeated_indices() -> Result<()> {
    rushlight::manual_seed(2);
    for (shape, dim) in shapes() {
        let own = resized(shape, dim, shape[dim] / 2 + 1);
        let x = integers(50, &own)?.to_dtype(F32)?;
        let source = integers(50, shape)?.to_dtype(F32)?;
        let whole = integers(own[dim], shape)?;
        let repeated = |other: usize| whole.narrow(other, 0, 1)?.to_dtype(I32)?.expand(shape);
        for index in [whole.clone(), repeated(0)?, repeated(shape.len() - 1)?] {
            let places = flat(&index).into_iter().enumerate();
            let places: Vec<_> = places
                .map(|(nth, at)| position(&resized(&unravel(nth, shape), dim, at as usize), &own))
                .collect();
            let (old, new) = (flat(&x), flat(&source));
            assert!(flat(&x.gather(dim, &index)?).into_iter().eq(places.iter().map(|&at| old[at])));
            let landed = |land: fn(f64, f64) -> f64| {
                let mut all = old.clone();
                places.iter().zip(&new).for_each(|(&at, &new)| all[at] = land(all[at], new));
                all
            };
            assert!(flat(&x.scatter_add(dim, &index, &source)?) == landed(|a, b| a + b));
            assert!(flat(&x.scatter(dim, &index, &source)?) == landed(|_, new| new));
            assert!(
                flat(&x.scatter_reduce(dim, &index, &source, Reduce::Min)?) == landed(f64::min)
            );
        }
    }
    let (x, stray) =
        (Tensor::zeros([2, 3], F32, Device::Cpu)?, Tensor::new([[0i64], [-1]], Device::Cpu)?);
    assert_fails(x.gather(1, &stray), &["gather", "index -1 (at [1, 0])", "size 3"]);
    assert_fails(x.scatter(1, &stray, 1), &["scatter", "index -1 (at [1, 0])", "size 3"]);
    assert_fails(x.narrow(1, 0, 0)?.scatter(1, &stray, 1), &["index 0", "size 0"]);
    Ok(())
}

#[test]
fn a_long_scattered_sum_keeps_its_digits() -> Result<()> {
    let len = if device() == Device::Cpu { 300_000 } else { 5000 };
    let index = Tensor::zeros([1, len], I64, device())?;
    let sum = Tensor::zeros([1, 2], F32, device())?.scatter_add(
        1,
        &index,
        &Tensor::full([1, len], 0.1, F32, device())?,
    )?;
    approx::assert_relative_eq!(flat(&sum)[0], 0.1 * len as f64, max_relative = 1e-5);
    Ok(())
}

#[test]
fn counting_finds_what_sorting_finds() -> Result<()> {
    rushlight::manual_seed(3);
    let len = if device() == Device::Cpu { 100_000 } else { 500 };
    for (bound, low, dtype) in
        [(7, 0, I32), (len, -40, I32), (9, i64::MIN, I64), (1 << 40, -5, I64)]
    {
        let x = integers(bound, &[len])?.add(low)?.to_dtype(dtype)?;
        let mut expected = std::collections::BTreeMap::<i64, i64>::new();
        x.to_vec::<i64>()?.into_iter().for_each(|x| *expected.entry(x).or_default() += 1);
        let all = x.unique_with_counts()?;
        assert_eq!((all.values.dtype(), x.unique()?.dtype()), (dtype, dtype));
        assert!(x.unique()?.to_vec::<i64>()?.iter().eq(expected.keys()));
        assert!(all.counts.to_vec::<i64>()?.iter().eq(expected.values()));
        assert!(all.values.i(&all.inverse)?.to_vec::<i64>()? == x.to_vec::<i64>()?);
        if low == 0 {
            assert!(x.bincount(8)?.to_vec::<i64>()?.iter().eq(expected.values().chain(&[0])));
        }
    }
    Ok(())
}

#[test]
fn nonzero_lists_coordinates_in_order() -> Result<()> {
    rushlight::manual_seed(4);
    for (shape, _) in shapes().into_iter().chain([(&[130][..], 0), (&[3, 2, 5, 7], 0), (&[], 0)]) {
        for (rarity, dtype) in [(1, Bool), (2, F32), (40, BF16), (300, I64)] {
            let x = integers(rarity, shape)?.eq(0)?.to_dtype(dtype)?;
            let kept =
                Vec::from_iter(flat(&x).iter().enumerate().filter(|it| *it.1 != 0.).map(|it| it.0));
            let got = x.nonzero()?;
            assert_eq!(got.shape(), [kept.len(), shape.len()]);
            assert!(
                flat(&got)
                    .iter()
                    .map(|&at| at as usize)
                    .eq(kept.iter().flat_map(|&at| unravel(at, shape)))
            );
        }
    }
    Ok(())
}

#[test]
fn distances_and_their_gradients_are_those_of_the_differences() -> Result<()> {
    rushlight::manual_seed(5);
    let mut sizes = vec![[3, 5, 4, 2], [1, 70, 19, 33], [1, 2, 4200, 1]];
    sizes.extend((device() == Device::Cpu).then_some([2, 9, 270, 260]));
    for ([batch, m, n, d], p) in sizes.into_iter().flat_map(|sizes| [(sizes, 1.), (sizes, 2.)]) {
        let draw = |shape: &[usize]| Tensor::randn(shape, F32, device())?.add(1000)?.to_dtype(F64);
        let (points, seed) =
            ([draw(&[batch, m, d])?, draw(&[n, d])?], draw(&[batch, m, n])?.sub(1000)?);
        let outcome = |dtype, is_kernel: bool| -> Result<Vec<Tensor>> {
            let [a, b] =
                points.each_ref().map(|x| x.to_dtype(dtype).unwrap().requires_grad_(true).unwrap());
            let y =
                if is_kernel { a.cdist(&b, p)? } else { a.unsqueeze(2)?.sub(&b)?.norm(p, -1)? };
            let gradients = autograd::grad(&[y.mul(&seed)?.sum_all()?], &[a, b])?;
            gradients.iter().chain([&y]).map(|x| x.to_dtype(F64)).collect()
        };
        let expected = outcome(F64, false)?;
        let levels =
            Level::available().into_iter().take(if device() == Device::Cpu { 3 } else { 1 });
        for (level, (dtype, bound)) in
            levels.flat_map(|level| [(level, (F32, 1e-5)), (level, (F64, 1e-12))])
        {
            for (got, expected) in level.scope(|| outcome(dtype, true))?.iter().zip(&expected) {
                let scale = expected.abs()?.amax_all()?.item::<f64>()?;
                check::assert_close_with(got, expected, check::Tolerance::new(0., bound * scale))?;
            }
        }
    }
    let leaves = [[3, 2], [4, 2]]
        .map(|shape| Tensor::randn(shape, F64, device()).unwrap().requires_grad_(true).unwrap());
    for p in [1., 2.] {
        check::gradgradcheck(|x| x[0].cdist(&x[1], p), &leaves)?;
    }
    Ok(())
}

#[test]
fn distances_are_right_where_their_squares_do_not_fit() -> Result<()> {
    let (huge, tiny) = (2f32.powi(100), 2f32.powi(-100));
    let b = tensor([[3. * huge, 4. * huge], [3. * tiny, 4. * tiny], [0., 0.], [f32::INFINITY, 1.]]);
    let a = tensor([[0f32, 0.]]).requires_grad_(true)?;
    assert_eq!(a.cdist(&b, 2.)?.to_vec::<f32>()?, [5. * huge, 5. * tiny, 0., f32::INFINITY]);
    a.cdist(&b.narrow(0, 0, 3)?, 2.)?.sum_all()?.backward()?;
    approx::assert_relative_eq!(
        flat(&a.grad().unwrap())[..],
        [-1.2, -1.6][..],
        max_relative = 1e-6
    );
    Ok(())
}

#[test]
fn a_mean_is_finite_where_its_sum_is_not() -> Result<()> {
    for (dtype, huge, tiny) in
        [(F32, 2f64.powi(127), 2f64.powi(-140)), (F64, 2f64.powi(1023), 2f64.powi(-900))]
    {
        let x = tensor([[huge; 4], [tiny; 4]]).to_dtype(dtype)?.requires_grad_(true)?;
        let (column, owners) = (|| x.reshape([8, 1]), tensor([0i64, 0, 0, 0, 1, 1, 1, 1]));
        let zeros = Tensor::zeros([2, 1], dtype, device())?;
        let index = Tensor::zeros([2, 4], I64, device())?;
        let links = x.detach().ones_like()?.narrow(0, 0, 1)?.to_layout(Layout::Csr)?;
        let each_column = sparse::block_diag(&[&links, &links])?;
        let bags = Tensor::arange(0, 8, I64, device())?.reshape([2, 4])?;
        let means = [
            sparse::mm(&each_column, &column()?, Reduce::Mean)?,
            sparse::mm(&links, &x.t()?.repeat([1, 2])?, Reduce::Mean)?.narrow(1, 0, 2)?,
            nn::embedding_bag(&bags, &column()?, None)?,
            x.mean(1)?,
            x.to_layout(Layout::Csr)?.mean(1)?,
            sparse::reduce(&x.to_layout(Layout::Csr)?, 1, Reduce::Mean)?,
            nn::global_pool(&column()?, &owners, 2, Reduce::Mean)?,
            zeros.scatter_reduce_with(1, &index, &x, Reduce::Mean, false)?,
        ];
        for mean in means {
            assert_eq!(flat(&mean), [huge, tiny]);
            assert_eq!(flat(&autograd::grad(&[mean.sum_all()?], &[&x])?[0]), [0.25; 8]);
        }
        assert_eq!(flat(&nn::l1_loss(&x, &x.zeros_like()?)?), [huge / 2.]);
        let (traced, tangent) = autograd::jvp(|x| x[0].mean(1), &[&x], &[x.ones_like()?])?;
        assert_eq!((flat(&traced), flat(&tangent)), (vec![huge, tiny], vec![1.; 2]));
        assert_eq!(flat(&autograd::sparse_jacobian(|x| x.mean(1), &x)?.values()?), [0.25; 8]);
        let logits = tensor([[0., huge]; 4]).to_dtype(dtype)?;
        assert_eq!(flat(&nn::cross_entropy(&logits, &tensor([0i64; 4]))?), [huge]);
        let both_ways = tensor([[0., huge], [huge, 0.]]).to_dtype(dtype)?.to_layout(Layout::Csr)?;
        assert_eq!(flat(&sparse::to_undirected(&both_ways, Reduce::Mean)?), flat(&both_ways));
    }
    assert!(flat(&tensor([f32::INFINITY, 1.]).mean(0)?) == [f64::INFINITY]);
    Ok(())
}

#[test]
fn graph_norm_takes_numbers_whose_squares_overflow() -> Result<()> {
    for (dtype, huge) in [(F32, 2f64.powi(126)), (F64, 2f64.powi(1022))] {
        let x = tensor([[huge, huge], [3. * huge, huge], [50., 1.], [10., 1.]]).to_dtype(dtype)?;
        let norm = nn::GraphNorm::new(&nn::ParamStore::new(dtype, device()), 2)?;
        let y = flat(&norm.forward(&x, Some(&tensor([0i64, 0, 1, 1])))?);
        approx::assert_abs_diff_eq!(y[..], [-1., 0., 1., 0., 1., 0., -1., 0.][..], epsilon = 1e-6);
    }
    Ok(())
}

#[test]
fn graph_norm_has_gradients_where_its_squares_overflow() -> Result<()> {
    for (dtype, huge) in [(F32, 2f64.powi(90)), (F64, 2f64.powi(900))] {
        let norm = nn::GraphNorm::new(&nn::ParamStore::new(dtype, device()), 1)?;
        let x = tensor([[100.], [200.], [600.]]).to_dtype(dtype)?.requires_grad_(true)?;
        let gradient = |unit: f64| {
            let y = norm.forward(&x.mul(unit)?, None)?.i((0, 0))?;
            autograd::grad(&[y], &[&x]).map(|all| flat(&all[0]))
        };
        approx::assert_relative_eq!(gradient(huge)?[..], gradient(1.)?[..], max_relative = 1e-5);
    }
    Ok(())
}
