//! The column of weights.

use rushlight_dense::memory::try_reserve;
use rushlight_dense::{bail, ensure};

use super::EdgeListOptions;
use super::table::Row;
use crate::io::text::{quoted, real_number};
use crate::{DType, Device, Result, Tensor};

pub(super) struct Weights {
    column: usize,
    decimal_comma: bool,
    dtype: DType,
    values: Vec<f64>,
}

impl Weights {
    /// A comma is the decimal mark if one in `sample` can't be between thousands.
    pub fn like<'a>(
        column: usize,
        mut sample: impl Iterator<Item = &'a str>,
        options: &EdgeListOptions,
    ) -> Self {
        let has_decimal_comma = |cell: &str| {
            cell.split_once(',').is_some_and(|(whole, fraction)| {
                !fraction.contains([',', '.'])
                    && (fraction.len() != 3 || matches!(whole, "0" | "-0"))
            })
        };
        let decimal_comma = options.decimal_comma.unwrap_or_else(|| sample.any(has_decimal_comma));
        Self {
            column,
            decimal_comma,
            dtype: options.dtype.unwrap_or(DType::F32),
            values: Vec::new(),
        }
    }

    pub fn push(&mut self, row: &Row) -> Result<()> {
        let cell = row.cell(self.column);
        let (mark, other) = if self.decimal_comma { (',', '.') } else { ('.', ',') };
        ensure!(
            !cell.contains([other]),
            Format,
            "the weight {} has a {other:?}, but the decimal mark is {mark:?}; remove any thousands \
             separators, or set `decimal_comma`",
            quoted(cell)
        );
        try_reserve(&mut self.values, 1)?;
        match if self.decimal_comma {
            real_number(&cell.replace(',', "."))
        } else {
            real_number(cell)
        } {
            Ok(weight) if weight.is_finite() => self.values.push(weight),
            _ => bail!(
                Format,
                "the weight {} is not a finite number; `weight_column` picks another or none",
                quoted(cell)
            ),
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Tensor> {
        let Self { dtype, values, .. } = self;
        ensure!(dtype.is_float(), DType, "weights need a floating-point dtype, got {dtype}");
        let weights = Tensor::from_slice(&values, [values.len()], Device::Cpu)?.to_dtype(dtype)?;
        for (given, kept) in values.iter().zip(weights.to_vec::<f64>()?) {
            let size = if kept == 0. { "small" } else { "large" };
            let is_kept = kept.is_finite() && (kept != 0. || *given == 0.);
            ensure!(is_kept, Format, "the weight {given:e} is too {size} for {dtype}; set `dtype`");
        }
        Ok(weights)
    }
}
