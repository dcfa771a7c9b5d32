//! A panel of bars for each figure.

use plotters::prelude::*;

pub struct Panel {
    pub title: &'static str,
    pub unit: &'static str,
    pub digits: usize,
    /// Ours is the first.
    pub bars: Vec<(&'static str, f64)>,
}

const BAR_START: i32 = 130;
const BAR_LENGTH: f64 = 220.0;

pub fn draw(path: &str, panels: &[Panel]) -> Result<(), tower::BoxError> {
    let rows = panels.len().div_ceil(2);
    let root = SVGBackend::new(path, (860, 155 * rows as u32)).into_drawing_area();
    root.fill(&WHITE)?;
    let font = ("sans-serif", 16).into_font();
    for (area, Panel { title, unit, digits, bars }) in
        root.split_evenly((rows, 2)).iter().zip(panels)
    {
        area.draw(&Text::new(*title, (12, 14), font.resize(17.0).style(FontStyle::Bold)))?;
        let most = bars.iter().map(|bar| bar.1).fold(f64::MIN_POSITIVE, f64::max);
        for (n, &(name, value)) in bars.iter().enumerate() {
            let (top, end) =
                (38 + 21 * n as i32, BAR_START + 1 + (BAR_LENGTH * value / most) as i32);
            let colour = if n == 0 { RGBColor(0, 114, 178) } else { RGBColor(175, 175, 175) };
            area.draw(&Text::new(name, (12, top + 3), font.clone()))?;
            area.draw(&Rectangle::new([(BAR_START, top), (end, top + 16)], colour.filled()))?;
            area.draw(&Text::new(
                format!("{value:.digits$}{unit}"),
                (end + 6, top + 3),
                font.clone(),
            ))?;
        }
    }
    Ok(root.present()?)
}
