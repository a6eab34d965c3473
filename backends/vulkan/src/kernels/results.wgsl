// For kernels whose threads each make four values, as floats, rounded or both.

var<storage, read_write> y: array<f32>;
var<storage, read_write> rounded: array<u32>;

// Writes those of the values from `col` that are before `end`. The whole workgroup must call it.
fn emit(row: u32, col: u32, end: u32, v: vec4f) {
    if has(p.y) {
        for (var i = 0u; i < 4u; i++) {
            if col + i < end {
                y[at(p.y, row, col + i)] = v[i];
            }
        }
    }
    if has(p.rounded) {
        let quad = round_quad(v);
        let place = thread % 8u;
        let sum = total(vec4f(quad.codes));
        let sums = across_team(vec4(0.0, select(vec2(0.0, sum), vec2(sum, 0.0), place < 4u), sum), 8u, false);
        if col < end {
            let group = at(p.rounded, row, col / 32u * 12u);
            rounded[group + place] = pack4xI8(quad.codes);
            if place < 4u {
                rounded[group + 8u + place] = select(u32(i32(sums[place])), bitcast<u32>(quad.scale), place == 0u);
            }
        }
    }
}
