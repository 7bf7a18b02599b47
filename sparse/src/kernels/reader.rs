//! How a product's kernel reads the dense operand: a row for each entry, fetched ahead.

use std::ops::Range;

use rushlight_dense::simd::{CACHE_LINE, items_ahead, prefetch};

/// Cache lines on their way at once. Fewer leave memory idle; more evict each other.
const LINES_AHEAD: usize = 96;

/// The bounds of that in entries.
const ENTRIES_AHEAD: [usize; 2] = [8, 48];

/// The same columns of the rows that a task's entries name.
#[derive(Clone, Copy)]
pub(super) struct Reader<T> {
    /// The first of these columns in row 0.
    start: *const T,
    /// The bytes from one row to the next.
    pitch: usize,
    /// By entry: its own row, and that of a later entry.
    rows: *const i32,
    later_rows: *const i32,
    /// The offset of the last byte, if the columns may reach into one more line than they fill.
    straddle: Option<usize>,
}

impl<T> Reader<T> {
    /// `x` has rows of `width`, and `rows` names one of them for each entry.
    #[inline(always)]
    pub(super) fn new(
        (x, width): (&[T], usize),
        columns: Range<usize>,
        rows: &[i32],
        entries: &Range<usize>,
    ) -> Self {
        assert!(columns.end <= width);
        let (start, pitch) = (x.as_ptr().wrapping_add(columns.start), width * size_of::<T>());
        let alignment = 1 << (start.addr() | pitch | CACHE_LINE).trailing_zeros();
        let bytes = columns.len() * size_of::<T>();
        let ([least, most], lines) = (ENTRIES_AHEAD, bytes.div_ceil(CACHE_LINE));
        let later = items_ahead(rows, entries.clone(), (LINES_AHEAD / lines).clamp(least, most));
        let straddles = CACHE_LINE - alignment + bytes > bytes.next_multiple_of(CACHE_LINE);
        Self {
            start,
            pitch,
            rows: rows.as_ptr(),
            later_rows: later.as_ptr().wrapping_sub(entries.start),
            straddle: straddles.then(|| bytes - 1),
        }
    }

    /// The first column in the row of `entry`.
    ///
    /// # Safety
    /// `entry` is one of the task's.
    #[inline(always)]
    pub(super) unsafe fn row(&self, entry: usize) -> *const T {
        // SAFETY: the caller's word.
        self.start.wrapping_byte_add(unsafe { *self.rows.add(entry) } as usize * self.pitch)
    }

    /// Starts to load `bytes` of the columns, a line every `stride` bytes, for an entry a little
    /// after `entry`.
    ///
    /// # Safety
    /// `entry` is one of the task's.
    #[inline(always)]
    pub(super) unsafe fn fetch_ahead(&self, entry: usize, bytes: usize, stride: usize) {
        // SAFETY: the caller's word.
        let row = unsafe { *self.later_rows.wrapping_add(entry) };
        let start = self.start.wrapping_byte_add(row as usize * self.pitch);
        for line in 0..bytes.div_ceil(CACHE_LINE) {
            prefetch(start.wrapping_byte_add(line * stride));
        }
        if let Some(last) = self.straddle {
            prefetch(start.wrapping_byte_add(last));
        }
    }
}
