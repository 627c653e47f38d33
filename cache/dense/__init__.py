"""Dense stores, which `export` writes and `import` reads: `store[name][stream][array]`, in Zarr or HDF5."""
