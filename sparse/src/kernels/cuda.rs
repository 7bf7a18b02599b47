//! Launches the sparse kernels. They read and write each dtype as it is stored.

use rushlight_dense::cuda::{BLOCK, Launch, WARP, pack_len};
use rushlight_dense::{Array, Device, Extent, Fold, IndexMap, Indices, Result, Split, shape};

use super::{Major, Matrix};

const SOURCE: &str = include_str!("sparse.cu");

/// Packs per thread to aim for in a dot product. More spend less on the sum across threads.
const DOT_STEPS: usize = 2;

/// Threads for each entry of a sparse product's gradient. More suit longer rows.
const PRODUCT_LANES: usize = 8;

/// The terms from which such an entry gets a whole block: one for each thread.
const LONG_DOT: usize = BLOCK;

/// A sparse product's row is cut into pieces of at least this many entries, and into at most this
/// many. More pieces shorten the wait for a hub, but each searches all of the row's terms.
const PIECE_LEN: usize = 256;
const MAX_PIECES: usize = 256;

/// [`Matrix::spmm`], for a result that is not empty.
pub(super) fn spmm(
    matrix: &Matrix,
    values: &Array,
    x: &Array,
    bias: Option<&Array>,
    major: Major,
) -> Result<Array> {
    let (dtype, device, [_, heads, head_width]) =
        (x.dtype(), x.device(), shape::around(x.shape(), 1));
    let (rows, x) = (matrix.rows()?, x.contiguous()?);
    let (values, value_step) = rows.weights(values, dtype)?;
    let (columns, bias) = (rows.columns.on(device)?, bias.map(Array::contiguous).transpose()?);
    let is_by_row = major == Major::Column;
    let biases = if is_by_row { matrix.height() } else { heads * head_width };
    assert!(bias.as_ref().is_none_or(|bias| bias.numel() >= biases));
    let mut out = Array::empty(&[matrix.height(), heads, head_width], dtype, device)?;

    let pack = pack_len(head_width, &[&x, bias.as_ref().unwrap_or(&x)]).min(widest_pack(&x));
    let split = Split::new(&rows.segments(), matrix.entries(), heads * head_width / pack, device)?;
    let launch = Launch::new(SOURCE, "spmm").constant(pack).constant(heads > 1);
    let launch = launch.output(&mut out).input(&columns);
    let launch = launch.input(&values).int(value_step).input(&x).int(head_width / pack);
    // SAFETY: columns are rows of `x` (see `Rows`), and `out` has a row for each segment.
    unsafe { split.reduce(launch.optional(bias.as_ref()).int(usize::from(is_by_row))) }?;
    Ok(out)
}

/// The longest pack whose widened sums are still one state of a [`Split`].
fn widest_pack(x: &Array) -> usize {
    1 << (Split::STATE_BYTES / x.dtype().widened().size_in_bytes()).ilog2()
}

/// [`Matrix::sddmm`], where no size is 0.
pub(super) fn sddmm(matrix: &Matrix, a: &Array, b: &Array) -> Result<Array> {
    // Products of bytes would compile to `dp2a`, which the simulator can't check.
    if a.dtype().size_in_bytes() == 1 {
        let wide = a.dtype().widened();
        return sddmm(matrix, &a.to_dtype(wide)?, &b.to_dtype(wide)?)?.to_dtype(a.dtype());
    }
    let [_, heads, head_width] = shape::around(a.shape(), 1);
    let (a, b, [rows, columns]) =
        (a.contiguous()?, b.contiguous()?, coordinates(matrix, a.device())?);
    let mut out = Array::empty(&[matrix.entries(), heads], a.dtype(), a.device())?;
    let (len, pack) = (out.numel(), pack_len(head_width, &[&a, &b]));
    let lanes = (head_width / pack / DOT_STEPS).next_power_of_two().min(WARP);
    let launch = Launch::new(SOURCE, "sddmm").constant(pack).constant(lanes).output(&mut out);
    let launch = launch.input(&rows).input(&columns).input(&a).input(&b);
    // SAFETY: the coordinates are rows of `a` and `b`, and one thread writes each result.
    unsafe { launch.int(len).int(heads).int(head_width / pack).run(len * lanes) }?;
    Ok(out)
}

/// Each entry's row and column.
fn coordinates(matrix: &Matrix, device: Device) -> Result<[Array; 2]> {
    Ok([matrix.row_list()?.on(device)?, matrix.t().row_list()?.on(device)?])
}

/// [`Matrix::extreme_terms`]. The maps stay on the GPU.
pub(super) fn extreme_terms(
    matrix: &Matrix,
    values: &Array,
    x: &Array,
    fold: Fold,
) -> Result<[IndexMap; 2]> {
    let (device, [_, heads, head_width]) = (x.device(), shape::around(x.shape(), 1));
    let (rows, len) = (matrix.rows()?, shape::count(&[matrix.height(), heads, head_width])?);
    Indices::check_len(len)?;
    let (sorted, x) = (rows.sort_values(values, x.dtype())?, x.contiguous()?);
    let columns = rows.columns.on(device)?;
    let order = rows.order.as_ref().map(|order| order.on(device)).transpose()?;
    let list = |source: &Array| Array::empty(&[len], Indices::dtype_for(source.numel()), device);
    let (mut of_values, mut of_x) = (list(values)?, list(&x)?);

    let split = Split::new(&rows.segments(), matrix.entries(), heads * head_width, device)?;
    let launch = Launch::new(SOURCE, "extreme_terms").output(&mut of_values).output(&mut of_x);
    let launch = launch.input(&columns).optional(order.as_ref()).input(&sorted).input(&x);
    // SAFETY: as in `spmm`. The kernel lists only elements that it has read.
    unsafe {
        split.reduce(launch.int(heads).int((fold == Fold::Max).into()))?;
        Ok([(of_values, values.numel()), (of_x, x.numel())].map(|(list, bound)| {
            IndexMap::partial(Indices::adopt(list, Extent::BelowOrNone(bound)), bound)
        }))
    }
}

/// The bounds, columns and values of a matrix's rows.
struct Compressed([Array; 3]);

impl Compressed {
    fn new((matrix, values): (&Matrix, &Array)) -> Result<Self> {
        let (rows, device) = (matrix.rows()?, values.device());
        let values = rows.sort_values(values, values.dtype())?;
        Ok(Self([rows.offsets.list().on(device)?, rows.columns.on(device)?, values]))
    }

    fn add_to<'a>(&'a self, launch: Launch<'a>) -> Launch<'a> {
        launch.group("Rows", |fields| self.0.iter().fold(fields, Launch::input))
    }
}

/// `a * b` at the entries of `out`, which stores every position that the product reaches.
pub(super) fn accumulate(
    out: &Matrix,
    a: (&Matrix, &Array),
    b: (&Matrix, &Array),
) -> Result<Array> {
    let (dtype, device, rows) = (a.1.dtype(), a.1.device(), out.rows()?);
    let (a, b) = (Compressed::new(a)?, Compressed::new(b)?);
    let (bounds, columns) = (rows.offsets.list().on(device)?, rows.columns.on(device)?);
    let mut sums = Array::zeros(&[out.entries()], dtype.widened(), device)?;
    let launch = Launch::new(SOURCE, "accumulate_products").output(&mut sums);
    let launch = b.add_to(a.add_to(launch.input(&bounds).input(&columns)));
    let warps = out.height() + out.entries().div_ceil(PIECE_LEN);
    // SAFETY: every search finds its column, a warp has its own entries, and a row of `b` repeats none.
    unsafe { launch.int(out.height()).int(PIECE_LEN).int(MAX_PIECES).run(warps * WARP) }?;
    rows.unsort_values(sums.to_dtype(dtype)?)
}

/// `a * transpose(b)` at the entries of `out`, where `a` stores every position that is read.
pub(super) fn dots(out: &Matrix, a: (&Matrix, &Array), b: (&Matrix, &Array)) -> Result<Array> {
    let (len, [rows, columns]) = (out.entries(), coordinates(out, a.1.device())?);
    let mut values = Array::empty(&[len], a.1.dtype(), a.1.device())?;
    let (a, b) = (Compressed::new(a)?, Compressed::new(b)?);
    let launch = Launch::new(SOURCE, "dot_products").constant(PRODUCT_LANES).output(&mut values);
    let launch = b.add_to(a.add_to(launch.input(&rows).input(&columns)));
    // SAFETY: every search finds its column, and one thread writes each result.
    unsafe { launch.int(len).int(LONG_DOT).run(len * PRODUCT_LANES) }?;
    Ok(values)
}
