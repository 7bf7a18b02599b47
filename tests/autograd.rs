//! The backward pass: its options, its errors, and that it leaks nothing.

use rushlight::autograd::{self, BackwardOptions};
use rushlight::{DType, Layout, Result, Tensor, memory, sparse};

use crate::common::{LAYOUTS, assert_fails, device, flat, in_own_process, tensor};

fn leaf(values: [f64; 2]) -> Tensor {
    tensor(values).requires_grad_(true).unwrap()
}

#[test]
fn gradients_add_up_over_paths_and_passes() -> Result<()> {
    let x = leaf([1., 2.]);
    for expected in [[5., 7.], [10., 14.]] {
        (x.square()? + x.mul(3))?.sum_all()?.backward()?;
        assert_eq!(flat(&x.clone().grad().unwrap()), expected);
    }
    x.zero_grad();
    assert!(x.grad().is_none());
    Ok(())
}

#[test]
fn a_gradient_that_a_user_holds_never_changes() -> Result<()> {
    let (x, seed) = (leaf([1., 2.]), tensor([1f64, 10.]));
    x.add(&x)?.backward_with(BackwardOptions::new().gradient(&seed))?;
    let first = x.grad().unwrap();
    x.add(0)?.backward_with(BackwardOptions::new().gradient(&seed))?;
    assert_eq!([&seed, &first, &x.grad().unwrap()].map(flat), [[1., 10.], [2., 20.], [3., 30.]]);
    Ok(())
}

#[test]
fn a_few_selected_rows_add_to_an_earlier_gradient() -> Result<()> {
    let (index, mut expected) = (tensor([19i64, 0, 19]), [2.; 40]);
    (expected[0], expected[1], expected[38], expected[39]) = (5., 6., 8., 10.);
    for dtype in [DType::F64, DType::BF16] {
        for create_graph in [false, true] {
            let x = Tensor::ones([20, 2], dtype, device())?.requires_grad_(true)?;
            let rows = x.index_select(0, &index)?;
            let seeds = [tensor([[1f64, 2.], [3., 4.], [5., 6.]]).to_dtype(dtype)?, x.detach()];
            let options = BackwardOptions::new().gradient(&seeds[0]).gradient(&seeds[1]);
            let options = options.create_graph(create_graph);
            let grad = &autograd::grad_with(&[rows, x.square()?], &[&x], options)?[0];
            assert_eq!(flat(grad), expected);
            assert_eq!(grad.requires_grad(), create_graph);
        }
    }
    Ok(())
}

#[test]
fn selected_rows_leave_a_seed_that_came_first_alone() -> Result<()> {
    let x = Tensor::ones([9], DType::F64, device())?.requires_grad_(true)?;
    let (first, seed) = (x.index_select(0, &tensor([0i64]))?, x.detach().mul(2)?);
    let options = BackwardOptions::new().gradient(&tensor([1f64])).gradient(&seed);
    let grad = &autograd::grad_with(&[first, x.clone()], &[&x], options)?[0];
    assert_eq!((flat(grad)[0], flat(&seed)), (3., vec![2.; 9]));
    Ok(())
}

#[test]
fn a_seed_is_needed_and_checked() {
    let y = leaf([1., 2.]).exp().unwrap();
    assert_fails(y.backward(), &["backward", "[2]", "BackwardOptions::gradient"]);
    assert_fails(y.backward_with(BackwardOptions::new().gradient(&tensor([1f64]))), &["shape [2]"]);
    assert_fails(y.detach().sum_all().unwrap().backward(), &["does not require a gradient"]);
    assert_fails(tensor([1i64]).requires_grad_(true), &["floating-point", "i64"]);
}

#[test]
fn a_freed_graph_is_an_error_that_changes_no_gradient() -> Result<()> {
    let (x, other) = (leaf([1., 2.]), leaf([0., 0.]));
    let shared = x.square()?;
    shared.sum_all()?.backward_with(BackwardOptions::new().retain_graph(true))?;
    shared.sum_all()?.backward()?;
    assert_fails(
        shared.add(&other)?.sum_all()?.backward(),
        &["PowBackward0", "retain_graph", "create_graph", file!()],
    );
    assert_eq!(flat(&x.grad().unwrap()), [4., 8.]);
    assert!(other.grad().is_none());
    Ok(())
}

#[test]
fn grad_reaches_results_and_reports_unused_inputs() -> Result<()> {
    let (x, unused) = (leaf([1., 2.]), leaf([3., 4.]));
    let hidden = x.mul(3)?;
    let loss = hidden.square()?.sum_all()?;
    let keep = || BackwardOptions::new().retain_graph(true);
    assert_fails(
        autograd::grad_with(&[&loss], &[&x, &unused], keep()),
        &["input 1", "allow_unused"],
    );
    assert_fails(autograd::grad(&[&loss], &[x.detach()]), &["input 0 does not require"]);
    assert!(autograd::grad_allow_unused(&[&loss], &[&unused], keep())?[0].is_none());

    let found =
        autograd::grad_with(&[&loss], &[&hidden, &x, &unused, &x], keep().allow_unused(true))?;
    assert_eq!(
        found.iter().map(flat).collect::<Vec<_>>(),
        [[6., 12.], [18., 36.], [0., 0.], [18., 36.]]
    );
    assert!(x.grad().is_none());
    Ok(())
}

#[test]
fn create_graph_gives_every_order() -> Result<()> {
    let x = leaf([1., 2.]);
    let mut derivative = x.pow(4)?;
    for expected in [[4., 32.], [12., 48.], [24., 48.], [24., 24.]] {
        let options = BackwardOptions::new().create_graph(true);
        derivative = autograd::grad_with(&[derivative.sum_all()?], &[&x], options)?.remove(0);
        assert_eq!(flat(&derivative), expected);
    }
    Ok(())
}

#[test]
fn grad_mode_nests_and_belongs_to_one_thread() -> Result<()> {
    let x = leaf([1., 2.]);
    autograd::no_grad(|| {
        assert!(!x.exp()?.requires_grad() && !x.reshape([2])?.requires_grad());
        assert!(autograd::enable_grad(|| x.exp())?.requires_grad());
        assert!(
            std::thread::scope(|scope| scope.spawn(|| x.exp()).join().unwrap())?.requires_grad()
        );
        assert!(!autograd::is_grad_enabled());
        Ok(())
    })
}

#[test]
fn only_leaves_and_retained_results_keep_gradients() -> Result<()> {
    let x = leaf([1., 2.]);
    let (kept, plain) = (x.mul(2)?, x.mul(3)?);
    kept.retain_grad()?;
    kept.mul(&plain)?.mul(x.detach())?.sum_all()?.backward()?;
    assert_eq!([&kept, &x].map(|x| flat(&x.grad().unwrap())), [[3., 12.], [12., 48.]]);
    assert!(plain.grad().is_none() && x.is_leaf() && !kept.is_leaf() && x.grad_fn().is_none());
    Ok(())
}

#[test]
fn requires_grad_makes_a_new_leaf_and_results_keep_their_values() -> Result<()> {
    let x = leaf([1., 2.]);
    let fresh = x.mul(2)?.detach().requires_grad_(true)?;
    fresh.sum_all()?.backward()?;
    assert!(fresh.is_leaf() && fresh.grad().is_some() && x.grad().is_none());

    let store = rushlight::nn::ParamStore::new(DType::F64, x.device());
    let buffer = store.buffer("buffer", &x.detach())?;
    let view = buffer.reshape([2])?;
    buffer.set_data(&fresh)?;
    assert_eq!([flat(&buffer), flat(&view)], [[2., 4.], [1., 2.]]);
    Ok(())
}

#[test]
fn a_composite_op_shows_as_one_node_over_its_inputs() -> Result<()> {
    let a = tensor([[1f64, 0.], [2., 3.]]).to_layout(Layout::Csr)?.requires_grad_(true)?;
    let x = leaf([1., 2.]).exp()?;
    let node = a.matmul(&x)?.grad_fn().unwrap();
    let inputs = node.next_functions();
    assert_eq!(
        (node.name(), inputs[0].as_ref().unwrap().name()),
        ("MvBackward0", "AccumulateGrad")
    );
    assert_eq!(inputs[1..], [x.grad_fn()]);
    Ok(())
}

#[test]
fn a_graph_differentiates_the_values_that_it_saw() -> Result<()> {
    let x = leaf([1., 2.]);
    let loss = x.square()?.sum_all()?;
    x.set_data(&tensor([5f64, 6.]))?;
    loss.backward()?;
    assert_eq!([flat(&x), flat(&x.grad().unwrap())], [[5., 6.], [2., 4.]]);
    assert_fails(x.set_data(&tensor([1f32, 2.])), &["must be f64"]);
    assert_fails(x.exp()?.set_data(&x), &["leaf"]);

    let loss = x.square()?.sum_all()?;
    x.set_data(&tensor([0f64, 6.]).to_layout(Layout::Coo)?)?;
    assert!(x.grad().is_none());
    assert_fails(loss.backward(), &["set_data", "forward pass again"]);
    x.square()?.sum_all()?.backward()?;
    assert_eq!(flat(&x.grad().unwrap().values()?), [12.]);
    Ok(())
}

#[test]
fn gradients_have_their_inputs_dtypes() -> Result<()> {
    let half = tensor([1f32, 2.]).to_dtype(DType::BF16)?.requires_grad_(true)?;
    let double = leaf([3., 4.]);
    half.mul(&double)?.sum_all()?.backward()?;
    assert_eq!([&half, &double].map(|x| x.grad().unwrap().dtype()), [DType::BF16, DType::F64]);
    Ok(())
}

#[test]
fn graphs_patterns_and_buffers_do_not_leak() -> Result<()> {
    in_own_process(|| {
        rushlight::manual_seed(0);
        let live = || (memory::live_nodes(), memory::live_patterns(), memory::stats().live_bytes);
        let before = live();
        for layout in LAYOUTS {
            let dense = Tensor::rand([100, 100], DType::F64, device())?;
            let a = dense.tril(0)?.to_layout(layout)?.requires_grad_(true)?;
            // A saved output, a pattern and its transpose, and gradients with graphs of their own.
            let hidden = sparse::softmax(&a.t()?.t()?.matmul(&a.t()?)?.add(&a)?, 1)?.tanh()?;
            hidden.retain_grad()?;
            hidden
                .matmul(&dense)?
                .exp()?
                .sum_all()?
                .backward_with(BackwardOptions::new().create_graph(true))?;
            assert!(a.grad().unwrap().requires_grad() && hidden.grad().unwrap().requires_grad());
            assert!(live().0 > before.0 && live().1 > before.1);
        }
        assert_eq!(live(), before);
        Ok(())
    })
}

#[test]
fn a_kept_pattern_does_not_keep_all_that_descends_from_it() -> Result<()> {
    in_own_process(|| {
        let first = sparse::eye(500, Layout::Csr, DType::F32, device())?;
        let mut latest = first.clone();
        for len in (1..500).rev() {
            latest = latest.narrow(0, 0, len)?;
            first.narrow(1, 0, len)?;
        }
        assert!(memory::live_patterns() < 40, "{}", memory::live_patterns());
        Ok(())
    })
}

#[test]
fn saved_values_are_released_by_the_pass() -> Result<()> {
    in_own_process(|| {
        let x =
            Tensor::ones([1 << 16], DType::F32, rushlight::Device::Cpu)?.requires_grad_(true)?;
        let alone = memory::stats().live_bytes;
        let loss = (0..3).try_fold(x.clone(), |y, _| y.tanh()?.compute())?.sum_all()?;
        assert_eq!(memory::stats().live_bytes, 4 * alone);
        loss.backward()?;
        assert_eq!(memory::stats().live_bytes, 2 * alone);
        Ok(())
    })
}
