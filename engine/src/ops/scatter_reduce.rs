//! Combining all that lands on one place.

use rushlight_dense::{Fold, IndexMap, shape};

use super::Reduce;
use super::mean::averaged;
use super::picks::Picks;
use super::reduce::widened;
use crate::tensor::{Output, Record, op};
use crate::{DType, Int, Result, Tensor};

impl Tensor {
    /// [`scatter`](Self::scatter) that combines each element with all that land on it. Ties in a
    /// maximum or minimum share the gradient evenly.
    #[track_caller]
    pub fn scatter_reduce(
        &self,
        dim: impl Int,
        index: &Self,
        source: &Self,
        how: Reduce,
    ) -> Result<Self> {
        self.scatter_reduce_with(dim, index, source, how, true)
    }

    /// [`scatter_reduce`](Self::scatter_reduce) in which, without `include_self`, an element on
    /// which others land does not count itself.
    #[track_caller]
    pub fn scatter_reduce_with(
        &self,
        dim: impl Int,
        index: &Self,
        source: &Self,
        how: Reduce,
        include_self: bool,
    ) -> Result<Self> {
        op("scatter_reduce", "ScatterReduceBackward0", &[self, source], || {
            let picks = self.picks(dim.widen(), index)?;
            self.check_source(source)?;
            let (own, source) = (picks.arranged(self)?, picks.rows_of(source, index)?);
            let counts_self = || match include_self {
                true => Self::ones((), DType::Bool, self.device()),
                false => picks.counts(self.device())?.eq(0),
            };
            match how {
                Reduce::Sum => picks.add(&counts_self()?.where_cond(&own, false)?, &source),
                Reduce::Mean => widened(&own, |own| {
                    let (landed, spread) = (picks.counts(self.device())?, picks.clone());
                    let count = if include_self { landed.add(1)? } else { landed.clamp_min(1)? };
                    let mean = averaged(&source.widen()?, &count, &|x| picks.sum(x), move |x| {
                        spread.gather(x)
                    })?;
                    if include_self {
                        mean.add(own.div(count)?)
                    } else {
                        landed.eq(0)?.where_cond(own, mean)
                    }
                }),
                Reduce::Max | Reduce::Min => {
                    scatter_extreme(&own, &counts_self()?, &source, &picks, how.fold())
                }
            }?
            .view_as(self.shape())
        })
    }

    /// For each source of `map`, its targets' rows combined, or zeros if it has none.
    pub(crate) fn reduce_by(&self, map: &IndexMap, how: Reduce) -> Result<Self> {
        let sizes =
            || Self::constant(map.groups()?.offsets.lengths(self.device())?).as_column(self.dim());
        match how {
            Reduce::Sum => self.sum_by(map, 0),
            Reduce::Mean => widened(self, |x| {
                let (count, spread) = (sizes()?.clamp_min(1)?, map.clone());
                averaged(x, &count, &|x| x.sum_by(map, 0), move |x| x.gather_by(&spread, 0))
            }),
            Reduce::Max | Reduce::Min => {
                op("scatter_reduce", "ScatterReduceBackward0", &[self], || {
                    let zeros = Self::zeros((), self.dtype(), self.device())?;
                    let zeros = zeros.expand_to(&shape::resized(self.shape(), 0, map.bound()))?;
                    let picks =
                        Picks::Listed { map: map.clone(), rows: shape::copy(zeros.shape()) };
                    scatter_extreme(&zeros, &sizes()?.eq(0)?, self, &picks, how.fold())
                })
            }
        }
    }
}

fn scatter_extreme(
    own: &Tensor,
    counts_self: &Tensor,
    source: &Tensor,
    picks: &Picks,
    fold: Fold,
) -> Result<Tensor> {
    let (landed, old) = (picks.extreme(source, fold)?, own.detach());
    let both = if fold == Fold::Max { landed.maximum(&old)? } else { landed.minimum(&old)? };
    let result = counts_self.where_cond(both, landed)?.to_dtype(own.dtype())?;

    let (picks, counts_self) = (picks.clone(), counts_self.clone());
    // The last step of each gradient is left to whoever needs it.
    let shares = move |grad: &Tensor, saved: &[Tensor], needed: [bool; 2]| -> Result<_> {
        let (own, source, result) = (&saved[0], &saved[1], &saved[2]);
        let own_wins = own.eq(result)?.mul(&counts_self)?;
        let source_wins = source.eq(picks.gather(&result.detach())?)?;
        let ties = picks.sum(&source_wins.to_dtype(grad.dtype().widened())?)?;
        let share = grad.div(ties.add(&own_wins)?)?;
        let of_own = if needed[0] { share.mul(own_wins)? } else { share.clone() };
        Ok([of_own, if needed[1] { picks.gather(&share)?.mul(source_wins)? } else { share }])
    };
    let rule = |nth: usize| {
        let shares = shares.clone();
        move |grad: &Tensor, saved: &[Tensor; 3]| {
            Ok(shares(grad, saved, [nth == 0, nth == 1])?[nth].clone())
        }
    };
    Record::new(result.array()?)
        .input(own, [own, source, &Output], rule(0))
        .input(source, [own, source, &Output], rule(1))
        .both_at_once(move |grad, [saved, _]| shares(grad, saved, [true; 2]))
        .finish()
}
