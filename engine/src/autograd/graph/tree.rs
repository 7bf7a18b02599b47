//! A graph as an indented tree.

use std::fmt;

use super::{Drawn, Graph, bytes};

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nodes.is_empty() {
            return f.write_str("no graph: the tensor does not require a gradient");
        }
        write_tree(f, &self.drawn())?;
        if let Some(note) = self.cut_note() {
            writeln!(f, "{note}")?;
        }
        let noun = if self.nodes.len() == 1 { "node" } else { "nodes" };
        write!(f, "{} {noun}, {} saved", self.nodes.len(), bytes(self.saved_bytes() as u64))
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A node that several others lead to is written once, with a number by which the others name it.
fn write_tree(f: &mut fmt::Formatter<'_>, nodes: &[Drawn]) -> fmt::Result {
    let mut uses = vec![0; nodes.len()];
    nodes.iter().flat_map(|node| node.inputs.iter().flatten()).for_each(|&input| uses[input] += 1);
    let (mut numbers, mut shared) = (vec![None; nodes.len()], 0);

    // Each line to come: its node, the indentation, and its own part of the branches.
    let mut pending = vec![((!nodes.is_empty()).then_some(0), String::new(), ["", ""])];
    while let Some((index, indentation, [branch, below])) = pending.pop() {
        write!(f, "{indentation}{branch}")?;
        let Some(index) = index else {
            writeln!(f, "…")?;
            continue;
        };
        if let Some(number) = numbers[index] {
            writeln!(f, "#{number} (above)")?;
            continue;
        }
        if uses[index] > 1 {
            shared += 1;
            numbers[index] = Some(shared);
            write!(f, "#{shared} ")?;
        }
        let Drawn { name, parameter, outputs, saved, place, inputs, .. } = &nodes[index];
        write!(f, "{name}")?;
        parameter.iter().try_for_each(|parameter| write!(f, " \"{parameter}\""))?;
        write!(f, " {outputs}")?;
        saved.iter().try_for_each(|saved| write!(f, ", {saved}"))?;
        place.iter().try_for_each(|place| write!(f, "  ({place})"))?;
        writeln!(f)?;
        for (from_last, &input) in inputs.iter().rev().enumerate() {
            let branches = if from_last == 0 { ["└─ ", "   "] } else { ["├─ ", "│  "] };
            pending.push((input, format!("{indentation}{below}"), branches));
        }
    }
    Ok(())
}
