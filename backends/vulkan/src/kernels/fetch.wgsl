// Reads one step of a matrix row. WGSL can't pass buffers around, so this is repeated for each, in place of WEIGHTS.

var<storage> WEIGHTS: array<vec4u>;

// Cell `index` of the plane at word `plane`, in the low bits.
fn WEIGHTS_cell(plane: u32, index: u32, bytes: u32) -> u32 {
    let word = plane + index * bytes / 4u;
    return WEIGHTS[word / 4u][word % 4u] >> (index * bytes % 4u * 8u);
}

fn WEIGHTS_step(row: u32, step: u32) -> Step {
    let tile = row / TILE_ROWS * p.tiling.tile_words;
    let lane = row % TILE_ROWS;
    var cells: Step;
    let low = tile / 4u + step * LOW_CELLS * TILE_ROWS + lane;
    cells.low = WEIGHTS[low];
    if LOW_CELLS == 2u {
        cells.more = WEIGHTS[low + TILE_ROWS];
    }
    for (var i = 0u; i < HIGH_CELLS; i++) {
        cells.high[i] = WEIGHTS_cell(tile + p.tiling.high_at, (step * HIGH_CELLS + i) * TILE_ROWS + lane, 4u);
    }
    for (var i = 0u; i < SCALE_CELLS; i++) {
        let cell = step * STEP_LEN / SCALE_LEN + i;
        cells.scales[i] = WEIGHTS_cell(tile + p.tiling.scales_at, cell * TILE_ROWS + lane, SCALE_BYTES);
    }
    for (var i = 0u; i < SUBSCALE_CELLS; i++) {
        let cell = step * SUBSCALE_CELLS + i;
        cells.subscales[i] = WEIGHTS_cell(tile + p.tiling.subscales_at, cell * TILE_ROWS + lane, SUBSCALE_BYTES);
    }
    return cells;
}
