//! Prints a program as one kernel. Numbers and sizes are its arguments, so only its structure is
//! compiled.

use std::fmt::Write;

use super::program::{Folding, Program, Step};
use crate::array::walk::Runs;
use crate::cuda::{Launch, Packs, reads_packs};
use crate::segments::PackedFold;
use crate::{Array, Indices, Result};

const SOURCE: &str = include_str!("fuse.cu");

/// Overwrites `out` with the result of `program`.
pub(super) fn store(program: &Program, out: &mut Array) -> Result<()> {
    let lists = lists(program)?;
    let packs = Packs::new(program.len, loads(program).map(|load| load.0).chain([&*out]));
    let packs = packs.provided(|len| has_packs(program, len));
    let launch = Launch::new(SOURCE, "store_fused").output(out).packs(packs);
    // SAFETY: the program has as many elements as `out`, and each belongs to one thread.
    unsafe { expression(launch, program, &lists).run(packs.threads()) }
}

/// Overwrites `out`, which has a row for each segment.
pub(super) fn fold(program: &Program, folding: &Folding<'_>, out: &mut Array) -> Result<()> {
    let (device, lists) = (program.device, lists(program)?);
    let entries = folding.members()?.map_or(program.len / folding.width, Indices::len);
    let members = folding.members()?.map(|members| members.on(device)).transpose()?;
    let packed = PackedFold::new(&folding.segments, entries, folding.width, &[out])?;
    let read = if has_packs(program, packed.len) { packed.len } else { 1 };
    let launch = packed.constants(Launch::new(SOURCE, "fold_fused"), folding.fold).constant(read);
    let launch = launch.output(out).optional(members.as_ref());
    // SAFETY: entries and members are rows of the program, and `out` has a row for each segment.
    unsafe { packed.split.reduce(expression(launch, program, &lists)) }
}

/// The arrays that are read, and whether each is gathered.
fn loads(program: &Program) -> impl Iterator<Item = (&Array, bool)> {
    program.steps.iter().filter_map(|step| match step {
        Step::Load(array, list) => Some((array, list.is_some())),
        Step::Number(_) | Step::Apply { .. } => None,
    })
}

/// The stride of the rows of `array` and the runs within one, if it is read by row and column.
fn as_rows(array: &Array, is_gathered: bool, width: usize) -> Option<(usize, Runs)> {
    array.as_rows(width).filter(|_| is_gathered || array.runs().len() > 1)
}

/// Whether all arrays can be read in packs of `len`.
fn has_packs(program: &Program, len: usize) -> bool {
    loads(program).all(|(array, is_gathered)| {
        let runs = match as_rows(array, is_gathered, program.width) {
            Some((stride, runs)) => [(1, stride)].into_iter().chain(runs).collect(),
            None => array.runs(),
        };
        reads_packs(array.offset(), &runs, len)
    })
}

/// For each step, its list on the GPU.
fn lists(program: &Program) -> Result<Vec<Option<Array>>> {
    let list = |step: &Step| match step {
        Step::Load(_, Some(list)) => list.on(program.device).map(Some),
        _ => Ok(None),
    };
    program.steps.iter().map(list).collect()
}

/// Adds the argument that gives the program's element at a position.
fn expression<'a>(
    launch: Launch<'a>,
    program: &'a Program,
    lists: &'a [Option<Array>],
) -> Launch<'a> {
    let leaf = |launch: Launch<'a>, (step, list): (&'a Step, &'a Option<Array>)| match step {
        Step::Apply { .. } => launch,
        Step::Number(number) => launch.scalar(*number),
        Step::Load(array, _) => match as_rows(array, list.is_some(), program.width) {
            Some((row_stride, runs)) => launch.group("Rows", |rows| {
                rows.strided(array).optional(list.as_ref()).int(row_stride).runs(&runs)
            }),
            None => launch.broadcast(array, array.shape()),
        },
    };
    launch.exactly().call("expression", |arguments| {
        program
            .steps
            .iter()
            .zip(lists)
            .fold(arguments.code(lambda(program)).divisor(program.width, program.len), leaf)
    })
}

/// The steps as a C++ function of the numbers and the loaded elements.
fn lambda(program: &Program) -> String {
    let (mut parameters, mut body) = (Vec::new(), String::new());
    for (number, step) in program.steps.iter().enumerate() {
        let Step::Apply { formula, compute, dtype, arguments } = step else {
            parameters.push(format!("auto v{number}"));
            continue;
        };
        let wide = compute.widened();
        let arguments: Vec<_> =
            arguments.iter().map(|step| format!("cast<{wide}>(v{step})")).collect();
        let (formula, arguments) = (formula.cuda, arguments.join(", "));
        let _ = write!(body, "auto v{number} = cast<{dtype}>(({formula})({arguments})); ");
    }
    format!("[]({}) {{ {body}return v{}; }}", parameters.join(", "), program.result)
}
