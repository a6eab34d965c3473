// GEMV's dot products for a GPU that multiplies four pairs of bytes in one instruction.

fn half_dots(groups: array<Group, 4>, half: u32, codes: vec4u) -> vec4i {
    var dots: vec4i;
#for own in 4
    dots[$own] = dot16(select(groups[$own].first, groups[$own].second, half == 1u), codes);
#end
    return dots;
}

fn group_dots(cells: array<Step, 4>, groups: array<Group, 4>, index: u32, starts: vec4u) -> Dots {
    var dots: Dots;
#for row in ROWS
    {
        let first = half_dots(groups, 0u, x[starts[$row]]);
        let second = half_dots(groups, 1u, x[starts[$row] + 1u]);
        dots[$row] = array(vec4f(select(first + second, first, HAS_HALVES)), vec4f(second));
    }
#end
    return dots;
}
