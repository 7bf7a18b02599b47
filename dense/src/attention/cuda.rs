//! Launches attention: one kernel forward, and two backward, so that no sum needs an atomic.

use super::{Attention, Inputs, OrderedLike, Sizes, TILE};
use crate::cuda::tiles::{matrices, reading};
use crate::cuda::{BLOCK, Launch};
use crate::random::threshold_and_scale;
use crate::{Array, Result};

const SOURCE: &str = concat!(include_str!("../cuda/tiles.cuh"), include_str!("attention.cu"));

/// The threads that share a row, as in `tiles.cuh`.
const SIDE: usize = 16;

fn writing<'a>(launch: Launch<'a>, out: &'a mut OrderedLike) -> Launch<'a> {
    let view = out.view();
    let [shape, strides] = [view.shape(), view.strides()].map(crate::shape::copy);
    drop(view);
    matrices(launch, [&shape, &strides], |launch| launch.output(&mut out.stored))
}

fn allowing<'a>(launch: Launch<'a>, masks: &'a [Array]) -> Launch<'a> {
    match masks {
        [] => launch.code("nullptr"),
        [first, rest @ ..] => {
            launch.group("Allowed", |launch| allowing(reading(launch, first), rest))
        }
    }
}

impl Attention {
    /// A call of `function` for results of these `widths`, whose blocks go by query or `by_key`.
    fn launch<'a>(
        &'a self,
        function: &'static str,
        widths: &[usize],
        inputs: &'a Inputs,
        by_key: bool,
    ) -> Launch<'a> {
        let launch = Launch::new(SOURCE, function);
        let launch =
            widths.iter().fold(launch, |launch, width| launch.constant(width.div_ceil(SIDE)));
        launch.group("Attention", |launch| {
            let launch =
                [&inputs.query, &inputs.key, &inputs.value].into_iter().fold(launch, reading);
            let launch = launch.real(self.scale).int(self.is_causal.into());
            let launch = match &inputs.offsets {
                Some(offsets) => reading(launch, offsets),
                None => launch.code("nullptr"),
            };
            let launch = allowing(launch, &self.allowed);
            let launch = match &self.blocks {
                Some(blocks) => blocks.pass_to(launch, inputs.batch(), by_key),
                None => launch.code("nullptr"),
            };
            let Some((stream, p)) = self.dropout else { return launch.code("nullptr") };
            let (threshold, scale) = threshold_and_scale(p);
            launch.group("Dropout", |launch| {
                stream.pass_to(launch).bits(threshold.into()).real(scale)
            })
        })
    }
}

pub(super) fn forward(
    attention: &Attention,
    inputs: &Inputs,
    out: &mut OrderedLike,
    norms: &mut Array,
) -> Result<()> {
    let Sizes { matrices, queries, value_width, .. } = inputs.sizes();
    let launch = attention.launch("attend", &[value_width], inputs, false).output(norms);
    // SAFETY: a block writes the rows of its own band.
    unsafe { writing(launch, out).run(matrices * queries.div_ceil(TILE) * BLOCK) }
}

/// Overwrites the `gradients`, and the zeros of `of_scores` in the tiles that have a pair.
pub(super) fn backward(
    attention: &Attention,
    inputs: &Inputs,
    [out, norms]: [&Array; 2],
    gradient: &Array,
    [of_queries, of_keys, of_values]: &mut [OrderedLike; 3],
    of_scores: Option<&mut Array>,
) -> Result<()> {
    let Sizes { matrices, queries, keys, width, value_width } = inputs.sizes();
    let mut means = Array::empty(&[matrices, queries], out.dtype(), out.device())?;
    let launch = attention.launch("attend_back_to_queries", &[width], inputs, false).input(norms);
    let launch = writing(reading(reading(launch, gradient), out).output(&mut means), of_queries);
    let launch = match of_scores {
        Some(of_scores) => launch.output(of_scores),
        None => launch.code("nullptr"),
    };
    // SAFETY: a block writes the rows of its own band.
    unsafe { launch.run(matrices * queries.div_ceil(TILE) * BLOCK) }?;

    let launch =
        attention.launch("attend_back_to_keys", &[width, value_width], inputs, true).input(norms);
    let launch = writing(writing(reading(launch, gradient).input(&means), of_keys), of_values);
    // SAFETY: a block writes the rows of its own keys.
    unsafe { launch.run(matrices * keys.div_ceil(TILE) * BLOCK) }
}
