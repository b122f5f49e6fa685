"""Each kind of value reads, stores, batches, shows and exports itself."""
