//! Graph attention on a GPU, which stores nothing for an edge and reads its far row once each way.
//!
//! In a head, an edge's score is the leaky ReLU of a number for its target plus one for its source.
//! Let `a` be the scores' softmax by target, `k` dropout's factor and `s` the ReLU's slope. The
//! result is `y = Σ a k m` over the sources' messages `m`. With its gradient `g`, and `d = g · y` for
//! each target, that of an edge's sum is `s a (k g · m - d)`. Summed over a node's edges, the node's
//! own row comes out of the sum:
//!
//! | For | The gradient of its number | And |
//! | --- | --- | --- |
//! | a target | `g · Σ s a k m - d Σ s a` | `y = Σ a k m` |
//! | a source | `m · Σ s a k g - Σ s a d` | that of `m` is `Σ a k g` |

use rushlight_dense::cuda::{Launch, WARP, pack_len};
use rushlight_dense::{Array, Backend, DType, Device, Result, Split, shape};

use super::Matrix;

const SOURCE: &str = include_str!("attention.cu");

/// One use of attention along the entries of a `[targets, sources]` matrix.
pub struct Attention {
    matrix: Matrix,
    slope: f64,
    /// `[entries, heads]`.
    kept: Option<Array>,
    /// `[targets, heads, 4]`: a `Norm` in `attention.cu`.
    norms: Array,
    of_targets: Sums,
}

/// The sums of the table above: `[nodes, heads, width]` twice, and `[nodes, heads]`.
struct Sums {
    plain: Array,
    sloped: Array,
    weights: Array,
}

impl Attention {
    /// Whether there are kernels for messages like these.
    pub fn suits(shape: &[usize], dtype: DType, device: Device) -> bool {
        device.backend() == Backend::Cuda
            && matches!(dtype, DType::F32 | DType::F64)
            && !shape.contains(&0)
    }

    /// Attends to `messages`, `[sources, heads, width]`, by the `[nodes, heads]` numbers `of_targets`
    /// and `of_sources`. `kept` has dropout's factors.
    pub fn new(
        matrix: &Matrix,
        [messages, of_targets, of_sources]: [&Array; 3],
        kept: Option<Array>,
        slope: f64,
    ) -> Result<Self> {
        let (rows, device, heads) = (matrix.rows()?, messages.device(), messages.shape()[1]);
        assert_eq!(of_targets.shape(), [matrix.height(), heads]);
        assert_eq!(of_sources.shape(), [matrix.width(), heads]);
        assert!(kept.iter().all(|kept| kept.shape() == [matrix.entries(), heads]));
        let (tables, sources) =
            ([of_targets.contiguous()?, of_sources.contiguous()?], rows.columns.on(device)?);
        let mut norms = Array::empty(&[matrix.height(), heads, 4], messages.dtype(), device)?;
        let split = Split::new(&rows.segments(), matrix.entries(), heads, device)?;
        let launch = Launch::new(SOURCE, "attention_norms").output(&mut norms);
        // SAFETY: the columns are sources (see `Rows`), and there is a norm for each segment and head.
        unsafe {
            split.reduce(tables.iter().fold(launch, Launch::input).input(&sources).real(slope))
        }?;
        let of_targets =
            Sums::new(matrix, false, [messages, &norms, &tables[1]], kept.as_ref(), slope)?;
        Ok(Self { matrix: matrix.clone(), slope, kept, norms, of_targets })
    }

    /// `[targets, heads, width]`.
    pub fn result(&self) -> &Array {
        &self.of_targets.plain
    }

    /// From the result's gradient and two of the inputs, the gradients of all three.
    pub fn gradients(
        &self,
        grad: &Array,
        messages: &Array,
        of_sources: &Array,
    ) -> Result<[Array; 3]> {
        let (grad, mut norms) =
            (grad.contiguous()?, Array::empty(self.norms.shape(), grad.dtype(), grad.device())?);
        let for_targets = self.of_targets.gradient(&grad, Some((&self.norms, &mut norms)))?;
        let inputs = [&grad, &norms, &of_sources.contiguous()?];
        let sums = Sums::new(&self.matrix.t(), true, inputs, self.kept.as_ref(), self.slope)?;
        let for_sources = sums.gradient(&messages.contiguous()?, None)?;
        Ok([sums.plain, for_targets, for_sources])
    }
}

impl Sums {
    /// The sums over each row of `matrix`, where `x` has a row for each column.
    fn new(
        matrix: &Matrix,
        by_source: bool,
        [x, norms, of_sources]: [&Array; 3],
        kept: Option<&Array>,
        slope: f64,
    ) -> Result<Self> {
        let (rows, x, device) = (matrix.rows()?, x.contiguous()?, x.device());
        let [count, heads, width] = shape::around(x.shape(), 1);
        assert_eq!((count, heads), (matrix.width(), norms.shape()[1]));
        assert_eq!(of_sources.shape(), [if by_source { matrix.height() } else { count }, heads]);
        let empty = |shape: &[usize]| Array::empty(shape, x.dtype(), device);
        let shape = [matrix.height(), heads, width];
        let mut sums =
            Self { plain: empty(&shape)?, sloped: empty(&shape)?, weights: empty(&shape[..2])? };
        let order = rows.order.as_ref().filter(|_| kept.is_some()).map(|order| order.on(device));
        let (ends, order, pack) =
            (rows.columns.on(device)?, order.transpose()?, pack_len(width, &[&x]));
        let split = Split::new(&rows.segments(), matrix.entries(), heads * width / pack, device)?;
        let launch = Launch::new(SOURCE, "attention_sums").constant(by_source).constant(pack);
        let launch =
            launch.output(&mut sums.plain).output(&mut sums.sloped).output(&mut sums.weights);
        let launch = launch.input(&ends).optional(order.as_ref()).optional(kept).input(norms);
        // SAFETY: the columns are rows of `x`, the tables have a row for each node of their kind,
        // and the sums have one for each segment.
        unsafe { split.reduce(launch.input(of_sources).input(&x).int(heads).real(slope)) }?;
        Ok(sums)
    }

    /// The gradient of the nodes' numbers, from their own contiguous rows `x`. Targets also copy
    /// their norms, with `d` filled in.
    fn gradient(&self, x: &Array, norms: Option<(&Array, &mut Array)>) -> Result<Array> {
        assert_eq!(x.shape(), self.sloped.shape());
        let mut out = Array::empty(self.weights.shape(), x.dtype(), x.device())?;
        let (len, pack) = (out.numel(), pack_len(x.shape()[2], &[x]));
        let packs = x.shape()[2] / pack;
        let lanes = packs.next_power_of_two().min(WARP);
        let launch = Launch::new(SOURCE, "attention_gradient").constant(pack).output(&mut out);
        let launch = match norms {
            Some((old, new)) => launch.output(new).input(old).input(&self.plain),
            None => launch.optional(None).optional(None).optional(None),
        };
        let launch = launch.input(x).input(&self.sloped).input(&self.weights).int(len).int(packs);
        // SAFETY: all arrays have a place for each node and head, which one thread writes.
        unsafe { launch.int(lanes.ilog2() as usize).run(len * lanes) }?;
        Ok(out)
    }
}
