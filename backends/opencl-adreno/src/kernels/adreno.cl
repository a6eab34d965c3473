// What the Adreno kernels share. On Adreno only image reads pass through the first-level cache, so the codes and the
// activations are read as texels of four words. A tile has 64 rows, so a cell's texels for a wave are in a row.

#define ADRENO_ARGUMENTS                                                                     \
    MATMUL_ARGUMENTS, read_only image1d_buffer_t x_image, read_only image1d_buffer_t image0, \
    read_only image1d_buffer_t image1, read_only image1d_buffer_t image2

// An image can't be held in a variable, so each read chooses. The whole workgroup takes the same branch.
INLINE uint4 read_cell(read_only image1d_buffer_t image0, read_only image1d_buffer_t image1,
                       read_only image1d_buffer_t image2, uint which, Row row, uint plane_at, uint cell) {
    const int at = (row.tile + plane_at) / 4 + CELL(row, cell);
    return PICK3(which, read_imageui(image0, at), read_imageui(image1, at), read_imageui(image2, at));
}

// A 16-byte cell of the plane at this word of the row's tile.
#define READ_CELL(row, plane_at, cell) read_cell(image0, image1, image2, task.which, row, plane_at, cell)
// As `load_low`, for codes of up to four bits.
#define READ_LOW(row, cell) (uint8)(READ_CELL(row, 0, cell), (uint4)0)
// For Q4_K and Q6_K: what the block with this group shares, and the top bits of the group and its neighbour.
#define READ_BLOCK(row, group) \
    block_of(row, p.tiling, READ_CELL(row, p.tiling.subscales_at, (group) / BLOCK_GROUPS), (group) / BLOCK_GROUPS)
#define READ_HIGH(row, group) (HIGH_BITS ? READ_CELL(row, p.tiling.high_at, (group) / 2) : (uint4)0)

INLINE Rounded read_rounded(read_only image1d_buffer_t image, int at) {
    const Rounded rounded = {read_imageui(image, at), read_imageui(image, at + 1), read_imageui(image, at + 2)};
    return rounded;
}
