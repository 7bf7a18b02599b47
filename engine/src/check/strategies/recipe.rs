//! Tensors as plain data that stays valid when any part of it is taken away.

use std::collections::{BTreeMap, BTreeSet};

use rushlight_dense::shape;

use super::Settings;
use crate::{DType, Layout, Pattern, Result, Tensor};

pub(super) type Position = Vec<usize>;

/// Tensors that share the sizes of their dimensions.
#[derive(Clone, PartialEq)]
pub(super) struct Case {
    pub(super) sizes: Vec<usize>,
    pub(super) recipes: Vec<Recipe>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Recipe {
    /// Which size of the case each dimension has; `None` for a broadcast size of 1.
    pub(super) dims: Vec<Option<usize>>,
    pub(super) layout: Layout,
    /// The number of dimensions before the dense ones; 0 for a dense tensor.
    pub(super) rank: usize,
    /// Positions in those dimensions. A compressed layout stores at least these.
    pub(super) entries: Vec<Position>,
    /// The numbers that are not [`Settings::plain_value`].
    pub(super) values: BTreeMap<Position, f64>,
    /// Whether the numbers are a strided view.
    pub(super) is_view: bool,
    pub(super) has_short_indices: bool,
}

/// All positions in `shape`, in row-major order.
pub(super) fn positions(shape: &[usize]) -> impl Iterator<Item = Position> {
    (0..shape.iter().product()).map(move |flat| shape::unravel(flat, shape).to_vec())
}

impl Settings {
    /// What numbers shrink toward.
    pub(super) fn plain_value(&self) -> f64 {
        let mut round = [1., -1., 0.].into_iter();
        round.find(|value| self.values.contains(value)).unwrap_or(self.values.start)
    }

    pub(super) fn build(&self, case: &Case) -> Result<Vec<Tensor>> {
        case.recipes.iter().map(|recipe| recipe.build(&recipe.shape(&case.sizes), self)).collect()
    }
}

impl Recipe {
    pub(super) fn shape(&self, sizes: &[usize]) -> Vec<usize> {
        self.dims.iter().map(|dim| dim.map_or(1, |dim| sizes[dim])).collect()
    }

    /// The pattern of a sparse tensor, and the position of each stored number in their order.
    pub(super) fn storage(&self, shape: &[usize]) -> Result<(Option<Pattern>, Vec<Position>)> {
        let (leading, dense_shape) = shape.split_at(self.rank);
        let (pattern, entries) = match self.layout {
            Layout::Strided => (None, vec![vec![]]),
            Layout::Coo => {
                let dims = 0..self.rank;
                let lists = dims.flat_map(|dim| self.entries.iter().map(move |entry| entry[dim]));
                let indices = self.indices(lists, &[self.rank, self.entries.len()])?;
                (Some(Pattern::coo(&indices, leading)?), self.entries.clone())
            }
            _ => self.compressed(leading).map(|(pattern, entries)| (Some(pattern), entries))?,
        };
        let within =
            |entry: Position| positions(dense_shape).map(move |at| [&entry, &at[..]].concat());
        Ok((pattern, entries.into_iter().flat_map(within).collect()))
    }

    fn indices(&self, list: impl IntoIterator<Item = usize>, shape: &[usize]) -> Result<Tensor> {
        let list = list.into_iter().map(|index| index as i64).collect();
        let dtype = if self.has_short_indices { DType::I32 } else { DType::I64 };
        Tensor::from_vec(list, shape, crate::Device::Cpu)?.to_dtype(dtype)
    }

    /// Built by hand, so that a fault in a conversion can't hide in the tests' own inputs.
    fn compressed(&self, shape: &[usize]) -> Result<(Pattern, Vec<Position>)> {
        let (batch_shape, matrix) = shape.split_at(self.rank - 2);
        let limit = self.layout.block().unwrap_or([1, 1]);
        let block = [0, 1].map(|axis| {
            (1..=limit[axis].min(matrix[axis]))
                .rfind(|size| matrix[axis].is_multiple_of(*size))
                .unwrap_or(1)
        });
        let layout = match self.layout {
            Layout::Bsr(_) => Layout::Bsr(block),
            Layout::Bsc(_) => Layout::Bsc(block),
            other => other,
        };
        let axes = layout.axes();
        let [lines, width] = axes.map(|axis| matrix[axis] / block[axis]);

        let mut batches: BTreeMap<Position, BTreeSet<[usize; 2]>> =
            positions(batch_shape).map(|batch| (batch, BTreeSet::new())).collect();
        for entry in &self.entries {
            let (batch, at) = entry.split_at(self.rank - 2);
            let cell = axes.map(|axis| at[axis] / block[axis]);
            batches.entry(batch.to_vec()).or_default().insert(cell);
        }
        let nnz = batches.values().map(BTreeSet::len).max().unwrap_or(0);
        let (mut pointers, mut plain, mut entries) = (Vec::new(), Vec::new(), Vec::new());
        for (batch, mut cells) in batches {
            // All matrices of a batch store equally many.
            let mut padding =
                (0..lines.saturating_mul(width)).map(|flat| [flat / width, flat % width]);
            while cells.len() < nnz {
                cells.extend(padding.next());
            }
            let cells = Vec::from_iter(cells);
            pointers.extend((0..=lines).map(|line| cells.partition_point(|cell| cell[0] < line)));
            for cell in cells {
                plain.push(cell[1]);
                entries.extend(positions(&block).map(|inside| {
                    let at = [0, 1].map(|axis| cell[axes[axis]] * block[axis] + inside[axis]);
                    [&batch, &at[..]].concat()
                }));
            }
        }
        let pointers = self.indices(pointers, &[batch_shape, &[lines + 1]].concat())?;
        let plain = self.indices(plain, &[batch_shape, &[nnz]].concat())?;
        Ok((Pattern::compressed(layout, &pointers, &plain, shape)?, entries))
    }

    fn build(&self, shape: &[usize], settings: &Settings) -> Result<Tensor> {
        let (pattern, stored) = self.storage(shape)?;
        let values_shape = match &pattern {
            Some(pattern) => shape::join(&[&pattern.inner.values_shape(), &shape[self.rank..]]),
            None => shape.into(),
        };
        let values =
            Tensor::from_vec(self.numbers(&stored, settings), values_shape, settings.device)?;
        let values = values.to_dtype(settings.dtype)?;
        let values = if self.is_view { strided_view(&values)? } else { values };
        match pattern {
            Some(pattern) => Tensor::from_pattern(&pattern.to_device(settings.device), &values),
            None => Ok(values),
        }
    }

    /// The number at each position. Each duplicate but the first takes half of what the first has.
    fn numbers(&self, stored: &[Position], settings: &Settings) -> Vec<f64> {
        let (mut numbers, mut firsts) = (Vec::new(), BTreeMap::new());
        let round = |number: f64| if settings.dtype.is_float() { number } else { number.trunc() };
        for (index, position) in stored.iter().enumerate() {
            let first = *firsts.entry(position).or_insert(index);
            if first == index {
                numbers.push(round(*self.values.get(position).unwrap_or(&settings.plain_value())));
            } else {
                numbers.push(round(numbers[first] / 2.));
                numbers[first] -= numbers[index];
            }
        }
        numbers
    }
}

/// The same numbers in column-major order, with an offset, and with other numbers in between.
fn strided_view(values: &Tensor) -> Result<Tensor> {
    let reversed: Vec<usize> = (0..values.dim()).rev().collect();
    let transposed = values.permute(&reversed)?;
    let filler = Tensor::full(transposed.shape(), 99, DType::U8, values.device())?;
    let both = Tensor::stack(&[filler.to_dtype(values.dtype())?, transposed], -1)?;
    both.contiguous()?.select(-1, 1)?.permute(&reversed)
}
