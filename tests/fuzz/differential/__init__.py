"""Random race-free kernels, which must give the same bits however yokecl runs them."""
