// The instructions in which a warp works on whole matrices. Each is written from the formulas of the PTX ISA, under
// "Matrix Fragments for mma" and "ldmatrix": for element `i` of a lane's fragment, its row and its column.

namespace fragments {

constexpr unsigned WARP = 32;

struct Place { unsigned row, col; };

// The ISA calls them groupID and threadID_in_group.
unsigned group_of(unsigned lane) { return lane >> 2; }
unsigned thread_of(unsigned lane) { return lane % 4; }

Place place_in_a(Instruction instruction, unsigned lane, unsigned i) {
    const unsigned group = group_of(lane), thread = thread_of(lane);
    switch (instruction) {
    case Instruction::m8n8k16_s8: return {group, thread * 4 + i};
    case Instruction::m16n8k16_s8: return {i < 4 ? group : group + 8, thread * 4 + (i & 3)};
    case Instruction::m16n8k32_s8:
        return {i < 4 || (8 <= i && i < 12) ? group : group + 8, thread * 4 + (i & 3) + (i >= 8 ? 16 : 0)};
    case Instruction::m16n8k8_f16: return {i < 2 ? group : group + 8, thread * 2 + (i & 1)};
    default: return {i < 2 || (4 <= i && i < 6) ? group : group + 8, thread * 2 + (i & 1) + (i >= 4 ? 8 : 0)};
    }
}

Place place_in_b(Instruction instruction, unsigned lane, unsigned i) {
    const unsigned group = group_of(lane), thread = thread_of(lane);
    switch (instruction) {
    case Instruction::m8n8k16_s8:
    case Instruction::m16n8k16_s8: return {thread * 4 + i, group};
    case Instruction::m16n8k32_s8: return {thread * 4 + (i & 3) + (i >= 4 ? 16 : 0), group};
    case Instruction::m16n8k8_f16: return {thread * 2 + i, group};
    default: return {thread * 2 + (i & 1) + (i >= 2 ? 8 : 0), group};
    }
}

Place place_in_c(unsigned lane, unsigned i) {
    return {i < 2 ? group_of(lane) : group_of(lane) + 8, thread_of(lane) * 2 + (i & 1)};
}

// Tensor cores don't round a sum of floats to the nearest, but towards zero.
float truncated(double sum) {
    const float nearest = sum;
    return __builtin_fabs(nearest) > __builtin_fabs(sum) ? __builtin_nextafterf(nearest, 0.0f) : nearest;
}

template <Instruction INSTRUCTION, unsigned M, unsigned K, class Element> void multiply(Operands* const* lanes) {
    constexpr bool IS_INTEGER = sizeof(Element) == 1;
    using Term = std::conditional_t<IS_INTEGER, short, float>;
    Term a[M][K], b[8][K];
    for (unsigned lane = 0; lane < WARP; lane++) {
        for (unsigned i = 0; i < M * K / WARP; i++) {
            const Place place = place_in_a(INSTRUCTION, lane, i);
            a[place.row][place.col] = ((const Element*)lanes[lane]->a)[i];
        }
        for (unsigned i = 0; i < K * 8 / WARP; i++) {
            const Place place = place_in_b(INSTRUCTION, lane, i);
            b[place.col][place.row] = ((const Element*)lanes[lane]->b)[i];
        }
    }
    for (unsigned lane = 0; lane < WARP; lane++) {
        for (unsigned i = 0; i < M * 8 / WARP; i++) {
            const Place place = place_in_c(lane, i);
            std::conditional_t<IS_INTEGER, int, double> dot = 0;
            for (unsigned k = 0; k < K; k++) dot += a[place.row][k] * b[place.col][k];
            if (IS_INTEGER) ((int*)lanes[lane]->c)[i] += dot;
            else ((float*)lanes[lane]->c)[i] = truncated(((float*)lanes[lane]->c)[i] + dot);
        }
    }
}

// Lanes 8m to 8m + 7 give the rows of matrix `m`. Four lanes get a row of it, or a column if it is transposed.
void load(Operands* const* lanes, bool transposes, const KernelInterface& kernel) {
    for (unsigned lane = 0; lane < WARP; lane++) {
        const char* row = (const char*)lanes[lane]->a;
        demand(row >= kernel.shared_start && row + 16 <= kernel.shared_end, "a matrix isn't in shared memory");
        demand((uintptr_t)row % 16 == 0, "a matrix's row is misaligned");
    }
    for (unsigned lane = 0; lane < WARP; lane++) {
        for (unsigned i = 0; i < 8; i++) {
            const unsigned across = group_of(lane), along = thread_of(lane) * 2 + i % 2;
            const auto* row = (const uint16_t*)lanes[i / 2 * 8 + (transposes ? along : across)]->a;
            ((uint16_t*)lanes[lane]->c)[i] = row[transposes ? across : along];
        }
    }
}

// Whether a test has asked for tensor cores that give wrong results.
bool is_spoilt;

void execute(Operands* const* lanes, const KernelInterface& kernel) {
    const Instruction instruction = lanes[0]->instruction;
    const bool needs_80 = instruction >= Instruction::m16n8k16_s8;
    demand(kernel.capability >= (needs_80 ? 80 : 75), "an instruction is too new for what the code was compiled for");
    switch (instruction) {
    case Instruction::ldmatrix: return load(lanes, false, kernel);
    case Instruction::ldmatrix_trans: return load(lanes, true, kernel);
    case Instruction::m8n8k16_s8: multiply<Instruction::m8n8k16_s8, 8, 16, int8_t>(lanes); break;
    case Instruction::m16n8k16_s8: multiply<Instruction::m16n8k16_s8, 16, 16, int8_t>(lanes); break;
    case Instruction::m16n8k32_s8: multiply<Instruction::m16n8k32_s8, 16, 32, int8_t>(lanes); break;
    case Instruction::m16n8k8_f16: multiply<Instruction::m16n8k8_f16, 16, 8, _Float16>(lanes); break;
    case Instruction::m16n8k16_f16: multiply<Instruction::m16n8k16_f16, 16, 16, _Float16>(lanes); break;
    }
    if (is_spoilt) std::swap(*(int*)lanes[0]->c, *(int*)lanes[1]->c);
}

}  // namespace fragments

API stand_in_spoil(bool is_spoilt) {
    LOCKED;
    fragments::is_spoilt = is_spoilt;
    return 0;
}
