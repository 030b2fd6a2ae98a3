"""Nightly jobs: a file of workloads, and a run that spends its time where that saves most."""
