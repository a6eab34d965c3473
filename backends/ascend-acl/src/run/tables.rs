//! What the host works out from a run's inputs, and uploads in one copy.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use tensor_ir::{PAGE_TOKENS, Value};

use super::Host;
use super::shape::{Group, Site, Span};
use crate::weights::Layout;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Table {
    /// An input as it is.
    Input(Value),
    Constant(Vec<u32>),
    /// Cosines and sines. The chips' own are exact only for small angles: on the 310P, up to 65,504.
    Angles {
        positions: Value,
        frequencies: Value,
        magnitude: f32,
    },
    /// The runs that make up some rows of a matrix, or all of them.
    Runs {
        ids: Option<Value>,
        layout: Layout,
    },
    /// The place in a pool of each number of each token, as I64 if it `is_wide`.
    Numbers {
        slots: Value,
        cols: usize,
        is_wide: bool,
    },
    /// Each sequence's pages.
    Pages(Site, Group),
    /// For each token, a byte for each entry of its sequence's pages: one where it doesn't attend.
    Mask(Site, Group),
}

impl Table {
    pub(super) fn fill(&self, host: &Host<'_>, bytes: &mut [u8]) {
        match *self {
            Self::Input(input) => bytes.copy_from_slice(cast_slice(host.words(input))),
            Self::Constant(ref words) => bytes.copy_from_slice(cast_slice(words)),
            Self::Angles { positions, frequencies, magnitude } => {
                angles(
                    host.words(positions),
                    cast_slice(host.words(frequencies)),
                    host.rows(frequencies),
                    magnitude,
                    bytes,
                );
            }
            Self::Runs { ids, layout } => {
                let runs = |row| layout.runs_of(row).map(|run| run as u32);
                match ids {
                    Some(ids) => write(bytes, host.words(ids).iter().flat_map(|&id| runs(id as usize))),
                    None => write(bytes, (0..layout.rows).flat_map(runs)),
                }
            }
            Self::Numbers { slots, cols, is_wide } => {
                let places = host.words(slots).iter().flat_map(|&slot| (slot as usize * cols..).take(cols));
                if is_wide {
                    write(bytes, places.map(|at| at as u64))
                } else {
                    write(bytes, places.map(|at| at as u32))
                }
            }
            Self::Pages(site, group) => {
                let rows = cast_slice_mut::<u8, u32>(bytes).chunks_mut(group.pages);
                for (row, spans) in rows.zip(sequences(host, site, group)) {
                    let hull = Span::hull(spans);
                    let listed = &host.words(site.pages)[hull.list..][hull.pages()];
                    // A page between two spans is unchecked. Like the padding, it gives way to one that is in use.
                    row.fill(listed[0]);
                    let valid = row.iter_mut().zip(listed).filter(|&(_, &page)| (page as usize) < site.pool_pages);
                    valid.for_each(|(to, &page)| *to = page);
                }
            }
            Self::Mask(site, group) => {
                bytes.fill(1);
                let mut rows = bytes.chunks_mut(group.pages * PAGE_TOKENS);
                for spans in sequences(host, site, group) {
                    let origin = Span::hull(spans.clone()).pages().start * PAGE_TOKENS;
                    spans.zip(&mut rows).for_each(|(span, row)| row[span.start - origin..span.end - origin].fill(0));
                }
            }
        }
    }
}

/// The spans of each sequence in a group.
fn sequences(host: &Host<'_>, site: Site, group: Group) -> impl Iterator<Item = impl Iterator<Item = Span> + Clone> {
    let spans = site.spans(host);
    (0..group.sequences).map(move |index| spans.clone().skip(group.first + index * group.queries).take(group.queries))
}

fn angles(positions: &[u32], frequencies: &[f32], axes: usize, magnitude: f32, bytes: &mut [u8]) {
    let count = frequencies.len() / axes;
    for (position, row) in positions.chunks(axes).zip(cast_slice_mut::<u8, f32>(bytes).chunks_mut(2 * count)) {
        for index in 0..count {
            let terms = position.iter().zip(frequencies[index..].iter().step_by(count));
            let (sin, cos) = terms.map(|(&place, frequency)| place as f32 * frequency).sum::<f32>().sin_cos();
            (row[index], row[count + index]) = (magnitude * cos, magnitude * sin);
        }
    }
}

fn write<T: Pod>(bytes: &mut [u8], values: impl Iterator<Item = T>) {
    cast_slice_mut(bytes).iter_mut().zip(values).for_each(|(to, value)| *to = value);
}
