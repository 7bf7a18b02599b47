//! Prints tensors as PyTorch does, byte for byte.

mod grid;
mod numbers;
mod options;

use std::fmt;

use grid::Grid;
pub use options::{PrintOptions, get_printoptions, set_printoptions};
use rushlight_dense::{Compute, fault};

use crate::tensor::{Sparse, reading_once};
use crate::{DType, Device, ErrorKind, Layout, Result, Tensor};

const OPENING: &str = "tensor(";

impl fmt::Display for Tensor {
    /// A precision, as in `{:.2}`, overrides that of the print options.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = get_printoptions();
        f.write_str(
            &self.to_string_with(f.precision().map_or(options, |digits| options.precision(digits))),
        )
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Tensor {
    /// The tensor as PyTorch prints it with these options.
    pub fn to_string_with(&self, options: PrintOptions) -> String {
        reading_once(|| self.text(options))
    }

    fn text(&self, options: PrintOptions) -> String {
        let body = match self.as_sparse() {
            Some(sparse) => sparse_body(&sparse, &options),
            None => self
                .array()
                .and_then(|array| Ok(Grid::of_array(&array, &options)?.render(OPENING.len()))),
        };
        // `Display` can't fail without making `to_string` panic.
        let body = body.unwrap_or_else(|error| {
            if matches!(error.kind(), ErrorKind::Index | ErrorKind::Numerical) {
                fault::put_back(self.device(), error.clone());
            }
            format!("<{error}>")
        });
        let suffixes = self.suffixes(&options);
        close(
            format!("{OPENING}{body}"),
            &suffixes,
            self.layout() == Layout::Coo,
            options.linewidth,
        )
    }

    /// What the numbers alone don't tell.
    fn suffixes(&self, options: &PrintOptions) -> Vec<String> {
        let device = options.device_label.unwrap_or(self.device());
        let (sparse, dtype) = (self.as_sparse(), self.dtype());
        let shows_nothing = sparse.is_none() && self.shape().contains(&0);
        let is_evident =
            dtype == DType::F32 || (matches!(dtype, DType::I64 | DType::Bool) && !shows_nothing);
        let hides_size = if shows_nothing { self.dim() != 1 } else { options.edgeitems == 0 };
        let needs_size = sparse.is_some() || hides_size;
        let suffixes = [
            (device != Device::Cpu).then(|| format!("device='{device}'")),
            needs_size.then(|| size_of(self.shape())),
            sparse.as_ref().map(|sparse| format!("nnz={}", sparse.pattern.nnz())),
            (!is_evident).then(|| format!("dtype=torch.{}", torch_name(dtype))),
            sparse.as_ref().map(|sparse| format!("layout=torch.{}", sparse.pattern.layout())),
            match self.grad_fn() {
                Some(node) => Some(format!("grad_fn={node}")),
                None => self.requires_grad().then(|| "requires_grad=True".into()),
            },
        ];
        suffixes.into_iter().flatten().collect()
    }
}

fn torch_name(dtype: DType) -> String {
    let bits = 8 * dtype.size_in_bytes();
    match (dtype, dtype.compute()) {
        (DType::Bool, _) => "bool".into(),
        (DType::U8, _) => "uint8".into(),
        (DType::BF16, _) => "bfloat16".into(),
        (_, Compute::F32 | Compute::F64) => format!("float{bits}"),
        (_, Compute::I64) => format!("int{bits}"),
    }
}

/// The shape as a Python tuple.
fn size_of(shape: &[usize]) -> String {
    let sizes: Vec<_> = shape.iter().map(usize::to_string).collect();
    format!("size=({}{})", sizes.join(", "), if shape.len() == 1 { "," } else { "" })
}

/// The index arrays and the values, each on lines of its own.
fn sparse_body(sparse: &Sparse, options: &PrintOptions) -> Result<String> {
    let pattern = &sparse.pattern;
    let names = if pattern.layout().is_compressed() {
        &pattern.layout().index_names()[..]
    } else {
        &["indices"]
    };
    let pattern = pattern.to_device(crate::Device::Cpu)?;
    let indices = pattern.index_shapes().into_iter().enumerate();
    let indices = indices.map(|(array, shape)| {
        Grid::of_fn(shape, |position| pattern.index_element(array, position), options)
    });
    let indices = indices.collect::<Result<Vec<_>>>()?;
    let values = ("values", Grid::of_array(&sparse.shown_values()?.array()?, options)?);

    let fields = names.iter().copied().zip(indices).chain([values]).map(|(name, grid)| {
        let label = format!("{name}={OPENING}");
        let size =
            if grid.is_empty() { format!(", {}", size_of(&grid.shape)) } else { String::new() };
        format!("{label}{}{size})", grid.render(OPENING.len() + label.len()))
    });
    Ok(fields.collect::<Vec<_>>().join(&format!(",\n{}", " ".repeat(OPENING.len()))))
}

/// Appends the suffixes, breaking lines between them, and the closing parenthesis.
fn close(
    mut text: String,
    suffixes: &[String],
    starts_on_new_line: bool,
    linewidth: usize,
) -> String {
    // PyTorch breaks the body's last line two columns earlier than the lines after it.
    let mut used = text.lines().last().map_or(0, str::len) + 2;
    for (index, suffix) in suffixes.iter().enumerate() {
        used += ", ".len() + suffix.len();
        if used > linewidth || (index == 0 && starts_on_new_line) {
            text += &format!(",\n{}{suffix}", " ".repeat(OPENING.len()));
            used = OPENING.len() + suffix.len();
        } else {
            text += &format!(", {suffix}");
        }
    }
    text + ")"
}
