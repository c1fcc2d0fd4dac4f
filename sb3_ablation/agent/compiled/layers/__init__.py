"""Each file is a kind of layer: what it reads from torch, the memory that it needs, and its two passes."""
