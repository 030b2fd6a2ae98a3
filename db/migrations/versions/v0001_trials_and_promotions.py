"""Tasks, their trials, and the promotions that say which trial is best."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "tasks",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("workload", sa.Text, nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("cache", sa.Text, nullable=False),
        sa.Column("template", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.UniqueConstraint("target", "workload", "cache", "template", "version", name="one_task"),
    )
    op.create_table(
        "trials",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("task_id", sa.Integer, sa.ForeignKey("tasks.id"), nullable=False),
        sa.Column("config", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("seconds", sa.Float),
        sa.Column("spread", sa.Float),
        sa.Column("reason", sa.Text),
        sa.Column("features", sa.Text, nullable=False),
        sa.Column("code", sa.Text),
        sa.Column("contested", sa.Boolean, nullable=False),
        sa.Column("drift", sa.Float, nullable=False),
        sa.Column("created", sa.Text, nullable=False),
        sa.UniqueConstraint("task_id", "config", name="one_trial"),
    )
    op.create_table(
        "promotions",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("task_id", sa.Integer, sa.ForeignKey("tasks.id"), nullable=False, index=True),
        sa.Column("trial_id", sa.Integer, sa.ForeignKey("trials.id"), nullable=False),
        sa.Column("seconds", sa.Float, nullable=False),
        sa.Column("default_seconds", sa.Float),
        sa.Column("created", sa.Text, nullable=False),
    )
