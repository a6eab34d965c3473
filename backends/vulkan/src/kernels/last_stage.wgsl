// For kernels that end in one stage.

var<storage> operand: array<f32>;

fn last_stage(row: u32, cols: vec4u, v: vec4f) -> vec4f {
    var u = vec4(0.0);
    if has(p.stage.operand) {
        u = operand_quad(operand_at(p.stage, row, cols));
    }
    return apply(p.stage, v, u);
}
