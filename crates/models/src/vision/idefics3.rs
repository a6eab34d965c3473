//! Idefics3 and SmolVLM. An image is cut into square tiles, and a small copy of the whole follows them. SigLIP encodes
//! each, and one matrix takes each square of patches to a row.

use brisq_image::{Filter, Pixels, Size};
use brisq_text::ImageSyntax;
use serde_json::json;
use tensor_ir::Value;

use super::{Encoder, ImageAttention, Importer, Kind, Shape};
use crate::Result;

pub(super) const IDEFICS3: Kind = Kind {
    name: "idefics3",
    model_types: &["idefics3", "smolvlm"],
    tensor_names: &[("modality_projection.proj", "mm.model.fc")],
    merge: (MERGE, 2),
    filter: Filter::Lanczos,
    syntax: ImageSyntax::new("<image>", ["", ""]),
    attention: ImageAttention::Causal,
    import,
    tiles: |shape, image| vec![Size::square(shape.image_side); tile_count(sizes(shape, image).1)],
    markup,
    cut,
    build,
};

const MERGE: &str = "projector.scale_factor";
const FENCE: &str = "<fake_token_around_image>";

fn import(i: &mut Importer) -> Result<()> {
    i.config.defaults(json!({ "hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32 }));
    i.siglip_defaults();
    i.transformer()?;
    i.set(MERGE, i.outer.count_or("scale_factor", 2)?);
    let side = i.config.count("image_size")?;
    let is_split = i.processor.flag("do_image_splitting")? != Some(false);
    i.set("preproc_image_size", if is_split { i.size("longest_edge")?.unwrap_or(4 * side) } else { side });
    Ok(())
}

/// The size that an image gets first, and the tiles across and down that it is then stretched over. The longer side
/// loses a tile at a time until the rows are few enough.
fn sizes(shape: &Shape, image: Size) -> (Size, Size) {
    let mut longest = shape.longest_side;
    loop {
        let first = with_longer_side(image, longest).map(|side| if side == longest { side } else { side + side % 2 });
        let first = first.map(|side| side.max(1));
        let covering = with_longer_side(first, longest.next_multiple_of(shape.image_side));
        let grid = covering.map(|side| side.div_ceil(shape.image_side).max(1));
        if grid.area() == 1 || tile_count(grid) * shape.tile_rows <= shape.max_rows {
            return (first, grid);
        }
        longest = (grid.width.max(grid.height) - 1) * shape.image_side;
    }
}

/// It rounds as the model's processor does, since a pixel more can mean a line of tiles more.
fn with_longer_side(size: Size, longer: usize) -> Size {
    let aspect = size.width as f64 / size.height as f64;
    if size.width >= size.height {
        Size::new(longer, (longer as f64 / aspect) as usize)
    } else {
        Size::new((longer as f64 * aspect) as usize, longer)
    }
}

/// A grid of one is the small copy alone.
fn tile_count(grid: Size) -> usize {
    if grid.area() == 1 { 1 } else { grid.area() + 1 }
}

fn markup(shape: &Shape, image: Size) -> Vec<String> {
    let grid = sizes(shape, image).1;
    let tile = |(column, row): (usize, usize)| {
        format!("{}{FENCE}<row_{}_col_{}>", if column == 0 && row > 0 { "\n" } else { "" }, row + 1, column + 1)
    };
    let whole = format!("{}{FENCE}<global-img>", if grid.area() > 1 { "\n\n" } else { "" });
    grid.places().take(tile_count(grid) - 1).map(tile).chain([whole, FENCE.into()]).collect()
}

fn cut(shape: &Shape, image: &Pixels) -> Vec<Pixels> {
    let ((first, grid), side) = (sizes(shape, image.size()), shape.image_side);
    let large = image.resized(first, shape.filter).resized(grid.map(|tiles| tiles * side), shape.filter);
    large.squares(side).take(tile_count(grid) - 1).chain([large.resized(Size::square(side), shape.filter)]).collect()
}

fn build(e: &mut Encoder) -> Result<Value> {
    let x = e.embed_square()?;
    let x = e.transform(x, e.shape.layers, None)?;
    let x = e.merge(x)?;
    e.linear(x, "mm.model.fc")
}
