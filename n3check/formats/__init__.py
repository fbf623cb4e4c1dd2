"""All that is read or written: runcards, logs, traces, checkpoints, bundles and fit folders."""
