// What the Adreno kernels share. On Adreno only image reads pass through the first-level cache, so the codes and the
// activations are read as texels of four words. A tile has 64 rows, so a cell's texels for a wave are in a row.

#define ADRENO_ARGUMENTS                                                                     \
    MATMUL_ARGUMENTS, read_only image1d_buffer_t x_image, read_only image1d_buffer_t image0, \
    read_only image1d_buffer_t image1, read_only image1d_buffer_t image2

// An image can't be held in a variable, so each read chooses. The whole workgroup takes the same branch.
INLINE uint4 read_cell(read_only image1d_buffer_t image0, read_only image1d_buffer_t image1,
                       read_only image1d_buffer_t image2, uint which, Row row, uint cell) {
    const int at = row.tile / 4 + CELL(row, cell);
    return PICK3(which, read_imageui(image0, at), read_imageui(image1, at), read_imageui(image2, at));
}

// As `load_low`, for codes of up to four bits.
#define READ_LOW(row, cell) (uint8)(read_cell(image0, image1, image2, task.which, row, cell), (uint4)0)

INLINE Rounded read_rounded(read_only image1d_buffer_t image, int at) {
    const Rounded rounded = {read_imageui(image, at), read_imageui(image, at + 1), read_imageui(image, at + 2)};
    return rounded;
}
