//! The operands that every op of the table is run on.

use rushlight::{DType, Device, Generator, Layout, LayoutOptions, Pattern, Result, Tensor};

use crate::common::{LAYOUTS, device};

/// Two sparse tensors and a dense one, all of one shape.
#[derive(Clone)]
pub struct Operands {
    pub a: Tensor,
    pub b: Tensor,
    pub d: Tensor,
    /// Which elements `a` stores, for the references of ops that see only those.
    pub stored: Tensor,
    /// `a` in its sparse layout, also when the others have been made dense.
    pub original: Tensor,
    /// The dimensions of the rows and the columns.
    pub row: usize,
    pub col: usize,
}

impl Operands {
    pub fn tensors(&self) -> [&Tensor; 3] {
        [&self.a, &self.b, &self.d]
    }

    pub fn with(&self, tensors: &[Tensor]) -> Self {
        let [a, b, d] = [0, 1, 2].map(|index| tensors[index].clone());
        Self { a, b, d, ..self.clone() }
    }

    pub fn map(&self, change: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok(self.with(&self.tensors().into_iter().map(change).collect::<Result<Vec<_>>>()?))
    }

    pub fn on(&self, device: Device) -> Result<Self> {
        let (stored, original) = (self.stored.to_device(device)?, self.original.to_device(device)?);
        Self { stored, original, ..self.clone() }.map(|x| x.to_device(device))
    }

    /// At most `len` slices of `d` along `dim`.
    pub fn slices(&self, dim: impl rushlight::Int, len: usize) -> Result<Tensor> {
        self.d.narrow(dim, 0, len.min(self.d.size(dim)?))
    }

    /// A dense right factor for `a`.
    pub fn right(&self) -> Result<Tensor> {
        self.slices(-2, 3)?.transpose(-1, -2)
    }

    /// A dense left factor for `a`.
    pub fn left(&self) -> Result<Tensor> {
        self.slices(-1, 3)?.transpose(-1, -2)
    }

    /// `[batch..., size of dim, heads..., 3]`: features for each row or column.
    pub fn features(&self, dim: usize) -> Result<Tensor> {
        let other = self.row + self.col - dim;
        let order: Vec<_> = (0..self.d.dim()).filter(|&dim| dim != other).chain([other]).collect();
        self.slices(other, 3)?.permute(order)
    }

    /// Indices below `size`, with repeats and out of order.
    pub fn index(&self, shape: &[usize], size: usize) -> Result<Tensor> {
        let count = shape.iter().product();
        let list: Vec<_> = (0..count).map(|at| ((at * at + 3) % size.max(1)) as i64).collect();
        Tensor::from_vec(list, shape, self.d.device())
    }

    /// A vector of `len` bools, two in three of which hold.
    pub fn mask(&self, len: usize) -> Result<Tensor> {
        Tensor::from_vec((0..len).map(|at| at % 3 != 1).collect(), [len], self.d.device())
    }
}

/// A kind of operand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Matrix,
    Batch,
    Hybrid,
    BatchHybrid,
    /// Shuffled with duplicates in COO, else with 32-bit indices. `b` has another layout.
    Mixed,
    NoEntries,
    NoColumns,
    NoBatches,
}

impl Form {
    pub const ALL: [Self; 8] = [
        Self::Matrix,
        Self::Batch,
        Self::Hybrid,
        Self::BatchHybrid,
        Self::Mixed,
        Self::NoEntries,
        Self::NoColumns,
        Self::NoBatches,
    ];

    /// Whether an op may have no result, as `amax` has none for an empty dimension.
    pub fn is_degenerate(self) -> bool {
        matches!(self, Self::NoColumns | Self::NoBatches)
    }

    /// The batch sizes, the rows and columns, and the dense sizes.
    fn sizes(self) -> [&'static [usize]; 3] {
        match self {
            Self::Batch => [&[2], &[6, 4], &[]],
            Self::Hybrid => [&[], &[4, 6], &[3]],
            Self::BatchHybrid => [&[2], &[4, 4], &[2, 2]],
            Self::NoColumns => [&[], &[4, 0], &[]],
            Self::NoBatches => [&[0], &[4, 6], &[]],
            _ => [&[], &[4, 6], &[]],
        }
    }

    pub fn operands(self, layout: Layout) -> Result<Operands> {
        let [batch, matrix, dense] = self.sizes();
        let shape = [batch, matrix, dense].concat();
        let options = LayoutOptions::new().dense_dim(dense.len());
        let sparse = |layout: Layout, seed: usize| {
            let stored = self.stored(layout, seed)?.expand(&shape)?;
            let values = stored.where_cond(numbers(&shape, seed)?, 0)?;
            Ok::<_, rushlight::Error>((values.to_layout_with(layout, options)?, stored))
        };
        let next = LAYOUTS[(LAYOUTS.iter().position(|&own| own == layout).unwrap() + 2) % 5];
        let ((mut a, stored), (b, _)) =
            (sparse(layout, 0)?, sparse(if self == Self::Mixed { next } else { layout }, 1)?);
        if self == Self::Mixed && layout == Layout::Coo {
            let indices = Tensor::cat(&[a.indices()?.flip(1)?, a.indices()?], 1)?;
            let values =
                Tensor::cat(&[a.values()?.flip(0)?.mul(0.25)?, a.values()?.mul(0.75)?], 0)?;
            a = a.with_indices_and_values(&indices, &values)?;
        } else if self == Self::Mixed {
            a = a.to_layout_with(layout, options.index_dtype(DType::I32))?;
        }
        Ok(Operands {
            original: a.clone(),
            a,
            b,
            d: numbers(&shape, 2)?,
            stored,
            row: batch.len(),
            col: batch.len() + 1,
        })
    }

    /// Whole blocks where the layout has them, else scattered elements with an empty row. Each
    /// matrix of a batch is the first one with its columns rolled, and so stores as many.
    fn stored(self, layout: Layout, seed: usize) -> Result<Tensor> {
        let [batch, matrix, dense] = self.sizes();
        let ([height, width], batches) = (layout.block().unwrap_or([1, 1]), batch.iter().product());
        let mut stored = Vec::new();
        for (roll, row) in
            (0..batches).flat_map(|roll| (0..matrix[0]).map(move |row| (roll, row / height)))
        {
            stored.extend((0..matrix[1]).map(|col| {
                let col = (col / width + roll) % (matrix[1] / width);
                self != Self::NoEntries
                    && row != 2 + seed
                    && !(row * 2 + col * (1 + seed) + 1).is_multiple_of(3)
            }));
        }
        Tensor::from_vec(stored, [batch, matrix, &vec![1; dense.len()]].concat(), device())
    }
}

/// Numbers of both signs whose sizes, from 0.1 to 0.9, all differ, so that no op is at a kink.
pub fn numbers(shape: &[usize], seed: usize) -> Result<Tensor> {
    let count = shape.iter().product::<usize>();
    let order = Generator::new(seed as u64).scope(|| Tensor::randperm(count, Device::Cpu))?;
    let number = |rank: i64| {
        let size = 0.1 + 0.8 * (rank as f64 + 0.17 + 0.27 * seed as f64) / count as f64;
        if rank % 3 == 0 { -size } else { size }
    };
    Tensor::from_vec(order.to_vec()?.into_iter().map(number).collect(), shape, device())
}

/// Matrices of a million rows and columns with a thousand entries, and a constant.
pub fn huge(layout: Layout) -> Result<Operands> {
    const SIZE: usize = 1_000_000;
    let sparse = |seed: usize| {
        let indices =
            Generator::new(seed as u64).scope(|| Tensor::randint(0, 1000, [2, 1000], device()))?;
        let pattern = Pattern::coo(&indices.mul(1000)?, [SIZE, SIZE])?;
        let entries = Tensor::from_pattern(&pattern, &numbers(&[1000], seed)?)?;
        entries.to_layout(layout)?.requires_grad_(true)
    };
    let d = Tensor::new(0.5f64, device())?.expand([SIZE, SIZE])?;
    let a = sparse(0)?;
    Ok(Operands { original: a.clone(), a, b: sparse(1)?, stored: d.clone(), d, row: 0, col: 1 })
}
