//! The Lanczos method with thick restarts (Wu and Simon, 2000), for the leading pairs of a map.
//!
//! One run sees a single copy of a repeated eigenvalue. So the pairs that are found are set aside, and
//! new runs search the rest of the space until it holds nothing better.

use rushlight_dense::Array;
use rushlight_solve::dense::Kernel;

use super::basis::Basis;
use super::host;
use super::krylov::Map;
use super::vectors::{dot, plus};
use crate::{Generator, Result, Tensor};

/// The vectors of a basis beyond two for each pair. More take fewer products, at more work for each.
const SPARE: usize = 20;

/// An inverse's eigenvalue below this share of the largest is lost in the rounding of that one, and
/// is left to a later run.
const RANGE: f64 = 1e-4;

/// About the chance that a run misses an eigenvalue far above the one that it finds.
const RISK: f64 = 0.01;

/// The rows that a matrix needs for a search for `count` pairs.
pub(super) fn least_rows(count: usize) -> usize {
    count.saturating_mul(3).saturating_add(3 * SPARE)
}

pub(super) struct Search<'a> {
    /// A symmetric map. Its norm is at most 1, unless it is an inverse.
    pub map: Map<'a>,
    /// If so, magnitudes count, and the tolerance is relative to each.
    pub is_inverse: bool,
    pub tolerance: f64,
    pub products_left: usize,
    /// A vector like those of the map.
    pub like: &'a Tensor,
    /// The best value so far of the last run, and the norm of its residual.
    pub estimate: [f64; 2],
}

pub(super) struct Found {
    /// Values and vectors, the best first.
    pub pairs: Vec<(f64, Tensor)>,
    /// The best of the other values. It is rough unless it is near the last pair's.
    pub next: f64,
}

impl Search<'_> {
    fn score(&self, value: f64) -> f64 {
        if self.is_inverse { value.abs() } else { value }
    }

    fn allowed(&self, value: f64) -> f64 {
        self.tolerance * if self.is_inverse { value.abs() } else { 1. }
    }

    /// The `count` best pairs, unless the products run out.
    pub fn leading(&mut self, count: usize) -> Result<Option<Found>> {
        let (mut pairs, mut basis) = (Vec::<(f64, Tensor)>::new(), Basis::empty(self.like)?);
        let mut generator = Generator::new(0);
        loop {
            basis.truncate(0);
            pairs.iter().try_for_each(|(_, vector)| basis.push(vector))?;
            let bar = pairs.get(count - 1).map(|&(value, _)| self.score(value));
            let Some(new) =
                self.run(&mut basis, &mut generator, (count - pairs.len()).max(1), bar)?
            else {
                return Ok(None);
            };
            let next = new[0].0;
            if bar.is_some_and(|bar| self.score(next) <= bar + self.allowed(next)) {
                return Ok(Some(Found { pairs, next }));
            }
            pairs.extend(new);
            pairs.sort_by(|a, b| self.score(b.0).total_cmp(&self.score(a.0)));
            pairs.truncate(count);
        }
    }

    /// Up to `wanted` of the best pairs outside the `basis`. A pair far below the `bar` stays rough.
    fn run(
        &mut self,
        basis: &mut Basis,
        generator: &mut Generator,
        wanted: usize,
        bar: Option<f64>,
    ) -> Result<Option<Vec<(f64, Tensor)>>> {
        let (locked, room, rows) = (basis.len(), 2 * wanted + SPARE, self.like.numel()?);
        let mut fresh = |basis: &Basis| {
            let split = basis.split(&generator.scope(|| self.like.randn_like())?, 1.)?;
            split.rest.div(split.norm)?.compute()
        };
        // The map within the basis: a diagonal for each vector, and its links to the earlier ones.
        let (mut diagonal, mut links) = (Vec::new(), vec![Vec::new()]);
        let (mut vector, mut last) = (fresh(basis)?, None);
        while self.products_left > 0 {
            self.products_left -= 1;
            basis.push(&vector)?;
            let (mut image, len) = ((self.map)(&vector)?, diagonal.len() + 1);
            if let Some((link, last)) = &last {
                image = plus(&image, -link, last)?.compute()?;
            }
            let own = dot(&image, &vector)?;
            let split = basis.split(&plus(&image, -own, &vector)?, 0.5)?;
            diagonal.push(own + split.coordinates[locked + len - 1]);
            let size = split.coordinates.iter().fold(own.abs(), |all, &part| all.hypot(part));
            let link = if split.norm > f64::EPSILON * size { split.norm } else { 0. };
            let next = if link > 0. { split.rest.div(link)?.compute()? } else { fresh(basis)? };
            last = Some((link, std::mem::replace(&mut vector, next)));
            links.push([vec![0.; len - 1], vec![link]].concat());
            if len < room && (len < wanted || len * len * SPARE > rows) {
                continue;
            }

            let ritz = self.ritz_pairs(&diagonal, &links)?;
            let residual = |(_, weights): &(f64, Vec<f64>)| (link * weights[len - 1]).abs();
            self.estimate = [ritz[0].0, residual(&ritz[0])];
            let is_clear =
                |(value, _): &&(f64, _)| !self.is_inverse || value.abs() >= RANGE * ritz[0].0.abs();
            let clear = ritz[..wanted].iter().take_while(is_clear).count().max(1);
            let is_done = ritz[..clear].iter().all(|pair| {
                let gap = bar.map_or(0., |bar| bar - self.score(pair.0));
                residual(pair) <= self.allowed(pair.0).max(RISK * gap / (rows as f64).sqrt())
            });
            if !is_done && len < room {
                continue;
            }
            let kept = &ritz[..if is_done { clear } else { wanted + SPARE / 2 }];
            let weights = kept.iter().flat_map(|(_, weights)| weights).copied().collect();
            let weights = Tensor::from_vec(weights, [kept.len(), len], vector.device())?;
            let vectors = weights.matmul(&basis.rows().narrow(0, locked, len)?)?;
            if is_done {
                let pair = |nth: usize| Ok((kept[nth].0, vectors.select(0, nth)?));
                return (0..clear).map(pair).collect::<Result<_>>().map(Some);
            }
            basis.truncate(locked);
            basis.push(&vectors)?;
            (diagonal, last) = (kept.iter().map(|pair| pair.0).collect(), None);
            links = vec![Vec::new(); kept.len()];
            links.push(kept.iter().map(|(_, weights)| link * weights[len - 1]).collect());
        }
        Ok(None)
    }

    /// The eigenpairs of the map within the basis, the best first.
    fn ritz_pairs(&self, diagonal: &[f64], links: &[Vec<f64>]) -> Result<Vec<(f64, Vec<f64>)>> {
        let len = diagonal.len();
        let matrix = Array::from_fn(&[len, len], |at| {
            let (low, high) = ((at / len).min(at % len), (at / len).max(at % len));
            if low == high { diagonal[low] } else { links[high].get(low).copied().unwrap_or(0.) }
        })?;
        let outputs = host::run(Kernel::Eigh { vectors: true }, &[&matrix])?;
        let (values, vectors) = (outputs[0].as_slice::<f64>(), outputs[1].as_slice::<f64>());
        let pair =
            |nth: usize| (values[nth], vectors[nth..].iter().step_by(len).copied().collect());
        let mut pairs: Vec<_> = (0..len).map(pair).collect();
        pairs.sort_by(|a, b| self.score(b.0).total_cmp(&self.score(a.0)));
        Ok(pairs)
    }
}
