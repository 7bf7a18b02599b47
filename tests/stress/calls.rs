//! A call of every public op outside `nn` and `optim`.

use std::fmt::Debug;

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use rushlight::autograd::{self, BackwardOptions, CustomOp};
use rushlight::check::{self, GradcheckOptions, Tolerance, strategies};
use rushlight::graph::{self, DenseBatchOptions, Graph, LinkSplitOptions};
use rushlight::io::{self, EdgeListOptions};
use rushlight::linalg::{self, IterativeOptions, SolveOptions, TriangularOptions};
use rushlight::nn::ParamStore;
use rushlight::sample::{NeighborSampler, SamplerOptions, WalkOptions};
use rushlight::sparse::{self, Order};
use rushlight::{
    DType, Error, ErrorKind, Generator, LayoutOptions, Pattern, PrintOptions, Result, Step, Tensor,
    metrics, sample,
};

use super::arguments::{Arguments, CPU};

pub type Call = fn(&Arguments) -> Result<Vec<Tensor>>;

/// What a call returns, as the tensors in it.
trait Outcome {
    fn tensors(self) -> Vec<Tensor>;
}

macro_rules! outcomes {
    ($($type:ty, |$it:pat_param| $tensors:expr;)*) => {$(
        impl Outcome for $type {
            fn tensors(self) -> Vec<Tensor> {
                let $it = self;
                $tensors
            }
        }
    )*};
}

outcomes! {
    (), |()| vec![];
    Tensor, |x| vec![x];
    (Tensor, Tensor), |(x, y)| vec![x, y];
    Vec<Tensor>, |all| all;
    Pattern, |pattern| Tensor::ones_on(&pattern, DType::F32).into_iter().collect();
}

/// For a result that holds no tensor.
fn shown(result: Result<impl Debug>) -> Result<()> {
    result.map(|value| assert!(!format!("{value:?}").is_empty()))
}

macro_rules! calls {
    ($name:ident = |$it:ident| $($call:expr;)*) => {
        pub const $name: &[(&str, Call)] =
            &[$((stringify!($call), |$it| $call.map(Outcome::tensors))),*];
    };
}

/// Methods of `a` that take the same arguments.
macro_rules! methods {
    ($name:ident = |$it:ident| $($arguments:tt: $($method:ident)*;)*) => {
        calls! { $name = |$it| $($($it.a.$method $arguments;)*)* }
    };
}

methods! { METHODS = |x|
    (): neg abs sign floor ceil round trunc frac sqrt rsqrt reciprocal exp expm1 log log2 log10 log1p
        sin cos tan asin acos atan sinh cosh tanh asinh atanh erf square relu sigmoid softplus silu gelu
        logsigmoid isnan isinf logical_not sum_all mean_all var_all std_all amax_all amin_all
        logsumexp_all argmax_all argmin_all any_all all_all nonzero unique flatten_all squeeze_all t contiguous to_dense
        zeros_like ones_like rand_like randn_like storage coalesce pattern values raw_values indices
        raw_indices crow_indices col_indices ccol_indices row_indices retain_grad backward;
    (&x.b): add sub mul div pow remainder maximum minimum eq ne lt le gt ge logical_and logical_or
        logical_xor matmul sparse_mask with_values i;
    (x.number): add sub mul div pow remainder maximum minimum eq lt clamp_min clamp_max leaky_relu elu
        norm_all full_like;
    (x.other): add mul div pow remainder ge full_like tril triu diagonal i;
    (x.dim): sum mean var std amax amin logsumexp any all argmax argmin argmax_keepdim argmin_keepdim cumsum softmax log_softmax
        squeeze unsqueeze flip reshape;
    ([x.dim, x.other]): sum sum_keepdim mean_keepdim var_keepdim std_keepdim amax_keepdim amin_keepdim
        logsumexp_keepdim any_keepdim all_keepdim permute flip repeat;
    (x.other, x.dim): roll;
    (x.dim, x.other): flatten transpose select;
    (x.shape): reshape expand repeat;
    (x.size): bincount one_hot;
    (x.size, x.dim): topk split chunk repeat_interleave;
    (x.number, x.dim): norm norm_keepdim normalize;
    (x.dim, x.flag): sort argsort;
    (x.dim, &x.b): index_select masked_select gather;
    (x.dim, &x.b, &x.c): index_add scatter scatter_add;
    (&x.b, &x.c): where_cond addmm with_indices_and_values;
}

calls! { OTHER_METHODS = |x|
    x.number - &x.a; x.other as i32 / &x.a; -&x.a; x.a.clamp(x.number, x.other); x.a.where_cond(x.number, x.other); x.a.where_cond(&x.b, 0);
    x.a.masked_fill(&x.b, x.number); x.a.cdist(&x.b, x.number); x.a.dropout(x.number, x.flag);
    x.a.addmm_with(&x.b, &x.c, x.number, x.number); x.a.reshape((x.size, -1)); x.a.expand((x.size, x.dim, -1));
    x.a.repeat_interleave(&x.b, x.dim); x.a.pad([x.dim, x.other], x.number); x.a.pad([x.other, 0, x.dim, x.other], 0);
    x.a.narrow(x.dim, x.other, x.size); x.a.split_with_sizes(x.shape, x.dim).or_else(|_| x.a.split_with_sizes(&[x.size, 1], x.dim));
    x.a.i((x.dim..x.other, &x.b)); x.a.i((x.dim.., ..=x.other)); x.a.i((&x.b, x.other)); x.a.i(x.size..=x.size);
    x.a.i((&x.b, &x.c)); x.a.i((Step(x.dim.., x.size), Step(..x.other, 2)));
    x.a.diagonal_with(x.other, x.dim, -1); x.a.scatter(x.dim, &x.b, x.number);
    x.a.scatter_reduce(x.dim, &x.b, &x.c, x.how); x.a.scatter_reduce_with(x.dim, &x.b, &x.c, x.how, false);
    x.a.index_put(&[&x.b], &x.c); x.a.index_put_with(&[&x.b, &x.c], x.number, x.flag);
    x.a.index_put_with(&[&x.b, &x.b][..x.size.min(2)], &x.c, true); x.a.topk_with(x.size, x.dim, false);
    shown(x.a.unique_with_counts()); x.a.bincount_with(x.size, &x.b); x.a.multinomial(x.size, x.flag);
    x.a.to_dtype(x.dtype); x.a.to_device(CPU); x.a.to_layout(x.layout);
    x.a.to_layout_with(x.layout, LayoutOptions::new().dense_dim(x.size));
    x.a.to_layout_with(x.layout, LayoutOptions::new().index_dtype(if x.flag { DType::I32 } else { x.dtype }));
    shown(x.a.to_vec::<f32>()); shown(x.a.to_vec::<i64>()); shown(x.a.item::<u8>()); shown(x.a.size(x.dim));
    shown(x.a.numel()); shown(x.a.strides()); shown(x.a.is_contiguous()); shown(x.a.storage_offset());
    shown(x.a.nnz()); shown(Ok((x.a.sparse_dim(), x.a.batch_dim(), x.a.is_coalesced(), x.a.is_leaf(), x.a.is(&x.b))));
    Tensor::from_candle(&x.a.detach().to_candle()?);
    shown(Ok(x.a.to_string_with(PrintOptions::new().precision(x.size).linewidth(x.size).sci_mode(x.flag))));
    shown(Ok(x.a.to_string_with(PrintOptions::short().threshold(x.size).edgeitems(x.other as usize))));
    shown(Ok(x.a.to_string_with(PrintOptions::full().device_label(CPU))));
}

calls! { CONSTRUCTORS = |x|
    Tensor::new(vec![vec![x.number; 2], vec![x.number; x.size.min(3)]], CPU);
    Tensor::from_vec(vec![x.number; 4], x.shape, CPU); Tensor::from_slice(&[0u8; 0], (x.size, x.dim, x.other), CPU);
    Tensor::full(x.shape, x.number, x.dtype, CPU); Tensor::zeros((x.size, x.dim, x.other), x.dtype, CPU);
    Tensor::ones(x.shape, x.dtype, CPU); Tensor::eye(x.size, x.dtype, CPU); Tensor::arange(x.dim, x.other, x.dtype, CPU);
    Tensor::arange_step(x.other, x.size, x.number, x.dtype, CPU); Tensor::arange_step(x.dim, x.size, x.other, x.dtype, CPU);
    Tensor::linspace(x.number, 1., x.size, x.dtype, CPU); Tensor::rand(x.shape, x.dtype, CPU);
    Generator::new(x.dim as u64).with_offset(x.size as u64).scope(|| Tensor::randn(x.shape, x.dtype, CPU));
    Tensor::randint(x.dim, x.other, x.shape, CPU); Tensor::randperm(x.size, CPU);
    Tensor::cat(&[&x.a, &x.b, &x.a][..x.size.min(3)], x.dim); Tensor::stack(&[&x.a, &x.b, &x.a][..x.size.min(3)], x.dim);
    Tensor::sparse_coo(&x.a, &x.b, x.shape); Tensor::empty_sparse(x.dtype, CPU);
    Tensor::sparse_csr(&x.a, &x.b, &x.c, x.shape); Tensor::sparse_csc(&x.a, &x.b, &x.c, x.shape);
    Tensor::sparse_bsr(&x.a, &x.b, &x.c, x.shape); Tensor::sparse_bsc(&x.a, &x.b, &x.c, x.shape);
    Tensor::from_pattern(&x.a.pattern()?, &x.b); Tensor::ones_on(&x.a.pattern()?.to_device(CPU), x.dtype);
    Pattern::coo(&x.a, x.shape); Pattern::compressed(x.layout, &x.a, &x.b, x.shape);
    x.a.pattern()?.coalesce(); x.a.pattern()?.coordinates(); x.a.pattern()?.row_counts(); x.a.pattern()?.col_counts();
    shown(Ok((x.a.pattern()?.entries(), x.a.pattern()? == x.b.pattern()?, x.a.pattern()?)));
}

calls! { SPARSE = |x|
    sparse::zeros(x.shape, x.layout, x.dtype, CPU); sparse::eye(x.size, x.layout, x.dtype, CPU);
    sparse::diag(&x.a, x.layout); sparse::set_diag(&x.a, &x.b); sparse::set_diag(&x.a, x.number); sparse::remove_diag(&x.a);
    sparse::set_diag_with(&x.a, &x.b, x.other); sparse::remove_diag_with(&x.a, x.other);
    sparse::block_diag(&[&x.a, &x.b, &x.a][..x.size.min(3)]); sparse::pad_batches(&x.a, x.layout);
    sparse::map_values(&x.a, |values| values.mul(&x.b)); sparse::add(&x.a, &x.b); sparse::add(&x.a, x.number);
    sparse::add_nnz(&x.a, &x.b); sparse::add_nnz_with(&x.a, &x.b, Order::ColumnMajor);
    sparse::mul_nnz(&x.a, &x.b); sparse::mul_nnz_with(&x.a, &x.a.values()?, Order::RowMajor);
    sparse::dropout(&x.a, x.number, x.flag); sparse::softmax(&x.a, x.dim); sparse::log_softmax(&x.a, x.dim);
    sparse::reduce(&x.a, x.dim, x.how); sparse::mm(&x.a, &x.b, x.how); sparse::sampled_dot(&x.a, &x.b, &x.c);
    sparse::sampled_addmm(&x.a, &x.b, &x.c, x.number, x.number); sparse::prune(&x.a, x.number);
    sparse::topk(&x.a, x.size, x.dim); sparse::select_entries(&x.a, &x.b); sparse::contains(&x.a, &x.b);
    sparse::select_entries(&x.a, &x.a.values()?.gt(x.number)?); sparse::to_undirected(&x.a, x.how);
    sparse::from_edge_index(&x.a, x.flag.then_some(&x.b), x.shape);
}

calls! { GRAPH_TOOLS = |x|
    shown(metrics::roc_auc(&x.a, &x.b)); shown(metrics::mrr(&x.a, &x.b)); shown(metrics::hits_at_k(&x.a, &x.b, x.size));
    shown(metrics::recall_at_k(&x.a, &x.b)); shown(metrics::ndcg_at_k(&x.a, &x.b));
    shown(graph::knn(&x.a, x.size, x.flag.then_some(&x.b))); shown(graph::radius(&x.a, x.number, x.flag.then_some(&x.b)));
    graph::to_dense_batch(&x.a, &x.b);
    graph::to_dense_batch_with(&x.a, &x.b, DenseBatchOptions::new().max_num_nodes(x.size).fill_value(x.number));
    shown(path().k_hop_subgraph(&x.a, x.size)); shown(path().subgraph(&x.a)); sample::negative_edges(&path(), x.size);
    shown(path().split_links_with(x.number, 0., LinkSplitOptions::new().directed(x.flag).neg_sampling_ratio(x.size as f64)));
    sample::random_walks_with(&path(), &x.a, x.size, WalkOptions::new().weighted(x.flag).p(x.number));
    shown(sampler(x).and_then(|it| it.with_features(&x.b)?.sample(&x.a)));
    shown(sampler(x).and_then(|it| it.node_batches(&x.a, x.size)?.shuffle(x.flag).collect::<Result<Vec<_>>>()));
    shown(sampler(x).and_then(|it| it.link_batches(&x.a, x.size, x.number)?.collect::<Result<Vec<_>>>()));
    shown(sample::neighbors(&x.a, &x.b, &[x.size, 1]));
}

/// Two weighted edges through three nodes.
fn path() -> Graph {
    let graph = Graph::new(&Tensor::new([[0i64, 1], [1, 2]], CPU).unwrap(), 3).unwrap();
    graph.with_edge_attr(&Tensor::new([1f32, 2.], CPU).unwrap()).unwrap()
}

fn sampler(x: &Arguments) -> Result<NeighborSampler> {
    let options = SamplerOptions::new().replace(x.flag).weighted(x.dim > 0);
    NeighborSampler::new_with(&path(), &[x.size, 1], options)
}

calls! { LINALG = |x|
    linalg::solve(&x.a, &x.b); linalg::solve_with(&x.a, &x.b, SolveOptions::new().cholesky(true));
    linalg::lu_factor(&x.a)?.solve_transposed(&x.b); linalg::cholesky_factor(&x.a)?.solve(&x.b);
    linalg::solve_triangular(&x.a, &x.b, x.flag); linalg::cg(&x.a, &x.b); linalg::bicgstab(&x.a, &x.b);
    linalg::solve_triangular_with(&x.a, &x.b, x.flag, TriangularOptions::new().transpose(true).unitriangular(x.dim > 0));
    linalg::cg_with(&x.a, &x.b, iterative(x)); linalg::bicgstab_with(&x.a, &x.b, iterative(x));
    linalg::gmres(&x.a, &x.b); linalg::gmres_with(&x.a, &x.b, iterative(x).restart(x.size));
    linalg::System::new(&x.a).guess(&x.b).preconditioner(&linalg::Preconditioner::ilu(&x.a)?).gmres(&x.b);
    linalg::System::from_fn(|v| x.a.matmul(v)).cg(&x.b);
    linalg::solve_with(&x.a, &x.b, SolveOptions::new().allow_singular(true));
    linalg::lstsq(&x.a, &x.b); linalg::lstsq_with(&x.a, &x.b, linalg::LstsqOptions::new().damping(x.number));
    linalg::eigsh(&x.a, x.size).map(|it| it.1); linalg::eigsh_with(&x.a, 1, linalg::EigshOptions::new().shift(x.number)).map(|it| it.0);
    linalg::inv(&x.a); linalg::det(&x.a); linalg::logdet(&x.a); linalg::cholesky(&x.a); linalg::eigvalsh(&x.a); linalg::svdvals(&x.a);
    linalg::qr(&x.a).map(|it| it.0); linalg::eigh(&x.a).map(|it| it.1); linalg::svd(&x.a).map(|it| it.0);
    Tensor::einsum(["...i,...i", "ij,jk", "i...j,j...->j...", "ii...,...j->ij"][x.size % 4], &[&x.a, &x.b]);
    x.a.kron(&x.b); x.a.cross(&x.b, x.dim); x.a.prod(x.dim); x.a.prod_all(); x.a.atan2(&x.b); x.a.floor_divide(&x.b);
    x.a.median(x.dim).map(|it| it.0); x.a.median_all(); x.a.searchsorted_with(&x.b, x.flag);
    sparse::diags(&[&x.a, &x.b], &[0, x.dim], [x.size, 3], x.layout);
}

calls! { AUTOGRAD = |x|
    x.a.clone().requires_grad_(x.flag); x.a.set_data(&x.b).and_then(|()| x.a.square());
    x.a.set_grad(&x.b).and_then(|()| x.a.square()); x.a.square()?.backward_with(backward(x));
    autograd::grad(&[&x.a.mul(&x.b)?, &x.c][..x.size.min(2)], &[&x.a, &x.b]);
    autograd::grad_with(&[x.a.square()?], &[&x.a, &x.c], backward(x).allow_unused(true));
    shown(autograd::grad_allow_unused(&[&x.a], &[&x.a, &x.c], backward(x)));
    autograd::jacobian(product, &[&x.a, &x.b]); autograd::jvp(product, &[&x.a, &x.b], &[&x.c, &x.b]);
    autograd::hvp(|inputs| product(inputs)?.sum_all(), &[&x.a, &x.b], &[&x.c, &x.b]).map(|pair| pair.1);
    autograd::checkpoint(product, &[&x.a, &x.b]); custom(x).apply(&[&x.a, &x.b][..x.size.min(2)]);
    x.a.register_hook({ let b = x.b.detach(); move |_| Ok(Some(b.clone())) }).and_then(|_| x.a.square());
    autograd::detect_anomaly(|| x.a.div(&x.b)?.sum_all()?.backward());
    autograd::no_grad(|| autograd::enable_grad(|| x.a.mul(&x.b))?.add(&x.c));
    shown(autograd::profile(CPU, || x.a.matmul(&x.b)).map(|(_, it)| (it.to_string(), it.to_chrome_trace())));
    shown(x.a.mul(&x.b).map(|y| y.graph().max_nodes(x.size).locations(x.flag)).map(|it| (it.to_string(), it.to_dot(), it.saved_bytes())));
}

calls! { CHECK = |x|
    check::assert_close(&x.a, &x.b); check::assert_close_with(&x.a, &x.b, Tolerance::new(x.number, x.number).equal_nan(x.flag));
    shown(Ok((x.a == x.b, approx::abs_diff_eq!(x.a, x.b, epsilon = x.number), approx::relative_eq!(x.a, x.b))));
    shown(check::gradcheck(product, &[&x.a, &x.b])); shown(check::gradgradcheck(|it| it[0].sqrt(), &[&x.a]));
    shown(check::gradcheck_with(|it| it[0].amax(x.dim), &[&x.a], checking(x)));
    shown(check::gradgradcheck_with(|it| Ok(it.to_vec()), &[&x.a, &x.b][..x.size.min(2)], checking(x)));
    store(x).and_then(|it| shown(check::gradcheck_params(|| it.get("a")?.mul(&x.b), &it)));
    store(x).and_then(|it| shown(check::gradcheck_params_with(|| it.get("a"), &it, checking(x))));
    drawn(strategies::tensor([sizes(x), 0..3, 0..3]).dtype(x.dtype).dense_dims(0..x.size));
    drawn(strategies::matrix(0..3, sizes(x)).layouts([x.layout]).values(x.other as f64..x.number).without_ties());
    drawn(strategies::sparse_matrix(sizes(x), sizes(x))); drawn(strategies::dense([sizes(x)]).device(CPU));
    drawn(strategies::pattern([0..3, sizes(x)]).layouts([x.layout])); drawn(strategies::sparse_tensor([sizes(x)]));
    drawn(strategies::same_shape_pair([sizes(x)])); drawn(strategies::broadcast_pair([0..3, sizes(x)]));
    drawn(strategies::matmul_pair(0..3, sizes(x), 0..3));
}

calls! { IO = |x|
    reloaded(x, "a.mtx"); reloaded(x, "a.mtx.gz"); reloaded(x, "a.npy"); reloaded(x, "a.npz"); reloaded(x, "a.safetensors");
    named(x, "a.npz"); named(x, "a.safetensors"); edge_list(x);
}

fn product(inputs: &[Tensor]) -> Result<Tensor> {
    inputs[0].mul(&inputs[1])
}

fn iterative(x: &Arguments) -> IterativeOptions {
    IterativeOptions::new().tolerance(x.number).max_iterations(x.size).jacobi(x.flag)
}

fn backward(x: &Arguments) -> BackwardOptions {
    BackwardOptions::new().gradient(&x.b).create_graph(x.flag).retain_graph(x.dim > 0)
}

fn checking(x: &Arguments) -> GradcheckOptions {
    GradcheckOptions::new().eps(x.number).fast(x.flag).min_checked(x.size).seed(x.other as u64)
}

/// An op whose output and gradients have nothing to do with its inputs.
fn custom(x: &Arguments) -> CustomOp {
    let (output, gradient, index) = (x.c.detach(), x.b.detach(), x.dim as usize);
    let backward = move |context: &autograd::Context<'_>| {
        context.input(index).or(context.output(index)).or(context.grad(index))?;
        Ok([gradient.clone(), gradient.clone()])
    };
    CustomOp::new("Odd", move |_| Ok(output.clone()), backward)
        .save_inputs(x.flag)
        .save_outputs(x.other > 0)
}

fn store(x: &Arguments) -> Result<ParamStore> {
    let store = ParamStore::new(x.dtype, CPU);
    store.parameter_from("a", &x.a).map(|_| store)
}

fn sizes(x: &Arguments) -> std::ops::Range<usize> {
    x.size..x.size.saturating_add(x.dim as usize)
}

/// A value of `strategy` after a step of shrinking.
fn drawn<S: Strategy>(strategy: S) -> Result<S::Value> {
    let tree = strategy.new_tree(&mut TestRunner::deterministic());
    let mut tree = tree.map_err(|reason| Error::new(ErrorKind::Argument, reason.message()))?;
    tree.simplify();
    Ok(tree.current())
}

fn reloaded(x: &Arguments, name: &str) -> Result<Tensor> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join(name);
    io::save(&path, &x.a)?;
    let back = io::load(&path, CPU).expect("what was saved loads");
    assert_eq!(back.shape(), x.a.shape());
    Ok(back)
}

fn named(x: &Arguments, file: &str) -> Result<Vec<Tensor>> {
    let folder = tempfile::tempdir()?;
    let (path, name) = (folder.path().join(file), ["/", "\0"][usize::from(x.flag)]);
    io::save_all(&path, [("a".into(), &x.a), (name.repeat(x.size.min(70_000)), &x.b)])?;
    let back = io::load_all(&path, CPU).expect("what was saved loads");
    assert_eq!(back.len(), 2);
    Ok(back.into_values().collect())
}

fn edge_list(x: &Arguments) -> Result<Tensor> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, "0,1,2\n1,2,3\n")?;
    let options =
        EdgeListOptions::new().skip_lines(x.size).columns(x.dim as usize, x.size).dtype(x.dtype);
    let options = options.weight_column(Some(x.other as usize)).bipartite(x.flag);
    io::load_edge_list_with(&file, CPU, options)?.adjacency()
}
