//! Resizing that gives the same bytes as Pillow's, which is what vision models were trained on: across and then down,
//! in fixed point, with bytes in between.

use std::f64::consts::PI;

use crate::{Pixels, Size};

const FRACTION_BITS: u32 = 22;
const HALF: i32 = 1 << (FRACTION_BITS - 1);

/// How neighbouring pixels are weighted. When an image shrinks, the filter widens to match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Filter {
    /// A triangle.
    Bilinear,
    /// The Catmull-Rom spline.
    Bicubic,
    /// A windowed sinc with three lobes.
    Lanczos,
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (x * PI).sin() / (x * PI) };
        match (self, distance.abs()) {
            (_, x) if x >= self.radius() => 0.0,
            (Self::Bilinear, x) => 1.0 - x,
            (Self::Bicubic, x @ ..1.0) => (1.5 * x - 2.5) * x * x + 1.0,
            (Self::Bicubic, x) => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
            (Self::Lanczos, x) => sinc(x) * sinc(x / 3.0),
        }
    }
}

/// The source pixels that make one pixel, along one axis.
struct Taps {
    first: usize,
    weights: Vec<i32>,
}

/// The taps of the middle `kept` of `to` pixels that are made from `from`.
fn taps(filter: Filter, from: usize, to: usize, kept: usize) -> Vec<Taps> {
    let step = from as f64 / to as f64;
    let (stretch, reach) = (step.max(1.0), filter.radius() * step.max(1.0));
    let of_pixel = |index: usize| {
        let centre = (index as f64 + 0.5) * step;
        let sources = (centre - reach + 0.5) as usize..from.min((centre + reach + 0.5) as usize);
        let weights: Vec<f64> = sources.clone().map(|at| filter.weight((at as f64 + 0.5 - centre) / stretch)).collect();
        let scale = f64::from(1 << FRACTION_BITS) / weights.iter().sum::<f64>();
        Taps { first: sources.start, weights: weights.iter().map(|weight| (weight * scale).round() as i32).collect() }
    };
    ((to - kept) / 2..).take(kept).map(of_pixel).collect()
}

fn to_byte(sum: i32) -> u8 {
    (sum >> FRACTION_BITS).clamp(0, 255) as u8
}

impl Pixels {
    /// The image at another size, which has no side of zero.
    #[must_use]
    pub fn resized(&self, size: Size, filter: Filter) -> Self {
        if size == self.size() { self.clone() } else { self.resized_middle(size, size, filter) }
    }

    /// The middle `kept` pixels of [`resized`](Self::resized). The others are never computed.
    #[must_use]
    pub fn resized_middle(&self, size: Size, kept: Size, filter: Filter) -> Self {
        let across = taps(filter, self.size().width, size.width, kept.width);
        self.filter_across(&across).filter_down(&taps(filter, self.size().height, size.height, kept.height))
    }

    fn filter_across(&self, taps: &[Taps]) -> Self {
        let size = Size::new(taps.len(), self.size().height);
        let mut rgb = vec![0; size.area() * 3];
        for (y, line) in rgb.chunks_exact_mut(size.width * 3).enumerate() {
            let source = self.row(y).as_chunks::<3>().0;
            for (pixel, Taps { first, weights }) in line.as_chunks_mut().0.iter_mut().zip(taps) {
                let mut sums = [HALF; 3];
                for (source, weight) in source[*first..].iter().zip(weights) {
                    sums = std::array::from_fn(|channel| sums[channel] + i32::from(source[channel]) * weight);
                }
                *pixel = sums.map(to_byte);
            }
        }
        Self::new(size, rgb)
    }

    fn filter_down(&self, taps: &[Taps]) -> Self {
        let size = Size::new(self.size().width, taps.len());
        let (mut rgb, mut sums) = (Vec::with_capacity(size.area() * 3), vec![0; size.width * 3]);
        for Taps { first, weights } in taps {
            sums.fill(HALF);
            for (y, weight) in (*first..).zip(weights) {
                sums.iter_mut().zip(self.row(y)).for_each(|(sum, &value)| *sum += i32::from(value) * weight);
            }
            rgb.extend(sums.iter().copied().map(to_byte));
        }
        Self::new(size, rgb)
    }
}
