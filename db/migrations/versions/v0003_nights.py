"""The runs of nightly jobs, and what each found for each workload."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "nights",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("job", sa.Text, nullable=False),
        sa.Column("started", sa.Text, nullable=False),
        sa.Column("updated", sa.Text, nullable=False),
        sa.Column("ending", sa.Text),
    )
    op.create_table(
        "visits",
        sa.Column("night_id", sa.Integer, sa.ForeignKey("nights.id"), primary_key=True),
        sa.Column("workload", sa.Text, primary_key=True),
        sa.Column("target", sa.Text, primary_key=True),
        sa.Column("task_id", sa.Integer, sa.ForeignKey("tasks.id"), index=True),
        sa.Column("weight", sa.Float, nullable=False),
        sa.Column("trials", sa.Integer, nullable=False),
        sa.Column("verdict", sa.Text),
        sa.Column("detail", sa.Text),
        sa.Column("failure", sa.Text),
        sa.Column("before", sa.Text),
        sa.Column("after", sa.Text),
    )
