//! A graph in Graphviz's language.

use super::{Drawn, Graph};

impl Graph {
    /// The graph for Graphviz: save it, and run `dot -Tpng graph.dot -o graph.png`.
    ///
    /// Arrows follow the forward pass. Leaves have round corners, and sparse tensors are orange.
    pub fn to_dot(&self) -> String {
        let mut lines = vec![
            "digraph autograd {".to_owned(),
            "  ranksep=0.3".to_owned(),
            "  node [shape=box, fontname=Helvetica, fontsize=10, color=gray40]".to_owned(),
            "  edge [color=gray40, arrowsize=0.7]".to_owned(),
        ];
        for (index, node) in self.drawn().iter().enumerate() {
            let Drawn { name, parameter, outputs, saved, place, .. } = node;
            let texts =
                [parameter.as_ref(), Some(name), Some(outputs), saved.as_ref(), place.as_ref()];
            let label = Vec::from_iter(texts.into_iter().flatten().map(|text| escaped(text)));
            let style = if node.is_leaf { "filled,rounded" } else { "filled" };
            let color = match (node.is_sparse, node.is_leaf) {
                (true, _) => "#fde3c0",
                (false, true) => "#d6e8fa",
                (false, false) => "#f2f2f2",
            };
            lines.push(format!(
                "  n{index} [label=\"{}\", style=\"{style}\", fillcolor=\"{color}\"]",
                label.join("\\n")
            ));
            lines.extend(node.inputs.iter().map(|input| match input {
                Some(input) => format!("  n{input} -> n{index}"),
                None => format!("  cut -> n{index} [style=dashed]"),
            }));
        }
        lines.extend(self.cut_note().map(|note| format!("  cut [label=\"{note}\", style=dashed]")));
        lines.join("\n") + "\n}\n"
    }
}

/// Text for a quoted label, in which Graphviz reads backslashes and HTML entities.
fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
