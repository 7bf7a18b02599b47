//! One row for each op. A row makes a test of its own, a line of the docs' support table, and a
//! comparison with PyTorch if `record.py` has an op of the same name.

use rushlight::sparse::{self, Order, Reduce};
use rushlight::{DType, Generator, Layout, Result, Tensor};

use super::samples::Operands;

pub type Function = fn(&Operands) -> Result<Tensor>;

/// The layout of an op's result on a matrix, given that of its first operand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gives {
    Same,
    Transposed,
    Unblocked,
    Always(Layout),
    /// A dense tensor that is far smaller than the dense operand would be.
    Dense,
    /// A dense tensor, or a sparse one with a full row, as large as the operand's shape allows.
    Full(Option<Layout>),
    /// The op refuses a sparse tensor.
    DenseOnly,
}

pub struct Op {
    pub name: &'static str,
    pub gives: Gives,
    pub run: Function,
    /// The op in terms of dense tensors. For a method that is the method itself.
    pub reference: Function,
    pub has_reference: bool,
}

/// Each row is `name: layout of the result, |operands| op, reference;`.
macro_rules! table {
    ($($name:ident: $gives:expr, |$it:ident| $run:expr $(, $reference:expr)?;)*) => {
        pub const OPS: &[Op] = &[$(Op {
            name: stringify!($name),
            gives: $gives,
            run: |$it| $run,
            reference: [$((|$it| $reference) as Function,)? (|$it| $run) as Function][0],
            has_reference: !stringify!($($reference)?).is_empty(),
        }),*];

        $(#[test]
        fn $name() -> Result<()> {
            super::checks::check(OPS.iter().find(|op| op.name == stringify!($name)).unwrap())
        })*
    };
}

use Gives::{Always, Dense, DenseOnly, Full, Same, Transposed, Unblocked};

const COO: Gives = Always(Layout::Coo);

table! {
    add: Same, |t| t.a.add(&t.b);
    add_itself: Same, |t| t.a.add(&t.a);
    add_dense: Full(Some(Layout::Strided)), |t| t.d.add(&t.a);
    sub: Same, |t| t.a.sub(&t.b);
    sub_dense: Full(Some(Layout::Strided)), |t| t.a.sub(&t.d);
    mul: Same, |t| t.a.mul(&t.b);
    mul_number: Same, |t| t.a.mul(3);
    mul_dense: Same, |t| t.a.mul(&t.d);
    mul_row: Same, |t| t.slices(t.row, 1)?.mul(&t.a);
    mul_sparse_row: Unblocked, |t| t.a.mul(t.b.narrow(t.row, 0, 1)?);
    mul_grows: Same, |t| t.a.unsqueeze(0)?.mul(Tensor::stack(&[&t.slices(t.col, 1)?; 2], 0)?);
    div_number: Same, |t| t.a.div(4);
    div_dense: Same, |t| t.a.div(t.slices(t.col, 1)?.abs()?.add(1)?);
    remainder: Same, |t| t.a.remainder(0.37);
    floor_divide: Same, |t| t.a.floor_divide(0.37);
    atan2: Same, |t| t.a.atan2(0.37);
    pow: Same, |t| t.a.pow(3);
    square: Same, |t| t.a.square();
    maximum: Same, |t| t.a.maximum(&t.b);
    minimum: Same, |t| t.a.minimum(&t.b);
    clamp: Same, |t| t.a.clamp(-0.31, 0.52);
    clamp_min: Same, |t| t.a.clamp_min(-0.31);
    clamp_max: Same, |t| t.a.clamp_max(0.52);
    masked_fill: Same, |t| t.a.masked_fill(&t.slices(t.row, 1)?.gt(0)?, 0);
    where_mask: Same, |t| t.a.gt(0)?.where_cond(&t.d, 0);
    where_zero: Same, |t| t.slices(t.row, 1)?.gt(0)?.where_cond(0, &t.a);
    where_sparse: Same, |t| t.b.gt(0)?.where_cond(&t.a, &t.b);
    gt: Same, |t| t.a.gt(0.5);
    lt: Same, |t| t.a.lt(&t.b);
    ne: Same, |t| t.a.ne(&t.b);
    isnan: Same, |t| t.a.isnan();
    logical_and: Same, |t| t.a.logical_and(&t.b);
    logical_or: Same, |t| t.a.logical_or(&t.b);
    logical_xor: Same, |t| t.a.logical_xor(&t.b);

    neg: Same, |t| t.a.neg();
    abs: Same, |t| t.a.abs();
    sign: Same, |t| t.a.sign();
    floor: Same, |t| t.a.mul(3)?.floor();
    ceil: Same, |t| t.a.mul(3)?.ceil();
    round: Same, |t| t.a.mul(3)?.round();
    trunc: Same, |t| t.a.mul(3)?.trunc();
    frac: Same, |t| t.a.mul(3)?.frac();
    sqrt: Same, |t| t.a.abs()?.sqrt();
    expm1: Same, |t| t.a.expm1();
    log1p: Same, |t| t.a.log1p();
    sin: Same, |t| t.a.sin();
    tan: Same, |t| t.a.tan();
    asin: Same, |t| t.a.asin();
    atan: Same, |t| t.a.atan();
    sinh: Same, |t| t.a.sinh();
    tanh: Same, |t| t.a.tanh();
    asinh: Same, |t| t.a.asinh();
    atanh: Same, |t| t.a.atanh();
    erf: Same, |t| t.a.erf();
    relu: Same, |t| t.a.relu();
    leaky_relu: Same, |t| t.a.leaky_relu(0.2);
    elu: Same, |t| t.a.elu(1.5);
    silu: Same, |t| t.a.silu();
    gelu: Same, |t| t.a.gelu();
    to_dtype: Same, |t| t.a.mul(4)?.to_dtype(DType::I32);

    sum: Dense, |t| t.a.sum(t.col);
    sum_first: Dense, |t| t.a.sum_keepdim(0);
    sum_last: Dense, |t| t.a.sum(-1);
    sum_all: Dense, |t| t.a.sum_all();
    prod: Dense, |t| t.a.prod(t.col);
    prod_first: Dense, |t| t.a.narrow(0, 0, 2.min(t.a.size(0)?))?.prod_keepdim([0, -1]);
    mean: Dense, |t| t.a.mean(t.row);
    mean_all: Dense, |t| t.a.mean_all();
    var: Dense, |t| t.a.var([0, -1]);
    std: Dense, |t| t.a.std_keepdim(t.col);
    amax: Dense, |t| t.a.amax(t.col);
    amax_first: Dense, |t| t.a.amax_keepdim(0);
    amin: Dense, |t| t.a.amin(-1);
    amin_all: Dense, |t| t.a.amin_all();
    argmax: Dense, |t| t.a.argmax(0);
    argmax_keepdim: Dense, |t| t.a.abs()?.neg()?.argmax_keepdim(t.col);
    argmin: Dense, |t| t.a.argmin(-1);
    argmin_all: Dense, |t| t.a.abs()?.argmin_all();
    norm: Dense, |t| t.a.norm(2., t.col);
    norm_1: Dense, |t| t.a.norm_all(1.);
    norm_3: Dense, |t| t.a.norm_keepdim(3., 0);
    norm_inf: Dense, |t| t.a.norm(f64::INFINITY, -1);
    any: Dense, |t| t.a.any(t.col);
    all: Dense, |t| t.a.all(0);
    normalize: Same, |t| t.a.normalize(2., t.col);

    matmul: Dense, |t| t.a.matmul(&t.right()?);
    einsum_product: Dense, |t| Tensor::einsum("...ij,...jk->...ik", &[&t.a, &t.right()?]);
    einsum_sampled: Same, |t| Tensor::einsum("...ij,...ik,...kj->...ij", &[&t.a, &t.slices(-1, 2)?, &t.slices(-2, 2)?.narrow(-2, 0, 2.min(t.d.size(-1)?))?]);
    einsum_sparse: Same, |t| Tensor::einsum("...ij,...kj->...ik", &[&t.a, &t.b]);
    kron: Unblocked, |t| t.a.kron(&first_matrix(&t.slices(-1, 2)?.narrow(-2, 0, 2.min(t.d.size(-2)?))?)?);
    cross: Unblocked, |t| t.a.narrow(t.row, 0, 3)?.cross(&t.b.narrow(t.row, 1, 3)?, t.row);
    matmul_from_left: Dense, |t| t.left()?.matmul(&t.a);
    matmul_vector: Dense, |t| t.a.matmul(&first_line(&t.d)?);
    matmul_from_vector: Dense, |t| first_line(&t.d.transpose(-1, -2)?)?.matmul(&t.a);
    matmul_broadcast: Dense, |t| t.a.unsqueeze(0)?.matmul(&Tensor::stack(&[t.right()?, t.right()?.neg()?], 0)?);
    matmul_shared: Dense, |t| t.a.matmul(&first_matrix(&t.right()?)?);
    matmul_sparse: Same, |t| t.a.matmul(&t.b.transpose(-1, -2)?);
    matmul_sparse_broadcast: Same, |t| first_matrix(&t.a)?.matmul(&t.b.transpose(-1, -2)?);
    addmm: Dense, |t| first_line(&t.right()?)?.addmm(&t.a, &t.right()?);
    addmm_sparse: Same, |t| t.a.addmm_with(&t.a.matmul(&t.b.transpose(-1, -2)?)?, &t.b, 2., -1.);

    t: Transposed, |t| first_matrix(&t.a)?.t();
    transpose: Transposed, |t| t.a.transpose(t.row, t.col);
    transpose_ends: Transposed, |t| t.a.transpose(0, -1);
    permute: Transposed, |t| t.a.permute((1..t.a.dim()).chain([0]).collect::<Vec<_>>());
    reshape: Unblocked, |t| t.a.reshape((-1, t.a.size(-1)? * 2));
    flatten: COO, |t| t.a.flatten(t.row, t.col);
    unsqueeze: Same, |t| t.a.unsqueeze(0);
    unsqueeze_last: Same, |t| t.a.unsqueeze(-1);
    squeeze: Same, |t| t.a.unsqueeze(0)?.squeeze(0);
    expand: Same, |t| t.a.expand([&[2], t.a.shape()].concat());
    repeat: Unblocked, |t| t.a.repeat([vec![1; t.a.dim() - 1], vec![2]].concat());
    flip: Unblocked, |t| t.a.flip([0, -1]);
    roll: Unblocked, |t| t.a.roll(-1, t.col);
    pad_zeros: Same, |t| t.a.pad([2, 0, 0, 4], 0);
    pad_unaligned: Unblocked, |t| t.a.pad([1, -1, 0, 1], 0);
    select: COO, |t| t.a.select(t.row, 0);
    select_last: COO, |t| t.a.select(-1, -1);
    narrow: Same, |t| t.a.narrow(t.row, -2, 2);
    narrow_unaligned: Unblocked, |t| t.a.narrow(t.col, 1, 2);
    narrow_last: Unblocked, |t| t.a.narrow(-1, 1, 1);
    split: Same, |t| Ok(t.a.split(t.a.size(t.row)?.div_ceil(4) * 2, t.row)?.remove(1));
    subscript: Unblocked, |t| t.a.i((1.., &t.index(&[3], t.a.size(1)?)?));
    index_select: Unblocked, |t| t.a.index_select(t.row, &t.index(&[5], t.a.size(t.row)?)?);
    index_select_first: Unblocked, |t| t.a.index_select(0, &t.index(&[3], t.a.size(0)?)?);
    index_select_last: Unblocked, |t| t.a.index_select(-1, &t.index(&[4], t.a.size(-1)?)?);
    masked_select: Unblocked, |t| t.a.masked_select(t.col, &t.mask(t.a.size(t.col)?)?);
    cat: Same, |t| Tensor::cat(&[&t.a, &t.b, &t.a], 0);
    cat_last: Same, |t| Tensor::cat(&[&t.a, &t.b], -1);
    cat_dense: Full(None), |t| Tensor::cat(&[&t.slices(t.row, 2)?, &t.a], t.row);
    stack: Same, |t| Tensor::stack(&[&t.a, &t.a.neg()?], 0);
    stack_last: Same, |t| Tensor::stack(&[&t.a, &t.b], -1);
    tril: Unblocked, |t| t.a.tril(0);
    triu: Unblocked, |t| t.a.triu(1);
    diagonal: COO, |t| t.a.diagonal(1);
    diagonal_with: COO, |t| t.a.diagonal_with(-1, -2, -1);
    nonzero: Dense, |t| t.a.nonzero();

    to_dense: Full(Some(Layout::Strided)), |t| t.a.to_dense();
    coalesce: Same, |t| t.a.coalesce();
    to_coo: COO, |t| t.a.to_layout(Layout::Coo), Ok(t.a.clone());
    to_csr: Always(Layout::Csr), |t| t.a.to_layout(Layout::Csr), Ok(t.a.clone());
    to_csc: Always(Layout::Csc), |t| t.a.to_layout(Layout::Csc), Ok(t.a.clone());
    to_bsr: Always(Layout::Bsr([2, 1])), |t| sparse::pad_batches(&t.a, Layout::Bsr([2, 1])), Ok(t.a.clone());
    to_bsc: Always(Layout::Bsc([1, 2])), |t| sparse::pad_batches(&t.a, Layout::Bsc([1, 2])), Ok(t.a.clone());
    with_values: Same, |t| t.a.coalesce()?.with_values(&t.a.values()?.square()?), t.a.square();
    sparse_mask: Same, |t| t.d.sparse_mask(&t.a), t.d.mul(&t.stored);
    sparse_mask_sparse: Same, |t| t.b.sparse_mask(&t.a), t.b.mul(&t.stored);

    sparse_add: Same, |t| sparse::add(&t.a, t.slices(t.col, 1)?), t.a.add(t.slices(t.col, 1)?)?.mul(&t.stored);
    sparse_add_nnz: Same, |t| sparse::add_nnz(&t.a.coalesce()?, &t.d.sparse_mask(&t.a)?.values()?), t.a.add(&t.d)?.mul(&t.stored);
    sparse_mul_nnz: Same,
        |t| sparse::mul_nnz_with(&t.a, &column_major(t)?, Order::ColumnMajor), t.a.mul(&t.d);
    sparse_map_values: Same, |t| sparse::map_values(&t.a, Tensor::exp), t.a.exp()?.mul(&t.stored);
    sparse_softmax: Same, |t| sparse::softmax(&t.a, t.col), t.stored.where_cond(masked(t, -1e3)?.softmax(t.col)?, 0);
    sparse_softmax_last: Same, |t| sparse::softmax(&t.a, -1), t.stored.where_cond(masked(t, -1e3)?.softmax(-1)?, 0);
    sparse_log_softmax: Same, |t| sparse::log_softmax(&t.a, 0), t.stored.where_cond(masked(t, -1e3)?.log_softmax(0)?, 0);
    sparse_reduce_sum: Dense, |t| sparse::reduce(&t.a, t.row, Reduce::Sum), t.a.sum(t.row);
    sparse_reduce_mean: Dense,
        |t| sparse::reduce(&t.a, t.col, Reduce::Mean), float(&t.a)?.sum(t.col)?.div(t.stored.sum(t.col)?.clamp_min(1)?);
    sparse_reduce_max: Dense,
        |t| sparse::reduce(&t.a, t.row, Reduce::Max), t.stored.any(t.row)?.where_cond(masked(t, -1e3)?.amax(t.row)?, 0);
    sparse_reduce_min: Dense,
        |t| sparse::reduce(&t.a, -1, Reduce::Min), t.stored.any(-1)?.where_cond(masked(t, 1e3)?.amin(-1)?, 0);
    sparse_mm_sum: Dense, |t| sparse::mm(&t.a, &t.features(t.col)?, Reduce::Sum), terms(t)?.sum(t.col);
    sparse_mm_mean: Dense, |t| sparse::mm(&t.a, &t.features(t.col)?, Reduce::Mean),
        float(&terms(t)?)?.sum(t.col)?.div(t.stored.unsqueeze(-1)?.sum(t.col)?.clamp_min(1)?);
    sparse_mm_max: Dense, |t| sparse::mm(&t.a, &t.features(t.col)?, Reduce::Max), largest_term(t, 1);
    sparse_mm_min: Dense, |t| sparse::mm(&t.a, &t.features(t.col)?, Reduce::Min), largest_term(t, -1);
    sparse_sampled_dot: Same,
        |t| sparse::sampled_dot(&t.a, &t.features(t.row)?, &t.features(t.col)?), dots(t)?.mul(&t.stored);
    sparse_sampled_addmm: Same,
        |t| sparse::sampled_addmm(&t.a, &t.slices(t.col, 3)?, &t.slices(t.row, 3)?, 2., 3.),
        t.a.mul(2)?.add(dots(t)?.mul(3)?)?.mul(&t.stored);
    sparse_dropout: Same, |t| seeded(|| sparse::dropout(&t.a, 0.5, true)), t.a.mul(dropout_mask(t)?);
    sparse_prune: Unblocked,
        |t| sparse::prune(&t.a, 0.5), t.a.mul(over_dense_dims(t, &t.a.abs()?.gt(0.5)?)?.gt(0)?);
    sparse_topk: Unblocked, |t| sparse::topk(&t.a, 1, t.col), t.a.mul(is_top(t)?);
    sparse_select_entries: Unblocked,
        |t| sparse::select_entries(&t.a.coalesce()?, &t.a.pattern()?.coalesce()?.coordinates()?.select(0, t.col)?.lt(3)?),
        t.a.mul(positions(t, t.col)?.lt(3)?);
    sparse_remove_diag: Unblocked, |t| sparse::remove_diag(&t.a), t.a.mul(is_diagonal(t)?.logical_not()?);
    sparse_set_diag: Unblocked, |t| sparse::set_diag(&t.a, 2), is_diagonal(t)?.where_cond(2, &t.a);
    sparse_block_diag: Same, |t| sparse::block_diag(&[&t.a, &t.b]), {
        let zeros = t.a.zeros_like()?;
        Tensor::cat(&[Tensor::cat(&[&t.a, &zeros], t.col)?, Tensor::cat(&[&zeros, &t.b], t.col)?], t.row)
    };
    sparse_to_undirected: Same, |t| sparse::to_undirected(&squared_off(t)?, Reduce::Sum),
        squared_off(t)?.add(squared_off(t)?.transpose(t.row, t.col)?);

    add_number: DenseOnly, |t| t.a.add(2);
    number_minus: DenseOnly, |t| 2 - &t.a;
    number_over: DenseOnly, |t| 2. / &t.a;
    pow_tensor: DenseOnly, |t| t.a.abs()?.pow(&t.d);
    remainder_tensor: DenseOnly, |t| t.a.remainder(&t.d);
    floor_divide_tensor: DenseOnly, |t| t.a.floor_divide(&t.d);
    atan2_tensor: DenseOnly, |t| t.a.atan2(&t.d);
    median: DenseOnly, |t| Ok(t.a.median(t.row)?.0);
    median_all: DenseOnly, |t| t.a.median_all();
    searchsorted: DenseOnly, |t| t.d.sort(-1, false)?.0.searchsorted(&t.a);
    where_dense: DenseOnly, |t| t.d.gt(0.4)?.where_cond(&t.a, t.slices(0, 1)?);
    exp: DenseOnly, |t| t.a.exp();
    log: DenseOnly, |t| t.a.abs()?.log();
    log2: DenseOnly, |t| t.a.abs()?.log2();
    log10: DenseOnly, |t| t.a.abs()?.log10();
    rsqrt: DenseOnly, |t| t.a.abs()?.rsqrt();
    reciprocal: DenseOnly, |t| t.a.reciprocal();
    cos: DenseOnly, |t| t.a.cos();
    acos: DenseOnly, |t| t.a.acos();
    cosh: DenseOnly, |t| t.a.cosh();
    sigmoid: DenseOnly, |t| t.a.sigmoid();
    softplus: DenseOnly, |t| t.a.softplus();
    logsigmoid: DenseOnly, |t| t.a.logsigmoid();
    softmax: DenseOnly, |t| t.a.softmax(0);
    log_softmax: DenseOnly, |t| t.a.log_softmax(-1);
    logsumexp: DenseOnly, |t| t.a.logsumexp(t.col);
    cumsum: DenseOnly, |t| t.a.cumsum(t.row);
    sort: DenseOnly, |t| Ok(t.a.sort(0, false)?.0);
    topk: DenseOnly, |t| Ok(t.a.topk(2, t.col)?.0);
    contiguous: DenseOnly, |t| t.a.transpose(0, 1)?.contiguous();
    pad_ones: DenseOnly, |t| t.a.pad([1, -1, 0, 2], 1);
    cdist: DenseOnly, |t| t.a.cdist(&t.d, 2.);
    gather: DenseOnly, |t| t.a.gather(t.col, &scattered(t)?);
    scatter: DenseOnly, |t| t.a.scatter(t.col, &scattered(t)?.narrow(t.col, 0, 2)?, &t.d);
    scatter_add: DenseOnly, |t| t.a.scatter_add(t.col, &scattered(t)?, &t.d);
    scatter_mean: DenseOnly, |t| t.a.scatter_reduce_with(t.col, &scattered(t)?, &t.d, Reduce::Mean, false);
    scatter_max: DenseOnly, |t| t.a.scatter_reduce(t.col, &scattered(t)?, &t.d, Reduce::Max);
    index_add: DenseOnly, |t| t.a.index_add(t.col, &t.index(&[3], 3)?, &t.slices(t.col, 3)?);
    index_put: DenseOnly, |t| t.a.index_put(&[t.index(&[2], 2)?], t.slices(0, 2)?);
}

/// The vector along the last dimension, at the first position of all others.
fn first_line(x: &Tensor) -> Result<Tensor> {
    first_matrix(x)?.select(0, 0)
}

fn first_matrix(x: &Tensor) -> Result<Tensor> {
    (2..x.dim()).try_fold(x.clone(), |x, _| x.select(0, 0))
}

/// Fails for integers, as a mean does.
fn float(x: &Tensor) -> Result<Tensor> {
    x.unsqueeze(0)?.mean(0)
}

/// `a` with `filler` where it stores nothing.
fn masked(t: &Operands, filler: f64) -> Result<Tensor> {
    t.stored.where_cond(&t.a, filler)
}

/// The values of `d` at the entries of `a`, by batch, then column, then row.
fn column_major(t: &Operands) -> Result<Tensor> {
    t.d.sparse_mask(&t.a)?.to_layout(Layout::Coo)?.transpose(t.row, t.col)?.values()
}

/// Every `a[i, j] * x[j]` of a product, with the features last.
fn terms(t: &Operands) -> Result<Tensor> {
    t.a.unsqueeze(-1)?.mul(t.features(t.col)?.unsqueeze(t.row)?)
}

fn largest_term(t: &Operands, sign: i32) -> Result<Tensor> {
    let stored = t.stored.unsqueeze(-1)?;
    let largest = stored.where_cond(terms(t)?.mul(sign)?, -1e3)?.amax(t.col)?;
    stored.any(t.col)?.where_cond(largest.mul(sign)?, 0)
}

/// The dot product of each row's features with each column's.
fn dots(t: &Operands) -> Result<Tensor> {
    t.features(t.row)?.unsqueeze(t.col)?.mul(t.features(t.col)?.unsqueeze(t.row)?)?.sum(-1)
}

fn seeded(body: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
    Generator::new(5).scope(body)
}

/// What dropout multiplies the stored entries by, which depends on their order in the layout.
fn dropout_mask(t: &Operands) -> Result<Tensor> {
    let ones = t
        .original
        .coalesce()?
        .with_values(&t.original.values()?.ones_like()?.to_dtype(t.a.dtype())?)?;
    seeded(|| ones.dropout(0.5, true))?.to_dense()
}

/// The sum over the dense dimensions, which stay.
fn over_dense_dims(t: &Operands, x: &Tensor) -> Result<Tensor> {
    (t.col + 1..x.dim()).try_fold(x.clone(), |x, dim| x.sum_keepdim(dim))
}

fn is_top(t: &Operands) -> Result<Tensor> {
    let top = over_dense_dims(t, &masked(t, -1e3)?)?.argmax(t.col)?.unsqueeze(t.col)?;
    positions(t, t.col)?.eq(top)
}

/// Each element's coordinate in `dim`, in a shape that broadcasts.
fn positions(t: &Operands, dim: usize) -> Result<Tensor> {
    let shape = [vec![t.a.size(dim)?], vec![1; t.a.dim() - dim - 1]].concat();
    Tensor::arange(0, shape[0], DType::I64, t.d.device())?.reshape(shape)
}

fn is_diagonal(t: &Operands) -> Result<Tensor> {
    positions(t, t.row)?.eq(positions(t, t.col)?)
}

fn squared_off(t: &Operands) -> Result<Tensor> {
    let size = t.a.size(t.row)?.min(t.a.size(t.col)?);
    t.a.narrow(t.row, 0, size)?.narrow(t.col, 0, size)
}

/// An index along the columns that is smaller than `a`, with a repeat in each line.
fn scattered(t: &Operands) -> Result<Tensor> {
    let shape: Vec<_> = t.a.shape().iter().map(|&size| size.min(3)).collect();
    positions(t, t.col)?
        .narrow(0, 0, shape[t.col])?
        .add(positions(t, t.row)?.narrow(0, 0, shape[t.row])?)?
        .remainder(2)?
        .expand(shape)
}
