"""Building, checking and timing candidates in workers, and measuring the machine."""
