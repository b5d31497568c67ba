"""Each client under test, as a process that runs one workload for each line of its input."""
