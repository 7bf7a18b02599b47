//! A sparse mask as the tiles in which it allows any pair.

use std::collections::BTreeMap;
use std::ops::Range;

use super::TILE;
use crate::array::walk;
use crate::cuda::Launch;
use crate::matmul::LANES;
use crate::memory::{Footprint, Tally, try_reserve};
use crate::{Array, Backend, Device, Dims, Result, shape};

/// For each key of a tile, a bit for each query that may attend to it.
pub(super) type Bits = [u64; TILE];

/// A pair in a tile costs about this many times less than one on its own in sparse products.
const TILE_GAIN: usize = 12;

/// The pairs that may attend, for each matrix of a batch that broadcasts.
pub struct BlockMask {
    batch: Dims,
    /// In order: the matrix, the tile's row and its column, and then where its bits are.
    tiles: Vec<([usize; 3], usize)>,
    bits: Vec<Bits>,
    /// For a GPU: the tiles by row and by column, and the bits.
    uploaded: Vec<Array>,
}

impl Footprint for BlockMask {
    fn tally(&self, tally: &mut Tally) {
        tally.add(size_of_val(&self.tiles[..]) + self.bits.capacity() * size_of::<Bits>());
        self.uploaded.iter().for_each(|array| array.tally(tally));
    }
}

impl BlockMask {
    /// The mask with blocks of `[height, width]` at the `[matrix, row, column]` that `corner` gives
    /// for each. Their `values` lie block after block, row by row, and are bools.
    ///
    /// There is none if the pairs are too scattered for tiles to pay.
    pub fn new(
        batch: &[usize],
        [height, width]: [usize; 2],
        corner: impl Fn(usize) -> [usize; 3],
        values: &Array,
    ) -> Result<Option<Self>> {
        let (device, values) = (values.device(), values.to_device(Device::Cpu)?.contiguous()?);
        let values = values.as_slice::<u8>();
        let (mut places, mut bits) = (BTreeMap::new(), Vec::<Bits>::new());
        let (mut last, affordable) = (([usize::MAX; 3], 0), TILE_GAIN * values.len());
        for (block, values) in values.chunks_exact(height * width).enumerate() {
            let [matrix, top, left] = corner(block);
            for (query, mut row) in (top..).zip(values.chunks_exact(width)) {
                while !row.is_empty() {
                    let key = left + width - row.len();
                    let tile = [matrix, query / TILE, key / TILE];
                    if tile != last.0 {
                        last = (tile, *places.entry(tile).or_insert(bits.len()));
                    }
                    if last.1 == bits.len() {
                        if (bits.len() + 1) * LANES * LANES > affordable {
                            return Ok(None);
                        }
                        try_reserve(&mut bits, 1)?;
                        bits.push([0; TILE]);
                    }
                    let words = &mut bits[last.1][key % TILE..];
                    for (word, &value) in words.iter_mut().zip(row) {
                        *word |= u64::from(value != 0) << (query % TILE);
                    }
                    row = &row[words.len().min(row.len())..];
                }
            }
        }
        let spans = bits.iter().flat_map(spans);
        let area: usize = spans.map(|span| span.keys.len() * span.queries.len()).sum();
        let mut mask = Self {
            batch: batch.into(),
            tiles: places.into_iter().collect(),
            bits,
            uploaded: Vec::new(),
        };
        match device.backend() {
            Backend::Cuda if area <= affordable => mask.uploaded = mask.upload(device)?,
            Backend::Cpu | Backend::Cuda => {}
        }
        Ok((area <= affordable).then_some(mask))
    }

    fn upload(&self, device: Device) -> Result<Vec<Array>> {
        let listed = |[line, place]: [usize; 2]| {
            let tiles = self.tiles.iter().map(|&(tile, at)| [tile[0], tile[line], tile[place], at]);
            let mut tiles: Vec<_> = tiles.map(|tile| tile.map(|number| number as i64)).collect();
            tiles.sort_unstable();
            Array::from_slice(tiles.as_flattened())
        };
        let bits = Array::from_slice::<i64>(bytemuck::cast_slice(self.bits.as_flattened()));
        [listed([1, 2]), listed([2, 1]), bits]
            .into_iter()
            .map(|array| array?.to_device(device))
            .collect()
    }

    /// Adds the `Blocks` for matrices in this `batch` as the next argument of a kernel.
    pub(super) fn pass_to<'a>(
        &'a self,
        launch: Launch<'a>,
        batch: &[usize],
        by_key: bool,
    ) -> Launch<'a> {
        let own = shape::join(&[&vec![1; batch.len() - self.batch.len()], &self.batch]);
        let steps = own.iter().zip(shape::row_major_strides(&own));
        let steps: Dims = steps.map(|(&size, step)| if size > 1 { step } else { 0 }).collect();
        launch.group("Blocks", |launch| {
            let launch = launch.input(&self.uploaded[usize::from(by_key)]).input(&self.uploaded[2]);
            launch.int(self.tiles.len()).runs(&walk::runs(batch, &steps))
        })
    }

    /// The column and the bits of each tile in one `band` of queries and among `columns`.
    pub(super) fn tiles(
        &self,
        (matrix, batch): (usize, &[usize]),
        band: usize,
        columns: Range<usize>,
    ) -> impl Iterator<Item = (usize, &Bits)> {
        let place = shape::unravel(matrix, batch);
        let own = place[batch.len() - self.batch.len()..].iter().zip(&self.batch);
        let matrix = own.fold(0, |matrix, (at, size)| matrix * size + at % size);
        let [first, end] = [columns.start, columns.end]
            .map(|column| self.tiles.partition_point(|(tile, _)| *tile < [matrix, band, column]));
        self.tiles[first..end].iter().map(|&([.., column], at)| (column, &self.bits[at]))
    }
}

/// A rectangle within a tile. Its queries are whole groups of [`LANES`].
pub(super) struct Span {
    pub(super) keys: Range<usize>,
    pub(super) queries: Range<usize>,
}

/// Rectangles that cover the pairs in `bits`, and little else.
pub(super) fn spans(bits: &Bits) -> impl Iterator<Item = Span> {
    let groups: [Range<usize>; TILE / LANES] = std::array::from_fn(|group| {
        let any = bits[group * LANES..][..LANES].iter().fold(0, |any, word| any | word);
        let (first, end) = (any.trailing_zeros() as usize, TILE - any.leading_zeros() as usize);
        first / LANES * LANES..end.next_multiple_of(LANES)
    });
    let mut next = 0;
    std::iter::from_fn(move || {
        let first = next + groups[next..].iter().position(|queries| !queries.is_empty())?;
        let queries = groups[first].clone();
        next = first + groups[first..].iter().take_while(|other| **other == queries).count();
        let mut seen = (first * LANES..next * LANES).filter(|&key| bits[key] != 0);
        let start = seen.next()?;
        Some(Span { keys: start..seen.next_back().unwrap_or(start) + 1, queries })
    })
}
