"""3D convolution. `conv` is the interface; `cpu`, `gpu` and `accelerator` are its lowerings."""
