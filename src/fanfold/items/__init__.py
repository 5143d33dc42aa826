"""Sources, batches and result files. Everything here streams."""
