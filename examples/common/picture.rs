//! Square grids of coloured cells, side by side in an SVG.

use std::fmt::Write;

use rushlight::{Result, Tensor};

/// One grid, under its title.
pub struct Panel {
    /// What it shows.
    pub title: String,
    /// The cells along each side.
    pub side: i64,
    /// The column, the row and the CSS colour of each cell that is not white.
    pub cells: Vec<(i64, i64, String)>,
}

impl Panel {
    /// The numbers of a square `field`, row by row, from blue at -1 through white to red at 1.
    pub fn of_field(title: &str, field: &Tensor) -> Result<Self> {
        let side = field.numel()?.isqrt() as i64;
        let cell = |(cell, value): (i64, f64)| {
            let [r, g, b] = [-value, value.abs(), value].map(|fade| 255 - (200. * fade) as u8);
            (cell % side, cell / side, format!("rgb({r},{g},{b})"))
        };
        Ok(Self {
            title: title.into(),
            side,
            cells: (0..).zip(field.to_vec()?).map(cell).collect(),
        })
    }
}

/// The text of the SVG.
pub fn side_by_side(panels: [Panel; 2]) -> String {
    let mut svg = String::from(
        "<svg xmlns='http://www.w3.org/2000/svg' width='660' height='360' \
         font-family='sans-serif' shape-rendering='crispEdges'>\n\
         <rect width='660' height='360' fill='#eee'/>\n",
    );
    for (left, Panel { title, side, cells }) in [20, 340].into_iter().zip(panels) {
        let scale = 300. / side as f64;
        _ = writeln!(svg, "<text x='{left}' y='28'>{title}</text>");
        _ = writeln!(svg, "<g transform='translate({left} 40) scale({scale})'>");
        _ = writeln!(svg, "<rect width='{side}' height='{side}' fill='white'/>");
        for (x, y, color) in cells {
            _ = writeln!(svg, "<rect x='{x}' y='{y}' width='1' height='1' fill='{color}'/>");
        }
        svg.push_str("</g>\n");
    }
    svg + "</svg>\n"
}
