"""Many runs: suites, the processes or cluster that carry them out, and tuning."""
