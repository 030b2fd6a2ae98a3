"""The tuning loop, which joins the search, the workers and the database.

Read `run` (`tune`), `trials` (the loop itself), `loop` (its rounds on a device), `history`
(contests and promotions) and `budget`.
`transfer` seeds a search from stored tasks. `scheduler` shares one budget among a model's
workloads, by the estimates in `allocation`.
"""
