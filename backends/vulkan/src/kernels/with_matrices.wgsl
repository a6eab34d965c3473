enable wgpu_cooperative_matrix;
// A matrix is only used where its whole subgroup takes the same branch, which naga can't prove.
diagnostic(off, derivative_uniformity);

