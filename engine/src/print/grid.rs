//! Lays an array out in nested brackets. Only the elements that are shown are read.

use rushlight_dense::{Array, Compute, Dims, shape};

use super::PrintOptions;
use super::numbers::Cells;
use crate::{DType, Result};

/// The shown part of an array.
pub(super) struct Grid {
    pub(super) shape: Dims,
    /// The positions kept at each end of a dimension that has more than twice as many.
    edge: usize,
    cells: Cells,
    linewidth: usize,
}

/// The positions that an array of this shape shows at each end of a dimension.
fn edge_of(shape: &[usize], options: &PrintOptions) -> usize {
    if shape.iter().product::<usize>() > options.threshold { options.edgeitems } else { usize::MAX }
}

impl Grid {
    pub(super) fn of_array(array: &Array, options: &PrintOptions) -> Result<Self> {
        let edge = edge_of(array.shape(), options);
        let shown = array.edges(edge)?;
        let cells = match array.dtype().compute() {
            Compute::I64 if array.dtype() == DType::Bool => {
                let name = |value: bool| if value { "True" } else { "False" };
                Cells::of_integers(shown.to_vec()?.into_iter().map(name))
            }
            Compute::F32 | Compute::F64 => Cells::of_floats(&shown.to_vec()?, options),
            Compute::I64 => Cells::of_integers(shown.to_vec::<i64>()?.into_iter()),
        };
        Ok(Self { shape: array.shape().into(), edge, cells, linewidth: options.linewidth })
    }

    /// The grid of the integers that `element` gives for each row-major position.
    pub(super) fn of_fn(
        shape: Dims,
        element: impl Fn(usize) -> i64 + Sync,
        options: &PrintOptions,
    ) -> Result<Self> {
        let edge = edge_of(&shape, options);
        let shown: Dims = shape.iter().map(|&size| size.min(edge.saturating_mul(2))).collect();
        let position = |cell: usize| {
            let places = shape::unravel(cell, &shown).into_iter().zip(shape.iter().zip(&shown));
            places.fold(0, |position, (at, (size, shown))| {
                position * size + if at < edge { at } else { at + size - shown }
            })
        };
        let shown = Array::from_fn(&shown, |cell| element(position(cell)))?;
        let cells = Cells::of_integers(shown.to_vec::<i64>()?.into_iter());
        Ok(Self { shape, edge, cells, linewidth: options.linewidth })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The text, for a first bracket that stands at column `indent`.
    pub(super) fn render(&self, indent: usize) -> String {
        if self.is_empty() {
            return "[]".into();
        }
        let width = self.cells.width;
        self.render_dims(
            &self.shape,
            indent,
            &mut self.cells.texts.iter().map(|text| format!("{text:>width$}")),
        )
    }

    fn render_dims(
        &self,
        shape: &[usize],
        indent: usize,
        cells: &mut dyn Iterator<Item = String>,
    ) -> String {
        let Some((&size, inner)) = shape.split_first() else {
            return cells.next().unwrap_or_default();
        };
        let shown = size.min(self.edge.saturating_mul(2));
        let mut items: Vec<_> =
            (0..shown).map(|_| self.render_dims(inner, indent + 1, cells)).collect();
        if shown < size {
            items.insert(
                self.edge,
                if inner.is_empty() && shown > 0 { " ..." } else { "..." }.into(),
            );
        }
        if inner.is_empty() {
            let per_line = (self.linewidth.saturating_sub(indent) / (self.cells.width + 2)).max(1);
            items = items.chunks(per_line).map(|line| line.join(", ")).collect();
        }
        let separator = format!(",{}{}", "\n".repeat(inner.len().max(1)), " ".repeat(indent + 1));
        format!("[{}]", items.join(&separator))
    }
}
