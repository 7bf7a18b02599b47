//! Turns steps into instructions on typed blocks, and runs those.

use std::ops::Range;
use std::slice;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};

use super::load::{Block, Load};
use crate::fuse::program::{Program, Step};
use crate::pointwise::{Convert, Formula, MAX_OPERANDS, formulas};
use crate::simd::{CACHE_LINE, prefetch};
use crate::{DType, Indices, Number, Scalar, with_number};

/// The bytes of all blocks that are in use at once. They share the L1 cache with the rows that are
/// being fetched.
const CACHE: usize = 24 << 10;

/// The least and most elements in a block. Longer blocks spread the cost of starting an instruction.
const BLOCK: Range<usize> = 384..2048;

/// Entries of a list to fetch ahead while it is put into another order.
const AHEAD: usize = 32;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; CACHE_LINE]);

// SAFETY: it is plain bytes with no padding.
unsafe impl Zeroable for Line {}
// SAFETY: as above.
unsafe impl Pod for Line {}

enum Action<'a> {
    /// The same for every block: a number, or a row that all rows repeat.
    Number(Scalar),
    Repeat(Load<'a>),
    /// Its list is the one with this number, or else the order of the rows.
    Load(Load<'a>, Option<usize>),
    /// From any dtype to one that kernels compute in, or back.
    Convert,
    Apply(&'static Formula),
}

struct Instruction<'a> {
    action: Action<'a>,
    arguments: SmallVec<[usize; 3]>,
    /// That of the elements of its block.
    dtype: DType,
    /// The block in a worker's scratch that it writes.
    slot: usize,
}

/// A program that is ready to run.
pub(super) struct Machine<'a> {
    instructions: Vec<Instruction<'a>>,
    result: usize,
    lists: Vec<&'a Indices>,
    /// The rows in the order in which they are computed, if that is not their own.
    order: Option<&'a [i32]>,
    width: usize,
    /// The most elements in a block: whole rows, or a part of one.
    block: usize,
    slots: usize,
    slot_lines: usize,
    /// What finished tasks have left for the next ones.
    spare: Mutex<Vec<Scratch>>,
}

#[derive(Default)]
struct Scratch {
    lines: Vec<Line>,
    /// For each list, the rows that it names for the entries of a task, if there is an order.
    lists: Vec<Vec<i32>>,
    /// All elements of a task, for a fold that needs them at once.
    all: Vec<Line>,
}

impl<'a> Machine<'a> {
    /// A machine whose results have `dtype`.
    pub(super) fn new(program: &'a Program, dtype: DType, order: Option<&'a Indices>) -> Self {
        let mut machine = Self {
            instructions: Vec::new(),
            result: 0,
            lists: Vec::new(),
            order: order.map(Indices::narrow),
            width: program.width,
            block: 0,
            slots: 0,
            slot_lines: 0,
            spare: Mutex::default(),
        };
        machine.result = machine.value(program, program.result, dtype, &mut Vec::new());
        machine.assign_slots();
        machine
    }

    fn push(&mut self, action: Action<'a>, arguments: &[usize], dtype: DType) -> usize {
        let arguments = SmallVec::from_slice(arguments);
        self.instructions.push(Instruction { action, arguments, dtype, slot: 0 });
        self.instructions.len() - 1
    }

    /// The instruction that gives the values of `step` as `dtype`. `known` has those so far, under
    /// their steps.
    fn value(
        &mut self,
        program: &'a Program,
        step: usize,
        dtype: DType,
        known: &mut Vec<(usize, usize)>,
    ) -> usize {
        let mut forms = known.iter().filter(|&&(of, _)| of == step).map(|&(_, form)| form);
        let first = forms.clone().next();
        if let Some(form) = forms.find(|&form| self.instructions[form].dtype == dtype) {
            return form;
        }
        let form = match (&program.steps[step], first) {
            (Step::Number(number), _) => self.push(Action::Number(*number), &[], dtype),
            (_, Some(first)) => self.push(Action::Convert, &[first], dtype),
            (Step::Load(array, list), None) => {
                let load = Load::new(array, self.width);
                let action = match list {
                    None if load.repeats() && self.width <= BLOCK.start => Action::Repeat(load),
                    _ => Action::Load(load, list.as_ref().map(|list| self.number_of(list))),
                };
                self.push(action, &[], array.dtype())
            }
            (&Step::Apply { formula, compute, dtype, ref arguments }, None) => {
                // Truth values are exact in any type, and this one is the fastest.
                let wide = if compute == DType::Bool { DType::F32 } else { compute.widened() };
                let arguments =
                    arguments.iter().map(|&step| self.value(program, step, wide, known));
                let arguments: SmallVec<[usize; 3]> = arguments.collect();
                let exact = match std::ptr::eq(formula, &formulas::IDENTITY) {
                    true => arguments[0],
                    false => self.push(Action::Apply(formula), &arguments, wide),
                };
                match dtype {
                    _ if dtype == wide => exact,
                    DType::Bool if formula.is_test => exact,
                    DType::Bool => {
                        let zero = self.push(Action::Number(Scalar::Int(0)), &[], wide);
                        self.push(Action::Apply(&formulas::NE), &[exact, zero], wide)
                    }
                    _ => self.push(Action::Convert, &[exact], dtype),
                }
            }
        };
        known.push((step, form));
        self.value(program, step, dtype, known)
    }

    fn number_of(&mut self, list: &'a Indices) -> usize {
        self.lists.iter().position(|known| known.is(list)).unwrap_or_else(|| {
            self.lists.push(list);
            self.lists.len() - 1
        })
    }

    /// Gives each instruction a block that no value still in use has, and sizes the blocks.
    fn assign_slots(&mut self) {
        let mut last_use = vec![usize::MAX; self.instructions.len()];
        for (number, instruction) in self.instructions.iter().enumerate() {
            instruction.arguments.iter().for_each(|&argument| last_use[argument] = number);
        }
        let mut free = Vec::new();
        for number in 0..self.instructions.len() {
            let reused = if self.instructions[number].is_fixed() { None } else { free.pop() };
            self.instructions[number].slot = reused.unwrap_or(self.slots);
            self.slots += usize::from(reused.is_none());
            for &argument in &self.instructions[number].arguments {
                let source = &self.instructions[argument];
                if last_use[argument] == number
                    && !source.is_fixed()
                    && !free.contains(&source.slot)
                {
                    free.push(source.slot);
                }
            }
        }
        let sizes = self.instructions.iter().map(|instruction| instruction.dtype.size_in_bytes());
        let size = sizes.max().unwrap_or(1);
        let most = (CACHE / self.slots / size).clamp(BLOCK.start, BLOCK.end);
        // Whole groups of vectors where the width allows, so that kernels have no remainder.
        let rows = 32 >> self.width.trailing_zeros().min(5);
        self.block = match [rows * self.width, self.width].into_iter().find(|&unit| unit <= most) {
            Some(unit) => most / unit * unit,
            None => most / 32 * 32,
        };
        // An odd number, so that the blocks start in different sets of the cache.
        self.slot_lines = (self.block * size).div_ceil(CACHE_LINE) | 1;
    }

    /// About `len` elements, in whole blocks.
    pub(super) fn whole_rows(&self, len: usize) -> usize {
        len.next_multiple_of(self.block)
    }

    /// What one task runs the program with.
    pub(super) fn worker(&self) -> Worker<'_, 'a> {
        let spare = self.spare.lock().pop();
        let scratch = spare.unwrap_or_else(|| self.new_scratch());
        let values = smallvec![std::ptr::null(); self.instructions.len()];
        Worker { machine: self, scratch, values, first: 0 }
    }

    fn new_scratch(&self) -> Scratch {
        let mut lines = vec![Line::zeroed(); self.slots * self.slot_lines];
        for Instruction { action, dtype, slot, .. } in &self.instructions {
            let out = cast_slice_mut::<_, u8>(&mut lines[slot * self.slot_lines..]);
            let out = &mut out[..self.block * dtype.size_in_bytes()];
            match action {
                Action::Number(number) => {
                    with_number!(dtype, T => cast_slice_mut(out).fill(T::from_scalar(*number)));
                }
                Action::Repeat(load) => {
                    let block = Block { rows: 0..self.block / self.width, columns: 0..self.width };
                    load.copy(&block, None, out);
                }
                _ => {}
            }
        }
        Scratch { lines, lists: vec![Vec::new(); self.lists.len()], all: Vec::new() }
    }
}

impl Instruction<'_> {
    fn is_fixed(&self) -> bool {
        matches!(self.action, Action::Number(_) | Action::Repeat(_))
    }
}

/// Computes blocks of elements. Positions count through the rows in the machine's order.
pub(super) struct Worker<'m, 'a> {
    machine: &'m Machine<'a>,
    scratch: Scratch,
    /// Where each instruction's values for the present block lie.
    values: SmallVec<[*const u8; 32]>,
    /// The entry at which the scratch's lists start.
    first: usize,
}

impl Drop for Worker<'_, '_> {
    fn drop(&mut self) {
        self.machine.spare.lock().push(std::mem::take(&mut self.scratch));
    }
}

impl Worker<'_, '_> {
    /// Looks up the rows of each list for these `entries` of the order, all at once so that the
    /// fetches overlap. `grouped` is the list that the order sorts, and `groups` its rows.
    pub(super) fn begin(
        &mut self,
        entries: Range<usize>,
        grouped: &Indices,
        groups: impl Iterator<Item = (usize, Range<usize>)> + Clone,
    ) {
        let Some(order) = self.machine.order else { return };
        self.first = entries.start;
        for (list, rows) in self.machine.lists.iter().zip(&mut self.scratch.lists) {
            rows.clear();
            if list.is(grouped) {
                groups
                    .clone()
                    .for_each(|(row, span)| rows.resize(span.end - entries.start, row as i32));
                continue;
            }
            let (list, ahead) =
                (list.narrow(), crate::simd::items_ahead(order, entries.clone(), AHEAD));
            rows.extend(order[entries.clone()].iter().zip(ahead).map(|(&member, &later)| {
                prefetch(list.as_ptr().wrapping_add(later as usize));
                list[member as usize]
            }));
        }
    }

    /// Overwrites `out` with the elements from position `start` on.
    pub(super) fn write(&mut self, start: usize, out: &mut [u8]) {
        let size = self.machine.instructions[self.machine.result].dtype.size_in_bytes();
        let mut done = 0;
        while done < out.len() / size {
            let block = self.block_at(start + done, out.len() / size - done);
            let out = &mut out[done * size..][..block.len() * size];
            let values = self.run(&block, Some(out.as_mut_ptr()));
            if values != out.as_ptr() {
                // SAFETY: the block's values lie there, apart from `out`.
                out.copy_from_slice(unsafe { slice::from_raw_parts(values, out.len()) });
            }
            done += block.len();
        }
    }

    /// Gives `read` the elements at all these `positions`.
    pub(super) fn with_all<T: Number>(&mut self, positions: Range<usize>, read: impl FnOnce(&[T])) {
        let (mut all, bytes) =
            (std::mem::take(&mut self.scratch.all), positions.len() * size_of::<T>());
        all.resize(all.len().max(bytes.div_ceil(CACHE_LINE)), Line::zeroed());
        let values = &mut cast_slice_mut::<_, u8>(&mut all)[..bytes];
        self.write(positions.start, values);
        read(cast_slice(values));
        self.scratch.all = all;
    }

    /// The elements from position `start` on: at least one, and at most `len`.
    pub(super) fn next<T: Number>(&mut self, start: usize, len: usize) -> &[T] {
        assert!(self.machine.instructions[self.machine.result].dtype == T::DTYPE);
        let block = self.block_at(start, len);
        // SAFETY: the block's values lie there until the next one is run.
        unsafe { slice::from_raw_parts(self.run(&block, None).cast(), block.len()) }
    }

    fn block_at(&self, start: usize, len: usize) -> Block {
        let (width, len) = (self.machine.width, len.min(self.machine.block));
        let (row, column) = (start / width, start % width);
        match column > 0 || len < width {
            true => Block { rows: row..row + 1, columns: column..width.min(column + len) },
            false => Block { rows: row..row + len / width, columns: 0..width },
        }
    }

    /// Computes a block, into `target` if it can, and gives where its values lie.
    fn run(&mut self, block: &Block, target: Option<*mut u8>) -> *const u8 {
        let Machine { instructions, result, lists, order, slot_lines, .. } = self.machine;
        let (lines, len) = (self.scratch.lines.as_mut_ptr(), block.len());
        let values = &mut self.values[..instructions.len()];
        for (number, Instruction { action, arguments, dtype, slot }) in
            instructions.iter().enumerate()
        {
            let slot = lines.wrapping_add(slot * slot_lines).cast::<u8>();
            let place = target.filter(|_| number == *result).unwrap_or(slot);
            // SAFETY: a slot or the target has room for a block, and no argument lies in it.
            let out = || unsafe { slice::from_raw_parts_mut(place, len * dtype.size_in_bytes()) };
            values[number] = match action {
                Action::Number(_) => slot,
                Action::Repeat(_) => slot.wrapping_add(block.columns.start * dtype.size_in_bytes()),
                Action::Load(load, list) => {
                    let rows = match (*list, order) {
                        (None, order) => order.map(|order| &order[block.rows.start..]),
                        (Some(list), None) => Some(&lists[list].narrow()[block.rows.start..]),
                        (Some(list), _) => {
                            Some(&self.scratch.lists[list][block.rows.start - self.first..])
                        }
                    };
                    match load.in_place(block, rows) {
                        Some(elements) => elements.as_ptr(),
                        None => {
                            load.copy(block, rows, out());
                            place
                        }
                    }
                }
                Action::Convert => {
                    let from = instructions[arguments[0]].dtype;
                    // SAFETY: an earlier instruction has left a block's values there.
                    let source = unsafe {
                        slice::from_raw_parts(values[arguments[0]], len * from.size_in_bytes())
                    };
                    convert(source, from, out(), *dtype);
                    place
                }
                Action::Apply(formula) => with_number!(dtype, T => {
                    let mut inputs: [&[T]; MAX_OPERANDS] = [&[]; MAX_OPERANDS];
                    // SAFETY: as above; and the arguments and the result are aligned blocks of `T`.
                    unsafe {
                        for (input, &argument) in inputs.iter_mut().zip(arguments) {
                            *input = slice::from_raw_parts(values[argument].cast(), len);
                        }
                        let out = slice::from_raw_parts_mut(place.cast(), len);
                        T::kernel(formula)(&inputs[..arguments.len()], out);
                    }
                    place
                }),
            };
        }
        values[*result]
    }
}

/// One of the two dtypes is a widened one. If both are, either way gives the same numbers.
fn convert(values: &[u8], from: DType, out: &mut [u8], to: DType) {
    if from == from.widened() {
        return with_number!(from, T => T::store(cast_slice(values), out, to));
    }
    with_number!(to, T => T::widen(values, from, cast_slice_mut(out)));
}
