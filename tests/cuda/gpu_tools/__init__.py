"""What it takes to check the CUDA back end without a GPU."""
