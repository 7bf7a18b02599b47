//! Random walks.

use rushlight_dense::random::Stream;
use rushlight_dense::{Array, DType, Device, Result, threads};

use super::{Links, Neighbors, SplitMix};

/// Walks that step in turn, so that their reads of memory overlap.
const ABREAST: usize = 64;

/// After so many rejections a step weighs all edges, which costs its node's degree.
const TRIES: usize = 64;

/// How the node before sways a step, as in node2vec (Grover and Leskovec 2016).
pub struct Bias {
    /// The graph's ordered pairs.
    pub links: Links,
    /// The factors, above 0 and at most 1, on going back to that node, to one that it leads to,
    /// and to any other.
    pub factors: [f64; 3],
}

impl Bias {
    fn factor(&self, before: usize, next: usize) -> f64 {
        let [back, near, far] = self.factors;
        match next == before {
            true => back,
            false if near != far && self.links.find(before, next).is_some() => near,
            false => far,
        }
    }
}

impl Neighbors {
    /// A row of `steps + 1` nodes for each of `starts`, as `I64`. A walk stays at a node that has no
    /// edge.
    pub fn walk(
        &self,
        starts: &[i32],
        steps: usize,
        bias: Option<&Bias>,
        stream: Stream,
    ) -> Result<Array> {
        let len = steps.saturating_add(1);
        let mut walks = Array::empty(&[starts.len(), len], DType::I64, Device::Cpu)?;
        let grain = ABREAST.saturating_mul(len);
        threads::for_each_chunk(walks.as_mut_slice::<i64>(), grain, |start, walks| {
            let numbers = start / len..(start + walks.len()) / len;
            let mut rng: Vec<_> = numbers.clone().map(|walk| SplitMix::new(stream, walk)).collect();
            for (walk, &first) in walks.chunks_mut(len).zip(&starts[numbers]) {
                walk[0] = first.into();
            }
            for step in 1..len {
                for (walk, rng) in walks.chunks_mut(len).zip(&mut rng) {
                    let sway =
                        bias.filter(|_| step > 1).map(|bias| (bias, walk[step - 2] as usize));
                    walk[step] = self.step(walk[step - 1] as usize, sway, rng) as i64;
                }
            }
        });
        Ok(walks)
    }

    #[inline]
    fn step(&self, node: usize, sway: Option<(&Bias, usize)>, rng: &mut SplitMix) -> usize {
        let places = self.span(node);
        if places.is_empty() {
            return node;
        }
        let factor = |next| sway.map_or(1., |(bias, before)| bias.factor(before, next));
        for _ in 0..TRIES {
            let next = self.neighbor_at(self.choose_one(places.clone(), rng));
            if sway.is_none() || rng.unit() < factor(next) {
                return next;
            }
        }
        let (mut total, mut chosen) = (0., self.neighbor_at(places.start));
        for place in places.clone() {
            let next = self.neighbor_at(place);
            let weight = self.weight_at(place, places.end) * factor(next);
            total += weight;
            if rng.unit() * total < weight {
                chosen = next;
            }
        }
        chosen
    }
}
