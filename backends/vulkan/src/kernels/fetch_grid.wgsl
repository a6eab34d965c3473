// What takes the place of fetch.wgsl for a format with a grid. Its codebook is at the start of the buffer.

var<storage> WEIGHTS: array<vec4u>;

fn WEIGHTS_word(index: u32) -> u32 {
    return WEIGHTS[index / 4u][index % 4u];
}

fn WEIGHTS_words(indices: vec4u) -> vec4u {
    return vec4(WEIGHTS_word(indices.x), WEIGHTS_word(indices.y), WEIGHTS_word(indices.z), WEIGHTS_word(indices.w));
}

// Two entries of two words each.
fn WEIGHTS_pairs(indices: vec2u) -> vec4u {
    let first = WEIGHTS[indices.x / 2u];
    let second = WEIGHTS[indices.y / 2u];
    return vec4(select(first.xy, first.zw, indices.x % 2u == 1u), select(second.xy, second.zw, indices.y % 2u == 1u));
}

// Cell `index` of the plane at word `plane`, whose cells have one or two bytes.
fn WEIGHTS_short_cell(plane: u32, index: u32, bytes: u32) -> u32 {
    return extractBits(WEIGHTS_word(plane + index * bytes / 4u), index * bytes % 4u * 8u, 8u * bytes);
}

fn WEIGHTS_step(row: u32, step: u32) -> Step {
    let tile = GRID_WORDS + row / TILE_ROWS * p.tiling.tile_words;
    let lane = row % TILE_ROWS;
    let cell = step * TILE_ROWS + lane;
    var signs = 0u;
    var extras = 0u;
    if GRID_EXTRA_BYTES > 0u {
        extras = WEIGHTS_short_cell(tile + p.tiling.subscales_at, cell, GRID_EXTRA_BYTES);
    }
    if GRID_SIGNS == GRID_SHIFTS {
        extras = (extras << 16u) | WEIGHTS_short_cell(tile + p.tiling.high_at, cell, 2u);
    } else {
        signs = WEIGHTS_word(tile + p.tiling.high_at + cell);
    }
    if GRID_SIGNS == GRID_EVEN_SIGNS {
        extras = (extras << 4u) | (signs >> 28u);
        signs = with_parities(signs);
    }

    var cells: Step;
    cells.scales.x = WEIGHTS_word(tile + p.tiling.scales_at + step * STEP_LEN / SCALE_LEN * TILE_ROWS + lane);
    cells.subscales.x = grid_subscales(extras);
    let low = tile + step * (GRID_ENTRIES / 4u) * TILE_ROWS + lane;
    let indices = grid_indices(WEIGHTS_word(low), extras);
    if GRID_SIGNS == GRID_SHIFTS {
        let words = WEIGHTS_words(indices);
        cells.low = with_shifts(words.xy, extras, 0u);
        cells.more = with_shifts(words.zw, extras, 1u);
    } else if GRID_ENTRIES == 4u {
        cells.low = with_signs(WEIGHTS_pairs(indices.xy), signs, 0u);
        cells.more = with_signs(WEIGHTS_pairs(indices.zw), signs, 1u);
    } else {
        let later = grid_indices(WEIGHTS_word(low + TILE_ROWS), extras >> (4u * GRID_TOP_BITS));
        cells.low = with_signs(WEIGHTS_words(indices), signs, 0u);
        cells.more = with_signs(WEIGHTS_words(later), signs, 1u);
    }
    return cells;
}
