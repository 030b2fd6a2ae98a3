"""An operator applied to array types, which is what gets tuned and stored.

Read `workload`, then `signatures` and `buckets` for ranges of sizes.
"""
