//! Prints a program as one kernel. Numbers and sizes are its arguments, so only its structure is
//! compiled.

use std::fmt::Write;

use super::program::{Folding, Program, Step};
use crate::cuda::{Launch, Split, pack_len};
use crate::{Array, Indices, Result};

const SOURCE: &str = include_str!("fuse.cu");

/// Overwrites `out` with the result of `program`.
pub(super) fn store(program: &Program, out: &mut Array) -> Result<()> {
    let lists = lists(program)?;
    let launch = Launch::new(SOURCE, "store_fused").output(out).int(program.len);
    // SAFETY: the program has as many elements as `out`, and each belongs to one thread.
    unsafe { expression(launch, program, &lists).run(program.len) }
}

/// Overwrites `out`, which has a row for each segment.
pub(super) fn fold(program: &Program, folding: &Folding<'_>, out: &mut Array) -> Result<()> {
    let (device, lists) = (program.device, lists(program)?);
    let entries = folding.members()?.map_or(program.len / folding.width, Indices::len);
    let members = folding.members()?.map(|members| members.on(device)).transpose()?;
    // As the plain kernel has it, since the packs decide the order of a sum.
    let pack = pack_len(folding.width, &[out]);
    let split = Split::new(&folding.segments, entries, folding.width / pack, device)?;
    let launch = Launch::new(SOURCE, "fold_fused").constant(folding.fold as usize).constant(pack);
    let launch = launch.output(out).optional(members.as_ref());
    // SAFETY: entries and members are rows of the program, and `out` has a row for each segment.
    unsafe { split.reduce(expression(launch, program, &lists)) }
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
        Step::Load(array, _) => match array.as_rows(program.width) {
            Some((row_stride, runs)) if list.is_some() || !array.is_contiguous() => launch
                .group("Rows", |rows| {
                    rows.strided(array).optional(list.as_ref()).int(row_stride).runs(&runs)
                }),
            _ => launch.broadcast(array, array.shape()),
        },
    };
    launch.exactly().call("expression", |arguments| {
        program
            .steps
            .iter()
            .zip(lists)
            .fold(arguments.code(lambda(program)).int(program.width), leaf)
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
