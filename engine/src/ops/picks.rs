//! What the index of a `gather` or a `scatter` names, and moving values to and from there.

use rushlight_dense::{Array, Dims, Fold, IndexMap, Kernel, Places, ScatterOp, ensure, shape};

use crate::args::dim_of;
use crate::tensor::{Record, is_tracing, op};
use crate::{DType, Device, Result, Tensor};

/// Gives each *target*, an element or a row of the index, one in the indexed tensor.
#[derive(Clone)]
pub(crate) enum Picks {
    /// Whole rows if the index is the same along each, and else elements in row-major order.
    Listed {
        map: IndexMap,
        /// The shape of the indexed tensor with a row for each source of the map.
        rows: Dims,
    },
    /// Elements, by a kernel that needs no list of them.
    Along(Places),
}

impl Tensor {
    /// What `index` names along `dim` of this dense tensor.
    pub(crate) fn picks(&self, dim: i128, index: &Self) -> Result<Picks> {
        self.dense()?.device().expect_same(index.device())?;
        let (dim, own, given) = (dim_of(dim, self.dim())?, self.shape(), index.shape());
        ensure!(
            own.len() == given.len()
                && (0..own.len()).all(|other| other == dim || given[other] <= own[other]),
            Shape,
            "the index of shape {given:?} must fit within {own:?} in all dimensions but {dim}"
        );
        let (index, covers) = (index.array()?, &shape::resized(given, dim, own[dim])[..] == own);
        let is_expanded = index.unexpanded().shape()[1..].iter().all(|&size| size == 1);
        if covers && dim == 0 && is_expanded {
            let column = (1..own.len()).fold(index, |index, dim| index.narrow(dim, 0, 1));
            let map = IndexMap::from_index(&column, own[0])?;
            return Ok(Picks::Listed { map, rows: shape::copy(own) });
        }
        if covers && Picks::can_be_along(self.device()) {
            return Places::new(&index, dim, own[dim]).map(Picks::Along);
        }
        let map = IndexMap::from_index_along(&index, own, dim)?;
        Ok(Picks::Listed { rows: shape::copy(&[map.bound()]), map })
    }
}

impl Picks {
    /// Whether [`Along`](Self::Along) will do on `device`. A trace follows a list.
    pub(super) fn can_be_along(device: Device) -> bool {
        device.has(Kernel::Places) && !is_tracing()
    }

    /// The indexed tensor `x` in the shape that the other methods take and give.
    pub(crate) fn arranged(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Listed { rows, .. } => x.view_as(rows),
            Self::Along(_) => Ok(x.clone()),
        }
    }

    /// The elements of `source` that have a counterpart in `index`, in the shape of the targets.
    pub(crate) fn rows_of(&self, source: &Tensor, index: &Tensor) -> Result<Tensor> {
        let (own, needed) = (source.shape(), index.shape());
        let covers =
            own.len() == needed.len() && own.iter().zip(needed).all(|(own, needed)| own >= needed);
        ensure!(
            covers,
            Shape,
            "the source of shape {own:?} must cover the index of shape {needed:?}"
        );
        let mut part = source.clone();
        for dim in (0..own.len()).filter(|&dim| own[dim] != needed[dim]) {
            part = part.narrow(dim, 0, needed[dim])?;
        }
        match self {
            Self::Listed { map, rows } => part.view_as(&shape::resized(rows, 0, map.targets())),
            Self::Along(_) => Ok(part),
        }
    }

    /// What each target names in `x`.
    pub(crate) fn gather(&self, x: &Tensor) -> Result<Tensor> {
        let places = match self {
            Self::Listed { map, .. } => return x.gather_by(map, 0),
            Self::Along(places) => places.clone(),
        };
        op("gather", "GatherBackward0", &[x], || {
            let (mut record, picks) = (Record::new(places.gather(&x.array()?)?), self.clone());
            // The gradient of a few elements need not touch the others.
            if places.shape()[places.dim()] < x.shape()[places.dim()] / 16 {
                let selected = self.clone();
                let again = move |x: &Tensor| selected.gather(x);
                record = record.adding_in_place(again, move |grad, total| {
                    add_to_elements(&places.to_map()?, &grad.reshape(&[grad.numel()])?, total)
                });
            }
            record.input(x, [], move |grad, []| picks.sum(grad)).finish()
        })
    }

    /// The sum of the targets of `source` that land on each place.
    pub(crate) fn sum(&self, source: &Tensor) -> Result<Tensor> {
        match self {
            Self::Listed { map, .. } => source.sum_by(map, 0),
            Self::Along(_) => {
                self.add(&Tensor::zeros((), source.dtype(), source.device())?, source)
            }
        }
    }

    /// `x` plus that [`sum`](Self::sum).
    pub(crate) fn add(&self, x: &Tensor, source: &Tensor) -> Result<Tensor> {
        let Self::Along(places) = self else { return x.add(self.sum(source)?.view_as(x.shape())?) };
        op("scatter_add", "ScatterAddBackward0", &[x, source], || {
            let (how, picks) = (ScatterOp::Fold(Fold::Sum), self.clone());
            Record::new(places.scatter(&x.array()?, &source.array()?, how)?)
                .input(x, [], |grad, []| Ok(grad.clone()))
                .input(source, [], move |grad, []| picks.gather(grad))
                .finish()
        })
    }

    /// The largest or smallest of `source` on each place, in the widened dtype and outside the graph.
    pub(crate) fn extreme(&self, source: &Tensor, fold: Fold) -> Result<Tensor> {
        let places = match self {
            Self::Listed { map, .. } => {
                return source.dense()?.fold_by(map, fold).map(Tensor::constant);
            }
            Self::Along(places) => places,
        };
        let dtype = source.dtype().widened();
        let none = match (fold == Fold::Max, dtype.is_float()) {
            (true, true) => f64::NEG_INFINITY.into(),
            (false, true) => f64::INFINITY.into(),
            (true, false) => i64::MIN.into(),
            (false, false) => i64::MAX.into(),
        };
        let base = Array::full(&[], none, dtype, source.device())?;
        places.scatter(&base, &source.array()?, ScatterOp::Fold(fold)).map(Tensor::constant)
    }

    /// How many targets land on each place, in a shape that broadcasts to those.
    pub(crate) fn counts(&self, device: Device) -> Result<Tensor> {
        match self {
            Self::Listed { map, rows } => {
                Tensor::constant(map.groups()?.offsets.lengths(device)?).as_column(rows.len())
            }
            Self::Along(places) => {
                self.sum(&Tensor::ones((), DType::I64, device)?.expand_to(places.shape())?)
            }
        }
    }

    /// `x` with each place replaced by the last target of `source` that lands on it.
    pub(crate) fn overwrite(&self, x: &Tensor, source: &Tensor) -> Result<Tensor> {
        let places = match self {
            Self::Listed { map, .. } => return x.overwrite(map, source),
            Self::Along(places) => places,
        };
        let (picks, written, dim) = (self.clone(), self.clone(), places.dim());
        let targets = shape::copy(places.shape());
        let of_x = move |grad: &Tensor, _: &[Tensor; 0]| {
            written.overwrite(
                grad,
                &Tensor::zeros((), grad.dtype(), grad.device())?.expand_to(&targets)?,
            )
        };
        let of_source = move |grad: &Tensor, _: &[Tensor; 0]| {
            let landed = picks.gather(grad)?;
            let order = Tensor::arange(0, landed.shape()[dim], DType::I64, grad.device())?;
            let order = order.as_column(landed.dim() - dim)?.expand_to(landed.shape())?;
            picks.gather(&picks.extreme(&order, Fold::Max)?)?.eq(order)?.where_cond(landed, 0)
        };
        op("scatter", "ScatterBackward0", &[x, source], || {
            Record::new(places.scatter(&x.array()?, &source.array()?, ScatterOp::Replace)?)
                .input(x, [], of_x)
                .input(source, [], of_source)
                .finish()
        })
    }
}

/// Adds the vector `terms` to the elements of the writable `total` that `map` lists.
pub(super) fn add_to_elements(map: &IndexMap, terms: &Array, total: &mut Array) -> Result<()> {
    let shape = shape::copy(total.shape());
    *total = total.reshape(&[map.bound()])?;
    let done = map.add_sum_to(terms, 0, total);
    *total = total.reshape(&shape)?;
    done
}
