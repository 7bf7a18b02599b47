//! Draws among the edges of a node, at a cost that follows the draws and not its degree.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rushlight_dense::memory::try_filled;
use rushlight_dense::random::Stream;
use rushlight_dense::threads::{self, Disjoint, GRAIN};
use rushlight_dense::{Array, Device, Groups, IndexMap, Indices, Offsets, Result, bail};

use super::Numbering;
use super::rng::{SplitMix, is_dense};

/// The fan-out that keeps every neighbour.
pub const ALL: usize = usize::MAX;

/// Up to so many choices are searched one by one. More go into a hash set, which only the host has.
const FEW: usize = 128;

/// The edges of each node, and the nodes at their other ends.
///
/// Only [`hop`](Self::hop) and [`all_edges`](Self::all_edges) take lists that are at home on a GPU.
pub struct Neighbors {
    /// Where each node's edges lie in `edges`.
    pub(super) offsets: Offsets,
    /// `None` if the edges are in that order already.
    pub(super) edges: Option<Indices>,
    pub(super) other_ends: Indices,
    /// With weights, a node's edges go from heavy to light, and each has the total from it on.
    /// Light ones are added first, so that heavy ones don't swallow them.
    tails: Option<Arc<Vec<f64>>>,
    /// Their copy on the GPU that draws.
    tails_on_gpu: OnceLock<Array>,
}

/// The edges that were drawn for some nodes.
pub struct Hop {
    /// Where each node's edges start.
    pub offsets: Offsets,
    /// Their ids.
    pub edges: Indices,
    /// The numbers of the nodes at their other ends.
    pub sources: Indices,
}

impl Neighbors {
    /// From each edge's own and other end. `own_ends` remembers the grouping.
    pub fn new(own_ends: &IndexMap, other_ends: &Indices) -> Result<Self> {
        let Groups { offsets, members: edges } = own_ends.groups()?.clone();
        let (other_ends, tails_on_gpu) = (other_ends.clone(), OnceLock::new());
        Ok(Self { offsets, edges, other_ends, tails: None, tails_on_gpu })
    }

    pub(super) fn tails_on(&self, device: Device) -> Result<Option<Array>> {
        let (Some(tails), None) = (&self.tails, self.tails_on_gpu.get()) else {
            return Ok(self.tails_on_gpu.get().cloned());
        };
        let copy = Array::from_slice(tails)?.to_device(device)?;
        Ok(Some(self.tails_on_gpu.get_or_init(|| copy).clone()))
    }

    /// The neighbours with a weight for each edge. Those of weight 0 are left out.
    pub fn weighted(self, weights: &[f64]) -> Result<Self> {
        if let Some(edge) = weights.iter().position(|weight| !(0. ..f64::INFINITY).contains(weight))
        {
            bail!(
                Argument,
                "edge {edge} weighs {}; weights must be finite and at least 0",
                weights[edge]
            );
        }
        let weighty = |node| self.edges_of(node).filter(|&edge| weights[edge] > 0.);
        let nodes = 0..self.offsets.count();
        let offsets = Offsets::from_lengths(nodes.clone().map(|node| weighty(node).count()))?;
        let edges = offsets.build_list(|node, edges| {
            edges.iter_mut().zip(weighty(node)).for_each(|(out, edge)| *out = edge as i32);
            let key = |&edge: &i32| (!weights[edge as usize].to_bits(), edge);
            edges.sort_unstable_by_key(key);
        })?;
        let (mut tails, order) = (try_filled(0., edges.len())?, edges.ints());
        for span in nodes.map(|node| offsets.span(node)) {
            let mut total = 0.;
            for place in span.clone().rev() {
                // As shares of the heaviest, which no sum of them overflows.
                let share = weights[order.at(place)] / weights[order.at(span.start)];
                total += share.max(f64::MIN_POSITIVE);
                tails[place] = total;
            }
        }
        Ok(Self { offsets, edges: Some(edges), tails: Some(Arc::new(tails)), ..self })
    }

    /// The places of the edges of `node`.
    #[inline]
    pub fn span(&self, node: usize) -> Range<usize> {
        self.offsets.span(node)
    }

    #[inline]
    fn edge_at(&self, place: usize) -> usize {
        self.edges.as_ref().map_or(place, |edges| edges.ints().at(place))
    }

    fn edges_of(&self, node: usize) -> impl Iterator<Item = usize> {
        self.span(node).map(|place| self.edge_at(place))
    }

    /// The node at the other end of the edge at `place`.
    #[inline]
    pub fn neighbor_at(&self, place: usize) -> usize {
        self.other_ends.ints().at(self.edge_at(place))
    }

    /// The nodes at the other ends of `edges`. All nodes' ids must fit in 32 bits.
    pub fn other_ends(&self, edges: &Indices) -> Result<Indices> {
        self.other_ends.pick(edges)?.narrowed()
    }

    /// How likely the edge at `place` is beside the others of its node, which end at `end`.
    pub(super) fn weight_at(&self, place: usize, end: usize) -> f64 {
        let tail = |tails: &[f64], place| if place < end { tails[place] } else { 0. };
        self.tails.as_ref().map_or(1., |tails| tail(tails, place) - tail(tails, place + 1))
    }

    /// One of `places`, which reach to the end of a node's and are not empty.
    #[inline]
    pub(super) fn choose_one(&self, places: Range<usize>, rng: &mut SplitMix) -> usize {
        let Some(tails) = &self.tails else { return places.start + rng.below(places.len()) };
        let mark = rng.unit() * tails[places.start];
        places.start + tails[places][1..].partition_point(|&tail| tail > mark)
    }

    /// The edges of all `nodes`, and where each node's start.
    pub fn all_edges(&self, nodes: &Indices) -> Result<(Offsets, Indices)> {
        let (offsets, places) = self.offsets.select(nodes)?;
        Ok((offsets, self.edges_at(places)?))
    }

    fn edges_at(&self, places: Indices) -> Result<Indices> {
        self.edges.as_ref().map_or(Ok(places.clone()), |edges| edges.pick(&places))
    }

    /// Up to `fanout` different edges of each of `nodes`; with `replace`, just so many of each node
    /// that has any, drawn one by one. Their other ends join `numbering`, on whose device this runs.
    pub fn hop(
        &self,
        nodes: &Indices,
        fanout: usize,
        replace: bool,
        stream: Stream,
        numbering: &mut Numbering,
    ) -> Result<Hop> {
        let (offsets, edges) = match &mut numbering.on_gpu {
            _ if fanout == ALL => self.all_edges(nodes)?,
            Some(known) if fanout <= FEW => {
                return super::cuda::hop(
                    self,
                    nodes,
                    (fanout, replace, stream),
                    known,
                    numbering.bound,
                );
            }
            _ => {
                let on_host = Self {
                    offsets: self.offsets.to_device(Device::Cpu)?,
                    edges: self.edges.as_ref().map(Indices::to_host).transpose()?,
                    other_ends: self.other_ends.clone(),
                    tails: self.tails.clone(),
                    tails_on_gpu: OnceLock::new(),
                };
                on_host.draw(nodes.to_host()?.narrow(), fanout, replace, stream)?
            }
        };
        Ok(Hop { sources: numbering.number(&self.other_ends(&edges)?)?, offsets, edges })
    }

    fn draw(
        &self,
        nodes: &[i32],
        fanout: usize,
        replace: bool,
        stream: Stream,
    ) -> Result<(Offsets, Indices)> {
        let bounds = self.offsets.bounds();
        let span = |node: i32| bounds[node as usize] as usize..bounds[node as usize + 1] as usize;
        let count = |degree: usize| if replace && degree > 0 { fanout } else { degree.min(fanout) };
        let offsets = Offsets::from_lengths(nodes.iter().map(|&node| count(span(node).len())))?;
        let (starts, grain) =
            (offsets.list().ints(), GRAIN / 4 * nodes.len() / (offsets.total() + 1));
        let places = Indices::build(offsets.total(), |out| {
            let out = Disjoint::new(out);
            threads::for_each_range(nodes.len(), grain, |part| {
                for nth in part {
                    // SAFETY: segments don't overlap.
                    let (chosen, span) = (unsafe { out.part(starts.span(nth)) }, span(nodes[nth]));
                    if replace {
                        let rng = &mut SplitMix::new(stream, nth);
                        chosen.fill_with(|| self.choose_one(span.clone(), rng) as i32);
                    } else if chosen.len() == span.len() {
                        chosen.iter_mut().zip(span).for_each(|(out, place)| *out = place as i32);
                    } else {
                        self.choose(chosen, span, &mut SplitMix::new(stream, nth));
                    }
                }
            });
        })?;
        Ok((offsets, self.edges_at(places)?))
    }

    /// Fills `chosen` with different ones of `places`.
    #[inline]
    fn choose(&self, chosen: &mut [i32], places: Range<usize>, rng: &mut SplitMix) {
        if chosen.len() <= FEW {
            return self.choose_with(chosen, places, rng, |so_far, place| so_far.contains(&place));
        }
        if self.tails.is_none() && is_dense(chosen.len(), places.len()) {
            let selected = rng.select(chosen.len(), places.len()).map(|nth| places.start + nth);
            return chosen.iter_mut().zip(selected).for_each(|(out, place)| *out = place as i32);
        }
        let (mut set, mut entered) = (HashSet::<i32>::new(), 0);
        self.choose_with(chosen, places, rng, |so_far, place| {
            set.extend(&so_far[std::mem::replace(&mut entered, so_far.len())..]);
            set.contains(&place)
        });
    }

    #[inline]
    fn choose_with(
        &self,
        chosen: &mut [i32],
        Range { mut start, end }: Range<usize>,
        rng: &mut SplitMix,
        mut holds: impl FnMut(&[i32], i32) -> bool,
    ) {
        for turn in 0..chosen.len() {
            let so_far = &chosen[..turn];
            if self.tails.is_none() {
                // Floyd's method, which rejects nothing.
                let last = end - chosen.len() + turn;
                let place = (start + rng.below(last + 1 - start)) as i32;
                chosen[turn] = if holds(so_far, place) { last as i32 } else { place };
                continue;
            }
            // From the heaviest edge that is left, no chosen one outweighs it, so few draws repeat.
            while holds(so_far, start as i32) {
                start += 1;
            }
            chosen[turn] = loop {
                let place = self.choose_one(start..end, rng) as i32;
                if !holds(so_far, place) {
                    break place;
                }
            };
        }
    }
}
