//! Draws and numbers neighbours on a GPU, with the host's results.

use rushlight_dense::Extent::{Below, BelowOrNone};
use rushlight_dense::cuda::Launch;
use rushlight_dense::random::Stream;
use rushlight_dense::{Answer, Array, DType, Groups, Indices, Result, Scalar, rule};

use super::{Hop, Neighbors};

const SOURCE: &str = include_str!("sampling.cu");

/// [`Neighbors::hop`] from a GPU's `nodes`, which adds to the `known` ones. Each node has `fanout`
/// slots until the end, so that one read tells both how many edges and how many nodes there are.
pub(super) fn hop(
    neighbors: &Neighbors,
    nodes: &Indices,
    (fanout, replace, stream): (usize, bool, Stream),
    known: &mut Indices,
    bound: usize,
) -> Result<Hop> {
    let (device, len, total) = (nodes.home(), nodes.len() * fanout, neighbors.other_ends.len());
    Indices::check_len(len)?;
    nodes.assert_within(Below(neighbors.offsets.count()));
    let (list, bounds) = (nodes.on(device)?, neighbors.offsets.list().on(device)?);
    let tails = neighbors.tails_on(device)?;
    let mut places = Array::empty(&[len], DType::I32, device)?;
    let launch = Launch::new(SOURCE, "draw_places").output(&mut places).list(&list).input(&bounds);
    let launch = stream.pass_to(launch.optional(tails.as_ref()).int(fanout).int(replace.into()));
    // SAFETY: the nodes have bounds, and a thread fills its own slots with places within those.
    let places = unsafe {
        launch.run(nodes.len())?;
        Indices::adopt(places, BelowOrNone(total))
    };
    let look_up = |list: &Indices, bound: usize, at: &Indices| {
        let element =
            rule!([list, at], |nth| if at.at(nth) == NONE { NONE } else { list.at(at.at(nth)) });
        Indices::map(len, BelowOrNone(bound), element)
    };
    let edges = neighbors
        .edges
        .as_ref()
        .map_or(Ok(places.clone()), |edges| look_up(edges, total, &places))?;

    let is_drawn = || rule!([edges], |slot| edges.at(slot) != NONE);
    let sources = look_up(&neighbors.other_ends, bound, &edges)?;
    let (numbers, count) = number(known, bound, &sources, Answer::sum(len, is_drawn())?)?;
    let drawn = Indices::compact_to(Some(count), len, is_drawn())?;
    let packed = |list: &Indices, bound: usize| {
        Indices::map(count, Below(bound), rule!([list, drawn], |nth| list.at(drawn.at(nth))))
    };
    let owner = rule!([drawn, fanout], |nth| drawn.at(nth) / fanout);
    let owners = Indices::map(count, Below(nodes.len()), owner)?.assume_sorted();
    Ok(Hop {
        offsets: Groups::by(&owners, nodes.len(), None)?.0.offsets,
        edges: packed(&edges, total)?,
        sources: packed(&numbers, known.len())?,
    })
}

/// The numbers of `nodes` among the `known` ones, to which new ones are added. All are below
/// `bound`; "no position" gets any number. The read that this takes also fetches `extra`.
pub(super) fn number(
    known: &mut Indices,
    bound: usize,
    nodes: &Indices,
    extra: Answer,
) -> Result<(Indices, usize)> {
    let (device, old, len) = (known.home(), known.len(), nodes.len());
    Indices::check_len(old + len)?;
    let size = (2 * (old + len).min(bound)).next_power_of_two().max(2);
    let mut table = Array::full(&[size], Scalar::Int(-1), DType::I32, device)?;
    let mut slots = Array::empty(&[len], Indices::dtype_for(size), device)?;
    [&*known, nodes].iter().for_each(|list| list.assert_within(BelowOrNone(bound)));
    let lists = [known.on(device)?, nodes.on(device)?];
    let launch = Launch::new(SOURCE, "enter_nodes").output(&mut table).output(&mut slots);
    let launch = lists.iter().fold(launch, Launch::list).int(size.ilog2() as usize);
    // SAFETY: the table has more slots than there are distinct nodes, and holds positions.
    let (table, slots) = unsafe {
        launch.run(old + len)?;
        (Indices::adopt(table, BelowOrNone(old + len)), Indices::adopt(slots, BelowOrNone(size)))
    };
    let is_new = || {
        rule!([table, slots, old], |nth| slots.at(nth) != NONE
            && table.at(slots.at(nth)) == old + nth)
    };
    let [count, extra] = Answer::get_each([Answer::sum(len, is_new())?, extra])?;
    let added = Indices::compact_to(Some(count), len, is_new())?;
    let number = rule!([table, slots, added, old, count], |nth| {
        let first = table.at(slots.at(nth));
        if first < old { first } else { old + added.search(0, count, first - old) }
    });
    let numbers = Indices::map(len, Below((old + count).max(1)), number)?;
    let ids = &*known;
    let id = rule!([ids, nodes, added, old], |nth| if nth < old {
        ids.at(nth)
    } else {
        nodes.at(added.at(nth - old))
    });
    *known = Indices::map(old + count, Below(bound), id)?;
    Ok((numbers, extra))
}
