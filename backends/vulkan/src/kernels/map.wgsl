var<storage> x: array<f32>;
var<storage> operand0: array<f32>;
var<storage> operand1: array<f32>;
var<storage> operand2: array<f32>;
var<storage> operand3: array<f32>;

fn stage_operand(index: u32, places: vec4u) -> vec4f {
    switch index {
        case 0u { return operand0_quad(places); }
        case 1u { return operand1_quad(places); }
        case 2u { return operand2_quad(places); }
        default { return operand3_quad(places); }
    }
}

fn main(group: vec3u) {
    let row = group.y;
    if row >= run[p.rows_at] {
        return;
    }
    let col = 4u * (group.x * THREADS + thread);
    let cols = quad_cols(col, p.cols);
    var v = x_quad(at(p.x, row, 0u) + cols);
    for (var index = 0u; index < 4u && p.stages[index].op != ABSENT; index++) {
        let stage = p.stages[index];
        var u = vec4(0.0);
        if has(stage.operand) {
            u = stage_operand(index, operand_at(stage, row, cols));
        }
        v = apply(stage, v, u);
    }
    emit(row, col, p.cols, v);
}
