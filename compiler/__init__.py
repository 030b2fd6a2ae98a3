"""Operator definitions, schedules, lowering, machine code and launching."""
