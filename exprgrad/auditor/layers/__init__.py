"""Hand-written forward and backward pairs, against finite differences."""
