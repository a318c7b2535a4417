//! A step chart over time, as SVG.

use maud::{Markup, html};

const WIDTH: f64 = 460.0;
const HEIGHT: f64 = 130.0;
const LEFT: f64 = 52.0;
const TOP: f64 = 10.0;

/// `top` is the value at the top of the axis.
pub fn chart(title: &str, points: &[(f64, f64)], seconds: f64, top: f64, label: impl Fn(f64) -> String) -> Markup {
    let x = |time: f64| LEFT + WIDTH * time / seconds.max(1e-3);
    let y = |value: f64| TOP + HEIGHT * (1.0 - (value / top.max(1e-9)).min(1.0));
    // No more than one step for each unit of width.
    let distinct = points.chunk_by(|a, b| x(a.0).round() == x(b.0).round()).filter_map(<[_]>::last);
    let steps: String = distinct.map(|(time, value)| format!("H{:.0}V{:.1}", x(*time), y(*value))).collect();
    let line = format!("M{LEFT} {}{steps}H{}", y(0.0), LEFT + WIDTH);
    html! {
        figure {
            figcaption { (title) }
            svg viewBox=(format!("0 0 {} {}", LEFT + WIDTH + 8.0, TOP + HEIGHT + 24.0)) role="img" aria-label=(title) {
                @for value in [0.0, top] {
                    path.grid d=(format!("M{LEFT} {}h{WIDTH}", y(value))) {}
                    text x=(LEFT - 8.0) y=(y(value) + 4.0) text-anchor="end" { (label(value)) }
                }
                path.area d=(format!("{line}V{}Z", y(0.0))) {}
                path.line d=(line) {}
                @for (share, anchor) in [(0.0, "start"), (0.5, "middle"), (1.0, "end")] {
                    text x=(x(share * seconds)) y=(TOP + HEIGHT + 18.0) text-anchor=(anchor) { (crate::text::duration((share * seconds) as u64)) }
                }
            }
        }
    }
}
