"""The tuning loop, which joins the search, the workers and the database."""
