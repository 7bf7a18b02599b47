//! Calls the tensor ops with arguments that make no sense. Each may fail; none may panic or hang.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rushlight::sparse::{self, Order, Reduce};
use rushlight::{DType, Device, Layout, LayoutOptions, Result, Tensor};

const CPU: Device = Device::Cpu;
const HUGE: usize = 1 << 45;
const DRAWS: usize = 500;

/// Three tensors, two dimensions, a size, a number and a layout.
struct Arguments<'a> {
    a: &'a Tensor,
    b: &'a Tensor,
    c: &'a Tensor,
    dim: i64,
    other: i64,
    size: usize,
    number: f64,
    layout: Layout,
}

fn tensors() -> Result<Vec<Tensor>> {
    let shapes: [&[usize]; 10] =
        [&[], &[0], &[1], &[2], &[0, 2], &[2, 0], &[2, 2], &[2, 2, 2], &[0, 2, 2], &[2, 2, 0]];
    let mut all = Vec::new();
    for (shape, dtype) in shapes
        .into_iter()
        .flat_map(|shape| [DType::F32, DType::I64, DType::Bool].map(|dtype| (shape, dtype)))
    {
        let dense = Tensor::ones(shape, dtype, CPU)?;
        for (layout, dense_dim) in [
            (Layout::Strided, 0),
            (Layout::Coo, 0),
            (Layout::Coo, 1),
            (Layout::Csr, 0),
            (Layout::Bsc([2, 2]), 1),
        ] {
            let converted = dense.to_layout_with(layout, LayoutOptions::new().dense_dim(dense_dim));
            all.extend(converted.and_then(|x| x.requires_grad_(dtype.is_float())));
        }
    }
    let index = Tensor::new([[0i64, 1], [1, 0]], CPU)?;
    all.extend([
        Tensor::new([f32::NAN, f32::INFINITY], CPU)?,
        Tensor::new([i64::MIN, i64::MAX], CPU)?,
        Tensor::zeros([HUGE, 0], DType::F32, CPU)?,
        Tensor::zeros([0, HUGE], DType::F32, CPU)?,
        Tensor::new(1f32, CPU)?.expand([HUGE, 2])?,
        Tensor::sparse_coo(&index, &Tensor::ones([2], DType::F32, CPU)?, [HUGE, HUGE])?
            .requires_grad_(true)?,
        Tensor::sparse_coo(&index, &Tensor::ones([2], DType::F32, CPU)?, [2, HUGE])?
            .to_layout(Layout::Csr)?,
    ]);
    Ok(all)
}

type Call = fn(&Arguments<'_>) -> Result<Tensor>;

macro_rules! calls {
    (|$it:ident| $($call:expr;)*) => {
        const CALLS: &[(&str, Call)] = &[$((stringify!($call), |$it| $call)),*];
    };
}

calls! { |x|
    x.a.add(x.b); x.a.sub(x.b); x.a.mul(x.b); x.a.div(x.b); x.a.pow(x.b); x.a.pow(x.number);
    x.a.remainder(x.b); x.a.remainder(x.other); x.a.maximum(x.b); x.a.lt(x.b); x.a.neg(); x.a.tanh();
    x.a.clamp(x.number, x.other); x.a.where_cond(x.b, x.c); x.a.masked_fill(x.b, x.number);
    x.a.sum(x.dim); x.a.mean_keepdim([x.dim, x.other]); x.a.var(x.dim); x.a.amax(x.dim); x.a.amin_all();
    x.a.norm(x.number, x.dim); x.a.logsumexp(x.dim); x.a.all(x.dim); x.a.cumsum(x.dim); x.a.argmax(x.dim);
    x.a.softmax(x.dim); x.a.normalize(x.number, x.dim); x.a.cdist(x.b, x.number); x.a.dropout(x.number, true);
    x.a.matmul(x.b); x.a.addmm_with(x.b, x.c, x.number, 1.);
    x.a.reshape((x.dim, x.size)); x.a.reshape(-1); x.a.flatten(x.dim, x.other); x.a.squeeze(x.dim);
    x.a.unsqueeze(x.dim); x.a.transpose(x.dim, x.other); x.a.permute([x.dim, x.other]);
    x.a.expand((x.size, x.dim, x.other)); x.a.repeat((x.size, x.dim)); x.a.repeat_interleave(x.b, x.dim);
    x.a.repeat_interleave(x.size, x.dim); x.a.flip(x.dim); x.a.roll(x.other, x.dim);
    x.a.argmin_all(); x.a.where_cond(x.b, 0); x.a.pad([x.dim, x.other], x.number);
    x.a.narrow(x.dim, x.other, x.size); x.a.select(x.dim, x.other); x.a.i((x.dim..x.other, x.b));
    Ok(x.a.split(x.size, x.dim)?.remove(0)); Ok(x.a.chunk(x.size, x.dim)?.remove(0));
    Tensor::cat(&[x.a, x.b], x.dim); Tensor::stack(&[x.a, x.a], x.dim);
    x.a.tril(x.other); x.a.diagonal_with(x.other, x.dim, -1);
    x.a.index_select(x.dim, x.b); x.a.masked_select(x.dim, x.b); x.a.index_add(x.dim, x.b, x.c);
    x.a.gather(x.dim, x.b); x.a.scatter(x.dim, x.b, x.c); x.a.scatter_reduce(x.dim, x.b, x.c, Reduce::Max);
    x.a.index_put(&[x.b], x.c); Ok(x.a.sort(x.dim, true)?.0); Ok(x.a.topk(x.size, x.dim)?.0);
    x.a.nonzero(); x.a.unique(); x.a.bincount(x.size); x.a.one_hot(x.size); x.a.multinomial(x.size, x.dim > 0);
    x.a.to_layout_with(x.layout, LayoutOptions::new().dense_dim(x.size)); x.a.to_layout(x.layout);
    x.a.sparse_mask(x.b); x.a.with_values(x.b); x.a.zeros_like(); x.a.pattern()?.row_counts();
    Tensor::sparse_coo(x.a, x.b, (x.size, x.dim)); Tensor::sparse_csr(x.a, x.b, x.c, (x.dim, x.size));
    Tensor::sparse_bsc(x.a, x.b, x.c, (x.dim, x.size)); Tensor::eye(x.size, DType::F32, CPU);
    Tensor::linspace(x.number, 1., x.size, DType::I32, CPU); Tensor::randperm(x.size, CPU);
    Tensor::arange_step(x.other, x.size, x.number, DType::U8, CPU);
    sparse::zeros((x.size, x.dim, x.size), x.layout, DType::F32, CPU); sparse::eye(x.size, x.layout, DType::F32, CPU);
    sparse::diag(x.a, x.layout); sparse::set_diag(x.a, x.b); sparse::remove_diag(x.a); sparse::block_diag(&[x.a, x.b]);
    sparse::pad_batches(x.a, x.layout); sparse::add(x.a, x.b); sparse::add_nnz_with(x.a, x.b, Order::ColumnMajor);
    sparse::softmax(x.a, x.dim); sparse::reduce(x.a, x.dim, Reduce::Max); sparse::reduce(x.a, x.dim, Reduce::Mean);
    sparse::mm(x.a, x.b, Reduce::Min); sparse::mm(x.a, x.b, Reduce::Mean); sparse::sampled_dot(x.a, x.b, x.c);
    sparse::sampled_addmm(x.a, x.b, x.c, x.number, 1.); sparse::prune(x.a, x.number); sparse::topk(x.a, x.size, x.dim);
    sparse::select_entries(x.a, x.b); sparse::contains(x.a, x.b); sparse::to_undirected(x.a, Reduce::Mean);
    sparse::from_edge_index(x.a, Some(x.b), (x.size, x.dim));
}

#[test]
fn no_op_panics() -> Result<()> {
    let tensors = tensors()?;
    let layouts = [
        Layout::Strided,
        Layout::Coo,
        Layout::Csc,
        Layout::Bsr([2, 1]),
        Layout::Bsc([0, usize::MAX]),
    ];
    let dims = [0, 0, 1, 1, -1, -1, 2, -2, 7, i64::MIN, i64::MAX];
    let (sizes, numbers) =
        ([0, 1, 2, HUGE, usize::MAX], [0., 1., 2., -0.5, f64::NAN, f64::INFINITY]);
    rushlight::manual_seed(0);
    let mut panics = BTreeSet::new();
    for (name, call) in CALLS {
        for draw in Tensor::randint(0, 1 << 30, [DRAWS, 8], CPU)?.to_vec::<i64>()?.chunks(8) {
            let pick = |at: usize, len: usize| draw[at] as usize % len;
            let [a, b, c] = [0, 1, 2].map(|at| &tensors[pick(at, tensors.len())]);
            let [dim, other] = [3, 4].map(|at| dims[pick(at, dims.len())]);
            let (size, number, layout) =
                (sizes[pick(5, 5)], numbers[pick(6, 6)], layouts[pick(7, 5)]);
            let run = || {
                let result = call(&Arguments { a, b, c, dim, other, size, number, layout })?;
                assert!(result.to_string().starts_with("tensor("));
                result.sum_all()?.backward()
            };
            if catch_unwind(AssertUnwindSafe(run)).is_err() {
                let forms = [a, b].map(|x| (x.shape(), x.layout(), x.dense_dim()));
                panics.insert(format!("{name} with {forms:?}, {dim}, {other}, {size}, {number}"));
            }
        }
    }
    assert!(panics.is_empty(), "{panics:#?}");
    Ok(())
}
